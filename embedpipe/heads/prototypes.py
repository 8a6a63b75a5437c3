"""A head that needs no labels: each class starts at its name, and moves towards the texts that gather there.

The constants were chosen on the training files of nine public sets.
"""

import numpy as np
from numpy.typing import NDArray

from embedpipe.heads.link import apply_link
from embedpipe.heads.stored import Affine, Head
from embedpipe.vectors import MIN_CLUSTER_SIZE, Vectors, unit_length

MAX_TEXTS = 10_000  # to give it; more would take longer, and add little
_ITERATIONS = 8
_SHARPNESS = 30.0  # turns cosines into the logits that assign texts to classes
_CONFIDENCE = 14.0  # does the same for predictions; it errs on the low side
_NAME_WEIGHT = 3.0
_MAX_NEIGHBOURS = 8
_TEXTS_PER_NEIGHBOUR = 15  # in an average class
_PRIOR_TEXTS = 2  # they pull the mean of a class with few texts towards zero
_MIN_TIGHTNESS = 0.2
_ROWS_AT_ONCE = 1000


def self_train(examples: Vectors, y: NDArray[np.int64], texts: Vectors) -> Head:
    """`examples` are the vectors of the names and descriptions, and `y` their classes.

    Texts about one intent or topic lie close together, and their mean describes it better than its name.
    Texts of one mood do not, and following them would lead away from the name. So the tightness of the
    clusters sets both how far the classes move, and how confident the head is.
    """
    names = np.array([examples[y == index].mean(axis=0) for index in range(y.max() + 1)])
    centre = np.vstack([texts, examples]).mean(axis=0)
    length = np.linalg.norm(np.vstack([texts, examples]) - centre, axis=1).mean()
    # Names share a style that the texts lack, so each has its own centre.
    names = unit_length(names - names.mean(axis=0))
    points = unit_length(texts - centre)
    neighbours = min(len(points) // (_TEXTS_PER_NEIGHBOUR * len(names)), _MAX_NEIGHBOURS)
    smoothed = _neighbourhood_means(points, neighbours) if neighbours > 1 else points

    prototypes = names
    for _ in range(_ITERATIONS):
        memberships = apply_link("softmax", _SHARPNESS * smoothed @ prototypes.T).astype(np.float32)
        sizes = memberships.sum(axis=0)
        means = memberships.T @ points / (sizes[:, None] + _PRIOR_TEXTS)
        tightness = float(np.average(np.linalg.norm(means, axis=1), weights=sizes))
        is_large_enough = np.bincount(memberships.argmax(axis=1), minlength=len(names)) >= MIN_CLUSTER_SIZE
        prototypes = unit_length(
            _NAME_WEIGHT * (1 - tightness) ** 3 * names + means * is_large_enough[:, None]
        )

    scale = _CONFIDENCE * max(tightness, _MIN_TIGHTNESS) / max(length, 1e-12)
    weights = (scale * prototypes.T).astype(np.float32)
    return Head(Affine(weights), -centre.astype(np.float64) @ weights, len(weights), "softmax")


def _neighbourhood_means(points: Vectors, count: int) -> Vectors:
    """The mean of each point's nearest points, so that close texts join the same class."""
    means = np.empty_like(points)
    for start in range(0, len(points), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        nearest = np.argpartition(points[rows] @ points.T, -count, axis=1)[:, -count:]
        means[rows] = points[nearest].mean(axis=1)
    return unit_length(means)
