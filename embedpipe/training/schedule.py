"""Which rows of which task each step trains on, and at what learning rate."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from embedpipe.training.tasks import Task

# Rows are sorted by length within pools of this many batches: little padding, yet new batches each epoch.
_BATCHES_PER_POOL = 50


@dataclass(frozen=True)
class Schedule:
    """Every epoch sees each fit row once, so tasks take turns in proportion to their size."""

    epochs: int
    batch_size: int
    warmup: float  # a share of all steps
    seed: int

    def steps_per_epoch(self, tasks: Sequence[Task]) -> int:
        return sum(math.ceil(len(task.fit) / self.batch_size) for task in tasks)

    def batches(self, tasks: Sequence[Task], epoch: int) -> list[tuple[Task, NDArray[np.int64]]]:
        random = np.random.default_rng([self.seed, epoch])
        batches = []
        for task in tasks:
            lengths = task.fit.lengths
            for pool in _pieces(random.permutation(len(lengths)), self.batch_size * _BATCHES_PER_POOL):
                by_length = pool[np.argsort(lengths[pool], kind="stable")]
                batches += [(task, rows) for rows in _pieces(by_length, self.batch_size)]
        return [batches[index] for index in random.permutation(len(batches))]

    def rate_factor(self, step: int, steps: int) -> float:
        """Up in a straight line over the warm-up, then down in one towards zero."""
        rising = math.ceil(self.warmup * steps)
        return (step + 1) / rising if step < rising else (steps - step) / (steps - rising)


def _pieces(rows: NDArray[np.int64], size: int) -> list[NDArray[np.int64]]:
    return [rows[start : start + size] for start in range(0, len(rows), size)]
