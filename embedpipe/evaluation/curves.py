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
    if answers.truths.ndim == 1:
        stated, came_true = answers.outputs.max(axis=1), answers.outputs.argmax(axis=1) == answers.truths
    else:
        stated, came_true = answers.outputs.ravel(), answers.truths[:, : answers.outputs.shape[1]].ravel()
    bins = np.minimum(stated * _BINS, _BINS - 1).astype(np.int64)
    counts = np.bincount(bins)
    said, found = (np.bincount(bins, each)[counts > 0] / counts[counts > 0] for each in (stated, came_true))
    error = float(np.average(np.abs(said - found), weights=counts[counts > 0]))
    return {
        "stated": said.tolist(),
        "true": found.tolist(),
        "rows": counts[counts > 0].tolist(),
        "error": error,
    }


def automation(is_right: NDArray[np.bool_], confidences: NDArray[Any]) -> dict[str, list[float]]:
    """The accuracy of each share of the rows, surest first."""
    hits = np.cumsum(is_right[np.argsort(-confidences, kind="stable")])
    counts = np.unique(np.ceil(np.linspace(0.02, 1, 99) * len(hits)).astype(np.int64))
    return {"shares": (counts / len(hits)).tolist(), "accuracies": (hits[counts - 1] / counts).tolist()}


def confusions(answers: Answers) -> list[list[int]]:
    """Each truth, prediction and count that occurs, the commonest first."""
    pairs, counts = np.unique(
        [answers.truths.astype(np.int64), answers.predictions], axis=1, return_counts=True
    )
    return np.vstack([pairs, counts]).T[np.argsort(-counts, kind="stable")].tolist()


def residuals(answers: Answers) -> dict[str, list[float]]:
    rows = np.random.default_rng(0).permutation(len(answers.truths))[:_MOST_POINTS]
    predictions = answers.predictions[rows]
    return {"predictions": predictions.tolist(), "errors": (answers.truths[rows] - predictions).tolist()}
