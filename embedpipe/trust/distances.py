"""How far a text's vector lies from the training texts."""

from dataclasses import dataclass
from math import ceil
from typing import Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.trust.prototypes import prototypes
from embedpipe.vectors import MIN_CLUSTER_SIZE, Vectors, unit_length

MAX_PROTOTYPES = 2500  # each one costs a dot product for every scored text
_SHRINKAGE = 0.3  # gives a width to the directions in which the training texts do not vary
_TEXTS_AT_ONCE = 1024


@dataclass(frozen=True)
class DistanceModel:
    """A summary of the training vectors, in which every vector is a mean of several texts."""

    prototypes: Vectors
    none_prototypes: Vectors  # of the texts with the none label; there may be none
    whitening: Vectors  # of the covariance that the classes share
    class_means: Vectors  # whitened

    @classmethod
    def fit(
        cls,
        vectors: Vectors,
        classes: NDArray[np.int64],
        none_vectors: Vectors,
        max_prototypes: int = MAX_PROTOTYPES,
    ) -> Self | None:
        """Fit on the vectors of distinct texts. Return None if there are too few for one prototype."""
        groups = [unit_length(vectors[rows]) for rows in _groups(classes)]
        if not groups:
            return None
        min_size = max(MIN_CLUSTER_SIZE, ceil((len(vectors) + len(none_vectors)) / max_prototypes))
        none_prototypes = none_vectors[:0]
        if len(none_vectors) >= MIN_CLUSTER_SIZE:
            none_prototypes = prototypes(unit_length(none_vectors), min_size)

        means = np.array([group.mean(axis=0) for group in groups])
        residuals = np.vstack([group - mean for group, mean in zip(groups, means, strict=True)])
        variances, axes = np.linalg.eigh((residuals.T @ residuals).astype(np.float64) / len(residuals))
        whitening = (axes / np.sqrt(variances + _SHRINKAGE * variances.mean() + 1e-12)).astype(np.float32)
        return cls(
            prototypes=np.vstack([prototypes(group, min_size) for group in groups]),
            none_prototypes=none_prototypes,
            whitening=whitening,
            class_means=means @ whitening,
        )

    def distances(self, vectors: Vectors) -> NDArray[np.float64]:
        """Three measures for each text, each of which is higher for a text that is out of scope.

        They are the cosine distance to the nearest prototype, the Mahalanobis distance to the nearest class,
        and how much nearer the nearest none prototype is than that prototype. The last is NaN without any.
        """
        distances = np.full((len(vectors), 3), np.nan)
        # Vectors in a narrow cone have a large common part, which would swamp their differences in float32.
        centre = self.class_means.mean(axis=0)
        means = self.class_means - centre
        for start in range(0, len(vectors), _TEXTS_AT_ONCE):
            rows = slice(start, start + _TEXTS_AT_ONCE)
            chunk = unit_length(vectors[rows])
            nearest = (chunk @ self.prototypes.T).max(axis=1)
            whitened = chunk @ self.whitening - centre
            squares = (np.square(means).sum(axis=1) - 2 * (whitened @ means.T)).min(axis=1)
            squares += np.einsum("ij,ij->i", whitened, whitened)
            distances[rows, 0] = 1 - nearest
            distances[rows, 1] = np.sqrt(np.maximum(squares, 0))
            if len(self.none_prototypes):
                distances[rows, 2] = (chunk @ self.none_prototypes.T).max(axis=1) - nearest
        return distances


def _groups(classes: NDArray[np.int64]) -> list[NDArray[np.int64]]:
    """The rows of each class. Classes that are too small to hide a text in their mean form one group."""
    pooled = np.where(np.bincount(classes)[classes] >= MIN_CLUSTER_SIZE, classes, -1)
    groups = (np.flatnonzero(pooled == group) for group in np.unique(pooled))
    return [rows for rows in groups if len(rows) >= MIN_CLUSTER_SIZE]
