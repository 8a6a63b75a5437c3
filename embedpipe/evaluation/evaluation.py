"""A model's predictions on labelled rows: their metrics, bootstrap intervals, and a paired test."""

import json
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation.comparison import Comparison, Interval, mcnemar, paired_bootstrap
from embedpipe.heads.link import LabelScale
from embedpipe.targets import METRICS, TARGETS, Categorical, Decision, Metric, Metrics, Target, Weights
from embedpipe.targets.classification import ACCURACY

Intervals = dict[str, Interval | None]  # by metric

_MAX_RESAMPLES = 500
_MIN_RESAMPLES = 100
_MAX_RESAMPLED_CELLS = 20_000_000  # of the outputs, because ranking them again for each resample is slow
_ROW_ARRAYS = "y", "outputs", "predictions", "weights", "clusters", "optimistic_weights", "novelty"


@dataclass(frozen=True)
class Evaluation:
    target: Target
    metric: Metric  # the primary one
    decision: Decision
    y: NDArray[Any]
    outputs: NDArray[Any]
    predictions: NDArray[Any]
    weights: Weights = None
    clusters: NDArray[np.int64] | None = None  # near copies share a number, and are resampled together
    optimistic_weights: Weights = None  # where `weights` may understate the scores, these widen the intervals
    novelty: NDArray[np.float64] | None = None  # None for a model without a novelty detector

    def __len__(self) -> int:
        return len(self.y)

    @cached_property
    def metrics(self) -> Metrics:
        return self.target.measure(self.metric, self.y, self.outputs, self.predictions, self.weights)

    @property
    def score(self) -> float | None:
        """The value of the primary metric."""
        return self.metrics[self.metric.name]

    @property
    def is_correct(self) -> NDArray[np.bool_]:
        return self.target.is_correct(self.y, self.predictions)

    @property
    def is_in_scope(self) -> NDArray[np.bool_]:
        """Which rows have no label that the model lacks."""
        if isinstance(self.target, Categorical):
            return ~self.target.has_unseen(self.y)
        return np.ones(len(self), np.bool_)

    @property
    def confidences(self) -> NDArray[np.float64]:
        """They are 0 for a model without probabilities."""
        if isinstance(self.target, Categorical):
            return self.target.confidence(self.outputs, self.decision)
        return np.zeros(len(self))

    @property
    def known_novelty(self) -> NDArray[np.float64]:
        """Without a detector, no row is known to be novel."""
        return np.zeros(len(self)) if self.novelty is None else self.novelty

    @property
    def nonconformity(self) -> NDArray[np.float64]:
        return self.target.nonconformity(self.y, self.outputs, self.predictions)

    @property
    def effective_rows(self) -> float:
        """The number of independent rows of equal weight that would be as informative (Kish's formula)."""
        totals = np.bincount(self._cluster_of_row, self.weights)
        return float(totals.sum() ** 2 / np.square(totals).sum())

    def mean(self, values: NDArray[Any]) -> float:
        """The weighted mean of one value for each row."""
        return float(np.average(values, weights=self.weights))

    @property
    def intervals(self) -> Intervals:
        """The middle 95% of each metric, over bootstrap resamples of the rows."""
        intervals = {name: _middle_95(values) for name, values in self._resampled.items()}
        if self.optimistic_weights is not None:
            optimistic = replace(self, weights=self.optimistic_weights, optimistic_weights=None).intervals
            for name, interval in intervals.items():
                other = optimistic[name]
                if interval and other:
                    intervals[name] = [min(interval[0], other[0]), max(interval[1], other[1])]
        if isinstance(self.target, Categorical):
            # Rows that are all right, or all wrong, are so in any resample, and get the exact binomial bound.
            bound = 0.025 ** (1 / self.effective_rows)
            for name, interval in intervals.items():
                if interval == [1, 1] and not METRICS[name].is_loss:
                    intervals[name] = [bound, 1.0]
                elif interval == [0, 0] and not METRICS[name].is_loss and not self.is_correct.any():
                    intervals[name] = [0.0, 1 - bound]
        return intervals

    def compare(self, other: Self) -> Comparison:
        """Test the gain over `other`, which predicted the same rows. An undefined correlation counts as 0."""
        name = self.metric.name
        clusters = int(self._cluster_of_row.max()) + 1
        if self.metric == ACCURACY and self.weights is None and clusters == len(self):
            wins = int(np.sum(self.is_correct & ~other.is_correct))
            losses = int(np.sum(other.is_correct & ~self.is_correct))
            interval, p_value = mcnemar(wins, losses, clusters)
        else:
            ours = np.nan_to_num(self._resampled[name])
            theirs = np.nan_to_num(other._resampled[name])
            gains = self.metric.sign * (ours[: len(theirs)] - theirs[: len(ours)])
            interval, p_value = paired_bootstrap(gains, clusters)
        gain = self.metric.sign * ((self.score or 0) - (other.score or 0))
        return Comparison(name, gain, interval, p_value)

    def with_outputs(self, outputs: NDArray[Any]) -> Self:
        """The evaluation of other outputs for the same rows, under the same decision rule."""
        return replace(self, outputs=outputs, predictions=self.target.decide(outputs, self.decision))

    def take(self, rows: NDArray[Any]) -> Self:
        arrays: Any = {name: array[rows] for name, array in self._row_arrays.items()}
        return replace(self, **arrays)

    def save(self, path: Path) -> None:
        header = [self.target.kind, asdict(self.target), self.metric.name, self.decision.model_dump()]
        np.savez(path, allow_pickle=False, header=json.dumps(header), **self._row_arrays)

    @classmethod
    def load(cls, path: Path) -> Self:
        with np.load(path) as file:
            arrays = dict(file)
        kind, target, metric, decision = json.loads(str(arrays.pop("header")))
        target["scale"] = LabelScale(**target["scale"])
        return cls(TARGETS[kind](**target), METRICS[metric], Decision(**decision), **arrays)

    @property
    def _row_arrays(self) -> dict[str, NDArray[Any]]:
        return {name: getattr(self, name) for name in _ROW_ARRAYS if getattr(self, name) is not None}

    @cached_property
    def _cluster_of_row(self) -> NDArray[np.int64]:
        if self.clusters is None:
            return np.arange(len(self))
        return np.unique(self.clusters, return_inverse=True)[1]

    @cached_property
    def _resampled(self) -> dict[str, NDArray[np.float64]]:
        """Each metric on each resample. The seed is fixed, so two models' resamples are paired."""
        rng = np.random.default_rng(0)
        clusters = self._cluster_of_row.max() + 1
        outputs = self.outputs if self.metric.needs_outputs else self.outputs[:, :0]
        resamples = np.clip(_MAX_RESAMPLED_CELLS // max(outputs.size, 1), _MIN_RESAMPLES, _MAX_RESAMPLES)
        measured = []
        for _ in range(resamples):
            draws = np.bincount(rng.integers(clusters, size=clusters), minlength=clusters)
            rows = np.repeat(np.arange(len(self)), draws[self._cluster_of_row])
            metrics = self.target.measure(
                self.metric,
                self.y.take(rows, axis=0),
                outputs.take(rows, axis=0),
                self.predictions.take(rows, axis=0),
                None if self.weights is None else self.weights[rows],
            )
            measured.append(metrics)
        return {name: np.array([metrics[name] for metrics in measured], np.float64) for name in self.metrics}


def _middle_95(values: NDArray[np.float64]) -> Interval | None:
    defined = values[~np.isnan(values)]
    if not len(defined):
        return None
    return (np.percentile(defined, [2.5, 97.5]) + 0.0).tolist()  # adding 0.0 turns -0.0 into 0.0
