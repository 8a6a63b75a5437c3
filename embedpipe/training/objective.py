"""What the training loop optimises. An objective consists of examples, a small head and a loss."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn


class Side(Protocol):
    """One input for each row: either its tokens or its cached features."""

    @property
    def lengths(self) -> NDArray[np.int64]: ...

    def take(self, rows: NDArray[np.int64], /) -> Self: ...


@dataclass(frozen=True)
class Examples:
    """Rows to train or evaluate on."""

    sides: Sequence[Side]  # two for pairs whose texts are encoded separately, and otherwise one
    targets: NDArray[np.float64]  # for each row: a class index, a number, or a 0/1 flag for each label
    weights: NDArray[np.float64]  # each row's weight in the loss

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The number of tokens in each row, over all sides."""
        return np.sum([side.lengths for side in self.sides], axis=0)

    def take(self, rows: NDArray[np.int64]) -> "Examples":
        return Examples([side.take(rows) for side in self.sides], self.targets[rows], self.weights[rows])

    def sample_evenly(self, count: int) -> "Examples":
        """Return at most `count` rows, evenly spaced in the order of their targets."""
        ranks = np.linspace(0, len(self) - 1, min(len(self), count)).astype(np.int64)
        return self.take(np.argsort(self.targets, kind="stable")[ranks])

    def split(self, is_tuning: NDArray[np.bool_]) -> tuple["Examples", "Examples"]:
        """Return the rows to fit on, and the tuning rows."""
        return self.take(np.flatnonzero(~is_tuning)), self.take(np.flatnonzero(is_tuning))


class Objective(nn.Module):
    """The base class of objectives. The loop trains on `fit`, and chooses the best epoch on `tuning`."""

    metric: str  # the name of what `score` returns

    def __init__(self, name: str, fit: Examples, tuning: Examples) -> None:
        super().__init__()
        self.name = name
        self.fit = fit
        self.tuning = tuning

    @property
    def needs_whole_batch(self) -> bool:
        """Whether the loss compares the rows of a batch, so that it cannot be split between processes."""
        return False

    def forward(self, backbone: Any, examples: Examples) -> tuple[Tensor, Tensor]:
        """Return the loss and a prediction for each row.

        The loss is a sum over the rows, so that the losses of a batch's parts add up.
        """
        raise NotImplementedError

    def fit_closed_form(self, backbone: Any) -> None:
        """Set the parameters that have a closed form. This runs before training and after each epoch."""

    def score(self, predictions: NDArray[np.float64], examples: Examples) -> float:
        """Return the value of `metric`. Higher is better."""
        raise NotImplementedError
