"""What the training loop learns: a task is rows, a small head and a loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn


class Side(Protocol):
    """An input for each row: its tokens, or its cached features."""

    @property
    def lengths(self) -> NDArray[np.int64]: ...

    def take(self, rows: NDArray[np.int64], /) -> Self: ...


@dataclass(frozen=True)
class Examples:
    sides: Sequence[Side]  # two for a pair that is read apart, else one
    targets: NDArray[np.float64]  # a class's index, a number, or a row with a flag for each label
    weights: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.sum([side.lengths for side in self.sides], axis=0)

    def take(self, rows: NDArray[np.int64]) -> "Examples":
        return Examples([side.take(rows) for side in self.sides], self.targets[rows], self.weights[rows])

    def spread(self, count: int) -> "Examples":
        """At most `count` rows, from the lowest target to the highest."""
        places = np.linspace(0, len(self) - 1, min(len(self), count)).astype(np.int64)
        return self.take(np.argsort(self.targets, kind="stable")[places])

    def split(self, is_tuning: NDArray[np.bool_]) -> tuple["Examples", "Examples"]:
        return self.take(np.flatnonzero(~is_tuning)), self.take(np.flatnonzero(is_tuning))


class Objective(nn.Module):
    metric: str

    def __init__(self, name: str, fit: Examples, tuning: Examples) -> None:
        super().__init__()
        self.name, self.fit, self.tuning = name, fit, tuning

    @property
    def needs_whole_batch(self) -> bool:
        """Whether its loss compares a batch's rows, so that processes cannot each take some."""
        return False

    def forward(self, backbone: Any, examples: Examples) -> tuple[Tensor, Tensor]:
        """The loss, summed over rows so that the parts of a batch add up, and a prediction for each row."""
        raise NotImplementedError

    def settle(self, backbone: Any) -> None:
        """Set what has a closed form. It is called before training, and after each epoch."""

    def score(self, predictions: NDArray[np.float64], examples: Examples) -> float:
        """The value of `metric`. Higher is better."""
        raise NotImplementedError
