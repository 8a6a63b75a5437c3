"""Classification: each row has one class. `y` holds the index of that class."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import fuzz

from embedpipe.config import Kind
from embedpipe.errors import listing
from embedpipe.reporting import Reporter
from embedpipe.tables import labels
from embedpipe.tables.labelled import LabelledRows
from embedpipe.targets.base import Array, Decision, Metric, Metrics, Suspects, Weights, best_rule
from embedpipe.targets.categorical import MACRO_F1, MIN_PROBABILITY, Categorical, ClassTotals

ACCURACY = Metric("accuracy", "accuracy")
BALANCED_ACCURACY = Metric("balanced_accuracy", "balanced accuracy")
F1 = Metric("f1", "F1", rewards_guessing=True)
ROC_AUC = Metric("roc_auc", "ROC AUC", needs_outputs=True)
LOG_LOSS = Metric("log_loss", "log loss", is_loss=True, needs_outputs=True)

_RARITY_POWERS = np.linspace(0, 1.2, 13)  # a power of 1 makes the classes equally likely a priori
_LOG_ODDS = np.linspace(-7, 7, 141)  # tried in favour of the second of two classes
_MIN_RECALL = 0.3  # of a class that counts as learnt
_MIN_TYPO_SIMILARITY = 80  # out of 100
_CONFIDENT_PROBABILITY = 0.9


class Classification(Categorical):
    kind: ClassVar[Kind] = "classify"
    cell_kind = "classify"
    link = "softmax"
    metrics: ClassVar[tuple[Metric, ...]] = ACCURACY, MACRO_F1, BALANCED_ACCURACY, F1, ROC_AUC, LOG_LOSS
    one_class_per_row = True

    @classmethod
    def fit(
        cls, rows: LabelledRows, train: LabelledRows, declared: Sequence[str], reporter: Reporter
    ) -> Self:
        target = super().fit(rows, train, declared, reporter)
        if F1.name not in target.available_metrics:
            return target
        _, y = target.encode(train)
        return replace(target, positive=labels.positive_class(target.classes, target.class_counts(y)))

    def encode(self, rows: LabelledRows) -> tuple[Self, Array]:
        return self._with_unseen(rows), labels.class_indices(rows.labels, self.keys)

    def decode(self, y: Array, digits: int = 12) -> list[str]:
        names = self.classes + self.unseen
        return [names[index] for index in y]

    def class_names_in(self, labels: Sequence[str]) -> list[str]:
        return list(labels)

    def class_counts(self, y: Array) -> list[int]:
        return np.bincount(y, minlength=len(self.classes))[: len(self.classes)].tolist()

    def indicators(self, y: Array) -> NDArray[np.bool_]:
        return self.output_shape.as_matrix(y)

    def has_unseen(self, y: Array) -> NDArray[np.bool_]:
        return y >= len(self.classes)

    def tune(self, metric: Metric, default: Decision, y: Array, outputs: Array) -> Decision:
        """Metrics that count every class alike gain from weights that favour the rare classes."""
        if metric not in (MACRO_F1, BALANCED_ACCURACY, F1):
            return default
        if len(self.classes) == 2:
            class_weights = np.exp(np.outer(_LOG_ODDS, [0, 1]))
        else:
            counts = np.array(self.class_counts(y)) + 1
            class_weights = (counts.max() / counts) ** _RARITY_POWERS[:, None]
        rules = [Decision(kind="weighted", values=row) for row in class_weights.tolist()]
        return best_rule(self, metric, [rules], y, outputs)

    def ranking_scores(self, outputs: Array, decision: Decision) -> Array:
        return outputs * decision.values if decision.kind == "weighted" else outputs

    def decide(self, outputs: Array, decision: Decision) -> Array:
        return self.ranking_scores(outputs, decision).argmax(axis=1)

    def confidence(self, outputs: Array, decision: Decision) -> NDArray[np.float64]:
        """The probability of the predicted class."""
        return outputs[np.arange(len(outputs)), self.decide(outputs, decision)]

    def decision_margin(self, outputs: Array, decision: Decision) -> NDArray[np.float64]:
        """How far the second class falls short of the first."""
        scores = self.ranking_scores(outputs, decision).copy()
        first_places = np.arange(len(scores)), scores.argmax(axis=1)
        first = scores[first_places]
        scores[first_places] = 0
        return 1 - scores.max(axis=1) / first

    @property
    def available_metrics(self) -> dict[str, Metric]:
        """F1 is about one class against the other, so it needs exactly two."""
        return {metric.name: metric for metric in self.metrics if metric != F1 or len(self.classes) == 2}

    def measure(
        self, metric: Metric, y: Array, outputs: Array, predictions: Array, weights: Weights = None
    ) -> Metrics:
        correct, actual, predicted = totals = self.class_totals(y, predictions, weights)
        scores: Metrics = {ACCURACY.name: float(correct.sum() / actual.sum()), MACRO_F1.name: totals.macro_f1}
        if metric == BALANCED_ACCURACY:
            scores[metric.name] = float(np.mean(correct[actual > 0] / actual[actual > 0]))
        elif metric == F1:
            size = actual[self.positive] + predicted[self.positive]
            scores[metric.name] = float(2 * correct[self.positive] / size) if size else 0.0
        elif metric == ROC_AUC:
            scores[metric.name] = _roc_auc(y, outputs, weights)
        elif metric == LOG_LOSS:
            scores[metric.name] = float(np.average(self.row_losses(metric, y, outputs), weights=weights))
        return scores

    def class_totals(self, y: Array, predictions: Array, weights: Weights = None) -> ClassTotals:
        size = max(len(self.classes), y.max() + 1)
        is_correct = y == predictions
        return ClassTotals(
            correct=np.bincount(y, is_correct if weights is None else is_correct * weights, size),
            actual=np.bincount(y, weights, size),
            predicted=np.bincount(predictions, weights, size),
        )

    def row_losses(self, metric: Metric, y: Array, outputs: Array) -> NDArray[np.float64]:
        is_known = ~self.has_unseen(y)
        true_probabilities = outputs[np.arange(len(y)), y * is_known] * is_known
        if metric == LOG_LOSS:
            return -np.log(np.maximum(true_probabilities, MIN_PROBABILITY))
        # The Brier score, without building a one-hot matrix.
        return np.einsum("ij,ij->i", outputs, outputs) - 2 * true_probabilities + 1

    def baselines(
        self, metric: Metric, y: Array, weights: Weights, prior: NDArray[np.float64]
    ) -> Iterator[tuple[Array, Any]]:
        totals = np.bincount(y, weights, len(self.classes))
        shares = totals[: len(self.classes)] / totals.sum()
        yield prior, shares.argmax()
        yield shares, shares.argmax()
        if metric == F1:
            yield prior, self.positive

    def describe_prediction(self, prediction: Array) -> str:
        return listing([self.classes[int(prediction)]])

    def is_correct(self, y: Array, predictions: Array) -> NDArray[np.bool_]:
        return y == predictions

    def confusions(self, y: Array, predictions: Array) -> tuple[Array, Array, Array]:
        (actual, predicted), counts = np.unique([y, predictions], axis=1, return_counts=True)
        return actual, predicted, counts

    def forecasts(self, y: Array, outputs: Array, weights: Weights) -> tuple[Array, Array, Weights]:
        """The probability of each row's most probable class."""
        return outputs.max(axis=1), outputs.argmax(axis=1) == y, weights

    def suspects(self, y: Array, outputs: Array, held_out_y: Array, held_out_outputs: Array) -> Suspects:
        """The suspicion is the probability that the label is not the right one.

        The margin to the most probable class does worse: it puts hard rows between two close classes first.
        """
        correct = np.bincount(held_out_y, held_out_outputs.argmax(axis=1) == held_out_y, len(self.classes))
        is_learnt = (correct > 0) & (correct >= _MIN_RECALL * np.array(self.class_counts(held_out_y)))
        most_probable = outputs.argmax(axis=1)
        is_given = self.indicators(y)
        has_evidence = (is_given & is_learnt).any(axis=1)
        for row in np.flatnonzero(~has_evidence & ~self.has_unseen(y)):  # a mistyped class is never learnt
            suggestion = most_probable[row]
            is_typo = _is_typo(self.classes[y[row]], self.classes[suggestion])
            has_evidence[row] = is_learnt[suggestion] and is_typo
        return Suspects(
            suspicion=(1 - (outputs * is_given).sum(axis=1)) * has_evidence,
            suggestions=np.where(has_evidence, most_probable, y),
            is_confident=outputs.max(axis=1) >= _CONFIDENT_PROBABILITY,
            is_judged=~self.has_unseen(y),
        )


def _roc_auc(y: Array, outputs: Array, weights: Weights) -> float | None:
    """The mean area of each class against the rest. A class that the model lacks scores 0.5."""
    if not np.ptp(y):
        return None
    if weights is None:
        weights = np.ones(len(y))
    areas = []
    for index in np.unique(y):
        probabilities = outputs[:, index] if index < outputs.shape[1] else np.zeros(len(y))
        ranks = np.unique(probabilities, return_inverse=True)[1]
        positives = np.bincount(ranks, weights * (y == index))
        negatives = np.bincount(ranks, weights * (y != index))
        areas.append(positives @ (np.cumsum(negatives) - negatives / 2) / positives.sum() / negatives.sum())
    return float(np.mean(areas))


def _is_typo(given: str, suggested: str) -> bool:
    has_same_digits = labels.digits_of(given) == labels.digits_of(suggested)
    return has_same_digits and fuzz.ratio(given.casefold(), suggested.casefold()) >= _MIN_TYPO_SIMILARITY
