"""Whether the order of a pair's texts matters to the label, as it does in entailment."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from embedpipe.features.blocks import Matrix

_FOLDS = 4
_LEAST_Z, _LEAST_CORRELATION = 3.5, 0.1


def order_matters(
    symmetric: Sequence[Matrix], ordered: Sequence[Matrix], targets: NDArray[np.float64]
) -> bool:
    """Whether a block that changes sign with the order predicts what the symmetric blocks miss."""
    if len(targets) < 2 * _FOLDS:
        return True  # nothing shows that it is safe to ignore
    residuals = targets - _held_out(np.hstack([_scaled(block) for block in symmetric]), targets)
    residuals -= residuals.mean(axis=0)
    for block in ordered:
        predicted = _held_out(_scaled(block), residuals)
        agreement = (predicted * residuals).sum(axis=1)
        correlation = agreement.sum() / max(np.linalg.norm(predicted) * np.linalg.norm(residuals), 1e-12)
        if agreement.sum() > _LEAST_Z * np.linalg.norm(agreement) and correlation > _LEAST_CORRELATION:
            return True
    return False


def _scaled(block: Matrix) -> NDArray[np.float64]:
    centred = block.astype(np.float64) - block.mean(axis=0)
    return centred / (np.sqrt(centred.var(axis=0).sum()) or 1)


def _held_out(features: NDArray[np.float64], targets: NDArray[np.float64]) -> NDArray[np.float64]:
    """Out-of-fold ridge regression."""
    predicted, mean = np.empty_like(targets), targets.mean(axis=0)
    for fold in range(_FOLDS):
        is_held = np.arange(len(targets)) % _FOLDS == fold
        fit = features[~is_held]
        weights = np.linalg.solve(fit.T @ fit + 10 * np.eye(fit.shape[1]), fit.T @ (targets[~is_held] - mean))
        predicted[is_held] = features[is_held] @ weights + mean
    return predicted
