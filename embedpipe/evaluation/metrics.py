"""Metrics, from arrays alone. One that is undefined, such as the correlation of a constant, is None."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

Metrics = dict[str, float | None]


def classification(truths: NDArray[np.int64], predictions: NDArray[np.int64]) -> Metrics:
    """Macro F1 is over the classes that occur or are predicted, as in scikit-learn."""
    _, _, f1, _ = _per_class(truths, predictions, 0)
    present = np.union1d(truths, predictions)
    return {"accuracy": float(np.mean(truths == predictions)), "macro_f1": float(f1[present].mean())}


def class_table(
    truths: NDArray[np.int64], predictions: NDArray[np.int64], classes: Sequence[str]
) -> list[Any]:
    columns = _per_class(truths, predictions, len(classes))
    return [
        {
            "label": label,
            "precision": float(precision),
            "recall": float(recall),
            "f1": float(f1),
            "rows": int(rows),
        }
        for label, precision, recall, f1, rows in zip(classes, *columns, strict=False)
    ]


def regression(truths: NDArray[np.float64], predictions: NDArray[np.float64]) -> Metrics:
    return {
        "pearson": _correlation(truths, predictions),
        "spearman": _correlation(_ranks(truths), _ranks(predictions)),
        "rmse": float(np.sqrt(np.mean((truths - predictions) ** 2))),
    }


def _per_class(truths: NDArray[np.int64], predictions: NDArray[np.int64], classes: int) -> tuple[Any, ...]:
    size = max(classes, truths.max() + 1, predictions.max() + 1)
    hits, actual, predicted = (
        np.bincount(labels, minlength=size) for labels in (truths[truths == predictions], truths, predictions)
    )
    precision, recall = hits / np.maximum(predicted, 1), hits / np.maximum(actual, 1)
    return precision, recall, 2 * hits / np.maximum(actual + predicted, 1), actual


def _correlation(first: NDArray[np.float64], second: NDArray[np.float64]) -> float | None:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else None


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Ties share their mean rank."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[place]
