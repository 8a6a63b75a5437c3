"""What every head is fitted on."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Problem:
    features: NDArray[np.float32]
    block_widths: Sequence[int]
    targets: NDArray[np.float64]  # a class's index, or a number
    classes: int  # 0 for regression; otherwise each has a row outside the tuning rows
    weights: NDArray[np.float64]
    is_tuning: NDArray[np.bool_]  # these rows pick a head's settings, and then join the final fit
    seed: int = 0
    threads: int = 1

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
