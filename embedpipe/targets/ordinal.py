"""Ordinal regression: each row has one of several ordered levels, such as a star rating.

The heads learn the levels as classes. The order changes how their probabilities become a prediction, how
predictions are measured, and which prediction sets are allowed.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import InputError, listing
from embedpipe.reporting import Reporter
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.labels import label_key
from embedpipe.tables.number_reader import NumberReader
from embedpipe.targets.base import Array, Decision, Metric, Metrics, Weights, best_rule
from embedpipe.targets.classification import ACCURACY, Classification
from embedpipe.targets.regression import MAE

QWK = Metric("qwk", "quadratic weighted kappa")

_SCALE_FACTORS = np.geomspace(1, 4, 25)
# A cut point can move past a level, and must not overrule a model that is sure of that level.
_DECISIVE_PROBABILITY = 2 / 3
_RANKED_NAMES = (
    re.compile(r"(?P<prefix>[^\W\d]+)[ -]?(?P<rank>\d+)(?:\s*[-:=]\s*[^\W\d].*)?"),
    re.compile(r"(?P<prefix>)(?P<rank>-?\d+)\s*[-.:=()]\s*[^\W\d].*"),
)


class Ordinal(Classification):
    kind = "ordinal"
    metrics = QWK, MAE, ACCURACY
    noun = "level"
    is_ordered = True

    @classmethod
    def fit(
        cls, rows: LabelledRows, train: LabelledRows, declared: Sequence[str], reporter: Reporter
    ) -> Self:
        target = super().fit(rows, train, declared, reporter)
        if unplaced := list(compress(target.classes, np.isnan(target.positions))):
            raise InputError(
                f"{train.place}: the order of the levels does not include {listing(unplaced)}. Use numbers "
                "as levels, or train with --classes and every level from the lowest to the highest."
            )
        target, _ = target.encode(train)
        order = np.argsort(target.positions)
        return replace(target, classes=[target.classes[index] for index in order])

    def encode(self, rows: LabelledRows) -> tuple[Self, Array]:
        target, y = super().encode(rows)
        levels = target.classes + target.unseen
        placed = target.positions[~np.isnan(target.positions)]
        if len(set(placed)) < len(placed):
            raise InputError(
                f"{rows.place}: some of the levels {listing(levels, limit=12)} are the same number, written "
                "in different ways. Write each level in one way, or merge them with --relabel."
            )
        return target, y

    @cached_property
    def positions(self) -> NDArray[np.float64]:
        """Where each level, and then each unseen one, lies on the scale. It is NaN if that is unknown."""
        levels = self.classes + self.unseen
        if self.declared:
            indices = {label_key(name): index for index, name in enumerate(self.declared)}
            return np.array([indices.get(label_key(level), np.nan) for level in levels], np.float64)
        numbers = _ranks_in_names(self.classes, self.unseen)
        numbers = numbers or NumberReader.with_most_common_unit(self.classes).values(levels)
        return np.array([numbers.get(level, np.nan) for level in levels])

    @property
    def description(self) -> str:
        return f"{super().description} in the order {listing(self.classes, limit=12)}"

    def default_decision(self, y: Array) -> Decision:
        return Decision(kind="median")

    def tune(self, metric: Metric, default: Decision, y: Array, outputs: Array) -> Decision:
        """The median minimises MAE, and the most probable level maximises accuracy.

        Kappa rewards predictions that vary as much as the labels do, but expected levels crowd around their
        mean. So they are scaled away from it by a tuned factor, and rounded to the nearest level.
        """
        if metric == ACCURACY:
            return Decision(kind="most_likely")
        if metric == MAE:
            return default
        positions = self.positions[: len(self.classes)]
        midpoints = (positions[:-1] + positions[1:]) / 2
        mean = self.positions[y].mean()
        rules = [
            Decision(kind="cut_points", values=(mean + (midpoints - mean) / factor).tolist())
            for factor in _SCALE_FACTORS
        ]
        return best_rule(self, metric, [rules], y, outputs)

    def decide(self, outputs: Array, decision: Decision) -> Array:
        if decision.kind == "median":
            return np.sum(outputs.cumsum(axis=1)[:, :-1] < 0.5, axis=1)
        if decision.kind == "cut_points":
            levels = np.searchsorted(decision.values, self._expected(outputs))
            return np.where(outputs.max(axis=1) > _DECISIVE_PROBABILITY, outputs.argmax(axis=1), levels)
        return outputs.argmax(axis=1)

    def decision_margin(self, outputs: Array, decision: Decision) -> NDArray[np.float64]:
        """The prediction need not be the most probable level, so the second one says little."""
        return self.confidence(outputs, decision)

    def ranking_scores(self, outputs: Array, decision: Decision) -> Array:
        return outputs + self.indicators(self.decide(outputs, decision))

    def measure(
        self, metric: Metric, y: Array, outputs: Array, predictions: Array, weights: Weights = None
    ) -> Metrics:
        predicted = self.positions[predictions]
        actual = self._true_positions(y, predicted)
        return {
            QWK.name: _quadratic_kappa(actual, predicted, weights),
            MAE.name: float(np.average(np.abs(actual - predicted), weights=weights)),
            ACCURACY.name: float(np.average(y == predictions, weights=weights)),
        }

    def row_losses(self, metric: Metric, y: Array, outputs: Array) -> NDArray[np.float64]:
        """The ranked probability score, under which a near miss costs less than a far one."""
        return np.square((outputs - self.indicators(y)).cumsum(axis=1)).sum(axis=1)

    def baselines(
        self, metric: Metric, y: Array, weights: Weights, prior: NDArray[np.float64]
    ) -> Iterator[tuple[Array, Any]]:
        """Every constant has a kappa of 0, so the level with the lowest MAE comes first and wins the tie."""
        levels = self.positions[: len(self.classes)]
        distances = np.abs(self._true_positions(y[:, None], levels) - levels)
        yield prior, np.average(distances, axis=0, weights=weights).argmin()
        yield from super().baselines(metric, y, weights, prior)

    def prediction_sets(self, outputs: Array, predictions: Array, margin: float) -> NDArray[np.bool_]:
        return super().prediction_sets(_without_gaps(outputs, predictions), predictions, margin)

    def nonconformity(self, y: Array, outputs: Array, predictions: Array) -> NDArray[np.float64]:
        return super().nonconformity(y, _without_gaps(outputs, predictions), predictions)

    def error_sizes(self, y: Array, outputs: Array, decision: Decision) -> NDArray[np.float64]:
        expected = self._expected(outputs)
        return np.abs(self._true_positions(y, expected) - expected)

    def effects(self, outputs: Array, changed: Array, decision: Decision) -> NDArray[np.float64]:
        return np.abs(self._expected(outputs) - self._expected(changed))

    def _true_positions(self, y: Array, predicted: Array) -> NDArray[np.float64]:
        """A label that is not on the scale counts as the worst error: the end that is furthest away."""
        lowest, highest = self.positions[[0, len(self.classes) - 1]]
        furthest = np.where(predicted - lowest > highest - predicted, lowest, highest)
        return np.where(np.isnan(self.positions[y]), furthest, self.positions[y])

    def _expected(self, outputs: Array) -> NDArray[np.float64]:
        return outputs @ self.positions[: len(self.classes)]


def _ranks_in_names(levels: Sequence[str], unseen: Sequence[str]) -> dict[str, float]:
    """The numbers in names such as "P0" and "P1", or "1 - poor" and "2 - fair", if all `levels` are so."""
    for pattern in _RANKED_NAMES:
        matches = [match for level in levels if (match := pattern.fullmatch(level))]
        prefixes = {match["prefix"].casefold() for match in matches}
        if len(matches) == len(levels) and len(prefixes) == 1:
            matches += filter(None, map(pattern.fullmatch, unseen))
            return {
                match.string: float(match["rank"])
                for match in matches
                if match["prefix"].casefold() in prefixes
            }
    return {}


def _without_gaps(outputs: Array, predictions: Array) -> Array:
    """Give each level the highest probability among itself and the levels beyond it from the prediction.

    Any threshold on the result then selects a run of neighbouring levels around the prediction.
    """
    from_below = np.maximum.accumulate(outputs, axis=1)
    from_above = np.maximum.accumulate(outputs[:, ::-1], axis=1)[:, ::-1]
    return np.where(np.arange(outputs.shape[1]) < predictions[:, None], from_below, from_above)


def _quadratic_kappa(actual: Array, predicted: Array, weights: Weights) -> float | None:
    """Cohen's kappa with quadratic weights, in its form as a ratio of moments."""
    if not np.ptp(np.concatenate([actual, predicted])):
        return None
    if not (np.ptp(actual) and np.ptp(predicted)):
        return 0.0  # exactly, where the moments would leave a rounding error
    (actual_variance, covariance), (_, predicted_variance) = np.cov(
        actual, predicted, aweights=weights, bias=True
    )
    bias = np.average(actual - predicted, weights=weights)
    return float(2 * covariance / (actual_variance + predicted_variance + bias**2))
