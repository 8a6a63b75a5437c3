"""How accurate the model is so far, from the rows that were picked at random."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from embedpipe.errors import counted
from embedpipe.labelling import learner
from embedpipe.labelling.learner import Classes, Examples
from embedpipe.trust.proportions import wilson_interval

MIN_ROWS = 20
_FOLDS = 5
_EARLIER_SHARE = 2 / 3  # of the labels, on which the model is compared with its present self
_CLEAR_GAIN = 0.015
_LARGE_GAIN = 0.05


@dataclass(frozen=True)
class Estimate:
    accuracy: float
    interval: list[float]
    rows: int

    def __str__(self) -> str:
        low, high = self.interval
        return f"{self.accuracy:.0%} (95% interval {low:.0%} to {high:.0%}, from {self.rows:,} random rows)"


@dataclass(frozen=True)
class Gain:
    """What the latest labels added to the accuracy."""

    labels: int
    accuracy: float
    interval: list[float]

    def __str__(self) -> str:
        low, high = (100 * bound for bound in self.interval)
        if low > 0:
            verdict = "The last rounds helped"
        elif self.accuracy >= _CLEAR_GAIN and -low < high / 3:  # it is a standard error above 0
            verdict = "The last rounds probably helped"
        elif self.interval[1] < _LARGE_GAIN:
            verdict = "The last rounds helped little"
        else:
            verdict = "It is too early to tell whether the last rounds helped"
        return (
            f"{verdict}: {counted(self.labels, 'label')} changed the accuracy by "
            f"{100 * self.accuracy:+.1f} points ({low:+.1f} to {high:+.1f})."
        )


def measure(
    labelled: Examples, is_random: NDArray[np.bool_], classes: Classes, threads: int
) -> tuple[Estimate, Gain] | None:
    """Cross-validate on the random rows. `labelled` is in the order in which its rows were picked."""
    measured = np.flatnonzero(is_random)
    if len(measured) < MIN_ROWS:
        return None
    folds = np.full(len(labelled), -1)
    folds[measured] = np.arange(len(measured)) % _FOLDS

    def is_correct(fold: int, labels: int) -> NDArray[np.bool_]:
        is_fitted = (folds != fold) & (np.arange(len(labelled)) < labels)
        head = learner.fit(classes.with_names(labelled.take(is_fitted)), len(classes))
        held_out = labelled.take(folds == fold)
        return learner.logits(head, held_out.vectors).argmax(axis=1) == held_out.y

    earlier_labels = round(_EARLIER_SHARE * len(labelled))
    with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
        runs = [
            pool.map(is_correct, range(_FOLDS), [size] * _FOLDS) for size in (len(labelled), earlier_labels)
        ]
        now, earlier = (np.concatenate(list(run)) for run in runs)
    accuracy = float(now.mean())
    estimate = Estimate(accuracy, wilson_interval(accuracy, len(now)), len(now))
    return estimate, _gain(now, earlier, len(labelled) - earlier_labels)


def _gain(now: NDArray[np.bool_], earlier: NDArray[np.bool_], labels: int) -> Gain:
    """One row is added for each way to differ, so that two models that agree get an interval too."""
    differences = now.astype(float) - earlier
    padded = np.append(differences, [-1, 1])
    margin = 1.96 * padded.std() / np.sqrt(len(padded))
    interval = [float(padded.mean() - margin), float(padded.mean() + margin)]
    return Gain(labels, float(differences.mean()), interval)
