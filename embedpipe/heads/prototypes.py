"""A head for no or few labels: each class starts at its name, and moves towards the texts that gather there.

The constants were chosen on the training files of nine public sets.
"""

import numpy as np
from numpy.typing import NDArray

from embedpipe.heads.link import apply_link
from embedpipe.heads.problem import Fitted, Problem
from embedpipe.heads.stored import Affine, Head
from embedpipe.vectors import MIN_CLUSTER_SIZE, Vectors, unit_length

MAX_TEXTS = 10_000  # to give it; more would take longer, and add little
_MAX_LABELS_PER_CLASS = 6  # on average; with more, a linear head is better
_ITERATIONS = 8
_SHARPNESS = 30.0  # turns cosines into the logits that assign texts to classes
_CONFIDENCE = 14.0  # does the same for predictions; it errs on the low side
_ANCHOR_WEIGHT = 3.0
_LABEL_WEIGHT = 0.6  # of a labelled text, where a name has 1
_MAX_NEIGHBOURS = 8
_TEXTS_PER_NEIGHBOUR = 15  # in an average class
_PRIOR_TEXTS = 2  # they pull the mean of a class with few texts towards zero
_MIN_TIGHTNESS = 0.2
_ROWS_AT_ONCE = 1000


def has_few_labels(labelled: int, classes: int) -> bool:
    """Whether this head is worth fitting."""
    return labelled <= _MAX_LABELS_PER_CLASS * classes


def self_train(examples: Vectors, y: NDArray[np.int64], texts: Vectors) -> Head:
    """`examples` are the vectors of the names and descriptions, and `y` their classes."""
    return _Texts(texts, examples, y).head(texts[:0], y[:0])


def fit(problem: Problem, labelled: int, unlabelled: Vectors) -> Fitted:
    """The first `labelled` rows of the problem are texts, and the others hold the names of the classes.

    A linear head with so few labels favours the classes that have one. This head treats all classes alike.
    """
    vectors, y = problem.features, problem.y
    texts = _Texts(
        np.vstack([vectors[:labelled], unlabelled]), vectors[labelled:], y[labelled:], problem.output.size
    )
    every_row = np.arange(labelled)
    final, *by_fold = (
        texts.head(vectors[rows], y[rows])
        for rows in (every_row, *(training[training < labelled] for training, _ in problem.splits))
    )
    return Fitted(final, by_fold)


class _Texts:
    """The texts and the names, centred and at unit length."""

    def __init__(self, texts: Vectors, examples: Vectors, y: NDArray[np.int64], classes: int = 0) -> None:
        everything = np.vstack([texts, examples])
        self._centre = everything.mean(axis=0)
        self._length = max(np.linalg.norm(everything - self._centre, axis=1).mean(), 1e-12)
        self._one_hot = np.eye(classes or y.max() + 1, dtype=np.float32)
        # Names share a style that the texts lack, so each has its own centre.
        self._names = unit_length(self._one_hot[y].T @ (examples - examples.mean(axis=0)))
        self._points = self._smoothed = unit_length(texts - self._centre)
        neighbours = min(len(texts) // (_TEXTS_PER_NEIGHBOUR * len(self._names)), _MAX_NEIGHBOURS)
        if neighbours > 1:
            self._smoothed = _neighbourhood_means(self._points, neighbours)

    def head(self, labelled: Vectors, y: NDArray[np.int64]) -> Head:
        """Start each class at its name and its labelled texts, and move it towards the texts nearby.

        Texts about one intent or topic lie close together, and their mean describes it better than its name.
        Texts of one mood do not, and following them would lead away from the name. So the tightness of the
        clusters sets both how far the classes move, and how confident the head is.
        """
        anchors = self._names + _LABEL_WEIGHT * self._one_hot[y].T @ unit_length(labelled - self._centre)
        prototypes = unit_length(anchors)
        for _ in range(_ITERATIONS):
            logits = _SHARPNESS * self._smoothed @ prototypes.T
            memberships = apply_link("softmax", logits).astype(np.float32)
            sizes = memberships.sum(axis=0)
            means = memberships.T @ self._points / (sizes[:, None] + _PRIOR_TEXTS)
            tightness = float(np.average(np.linalg.norm(means, axis=1), weights=sizes))
            is_large_enough = np.bincount(logits.argmax(axis=1), minlength=len(sizes)) >= MIN_CLUSTER_SIZE
            prototypes = unit_length(
                _ANCHOR_WEIGHT * (1 - tightness) ** 3 * anchors + means * is_large_enough[:, None]
            )

        scale = _CONFIDENCE * max(tightness, _MIN_TIGHTNESS) / self._length
        weights = (scale * prototypes.T).astype(np.float32)
        return Head(Affine(weights), -self._centre.astype(np.float64) @ weights, len(weights), "softmax")


def _neighbourhood_means(points: Vectors, count: int) -> Vectors:
    """The mean of each point's nearest points, so that close texts join the same class."""
    means = np.empty_like(points)
    for start in range(0, len(points), _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        nearest = np.argpartition(points[rows] @ points.T, -count, axis=1)[:, -count:]
        means[rows] = points[nearest].mean(axis=1)
    return unit_length(means)
