"""Which rows of which task each step trains on, and at what learning rate."""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

Rows = NDArray[np.int64]
Step = list[tuple[str, Rows]]  # the batches whose gradients add up to one update, each with its task
History = Sequence[Mapping[str, Any]]

# Rows are sorted by length within pools of this many batches: little padding, yet new batches each epoch.
_BATCHES_PER_POOL = 50
_GROWTH, _FIRST_SHARE_OF_ROWS, _MOST_BATCH_GROWTH = 1.5, 0.1, 8


@dataclass(frozen=True)
class Schedule:
    """An epoch's steps follow from the earlier epochs' records, so a resumed run takes the same ones."""

    epochs: int
    batch_size: int
    seed: int
    warmup: float = 0.0  # a share of all steps
    rate_decay: str = "linear"
    accumulation: int = 1
    sampling: str = "proportional"
    dynamic: str = "none"

    def steps(self, lengths: Mapping[str, Rows], history: History) -> list[Step]:
        """The steps of the epoch after `history`, for tasks whose fit rows have these lengths."""
        random, growth = np.random.default_rng([self.seed, len(history)]), _growth(history)
        rows = {task: self._rows(len(lengths[task]), growth[task]) for task in lengths}
        shares = self._shares(np.array([len(some) for some in rows.values()]), len(history))
        batches = []
        for task, share in zip(rows, shares, strict=True):
            factor = min(_GROWTH ** growth[task], _MOST_BATCH_GROWTH) if self.dynamic == "batch_size" else 1
            usual, size = (min(round(self.batch_size * times), len(rows[task])) for times in (1, factor))
            drawn = np.resize(random.permutation(rows[task]), max(1, round(share * size / usual)))
            batches += [(task, batch) for batch in _similar_lengths(drawn, lengths[task], size)]
        shuffled = [batches[index] for index in random.permutation(len(batches))]
        return list(_pieces(shuffled, self.accumulation))

    def _rows(self, count: int, growth: int) -> Rows:
        if self.dynamic != "rows":
            return np.arange(count)
        used = max(1, round(count * min(1, _FIRST_SHARE_OF_ROWS * _GROWTH**growth)))
        return np.random.default_rng(self.seed).permutation(count)[:used]

    def _shares(self, counts: Rows, epoch: int) -> NDArray[np.float64]:
        """How many of the epoch's rows each task gets. Annealing is Stickland and Murray's (2019)."""
        annealed = 1 - 0.8 * epoch / max(self.epochs - 1, 1)
        odds = counts ** {"proportional": 1.0, "equal": 0.0, "annealed": annealed}[self.sampling]
        return counts.sum() * odds / odds.sum()

    def rate_factor(self, step: int, steps: int) -> float:
        """Up in a straight line over the warm-up, then level, or down in one towards zero."""
        rising = math.ceil(self.warmup * steps)
        if step < rising:
            return (step + 1) / rising
        return (steps - step) / (steps - rising) if self.rate_decay == "linear" else 1.0


def _growth(history: History) -> Counter[str]:
    """After how many epochs each task's training loss was the one that had risen most, or fallen least.

    Changes are relative, as a squared error and a cross-entropy have no common scale.
    """
    changes = (
        {task: loss / max(before["losses"][task], 1e-12) for task, loss in after["losses"].items()}
        for before, after in pairwise(history)
    )
    return Counter(max(change, key=change.__getitem__) for change in changes)


def _similar_lengths(rows: Rows, lengths: Rows, size: int) -> Iterator[Rows]:
    # A pool is about one pass over a small task at most, or a row's copies would land in one batch.
    for pool in _pieces(rows, size * max(1, min(_BATCHES_PER_POOL, -(-len(np.unique(rows)) // size)))):
        yield from _pieces(pool[np.argsort(lengths[pool], kind="stable")], size)


def _pieces(items: Any, size: int) -> Iterator[Any]:
    return (items[start : start + size] for start in range(0, len(items), size))
