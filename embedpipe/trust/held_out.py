"""How a model did on rows that it was not fitted on. Prediction sets and review thresholds come from this."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from embedpipe.trust.proportions import wilson_lower_bound


@dataclass(frozen=True)
class HeldOutScores:
    nonconformity: NDArray[np.float64]  # of each row, in ascending order
    confidences: NDArray[np.float64]  # in descending order; empty for a model without probabilities
    is_correct: NDArray[np.bool_]  # in the order of `confidences`

    def __len__(self) -> int:
        return len(self.nonconformity)

    @property
    def max_coverage(self) -> float:
        """The highest coverage that this many rows can guarantee."""
        return len(self) / (len(self) + 1)

    def margin(self, coverage: float) -> float:
        """The conformal quantile of the nonconformity scores. It is infinite if there are too few rows."""
        rank = math.ceil(round((len(self) + 1) * coverage, 9))
        return float(self.nonconformity[rank - 1]) if rank <= len(self) else math.inf

    def confidence_threshold(self, accuracy: float) -> float:
        """The lowest confidence above which the rows reach `accuracy`, with one standard error to spare.

        It is infinite if no threshold does.
        """
        counts = np.arange(1, len(self.is_correct) + 1)
        is_reached = wilson_lower_bound(np.cumsum(self.is_correct), counts, 1) >= accuracy
        is_last_of_tie = np.diff(self.confidences, append=-1) < 0
        candidates = np.flatnonzero(is_reached & is_last_of_tie)
        if not len(candidates):
            return math.inf
        if candidates[-1] == len(counts) - 1:
            return 0.0
        return float(self.confidences[candidates[-1]])

    def save(self, path: Path) -> None:
        arrays = {"misses": self.nonconformity, "confidences": self.confidences, "is_right": self.is_correct}
        path.write_bytes(save(arrays))  # type: ignore[arg-type]

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_file(path)
        return cls(arrays["misses"], arrays["confidences"], arrays["is_right"])
