"""Novelty: how unlike the training rows a row is, from its vectors and its predicted probabilities."""

from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from embedpipe.trust.distances import DistanceModel
from embedpipe.vectors import Vectors

DEFAULT_SCOPE = 0.95  # for review and drift, unless --scope gives another
MIN_REFERENCE_ROWS = 10
_DISTANCE_WEIGHT = 0.5  # of each of the two distances, where the entropy has up to 1
_MIN_SPREAD = 1e-6
# The columns of a matrix of features. The last is NaN for a model that has no prototypes of none rows.
FEATURES = "entropy", "prototype distance", "class distance", "nearness to none rows"
Scores = NDArray[np.float64]


class Detector(Protocol):
    def novelty(self, vectors: Vectors, outputs: Scores) -> Scores:
        """From 0 to 1 for each row. `vectors` is (sides, rows, width), and `outputs` is (rows, outputs)."""


@dataclass(frozen=True)
class NoveltyDetector:
    """Mixes a row's features into an anomaly score, and ranks that among the scores of ordinary rows."""

    distance_model: DistanceModel
    weights: Scores  # (features, terms); there is a second term if it has learnt from none rows
    offsets: Scores
    reference: Scores  # the anomaly scores of ordinary held-out rows, in ascending order

    @classmethod
    def fit(cls, distance_model: DistanceModel, features: Scores, classes: int) -> Self:
        """`features` are those of ordinary held-out rows. `classes` is 0 unless a row has exactly one.

        A row that falls between two classes is ambiguous and not novel. So the entropy has no weight with
        two classes, and gains weight with their number.
        """
        entropy_weight = 1 - 2 / classes if classes else 0
        has_none_rows = not np.isnan(features[:, -1]).any()
        features = np.nan_to_num(features)
        terms = [[entropy_weight, _DISTANCE_WEIGHT, _DISTANCE_WEIGHT, 0]]
        if has_none_rows:
            terms.append([0, 0, 0, 1])
        weights = np.transpose(terms) / np.maximum(features.std(axis=0), _MIN_SPREAD)[:, None]
        weights /= np.maximum((features @ weights).std(axis=0), _MIN_SPREAD)
        offsets = -(features @ weights).mean(axis=0)
        return cls(distance_model, weights, offsets, np.empty(0)).with_reference(features)

    def with_reference(self, features: Scores) -> Self:
        """The same detector, for which the rows with these features are the ordinary ones."""
        return type(self)(self.distance_model, self.weights, self.offsets, np.sort(self._anomaly(features)))

    def features(self, vectors: Vectors, outputs: Scores) -> Scores:
        return row_features(
            np.array([self.distance_model.distances(side) for side in vectors]), entropy(outputs)
        )

    def rank(self, features: Scores) -> Scores:
        """The share of the ordinary rows that have a lower anomaly score."""
        return (np.searchsorted(self.reference, self._anomaly(features)) / len(self.reference)).round(6)

    def novelty(self, vectors: Vectors, outputs: Scores) -> Scores:
        return self.rank(self.features(vectors, outputs))

    def _anomaly(self, features: Scores) -> Scores:
        """A soft maximum of the terms: a row is novel if it is far from the classes, or near a none row."""
        return np.logaddexp.reduce(np.nan_to_num(features) @ self.weights + self.offsets, axis=1)

    def save(self, path: Path) -> None:
        arrays = {"weights": self.weights, "offsets": self.offsets, "reference": self.reference}
        arrays |= vars(self.distance_model)
        path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_file(path)
        weights, offsets, reference = (arrays.pop(name) for name in ("weights", "offsets", "reference"))
        return cls(DistanceModel(**arrays), weights, offsets, reference)


def entropy(outputs: Scores) -> Scores:
    """A Rényi entropy of order 1/4, up to a factor. It also responds to the many small probabilities.

    It means something only for the probabilities of one class for each row. Elsewhere it gets no weight.
    """
    return np.log(np.sqrt(np.sqrt(np.clip(outputs, 1e-8, 1))).sum(axis=1))  # far quicker than a power


def are_measured(features: Scores) -> NDArray[np.bool_]:
    """Which rows have the features that every detector needs."""
    return ~np.any(np.isnan(features[:, :-1]), axis=1)


def row_features(distances: Scores, entropies: Scores) -> Scores:
    """Join each row's entropy and its `distances`, which are (sides, rows, 3). A pair's worse text counts."""
    return np.column_stack([entropies, distances.max(axis=0)])
