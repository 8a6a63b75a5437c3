"""`--require`: a floor under a metric."""

import math
from dataclasses import dataclass, replace
from itertools import chain

from embedpipe.errors import InputError, listing, suggest
from embedpipe.evaluation.answers import Answers
from embedpipe.evaluation.metrics import BY_KIND, LOSSES, metrics_of
from embedpipe.gates.result import GateResult


@dataclass(frozen=True)
class Requirement:
    metric: str
    bound: float  # a floor, or for a loss a ceiling

    @classmethod
    def parse(cls, given: str) -> "Requirement":
        name, _, number = given.partition("=")
        metric, known = name.strip(" <>").lower().replace("-", "_"), dict.fromkeys(chain(*BY_KIND.values()))
        try:
            bound = float(number)
        except ValueError:
            bound = math.nan
        if not math.isfinite(bound):
            raise InputError(f"--require {given} is not METRIC=FLOOR. Write it like --require accuracy=0.9.")
        if metric not in known:
            raise InputError(f"--require {given} names no metric. {suggest(metric, known)}")
        if ("<" if metric not in LOSSES else ">") in name or (bound > 1 and metric not in LOSSES):
            meaning = "a ceiling, as lower is better" if metric in LOSSES else "a floor, of at most 1"
            raise InputError(f"--require {given}: {metric} takes {meaning}. Write it like {metric}=0.9.")
        return cls(metric, bound)

    def check_possible(self, kind: str, classes: int, task: str) -> None:
        if self.metric not in (known := metrics_of(kind, classes)):
            raise InputError(
                f"--require {self.metric}: {task!r} is a task to {kind}, which has no such metric. "
                f"Choose from {listing(known, most=10)}."
            )

    def judge(self, answers: Answers, subject: str, **names: str) -> GateResult:
        """`subject` is what the message calls the model, and `names` say in the JSON whose result this is."""
        answers = replace(answers, aim=replace(answers.aim, metric=self.metric))
        score, is_loss, given = (
            answers.score,
            self.metric in LOSSES,
            f"--require {self.metric}={self.bound:g}",
        )
        if score is None:
            holds, message = False, f"{given}: it is undefined for {subject} on these rows."
        else:
            holds = score <= self.bound if is_loss else score >= self.bound
            message = f"{given}: {subject} is {'above' if is_loss else 'below'} it, at {score:.4f}."
        figures: dict[str, object] = {"metric": self.metric, "bound": self.bound, "score": score}
        return GateResult(
            "require", holds, message, {**names, **figures, "interval": answers.intervals[self.metric]}
        )
