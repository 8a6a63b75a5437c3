"""A flat map of a few hundred vectors, by exact t-SNE. scikit-learn's would add seconds to every `train`."""

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]
_PERPLEXITY, _EXAGGERATED_STEPS, _STEPS = 20, 50, 200


def project(vectors: Matrix) -> Matrix:
    """Two coordinates for each vector, such that near ones stay near."""
    centred = vectors - vectors.mean(axis=0)
    wanted = _affinities(_squared_distances(centred))
    points = np.random.default_rng(0).normal(0, 0.01, (len(vectors), 2)).astype(np.float32)
    velocity = np.zeros_like(points)
    for step in range(_STEPS):
        exaggeration, momentum = (6, 0.5) if step < _EXAGGERATED_STEPS else (1, 0.9)
        nearness = 1 / (1 + _squared_distances(points))
        np.fill_diagonal(nearness, 0)
        pulls = (exaggeration * wanted - nearness / max(nearness.sum(), 1e-12)) * nearness
        gradient = pulls.sum(axis=1, keepdims=True) * points - pulls @ points
        velocity = momentum * velocity - len(points) / exaggeration * gradient
        points += velocity
    return points


def _squared_distances(vectors: Matrix) -> Matrix:
    lengths, ones = np.square(vectors).sum(axis=1), np.ones(len(vectors), np.float32)
    return np.column_stack([vectors, lengths, ones]) @ np.vstack([-2 * vectors.T, ones, lengths])


def _affinities(distances: Matrix) -> Matrix:
    """Each row's bell is narrowed, by halves, until it covers about `_PERPLEXITY` neighbours."""
    others = ~np.eye(len(distances), dtype=np.bool_)
    distances = np.where(others, distances - distances.min(axis=1, where=others, initial=np.inf)[:, None], 0)
    distances /= max(distances.mean(), 1e-12)
    sharpness = np.full((len(distances), 1), 8, np.float32)
    for step in 0.5 ** np.arange(-2, 6):
        weights = np.exp(-np.minimum(sharpness * distances, 60)) * others
        chances = weights / np.maximum(weights.sum(axis=1, keepdims=True), 1e-12)
        entropy = -(chances * np.log(chances + 1e-12)).sum(axis=1, keepdims=True)
        is_wide = entropy > np.log(min(_PERPLEXITY, len(distances) / 4))
        sharpness *= np.where(is_wide, 2**step, 2**-step)
    return (chances + chances.T) / (2 * len(chances))
