"""Which rows of which objective each step trains on, and at what learning rate."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.training.records import EpochRecord

# The batches whose gradients add up to one update. Each is an objective's name and the indices of its rows.
StepBatches = list[tuple[str, NDArray[np.int64]]]

# Rows are sorted by length within pools of this many batches. That keeps padding low, and still gives
# different batches in each epoch.
_BATCHES_PER_POOL = 50

# After each epoch, a dynamic schedule boosts the objective that improved least, by this factor.
_BOOST_FACTOR = 1.5
_INITIAL_ROW_FRACTION = 0.1  # with dynamic = "rows"
_MAX_BATCH_FACTOR = 8  # with dynamic = "batch_size"


@dataclass(frozen=True)
class Schedule:
    """An epoch's steps depend only on these settings and the earlier epochs, so resuming repeats them."""

    epochs: int
    batch_size: int
    seed: int
    warmup: float = 0.0  # a fraction of all steps
    rate_decay: str = "linear"
    accumulation: int = 1  # the number of batches in a step
    sampling: str = "proportional"  # how an epoch's rows are divided between the objectives
    dynamic: str = "none"  # what grows for the objective that improved least: "rows" or "batch_size"

    def steps(
        self, lengths: Mapping[str, NDArray[np.int64]], history: Sequence[EpochRecord]
    ) -> list[StepBatches]:
        """Return the steps of the epoch after `history`, given the lengths of each objective's rows."""
        epoch = len(history)
        rng = np.random.default_rng([self.seed, epoch])
        boosts = _count_boosts(history)
        rows_in_use = {name: self._rows_in_use(len(lengths[name]), boosts[name]) for name in lengths}
        quotas = self._row_quotas(np.array([len(rows) for rows in rows_in_use.values()]), epoch)
        batches = []
        for (name, rows), quota in zip(rows_in_use.items(), quotas, strict=True):
            base_size = min(self.batch_size, len(rows))
            size = min(self._boosted_batch_size(boosts[name]), len(rows))
            # Larger batches draw more rows, so that the number of batches stays the same.
            drawn = np.resize(rng.permutation(rows), max(1, round(quota * size / base_size)))
            batches += [(name, batch) for batch in _batch_similar_lengths(drawn, lengths[name], size)]
        shuffled = [batches[index] for index in rng.permutation(len(batches))]
        return list(_chunks(shuffled, self.accumulation))

    def rate_factor(self, step: int, total_steps: int) -> float:
        """Return the learning rate's multiplier: a linear warm-up, then constant or a linear decay."""
        warmup_steps = math.ceil(self.warmup * total_steps)
        if step < warmup_steps:
            return (step + 1) / warmup_steps
        if self.rate_decay == "linear":
            return (total_steps - step) / (total_steps - warmup_steps)
        return 1.0

    def _rows_in_use(self, count: int, boosts: int) -> NDArray[np.int64]:
        """Return all of an objective's rows, or a subset that each boost extends."""
        if self.dynamic != "rows":
            return np.arange(count)
        fraction = min(1, _INITIAL_ROW_FRACTION * _BOOST_FACTOR**boosts)
        return np.random.default_rng(self.seed).permutation(count)[: max(1, round(count * fraction))]

    def _boosted_batch_size(self, boosts: int) -> int:
        if self.dynamic != "batch_size":
            return self.batch_size
        return round(self.batch_size * min(_BOOST_FACTOR**boosts, _MAX_BATCH_FACTOR))

    def _row_quotas(self, counts: NDArray[np.int64], epoch: int) -> NDArray[np.float64]:
        """Divide an epoch's rows between the objectives. Annealing follows Stickland and Murray (2019)."""
        exponents = {
            "proportional": 1.0,
            "equal": 0.0,
            "annealed": 1 - 0.8 * epoch / max(self.epochs - 1, 1),
        }
        weights = counts ** exponents[self.sampling]
        return counts.sum() * weights / weights.sum()


def _count_boosts(history: Sequence[EpochRecord]) -> Counter[str]:
    """Count the epochs in which each objective's training loss improved the least.

    Changes are compared as ratios, because a squared error and a cross-entropy have no common scale.
    """
    boosts: Counter[str] = Counter()
    for before, after in pairwise(history):
        ratios = {name: loss / max(before["losses"][name], 1e-12) for name, loss in after["losses"].items()}
        boosts[max(ratios, key=ratios.__getitem__)] += 1
    return boosts


def _batch_similar_lengths(
    rows: NDArray[np.int64], lengths: NDArray[np.int64], size: int
) -> Iterator[NDArray[np.int64]]:
    """Split shuffled rows into batches of `size`, each with rows of similar length."""
    # A small objective's rows are repeated. Sorting would put the copies of a row in the same batch, so a
    # pool holds at most about one copy of each.
    batches_per_copy = math.ceil(len(np.unique(rows)) / size)
    pool_size = size * max(1, min(_BATCHES_PER_POOL, batches_per_copy))
    for pool in _chunks(rows, pool_size):
        yield from _chunks(pool[np.argsort(lengths[pool], kind="stable")], size)


def _chunks(items: Any, size: int) -> Iterator[Any]:
    """Yield consecutive slices of a list or an array."""
    for start in range(0, len(items), size):
        yield items[start : start + size]
