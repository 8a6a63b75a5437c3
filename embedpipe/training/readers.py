"""Turning rows into the features that a head reads, either through an encoder or from cached features."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from embedpipe.encoder.hardware import to_device
from embedpipe.encoder.tokens import Tokens


@dataclass(frozen=True)
class _Feature:
    """A differentiable version of a feature in `embedpipe.features.blocks`."""

    compute: Callable[..., Tensor]
    degree: int  # multiplying the vectors by c multiplies the feature by c ** degree


_FEATURES = {
    "vector": _Feature(lambda u: u, degree=1),
    "joint": _Feature(lambda u: u, degree=1),
    "concat": _Feature(lambda u, v: torch.cat([u, v], dim=1), degree=1),
    "absdiff": _Feature(lambda u, v: (u - v).abs(), degree=1),
    "product": _Feature(torch.mul, degree=2),
    "sum": _Feature(torch.add, degree=1),
    "cosine": _Feature(lambda u, v: functional.cosine_similarity(u, v)[:, None], degree=0),
}


class Reader(nn.Module):
    """Computes `(features - shift) * scale`. A stored head folds the shift and scale into its weights."""

    def __init__(self, shift: Tensor, scale: Tensor, cosine_column: int | None = None) -> None:
        super().__init__()
        self.shift = nn.Buffer(shift)
        self.scale = nn.Buffer(scale)
        self.cosine_column = cosine_column  # the feature that holds a pair's cosine similarity, if any

    def vectors(self, backbone: Any, sides: Sequence[Any]) -> Sequence[Tensor]:
        """Return the vectors of each side."""
        raise NotImplementedError

    def features(self, vectors: Sequence[Tensor]) -> Tensor:
        """Combine the sides' vectors into one matrix of features."""
        return vectors[0]

    def forward(self, vectors: Sequence[Tensor]) -> Tensor:
        return (self.features(vectors) - self.shift) * self.scale


class TextReader(Reader):
    """Encodes tokens with the backbone, and computes the named features from the vectors."""

    def __init__(self, names: Sequence[str], width: int, has_unit_vectors: bool) -> None:
        # Heads learn slowly from unit vectors, so those are scaled to about the norm of BERT's.
        norm = width**0.5 / 3 if has_unit_vectors else 1.0
        widths = [{"concat": 2 * width, "cosine": 1}.get(name, width) for name in names]
        feature_scales = torch.tensor([norm ** _FEATURES[name].degree for name in names])
        scale = feature_scales.repeat_interleave(torch.tensor(widths))
        cosine_column = sum(widths[: names.index("cosine")]) if "cosine" in names else None
        super().__init__(torch.zeros_like(scale), scale, cosine_column)
        self.names = names

    def vectors(self, backbone: Any, sides: Sequence[Tokens]) -> Sequence[Tensor]:
        return backbone(Tokens.join(sides)).chunk(len(sides))

    def features(self, vectors: Sequence[Tensor]) -> Tensor:
        return torch.cat([_FEATURES[name].compute(*vectors) for name in self.names], dim=1)


@dataclass(frozen=True)
class CachedRows:
    """A selection of rows from a matrix of features, without a copy of the matrix."""

    matrix: NDArray[np.float32]
    rows: NDArray[np.int64]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """Each row counts as one token."""
        return np.ones(len(self.rows), np.int64)

    def take(self, rows: NDArray[np.int64]) -> "CachedRows":
        return CachedRows(self.matrix, self.rows[rows])


class CacheReader(Reader):
    """Reads precomputed features, optionally standardised by the columns of `matrix`."""

    def __init__(self, matrix: NDArray[np.float32], standardize: bool) -> None:
        std, mean = torch.std_mean(torch.from_numpy(matrix), dim=0, correction=0)
        if standardize:
            super().__init__(mean, 1 / torch.where(std > 1e-6, std, 1))
        else:
            super().__init__(torch.zeros_like(mean), torch.ones_like(mean))

    def vectors(self, backbone: None, sides: Sequence[CachedRows]) -> Sequence[Tensor]:
        return [to_device(side.matrix[side.rows], self.scale.device) for side in sides]
