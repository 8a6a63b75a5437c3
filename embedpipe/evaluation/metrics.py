"""Metrics, from arrays alone. One that is undefined, such as the correlation of a constant, is None."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Metrics = dict[str, float | None]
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

    def measure(self, truths: NDArray[Any], outputs: NDArray[Any], predictions: NDArray[Any]) -> Metrics:
        """The usual metrics of the kind, and the one aimed for."""
        if self.kind == "multilabel":
            return multilabel(truths, predictions)
        if self.kind == "regress":
            errors = {"mae": float(np.abs(truths - predictions).mean())} if self.metric == "mae" else {}
            return regression(truths, predictions) | errors
        truths = truths.astype(np.int64)
        usual = classification(truths, predictions)
        if self.metric in usual:
            return usual
        if self.reads_outputs:
            return usual | {
                self.metric: (_roc_auc if self.metric == "roc_auc" else _log_loss)(truths, outputs)
            }
        _, recall, f1, rows = _per_class(truths, predictions, 2)
        return usual | {
            self.metric: float(f1[self.positive] if self.metric == "f1" else recall[rows > 0].mean())
        }


def multilabel(truths: NDArray[np.bool_], predictions: NDArray[np.bool_]) -> Metrics:
    """Macro F1 is over the labels that occur or are predicted."""
    hits, actual, predicted = _counts(truths, predictions, 0)
    sizes = actual + predicted
    if not sizes.any():
        return {"micro_f1": None, "macro_f1": None}
    return {"micro_f1": float(2 * hits.sum() / sizes.sum()), "macro_f1": _macro_f1(hits, sizes)}


def classification(truths: NDArray[np.int64], predictions: NDArray[np.int64]) -> Metrics:
    """Macro F1 is over the classes that occur or are predicted, as in scikit-learn."""
    hits, actual, predicted = _counts(truths, predictions, 0)
    return {"accuracy": float(hits.sum() / len(truths)), "macro_f1": _macro_f1(hits, actual + predicted)}


def _macro_f1(hits: NDArray[np.int64], sizes: NDArray[np.int64]) -> float:
    return float(np.mean(2 * hits[sizes > 0] / sizes[sizes > 0]))


def metrics_of(kind: str, classes: int) -> list[str]:
    return [name for name in BY_KIND[kind] if name != "f1" or classes == 2]


def class_table(truths: NDArray[Any], predictions: NDArray[Any], classes: Sequence[str]) -> list[Any]:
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


def _roc_auc(truths: NDArray[np.int64], outputs: NDArray[np.float64]) -> float | None:
    """The mean over the classes of each against the rest."""
    areas = []
    for place, chances in enumerate(outputs.T):
        if 0 < (count := np.sum(truths == place)) < len(truths):
            wins = _ranks(chances)[truths == place].sum() - count * (count + 1) / 2
            areas.append(wins / count / (len(truths) - count))
    return float(np.mean(areas)) if areas else None


def _log_loss(truths: NDArray[np.int64], outputs: NDArray[np.float64]) -> float:
    chances = np.where(truths[:, None] == np.arange(outputs.shape[1]), outputs, 0).sum(axis=1)
    return float(-np.log(np.maximum(chances, 1e-8)).mean())


def _counts(truths: NDArray[Any], predictions: NDArray[Any], classes: int) -> list[NDArray[np.int64]]:
    """Each class's hits, rows and predictions. Truths may hold labels that no model knows."""
    if truths.ndim == 2:
        predictions = np.pad(predictions, ((0, 0), (0, truths.shape[1] - predictions.shape[1])))
        return [flags.sum(axis=0) for flags in (truths & predictions, truths, predictions)]
    truths = truths.astype(np.int64, copy=False)
    size = max(classes, truths.max() + 1, predictions.max() + 1)
    hits = np.bincount(truths, truths == predictions, size).astype(np.int64)
    return [hits, np.bincount(truths, minlength=size), np.bincount(predictions, minlength=size)]


def _per_class(truths: NDArray[Any], predictions: NDArray[Any], classes: int) -> tuple[Any, ...]:
    hits, actual, predicted = _counts(truths, predictions, classes)
    precision, recall = hits / np.maximum(predicted, 1), hits / np.maximum(actual, 1)
    return precision, recall, 2 * hits / np.maximum(actual + predicted, 1), actual


def _correlation(first: NDArray[np.float64], second: NDArray[np.float64]) -> float | None:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) and np.ptp(second) else None


def _ranks(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Ties share their mean rank."""
    _, place, counts = np.unique(values, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - (counts - 1) / 2)[place]
