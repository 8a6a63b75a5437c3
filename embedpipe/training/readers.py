"""From rows to the features that a head reads: through an encoder, or from the cache."""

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

# `embedpipe.features` with gradients, and the power of a vector's length that each grows with.
_FEATURES: dict[str, tuple[Callable[..., Tensor], int]] = {
    "vector": (lambda u: u, 1),
    "joint": (lambda u: u, 1),
    "concat": (lambda u, v: torch.cat([u, v], dim=1), 1),
    "absdiff": (lambda u, v: (u - v).abs(), 1),
    "product": (torch.mul, 2),
    "sum": (torch.add, 1),
    "cosine": (lambda u, v: functional.cosine_similarity(u, v)[:, None], 0),
}


class Reader(nn.Module):
    """Its output is `(features - shift) * scale`. A stored head has both folded into its weights."""

    def __init__(self, shift: Tensor, scale: Tensor, cosine_column: int | None = None) -> None:
        super().__init__()
        self.shift, self.scale = nn.Buffer(shift), nn.Buffer(scale)
        self.cosine_column = cosine_column

    def vectors(self, backbone: Any, sides: Sequence[Any]) -> Sequence[Tensor]:
        raise NotImplementedError

    def features(self, vectors: Sequence[Tensor]) -> Tensor:
        return vectors[0]

    def forward(self, vectors: Sequence[Tensor]) -> Tensor:
        return (self.features(vectors) - self.shift) * self.scale


class TextReader(Reader):
    def __init__(self, names: Sequence[str], width: int, has_unit_vectors: bool) -> None:
        # Heads learn slowly from unit vectors, so those get about the length of BERT's.
        length = width**0.5 / 3 if has_unit_vectors else 1.0
        widths = [{"concat": 2 * width, "cosine": 1}.get(name, width) for name in names]
        scales = torch.tensor([length ** _FEATURES[name][1] for name in names])
        scale = scales.repeat_interleave(torch.tensor(widths))
        cosine_column = sum(widths[: names.index("cosine")]) if "cosine" in names else None
        super().__init__(torch.zeros_like(scale), scale, cosine_column)
        self.names = names

    def vectors(self, backbone: Any, sides: Sequence[Tokens]) -> Sequence[Tensor]:
        return backbone(Tokens.join(sides)).chunk(len(sides))

    def features(self, vectors: Sequence[Tensor]) -> Tensor:
        return torch.cat([_FEATURES[name][0](*vectors) for name in self.names], dim=1)


@dataclass(frozen=True)
class Cached:
    """Some rows of a matrix of features, which is not copied."""

    matrix: NDArray[np.float32]
    rows: NDArray[np.int64]

    @property
    def lengths(self) -> NDArray[np.int64]:
        return np.ones(len(self.rows), np.int64)

    def take(self, rows: NDArray[np.int64]) -> "Cached":
        return Cached(self.matrix, self.rows[rows])


class CacheReader(Reader):
    def __init__(self, matrix: NDArray[np.float32], standardize: bool) -> None:
        spread, mean = torch.std_mean(torch.from_numpy(matrix), dim=0, correction=0)
        if standardize:
            super().__init__(mean, 1 / torch.where(spread > 1e-6, spread, 1))
        else:
            super().__init__(torch.zeros_like(mean), torch.ones_like(mean))

    def vectors(self, backbone: None, sides: Sequence[Cached]) -> Sequence[Tensor]:
        return [to_device(side.matrix[side.rows], self.scale.device) for side in sides]
