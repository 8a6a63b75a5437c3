"""A model's answers on some rows: their metrics, with bootstrap intervals, and a paired test."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation.metrics import LOSSES, Aim, Metrics

_RESAMPLES, _LEAST_RESAMPLES = 500, 100
_CELLS_RESAMPLED = 20_000_000  # ranking every class's outputs anew is slow
Interval = list[float]


@dataclass(frozen=True)
class Comparison:
    metric: str
    gain: float  # above 0 is better, also for a loss
    interval: Interval
    p_value: float

    @property
    def is_clear(self) -> bool:
        return self.p_value < 0.05

    @property
    def is_clear_gain(self) -> bool:
        return self.is_clear and self.gain > 0

    def __str__(self) -> str:
        return "{:+.4f} (95% interval {:+.4f} to {:+.4f}, p = {:.3f})".format(
            self.gain, *self.interval, self.p_value
        )


@dataclass(frozen=True)
class Answers:
    aim: Aim
    truths: NDArray[Any]
    outputs: NDArray[Any]
    predictions: NDArray[Any]

    @cached_property
    def metrics(self) -> Metrics:
        return self.aim.measure(self.truths, self.outputs, self.predictions)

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
    def intervals(self) -> dict[str, Interval | None]:
        """The middle 95% of each metric, over resamples of the rows."""
        known = {name: values[~np.isnan(values)] for name, values in self._resampled.items()}
        intervals = {name: _middle(values) if len(values) else None for name, values in known.items()}
        if self.aim.kind == "regress":
            return intervals
        # Rows with no mistake resample to none, so they get the exact bound for that.
        flawless = [0.025 ** (1 / len(self.truths)), 1.0]
        return {name: flawless if interval == [1, 1] else interval for name, interval in intervals.items()}

    def against(self, other: "Answers") -> Comparison:
        """`other` answers the same rows. An undefined correlation counts as 0."""
        metric, sign = self.aim.metric, -1 if self.aim.metric in LOSSES else 1
        ours, theirs = (np.nan_to_num(each._resampled[metric]) for each in (self, other))
        gains = sign * (ours[: len(theirs)] - theirs[: len(ours)])
        if metric == "accuracy":
            p_value = _mcnemar(self.is_right, other.is_right)
        else:  # n rows can show no more than n tosses of a coin
            rarer_side = int(min(np.sum(gains <= 0), np.sum(gains >= 0)))
            p_value = min(1.0, 2 * max((rarer_side + 1) / (len(gains) + 1), 0.5 ** len(self.truths)))
        return Comparison(metric, sign * ((self.score or 0) - (other.score or 0)), _middle(gains), p_value)

    def take(self, rows: NDArray[Any]) -> "Answers":
        return Answers(self.aim, self.truths[rows], self.outputs[rows], self.predictions[rows])

    @cached_property
    def _resampled(self) -> dict[str, NDArray[np.float64]]:
        """Every model draws the same rows, which is what pairs a comparison."""
        chance, size = np.random.default_rng(0), len(self.truths)
        outputs = self.outputs if self.aim.reads_outputs else self.outputs[:, :0]
        count = np.clip(_CELLS_RESAMPLED // max(outputs.size, 1), _LEAST_RESAMPLES, _RESAMPLES)
        measured = [
            self.aim.measure(*(each.take(rows, axis=0) for each in (self.truths, outputs, self.predictions)))
            for rows in (chance.integers(size, size=size) for _ in range(count))
        ]
        return {name: np.array([each[name] for each in measured], np.float64) for name in self.metrics}


def _mcnemar(ours: NDArray[np.bool_], theirs: NDArray[np.bool_]) -> float:
    """The exact test, on the rows that only one of the two has right."""
    wins, losses = int(np.sum(ours & ~theirs)), int(np.sum(theirs & ~ours))
    rarer = np.arange(min(wins, losses))
    log_ways = np.cumsum(np.log([1, *((wins + losses - rarer) / (rarer + 1))]))
    return min(1.0, 2 * float(np.exp(log_ways - (wins + losses) * np.log(2)).sum()))


def _middle(values: NDArray[np.float64]) -> Interval:
    return (np.percentile(values, [2.5, 97.5]) + 0.0).tolist()  # no -0.0
