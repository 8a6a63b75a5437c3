"""What every head is fitted on, and what a fit gives."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from embedpipe.heads.stored import Head, Link

Rows = NDArray[np.int64]


@dataclass(frozen=True)
class Problem:
    features: NDArray[np.float32]
    block_widths: Sequence[int]
    targets: NDArray[Any]  # a class's index, a number, or a row with a flag for each label
    classes: int  # 0 for regression; otherwise no fold holds all the rows of one
    weights: NDArray[np.float64]
    folds: NDArray[np.int64]  # the fold that holds each row out, or -1 for none
    seed: int = 0
    threads: int = 1
    sparse: csr_array | None = None
    emphasis: Sequence[float] = ()  # how much each dense block counts in a linear head; by default, alike

    @property
    def link(self) -> Link:
        return "sigmoid" if self.targets.ndim == 2 else "softmax" if self.classes else "identity"

    @property
    def splits(self) -> list[tuple[Rows, Rows]]:
        """For each fold, the rows to fit on and the rows that it holds out."""
        held_out = (self.folds == fold for fold in range(self.folds.max() + 1))
        return [(np.flatnonzero(~held), np.flatnonzero(held)) for held in held_out]

    def take(self, rows: Rows) -> "Problem":
        arrays = {name: getattr(self, name) for name in ("features", "targets", "weights", "folds", "sparse")}
        return replace(self, **{name: array[rows] for name, array in arrays.items() if array is not None})

    def predicted_by(self, head: Head) -> NDArray[np.float64]:
        return head.predict(self.features, self.sparse)

    @property
    def width(self) -> int:
        return self.features.shape[1]

    def features_per_split(self, max_features: str | int | float) -> int:
        """One meaning of `max_features` for both kinds of tree head: scikit-learn's."""
        if isinstance(max_features, str):
            count = {"sqrt": math.sqrt, "log2": math.log2, "all": float}[max_features](self.width)
        else:
            count = max_features if isinstance(max_features, int) else max_features * self.width
        return min(max(int(count), 1), self.width)


@dataclass(frozen=True)
class Fitted:
    head: Head
    by_fold: Sequence[Head]  # each was fitted without that fold's rows
    chosen: Mapping[str, float] = field(default_factory=dict)  # what its `auto` settings became

    def held_out(self, problem: Problem) -> NDArray[np.float32]:
        """Each row's outputs from a head that never saw it, where there is one."""
        outputs = np.empty((len(problem.targets), len(self.head.offset)), np.float32)
        for fold, head in enumerate([self.head, *self.by_fold], -1):
            rows = np.flatnonzero(problem.folds == fold)
            outputs[rows] = problem.take(rows).predicted_by(head)
        return outputs
