"""What the report draws of a model's answers, as plain lists."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation.answers import Answers

_BINS, _MOST_POINTS = 15, 1500


def reliability(answers: Answers) -> dict[str, Any]:
    """Stated and true chances in bins of equal width, and the expected calibration error over them.

    The chances are those of the likeliest class; with several labels a row, those of every label.
    """
    weights = None
    if answers.truths.ndim == 1:
        stated, came_true = answers.outputs.max(axis=1), answers.outputs.argmax(axis=1) == answers.truths
        weights = answers.weights
    else:
        stated, came_true = answers.outputs.ravel(), answers.truths[:, : answers.outputs.shape[1]].ravel()
    bins = np.minimum(stated * _BINS, _BINS - 1).astype(np.int64)
    counts = np.bincount(bins, weights)
    totals = (np.bincount(bins, each if weights is None else each * weights) for each in (stated, came_true))
    said, found = (total[counts > 0] / counts[counts > 0] for total in totals)
    error = float(np.average(np.abs(said - found), weights=counts[counts > 0]))
    return {
        "stated": said.tolist(),
        "true": found.tolist(),
        "rows": counts[counts > 0].tolist(),
        "error": error,
    }


def automation(answers: Answers, confidences: NDArray[Any]) -> dict[str, list[float]]:
    """The accuracy of each share of the rows, surest first."""
    order = np.argsort(-confidences, kind="stable")
    weights = np.ones(len(order)) if answers.weights is None else answers.weights[order]
    ends = np.unique(np.ceil(np.linspace(0.02, 1, 99) * len(order)).astype(np.int64)) - 1
    hits, rows = np.cumsum(answers.is_right[order] * weights)[ends], np.cumsum(weights)[ends]
    return {"shares": (rows / rows[-1]).tolist(), "accuracies": (hits / rows).tolist()}


def confusions(answers: Answers) -> list[list[int]]:
    """Each truth, prediction and count that occurs, the commonest first.

    With several labels a row, these are each label that was missed and each that was predicted in its place.
    """
    if answers.truths.ndim == 1:
        pairs = np.array([answers.truths.astype(np.int64), answers.predictions])
        pairs, counts = np.unique(pairs, axis=1, return_counts=True)
    else:
        truths = answers.truths[:, : answers.predictions.shape[1]]
        matrix = (truths & ~answers.predictions).T.astype(np.float32) @ (answers.predictions & ~truths)
        pairs, counts = np.array(matrix.nonzero()), matrix[matrix > 0].astype(np.int64)
    return np.vstack([pairs, counts]).T[np.argsort(-counts, kind="stable")].tolist()


def residuals(answers: Answers) -> dict[str, list[float]]:
    rows = np.random.default_rng(0).permutation(len(answers.truths))[:_MOST_POINTS]
    predictions = answers.predictions[rows]
    return {"predictions": predictions.tolist(), "errors": (answers.truths[rows] - predictions).tolist()}
