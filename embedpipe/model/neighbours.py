"""The training rows that are nearest to new ones."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.features.blocks import Sources
from embedpipe.vectors import unit_length

_NEIGHBOURS = 3
_SIMILARITIES_AT_ONCE = 4_000_000


class Neighbours:
    def __init__(self, examples: pa.Table, encoder: str, vectors: NDArray[np.float32]) -> None:
        self.examples = examples
        self._encoder = encoder
        self._vectors = _unit_rows(vectors)

    def find(
        self, sources: Sources, has_text: NDArray[np.bool_]
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """The indices of each row's nearest examples and their cosine similarities, the nearest first."""
        indices = np.zeros((len(has_text), min(_NEIGHBOURS, len(self.examples))), np.int64)
        cosines = np.zeros(indices.shape)
        rows = np.flatnonzero(has_text)
        if not len(rows):
            return indices, cosines
        vectors = _unit_rows(sources[self._encoder])
        step = _SIMILARITIES_AT_ONCE // len(self._vectors) + 1
        for start in range(0, len(rows), step):
            chunk = rows[start : start + step]
            similarities = vectors[start : start + step] @ self._vectors.T
            for rank in range(indices.shape[1]):
                nearest = similarities.argmax(axis=1)
                indices[chunk, rank] = nearest
                cosines[chunk, rank] = similarities[np.arange(len(chunk)), nearest]
                similarities[np.arange(len(chunk)), nearest] = -np.inf
        return indices, cosines.round(4)


def _unit_rows(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    """Join the sides of each row, so that a dot product of two pairs is the mean of their two cosines."""
    return np.hstack(list(unit_length(vectors) / np.float32(len(vectors) ** 0.5)))
