"""The training rows that are nearest to new ones."""

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from embedpipe.model.predictor import Predicted, Predictor
from embedpipe.reporting import Reporter

_SHOWN, _SIMILARITIES_AT_ONCE = 3, 4_000_000


class Neighbours:
    """The model holds the texts alone. Their vectors come from the cache, or are made again."""

    def __init__(self, predictor: Predictor, reporter: Reporter) -> None:
        self.examples = pq.read_table(predictor.folder / predictor.task.evidence.examples)
        self.count = min(_SHOWN, len(self.examples))
        self._encoder = next(iter(predictor.embedders))
        sides = [self.examples[name].to_pylist() for name in self.examples.schema.names[2:]]
        with reporter.progress("Embedding the training rows", len(self.examples)) as advance:
            self._vectors = _joined(predictor.vectors(self._encoder, sides, advance))

    def find(self, predicted: Predicted) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
        """Each row's nearest examples and their cosines, nearest first. A pair's is the mean of its two."""
        places = np.zeros((len(predicted.has_text), self.count), np.int64)
        cosines, rows = np.zeros(places.shape), np.flatnonzero(predicted.has_text)
        vectors = _joined(predicted.vectors[self._encoder])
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
