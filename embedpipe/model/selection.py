"""Weighting heads by greedy selection on their held-out outputs (Caruana et al., 2004)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

_ROUNDS = 20
_PRIOR_ROWS = 1500  # divided by the rows, this is how many rounds the first head has won beforehand


def row_losses(truths: NDArray[Any], outputs: NDArray[Any], metric: str) -> NDArray[np.float64]:
    """Squared error, which is far less noisy than a count of mistakes, unless the metric is itself a loss."""
    if truths.ndim == 1 and outputs.shape[1] > 1:
        chances = outputs[np.arange(len(truths)), truths.astype(np.int64)]
        if metric == "log_loss":
            return -np.log(np.maximum(chances, 1e-8))
        return np.einsum("ij,ij->i", outputs, outputs) - 2 * chances + 1
    errors = np.abs(outputs - truths.reshape(outputs.shape))
    return (errors if metric == "mae" else errors**2).sum(axis=1)


def select(
    outputs: Mapping[str, NDArray[Any]], truths: NDArray[Any], weights: NDArray[np.float64], metric: str
) -> dict[str, float]:
    """The weight of each head. A few rows cannot tell heads apart, so there the first keeps most of it."""
    names, first = list(outputs), next(iter(outputs.values()))
    picks = [0] * (_PRIOR_ROWS // max(len(truths), 1))
    total, best, least = first.astype(np.float64) * len(picks), [0], np.inf
    for _ in range(_ROUNDS if len(truths) else 0):
        blends = ((total + outputs[name]) / (len(picks) + 1) for name in names)
        losses = [float(row_losses(truths, blend, metric) @ weights) for blend in blends]
        picks.append(pick := int(np.argmin(losses)))
        total += outputs[names[pick]]
        if losses[pick] < least:
            best, least = picks.copy(), losses[pick]
    return {name: best.count(place) / len(best) for place, name in enumerate(names)}
