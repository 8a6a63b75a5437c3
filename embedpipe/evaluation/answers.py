"""A model's answers on some rows: their metrics, with bootstrap intervals, and a paired test."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation.comparison import Comparison, Interval, bootstrap, mcnemar
from embedpipe.evaluation.metrics import LOSSES, Aim, Metrics, Weights

_RESAMPLES, _LEAST_RESAMPLES = 500, 100
_CELLS_RESAMPLED = 20_000_000  # ranking every class's outputs anew is slow
_ARRAYS = "truths", "outputs", "predictions", "weights", "clusters", "optimistic_weights"


@dataclass(frozen=True)
class Answers:
    aim: Aim
    truths: NDArray[Any]
    outputs: NDArray[Any]
    predictions: NDArray[Any]
    weights: Weights = None
    clusters: NDArray[np.int64] | None = None  # near copies share a number, and are resampled together
    optimistic_weights: Weights = None  # they set the better end of each interval, where scores err low

    @cached_property
    def metrics(self) -> Metrics:
        return self.aim.measure(self.truths, self.outputs, self.predictions, self.weights)

    @property
    def score(self) -> float | None:
        return self.metrics[self.aim.metric]

    @property
    def is_right(self) -> NDArray[np.bool_]:
        if self.truths.ndim == 1:
            return self.truths == self.predictions
        known, unknown = np.hsplit(self.truths, [self.predictions.shape[1]])
        return (known == self.predictions).all(axis=1) & ~unknown.any(axis=1)

    @property
    def effective_rows(self) -> float:
        """How many independent rows of equal weight would say as much (Kish's formula)."""
        totals = np.bincount(self._cluster_of_row, self.weights)
        return float(totals.sum() ** 2 / np.square(totals).sum())

    def mean(self, values: NDArray[Any]) -> Any:
        """Of a value, or a row of values, for each row."""
        return np.average(values, axis=0, weights=self.weights)

    @property
    def intervals(self) -> dict[str, Interval | None]:
        """The middle 95% of each metric, over resamples of the rows."""
        known = {name: values[~np.isnan(values)] for name, values in self._resampled.items()}
        intervals = {name: _middle(values) if len(values) else None for name, values in known.items()}
        if self.aim.kind == "regress":
            return intervals
        if self.optimistic_weights is not None:
            optimistic = replace(self, weights=self.optimistic_weights, optimistic_weights=None).intervals
            for name, interval in intervals.items():
                if interval and (other := optimistic[name]):
                    intervals[name] = [min(interval[0], other[0]), max(interval[1], other[1])]
        # Rows with no mistake resample to none, so they get the exact bound for that.
        flawless = [0.025 ** (1 / self.effective_rows), 1.0]
        return {name: flawless if interval == [1, 1] else interval for name, interval in intervals.items()}

    def against(self, other: "Answers") -> Comparison:
        """`other` answers the same rows. An undefined correlation counts as 0."""
        metric, sign = self.aim.metric, -1 if self.aim.metric in LOSSES else 1
        clusters = int(self._cluster_of_row.max()) + 1
        if metric == "accuracy" and self.weights is None and clusters == len(self.truths):
            wins, losses = np.sum(self.is_right & ~other.is_right), np.sum(other.is_right & ~self.is_right)
            interval, p_value = mcnemar(int(wins), int(losses), clusters)
        else:
            ours, theirs = (np.nan_to_num(each._resampled[metric]) for each in (self, other))
            interval, p_value = bootstrap(sign * (ours[: len(theirs)] - theirs[: len(ours)]), clusters)
        return Comparison(metric, sign * ((self.score or 0) - (other.score or 0)), interval, p_value)

    def take(self, rows: NDArray[Any]) -> "Answers":
        return Answers(self.aim, **{name: array[rows] for name, array in self._arrays.items()})

    def save(self, path: Path) -> None:
        np.savez(path, allow_pickle=False, **self._arrays)

    @classmethod
    def load(cls, path: Path, aim: Aim) -> "Answers":
        with np.load(path) as arrays:
            return cls(aim, **arrays)

    @property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {name: array for name in _ARRAYS if (array := getattr(self, name)) is not None}

    @cached_property
    def _cluster_of_row(self) -> NDArray[np.int64]:
        if self.clusters is None:
            return np.arange(len(self.truths))
        return np.unique(self.clusters, return_inverse=True)[1]

    @cached_property
    def _resampled(self) -> dict[str, NDArray[np.float64]]:
        """Every model draws the same rows, which is what pairs a comparison."""
        chance, size = np.random.default_rng(0), self._cluster_of_row.max() + 1
        outputs = self.outputs if self.aim.reads_outputs else self.outputs[:, :0]
        measured = []
        for _ in range(np.clip(_CELLS_RESAMPLED // max(outputs.size, 1), _LEAST_RESAMPLES, _RESAMPLES)):
            draws = np.bincount(chance.integers(size, size=size), minlength=size)
            rows = np.repeat(np.arange(len(self.truths)), draws[self._cluster_of_row])
            truths, drawn, predictions = (
                each.take(rows, axis=0) for each in (self.truths, outputs, self.predictions)
            )
            weights = None if self.weights is None else self.weights[rows]
            measured.append(self.aim.measure(truths, drawn, predictions, weights))
        return {name: np.array([each[name] for each in measured], np.float64) for name in self.metrics}


def _middle(values: NDArray[np.float64]) -> Interval:
    return (np.percentile(values, [2.5, 97.5]) + 0.0).tolist()  # no -0.0
