"""What the kinds of task with classes share. Their outputs are probabilities.

Their metrics come from counts, not from `sklearn.metrics`, because a bootstrap computes each one 500 times
and a cached run must not import scikit-learn. Tests hold them to scikit-learn's values.
"""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import InputError, counted, listing
from embedpipe.heads.link import OutputShape
from embedpipe.reporting import Code, Reporter
from embedpipe.tables import labels
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.splits import RARE_CLASS_ROWS
from embedpipe.targets.base import Array, Decision, Metric, Target, Weights

MACRO_F1 = Metric("macro_f1", "macro F1", rewards_guessing=True)
MIN_PROBABILITY = 1e-8  # keeps a logarithm finite


class ClassTotals(NamedTuple):
    """For each class, weighted counts of rows. Unseen classes come last."""

    correct: Array
    actual: Array
    predicted: Array

    @property
    def macro_f1(self) -> float:
        """The mean over the classes that occur or are predicted, as in scikit-learn."""
        sizes = self.actual + self.predicted
        return float(np.mean(2 * self.correct[sizes > 0] / sizes[sizes > 0]))


class Categorical(Target):
    noun: ClassVar[str] = "class"  # what a message calls one of `classes`

    @classmethod
    def fit(
        cls, rows: LabelledRows, train: LabelledRows, declared: Sequence[str], reporter: Reporter
    ) -> Self:
        """The classes are those that have a training row."""
        target = cls(declared=list(declared))
        in_file = target.class_names_in(rows.labels)
        in_training = set(target.class_names_in(train.labels))
        trained_keys = set(map(labels.label_key, in_training))
        only_named = sorted(in_training - set(in_file))  # their only examples are their names
        names = labels.class_names(in_file + only_named, rows.place, reporter)
        target = replace(target, classes=[name for key, name in names.items() if key in trained_keys])
        if len(target.classes) < 2:
            found = f"only one class, {listing(target.classes)}" if target.classes else "no label"
            raise InputError(
                f"{rows.place}: the training rows have {found}. "
                "A classifier needs rows of two classes or more."
            )
        sizes = np.bincount(labels.class_indices(in_file, target.keys), minlength=len(target.classes))
        rare = [name for name, size in zip(target.classes, sizes, strict=False) if size < RARE_CLASS_ROWS]
        if rare:
            reporter.warn(
                Code.RARE_CLASSES,
                f"{rows.place}: {counted(len(rare), 'class')} with fewer than {RARE_CLASS_ROWS} rows "
                f"({listing(rare)}). The model learns little from so few. Add rows, or merge classes with "
                "--relabel.",
            )
        return target

    @property
    def keys(self) -> list[str]:
        """The classes in the form in which labels are compared."""
        return list(map(labels.label_key, self.classes))

    def _with_unseen(self, rows: LabelledRows) -> Self:
        names = {labels.label_key(name): name for name in dict.fromkeys(self.class_names_in(rows.labels))}
        known = set(self.keys)
        return replace(self, unseen=[name for key, name in names.items() if key not in known])

    @abstractmethod
    def indicators(self, y: Array) -> NDArray[np.bool_]:
        """Labels or predictions as (rows, classes), without the unseen classes."""

    @abstractmethod
    def has_unseen(self, y: Array) -> NDArray[np.bool_]:
        """Which rows have a class that the model lacks."""

    def prior(self, y: Array) -> list[float]:
        return [count / len(y) for count in self.class_counts(y)]

    @property
    def output_shape(self) -> OutputShape:
        return OutputShape(self.link, len(self.classes))

    @property
    def description(self) -> str:
        return f"{self.kind}, {counted(len(self.classes), self.noun)}"

    @abstractmethod
    def confidence(self, outputs: Array, decision: Decision) -> NDArray[np.float64]:
        """How sure the model is of each row's prediction."""

    def decision_margin(self, outputs: Array, decision: Decision) -> NDArray[np.float64]:
        """From 0 to 1: how far each row is from getting another prediction."""
        return self.confidence(outputs, decision)

    def ranking_scores(self, outputs: Array, decision: Decision) -> Array:
        """Scores that order each row's classes, with its prediction first."""
        return outputs

    @abstractmethod
    def class_totals(self, y: Array, predictions: Array, weights: Weights = None) -> ClassTotals: ...

    @abstractmethod
    def confusions(self, y: Array, predictions: Array) -> tuple[Array, Array, Array]:
        """The true class, the predicted class and the number of rows of each confusion that occurs."""

    @abstractmethod
    def forecasts(self, y: Array, outputs: Array, weights: Weights) -> tuple[Array, Array, Weights]:
        """The probabilities whose calibration is measured, whether each came true, and their weights."""

    def prediction_sets(self, outputs: Array, predictions: Array, margin: float) -> NDArray[np.bool_]:
        """Each row's set, as (rows, classes). It always contains the prediction."""
        return self.indicators(predictions) | (1 - outputs <= margin)

    def nonconformity(self, y: Array, outputs: Array, predictions: Array) -> NDArray[np.float64]:
        is_missed = self.indicators(y) & ~self.indicators(predictions)
        scores = np.where(is_missed, 1 - outputs, 0).max(axis=1)
        return np.where(self.has_unseen(y), np.inf, scores)

    def set_sizes(self, outputs: Array, predictions: Array, margin: float) -> Array:
        return self.prediction_sets(outputs, predictions, margin).sum(axis=1)

    def error_sizes(self, y: Array, outputs: Array, decision: Decision) -> NDArray[np.float64]:
        return self.confidence(outputs, decision)

    def effects(self, outputs: Array, changed: Array, decision: Decision) -> NDArray[np.float64]:
        """The fall in the log odds of the predicted classes."""
        is_predicted = self.indicators(self.decide(outputs, decision))
        return ((_log_odds(outputs) - _log_odds(changed)) * is_predicted).sum(axis=1)


def _log_odds(probabilities: Array) -> Array:
    return np.log((probabilities + MIN_PROBABILITY) / (1 - probabilities + MIN_PROBABILITY))
