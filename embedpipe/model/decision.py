"""From probabilities to predictions, by a rule that is tuned for a metric."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from embedpipe.evaluation.answers import Answers
from embedpipe.evaluation.metrics import Aim

_POWERS = np.linspace(0, 1.2, 13)  # of a class's rarity; 1 makes the classes equally likely beforehand
_LOG_ODDS = np.linspace(-7, 7, 141)
_THRESHOLDS = np.linspace(0.05, 0.7, 27)


class Decision(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    kind: Literal["most_likely", "weighted", "thresholds"] = "most_likely"
    values: list[float] = []  # each class's weight, or each label's threshold
    at_least_one: bool = False  # label, as every training row had

    def merits(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """What ranks the classes of a row."""
        return outputs * self.values if self.kind == "weighted" else outputs

    def decide(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """A number, a class's index, or a flag for each label."""
        if self.kind != "thresholds":
            return self.merits(outputs).argmax(axis=1) if outputs.shape[1] > 1 else outputs[:, 0]
        chosen = outputs >= self.values
        if self.at_least_one:
            chosen[np.arange(len(chosen)), outputs.argmax(axis=1)] |= ~chosen.any(axis=1)
        return chosen

    def confidence(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        """The chance of the predicted class; with several labels a row, of the least sure yes or no."""
        if self.kind == "thresholds":
            return np.where(self.decide(outputs), outputs, 1 - outputs).min(axis=1)
        return outputs[np.arange(len(outputs)), self.merits(outputs).argmax(axis=1)]

    def answers(self, aim: Aim, truths: NDArray[Any], outputs: NDArray[Any]) -> Answers:
        return Answers(aim, truths, outputs, self.decide(outputs))

    def instead(self, answers: Answers, outputs: NDArray[Any]) -> Answers:
        """Other outputs for the same rows."""
        return replace(answers, outputs=outputs, predictions=self.decide(outputs))

    @classmethod
    def plain(cls, targets: NDArray[Any]) -> "Decision":
        """The rule for a task with these training targets, before any tuning."""
        if targets.ndim == 1:
            return cls()
        always = bool(targets.any(axis=1).all())
        return cls(kind="thresholds", values=[0.5] * targets.shape[1], at_least_one=always)


def tune(plain: Decision, aim: Aim, truths: NDArray[Any], outputs: NDArray[Any]) -> Decision:
    """The best rule on held-out rows. It has one or two free numbers, as one a class would fit the noise."""
    best, most = plain, -np.inf
    for rules in _families(plain, aim, truths, outputs.shape[1]):
        scores = [aim.measure(truths, outputs, rule.decide(outputs))[aim.metric] or 0.0 for rule in rules]
        smooth = np.convolve(np.pad(scores, 1, "edge"), [0.25, 0.5, 0.25], "valid")  # a lone peak is luck
        peak = np.flatnonzero(smooth == smooth.max())
        if smooth.max() > most:
            best, most = rules[peak[len(peak) // 2]], smooth.max()
    return best


def _families(plain: Decision, aim: Aim, truths: NDArray[Any], classes: int) -> Iterator[list[Decision]]:
    """Lists of rules, in which neighbours are alike."""
    if aim.kind == "multilabel":
        counts = truths.sum(axis=0) + 1
        for power in (0, 0.1, 0.2, 0.3, 0.5) if aim.metric == "macro_f1" else (0,):
            thresholds = np.outer(_THRESHOLDS, (counts / counts.max()) ** power)
            yield [plain.model_copy(update={"values": row}) for row in thresholds.tolist()]
    elif aim.metric in ("macro_f1", "balanced_accuracy", "f1"):
        counts = np.bincount(truths.astype(np.int64), minlength=classes) + 1
        weights = (counts.max() / counts) ** _POWERS[:, None]
        if classes == 2:
            weights = np.exp(np.outer(_LOG_ODDS, [0, 1]))
        yield [Decision(kind="weighted", values=row) for row in weights.tolist()]
