"""How a model did on training rows that it had not seen. Sets, intervals and review follow from that."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from embedpipe.trust.shares import least_share


@dataclass(frozen=True)
class TrackRecord:
    misses: NDArray[np.float64]  # how far each row's truth lay outside the prediction, smallest first
    confidences: NDArray[np.float64]  # of classes, largest first
    is_right: NDArray[np.bool_]  # in that order

    @classmethod
    def of_numbers(cls, truths: NDArray[Any], predictions: NDArray[Any]) -> "TrackRecord":
        return cls(np.sort(np.abs(truths - predictions)), np.empty(0), np.empty(0, np.bool_))

    @classmethod
    def of_classes(
        cls, truths: NDArray[Any], outputs: NDArray[Any], predictions: NDArray[Any], confidences: NDArray[Any]
    ) -> "TrackRecord":
        """A set always holds the prediction, so a right one misses by nothing."""
        actual, chosen = (as_flags(each, outputs.shape[1]) for each in (truths, predictions))
        misses = np.where(actual & ~chosen, 1 - outputs, 0).max(axis=1)
        order = np.argsort(-confidences, kind="stable")
        return cls(np.sort(misses), confidences[order], (actual == chosen).all(axis=1)[order])

    @property
    def most_coverage(self) -> float:
        return len(self.misses) / (len(self.misses) + 1)

    def margin(self, coverage: float) -> float:
        """The conformal quantile of the misses. It is infinite where the rows are too few to have one."""
        rank = math.ceil(round((len(self.misses) + 1) * coverage, 9))
        return float(self.misses[rank - 1]) if rank <= len(self.misses) else math.inf

    def least_confidence(self, accuracy: float) -> float:
        """The lowest from which the rows reach `accuracy`, with a standard error to spare; else infinity."""
        reached = least_share(np.cumsum(self.is_right), np.arange(1, len(self.is_right) + 1), 1) >= accuracy
        is_last_of_tie = np.diff(self.confidences, append=-1) < 0
        if not len(ends := np.flatnonzero(reached & is_last_of_tie)):
            return math.inf
        return 0.0 if ends[-1] == len(reached) - 1 else float(self.confidences[ends[-1]])

    def save(self, path: Path) -> None:
        path.write_bytes(save(vars(self)))

    @classmethod
    def load(cls, path: Path) -> "TrackRecord":
        return cls(**load_file(path))


def prediction_sets(outputs: NDArray[Any], predictions: NDArray[Any], margin: float) -> NDArray[np.bool_]:
    return as_flags(predictions, outputs.shape[1]) | (1 - outputs <= margin)


def as_flags(labels: NDArray[Any], classes: int) -> NDArray[np.bool_]:
    """A flag for each of so many classes, from each row's class or from its flags for some of them."""
    if labels.ndim == 1:
        return labels[:, None] == np.arange(classes)
    return np.pad(labels, ((0, 0), (0, classes - labels.shape[1])))
