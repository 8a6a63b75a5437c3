"""The training rows that are nearest to new ones."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.features.blocks import Sources

_SHOWN, _SIMILARITIES_AT_ONCE = 3, 4_000_000


class Neighbours:
    def __init__(self, examples: pa.Table, encoder: str, vectors: NDArray[np.float32]) -> None:
        self.examples, self.count = examples, min(_SHOWN, len(examples))
        self._encoder, self._vectors = encoder, _joined(vectors)

    def find(
        self, sources: Sources, has_text: NDArray[np.bool_]
    ) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Each row's nearest examples and their cosines, nearest first. A pair's is the mean of its two."""
        places = np.zeros((len(has_text), self.count), np.int64)
        cosines, rows = np.zeros(places.shape), np.flatnonzero(has_text)
        vectors = _joined(sources[self._encoder])
        step = _SIMILARITIES_AT_ONCE // len(self._vectors) + 1
        for some in (slice(start, start + step) for start in range(0, len(rows), step)):
            alike = vectors[some] @ self._vectors.T
            each = np.arange(len(alike))
            for rank in range(self.count):
                places[rows[some], rank] = nearest = alike.argmax(axis=1)
                cosines[rows[some], rank], alike[each, nearest] = alike[each, nearest], -np.inf
        return places, cosines.round(4)


def _joined(vectors: NDArray[np.float32]) -> NDArray[np.float32]:
    lengths = np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
    return np.hstack(list(vectors / lengths / np.float32(len(vectors) ** 0.5)))
