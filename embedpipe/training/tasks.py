"""What the training loop learns: a task is examples, a small head and a loss."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from embedpipe.encoder.tokens import Tokens


@dataclass(frozen=True)
class Examples:
    sides: Sequence[Tokens]  # one for texts, two for pairs
    targets: NDArray[np.float64]  # a class's index, or a number

    def __len__(self) -> int:
        return len(self.targets)

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.sum([side.lengths for side in self.sides], axis=0)

    def take(self, rows: NDArray[np.int64]) -> "Examples":
        return Examples([side.take(rows) for side in self.sides], self.targets[rows])


class Task(nn.Module):
    """A linear head on a text's pooled vector, or on (u, v, |u - v|, u * v) for a pair."""

    metric: str

    def __init__(self, name: str, fit: Examples, tuning: Examples, width: int, outputs: int) -> None:
        super().__init__()
        self.name, self.fit, self.tuning = name, fit, tuning
        self.dropout = nn.Dropout(0.1)
        self.linear = nn.Linear(width * (1 if len(fit.sides) == 1 else 4), outputs)
        # A random head would pull the pretrained weights in random directions at first.
        nn.init.zeros_(self.linear.weight)
        nn.init.zeros_(self.linear.bias)

    def forward(self, vectors: Sequence[Tensor]) -> Tensor:
        if len(vectors) == 2:
            u, v = vectors
            vectors = [u, v, (u - v).abs(), u * v]
        return self.linear(self.dropout(torch.cat(list(vectors), dim=1)))

    def loss(self, outputs: Tensor, targets: NDArray[np.float64]) -> Tensor:
        """The sum over rows, so that the parts of a batch add up."""
        raise NotImplementedError

    def score(self, outputs: Tensor, targets: NDArray[np.float64]) -> float:
        """The value of `metric`. Higher is better."""
        raise NotImplementedError


class Classification(Task):
    metric = "accuracy"

    def loss(self, outputs: Tensor, targets: NDArray[np.float64]) -> Tensor:
        classes = torch.from_numpy(targets).long().to(outputs.device)
        return functional.cross_entropy(outputs, classes, reduction="sum")

    def score(self, outputs: Tensor, targets: NDArray[np.float64]) -> float:
        return float(np.mean(outputs.argmax(1).cpu().numpy() == targets))


class Regression(Task):
    """Targets are scaled to 0..1. A pair's prediction starts as its cosine, which is often most of it."""

    metric = "pearson"

    def __init__(self, name: str, fit: Examples, tuning: Examples, width: int) -> None:
        super().__init__(name, fit, tuning, width, outputs=1)
        self._lowest, self._range = fit.targets.min(), np.ptp(fit.targets) or 1.0

    def forward(self, vectors: Sequence[Tensor]) -> Tensor:
        start = functional.cosine_similarity(vectors[0], vectors[1]) if len(vectors) == 2 else 0.5
        return start + super().forward(vectors)[:, 0]

    def loss(self, outputs: Tensor, targets: NDArray[np.float64]) -> Tensor:
        scaled = torch.from_numpy((targets - self._lowest) / self._range).to(outputs)
        return functional.mse_loss(outputs, scaled, reduction="sum")

    def score(self, outputs: Tensor, targets: NDArray[np.float64]) -> float:
        predictions = outputs.cpu().numpy()
        has_spread = np.ptp(predictions) > 0 and np.ptp(targets) > 0
        return float(np.corrcoef(predictions, targets)[0, 1]) if has_spread else 0.0
