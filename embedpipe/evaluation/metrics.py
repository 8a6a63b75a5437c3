"""Metrics, from arrays alone. One that is undefined, such as the correlation of a constant, is None."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Metrics = dict[str, float | None]
Weights = NDArray[np.float64] | None  # of the rows of a task with classes; None counts them alike
# The first of each kind is its aim by default.
BY_KIND = {
    "classify": ["accuracy", "macro_f1", "balanced_accuracy", "f1", "roc_auc", "log_loss"],
    "regress": ["pearson", "spearman", "rmse", "mae"],
    "multilabel": ["micro_f1", "macro_f1"],
}
LOSSES = "log_loss", "rmse", "mae"  # lower is better


@dataclass(frozen=True)
class Aim:
    kind: str
    metric: str
    positive: int = 1  # the class that `f1` is about
    is_chosen: bool = True  # by the user, who then needs no advice on it

    @property
    def reads_outputs(self) -> bool:
        """Whether the metric needs more than the predictions."""
        return self.metric in ("roc_auc", "log_loss")

    def measure(
        self, truths: NDArray[Any], outputs: NDArray[Any], predictions: NDArray[Any], weights: Weights = None
    ) -> Metrics:
        """The usual metrics of the kind, and the one aimed for."""
        if self.kind == "multilabel":
            return multilabel(truths, predictions, weights)
        if self.kind == "regress":
            errors = {"mae": float(np.abs(truths - predictions).mean())} if self.metric == "mae" else {}
            return regression(truths, predictions) | errors
        truths = truths.astype(np.int64)
        usual = classification(truths, predictions, weights)
        if self.metric in usual:
            return usual
        if self.reads_outputs:
            return usual | {
                self.metric: (_roc_auc if self.metric == "roc_auc" else _log_loss)(truths, outputs, weights)
            }
        hits, actual, predicted = _counts(truths, predictions, 2, weights)
        if self.metric == "f1":
            return usual | {"f1": _share(2 * hits[self.positive], (actual + predicted)[self.positive]) or 0.0}
        return usual | {self.metric: float(np.mean(hits[actual > 0] / actual[actual > 0]))}


def multilabel(truths: NDArray[np.bool_], predictions: NDArray[np.bool_], weights: Weights = None) -> Metrics:
    """Macro F1 is over the labels that occur or are predicted."""
    hits, actual, predicted = _counts(truths, predictions, 0, weights)
    sizes = actual + predicted
    if not sizes.any():
        return {"micro_f1": None, "macro_f1": None}
    return {"micro_f1": float(2 * hits.sum() / sizes.sum()), "macro_f1": _macro_f1(hits, sizes)}


def classification(
    truths: NDArray[np.int64], predictions: NDArray[np.int64], weights: Weights = None
) -> Metrics:
    """Macro F1 is over the classes that occur or are predicted, as in scikit-learn."""
    hits, actual, predicted = _counts(truths, predictions, 0, weights)
    return {"accuracy": float(hits.sum() / actual.sum()), "macro_f1": _macro_f1(hits, actual + predicted)}


def _macro_f1(hits: NDArray[Any], sizes: NDArray[Any]) -> float:
    return float(np.mean(2 * hits[sizes > 0] / sizes[sizes > 0]))


def metrics_of(kind: str, classes: int) -> list[str]:
    return [name for name in BY_KIND[kind] if name != "f1" or classes == 2]


def class_table(
    truths: NDArray[Any], predictions: NDArray[Any], classes: Sequence[str], weights: Weights = None
) -> list[Any]:
    """Precision is undefined for a class that is never predicted, and recall for one with no rows."""
    counts = _counts(truths, predictions, len(classes), weights)
    row_counts = _counts(truths, predictions, len(classes), None)[1]
    return [
        {
            "label": label,
            "precision": _share(hits, predicted),
            "recall": _share(hits, actual),
            "f1": _share(2 * hits, actual + predicted),
            "rows": int(rows),
        }
        for label, hits, actual, predicted, rows in zip(classes, *counts, row_counts, strict=False)
    ]


def _share(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def regression(truths: NDArray[np.float64], predictions: NDArray[np.float64]) -> Metrics:
    return {
        "pearson": _correlation(truths, predictions),
        "spearman": _correlation(_ranks(truths), _ranks(predictions)),
        "rmse": float(np.sqrt(np.mean((truths - predictions) ** 2))),
    }


def _roc_auc(truths: NDArray[np.int64], outputs: NDArray[np.float64], weights: Weights) -> float | None:
    """The mean over the classes of each against the rest. One that the model lacks scores 0.5."""
    weights, areas = np.ones(len(truths)) if weights is None else weights, []
    for place in np.unique(truths) if np.ptp(truths) else ():
        probabilities = outputs[:, place] if place < outputs.shape[1] else np.zeros(len(truths))
        ranks = np.unique(probabilities, return_inverse=True)[1]
        positives, negatives = (
            np.bincount(ranks, weights * side) for side in (truths == place, truths != place)
        )
        areas.append(positives @ (np.cumsum(negatives) - negatives / 2) / positives.sum() / negatives.sum())
    return float(np.mean(areas)) if areas else None


def _log_loss(truths: NDArray[np.int64], outputs: NDArray[np.float64], weights: Weights) -> float:
    chances = np.where(truths[:, None] == np.arange(outputs.shape[1]), outputs, 0).sum(axis=1)
    return float(np.average(-np.log(np.maximum(chances, 1e-8)), weights=weights))


def _counts(
    truths: NDArray[Any], predictions: NDArray[Any], classes: int, weights: Weights
) -> list[NDArray[Any]]:
    """Each class's hits, rows and predictions. Truths may hold labels that no model knows."""
    if truths.ndim == 2:
        predictions = np.pad(predictions, ((0, 0), (0, truths.shape[1] - predictions.shape[1])))
        every = truths & predictions, truths, predictions
        return [flags.sum(axis=0) if weights is None else weights @ flags for flags in every]
    truths = truths.astype(np.int64, copy=False)
    size = max(classes, truths.max() + 1, predictions.max() + 1)
    is_right = truths == predictions
    hits = np.bincount(truths, is_right if weights is None else is_right * weights, size)
    return [hits, np.bincount(truths, weights, size), np.bincount(predictions, weights, size)]


def _correlation(first: NDArray[np.float64], second: NDArray[np.float64]) -> float | None:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else None


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Ties share their mean rank."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[place]
