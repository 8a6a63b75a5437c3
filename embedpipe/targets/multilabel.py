"""Multilabel classification: each row has any number of labels. `y` holds a boolean for each label."""

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables import multilabel
from embedpipe.tables.labelled import LabelledRows
from embedpipe.targets.base import Array, Decision, Metric, Metrics, Suspects, Weights, best_rule
from embedpipe.targets.categorical import MACRO_F1, Categorical, ClassTotals

MICRO_F1 = Metric("micro_f1", "micro F1", rewards_guessing=True)

_THRESHOLDS = np.linspace(0.05, 0.7, 27)  # tried for the most common label
_FREQUENCY_POWERS = 0, 0.1, 0.2, 0.3, 0.5  # how fast the thresholds fall for rarer labels
# A label counts as learnt if its own rows get this mean probability, and this multiple of its frequency.
_MIN_MEAN_PROBABILITY = 0.15
_MIN_LIFT = 2
_MAX_SHORTFALL = 0.75  # a given label looks wrong if its probability is this far below the usual one


class Multilabel(Categorical):
    kind = "multilabel"
    cell_kind = "multilabel"
    link = "sigmoid"
    metrics = MICRO_F1, MACRO_F1
    noun = "label"

    @classmethod
    def fit(
        cls, rows: LabelledRows, train: LabelledRows, declared: Sequence[str], reporter: Reporter
    ) -> Self:
        target = super().fit(rows, train, declared, reporter)
        if empty_rows := rows.labels.count(multilabel.NO_LABELS):
            reporter.warn(
                Code.NO_LABELS,
                f"{rows.place}: {counted(empty_rows, 'row')} with no label. The model learns that no label "
                "applies to such a row. Remove any that have not been labelled yet.",
            )
        return target

    def encode(self, rows: LabelledRows) -> tuple[Self, Array]:
        return self._with_unseen(rows), multilabel.flags(rows.labels, self.keys)

    def decode(self, y: Array, digits: int = 12) -> list[str]:
        names = self.classes + self.unseen
        return [multilabel.as_cell(list(compress(names, row))) for row in y]

    def from_cell(self, cell: str) -> str:
        return multilabel.from_cell(cell)

    def class_names_in(self, labels: Sequence[str]) -> list[str]:
        return multilabel.split_labels(labels)

    def class_counts(self, y: Array) -> list[int]:
        return self.indicators(y).sum(axis=0).tolist()

    def indicators(self, y: Array) -> NDArray[np.bool_]:
        return y[:, : len(self.classes)]

    def has_unseen(self, y: Array) -> NDArray[np.bool_]:
        return np.any(y[:, len(self.classes) :], axis=1)

    def default_decision(self, y: Array) -> Decision:
        always_labelled = bool(y.any(axis=1).all())
        return Decision(kind="thresholds", values=[0.5] * len(self.classes), at_least_one=always_labelled)

    def tune(self, metric: Metric, default: Decision, y: Array, outputs: Array) -> Decision:
        """Micro F1 gets one threshold for all labels. Macro F1 may get lower ones for the rare labels."""
        counts = y.sum(axis=0) + 1
        families = []
        for power in _FREQUENCY_POWERS if metric == MACRO_F1 else [0]:
            thresholds = np.outer(_THRESHOLDS, (counts / counts.max()) ** power)
            families.append([default.model_copy(update={"values": row}) for row in thresholds.tolist()])
        return best_rule(self, metric, families, y, outputs)

    def decide(self, outputs: Array, decision: Decision) -> Array:
        predictions = outputs >= decision.values
        if decision.at_least_one:
            predictions[np.arange(len(outputs)), outputs.argmax(axis=1)] |= ~predictions.any(axis=1)
        return predictions

    def confidence(self, outputs: Array, decision: Decision) -> NDArray[np.float64]:
        """Each label gets a yes or a no. The confidence is the lowest probability among those answers."""
        return np.where(self.decide(outputs, decision), outputs, 1 - outputs).min(axis=1)

    def measure(
        self, metric: Metric, y: Array, outputs: Array, predictions: Array, weights: Weights = None
    ) -> Metrics:
        totals = self.class_totals(y, predictions, weights)
        size = (totals.actual + totals.predicted).sum()
        if not size:
            return {MICRO_F1.name: None, MACRO_F1.name: None}
        return {MICRO_F1.name: float(2 * totals.correct.sum() / size), MACRO_F1.name: totals.macro_f1}

    def class_totals(self, y: Array, predictions: Array, weights: Weights = None) -> ClassTotals:
        predictions = np.pad(predictions, ((0, 0), (0, y.shape[1] - predictions.shape[1])))

        def total(indicators: Array) -> Array:
            return indicators.sum(axis=0) if weights is None else weights @ indicators

        return ClassTotals(total(y & predictions), total(y), total(predictions))

    def baselines(
        self, metric: Metric, y: Array, weights: Weights, prior: NDArray[np.float64]
    ) -> Iterator[tuple[Array, Any]]:
        size = len(self.classes)
        frequencies = np.average(y, axis=0, weights=weights)
        order = np.argsort(-frequencies[:size], kind="stable")
        # The micro F1 of always predicting the most common label, the two most common, and so on.
        micro_f1 = 2 * np.cumsum(frequencies[order]) / (frequencies.sum() + np.arange(1, size + 1))
        yield prior, np.isin(np.arange(size), order[: micro_f1.argmax() + 1])
        yield prior, frequencies[:size] > 0

    def describe_prediction(self, prediction: Array) -> str:
        return listing(compress(self.classes, prediction), limit=2) or "no label"

    def is_correct(self, y: Array, predictions: Array) -> NDArray[np.bool_]:
        """A row is correct only if all of its labels are."""
        return np.all(self.indicators(y) == predictions, axis=1) & ~self.has_unseen(y)

    def confusions(self, y: Array, predictions: Array) -> tuple[Array, Array, Array]:
        """A confusion pairs a label that was missed with one that was wrongly predicted for the same row."""
        is_missed = self.indicators(y) & ~predictions
        is_spurious = predictions & ~self.indicators(y)
        counts = is_missed.T.astype(np.float32) @ is_spurious
        missed, spurious = counts.nonzero()
        return missed, spurious, counts[counts > 0].astype(np.int64)

    def forecasts(self, y: Array, outputs: Array, weights: Weights) -> tuple[Array, Array, Weights]:
        """The probability of every label of every row."""
        return outputs.ravel(), self.indicators(y).ravel(), None

    def suspects(self, y: Array, outputs: Array, held_out_y: Array, held_out_outputs: Array) -> Suspects:
        """A row is suspect if it lacks a probable label, or has one that is far less probable than usual."""
        usual = _usual_probabilities(held_out_y, held_out_outputs)
        is_given = self.indicators(y)
        shortfalls = np.maximum(usual - outputs, 0) / np.maximum(usual, 1e-9) * is_given
        best_missing = (outputs * ~is_given).max(axis=1)
        return Suspects(
            suspicion=1 - (1 - shortfalls.max(axis=1)) * (1 - best_missing),
            suggestions=np.where(is_given, shortfalls < _MAX_SHORTFALL, outputs >= 0.5),
            is_confident=np.zeros(len(y), np.bool_),
            is_judged=np.ones(len(y), np.bool_),
        )

    def map_values(self, y: Array, all_y: Array) -> Array:
        """The index of each row's most common label, or -1 if it has none."""
        return np.where(y.any(axis=1), (y * all_y.sum(axis=0)).argmax(axis=1), -1)


def _usual_probabilities(y: Array, outputs: Array) -> NDArray[np.float64]:
    """Each label's mean probability on the rows that have it, or 0 if the model has not learnt the label."""
    counts = y.sum(axis=0)
    means = (outputs * y).sum(axis=0) / np.maximum(counts, 1)
    frequencies = counts / max(len(y), 1)
    return means * (means >= np.clip(_MIN_LIFT * frequencies, _MIN_MEAN_PROBABILITY, 0.5))
