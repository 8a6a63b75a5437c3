"""Testing whether the order of a pair's texts matters to the label, as it does in entailment."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from embedpipe.features.blocks import Matrix

_FOLDS = 4
_RIDGE_PENALTY = 10
# An effect counts only if it is both statistically significant and large enough to be useful.
_MIN_Z_SCORE = 3.5
_MIN_CORRELATION = 0.1


def order_matters(
    symmetric: Sequence[Matrix], ordered: Sequence[Matrix], targets: NDArray[np.float64]
) -> bool:
    """Return whether any `ordered` block predicts the residuals of a model on the `symmetric` blocks.

    An ordered block changes sign when the texts are swapped. `targets` has the shape (rows, outputs).
    """
    if len(targets) < 2 * _FOLDS:
        return True  # there are too few rows to show that the order is safe to ignore
    symmetric_features = np.hstack([_standardize(block) for block in symmetric])
    residuals = targets - _out_of_fold_predictions(symmetric_features, targets)
    residuals -= residuals.mean(axis=0)
    for block in ordered:
        predictions = _out_of_fold_predictions(_standardize(block), residuals)
        products = (predictions * residuals).sum(axis=1)
        is_significant = products.sum() > _MIN_Z_SCORE * np.linalg.norm(products)
        correlation = products.sum() / max(np.linalg.norm(predictions) * np.linalg.norm(residuals), 1e-12)
        if is_significant and correlation > _MIN_CORRELATION:
            return True
    return False


def _standardize(block: Matrix) -> NDArray[np.float64]:
    """Centre each column, and scale the whole block to a total variance of 1."""
    centered = block.astype(np.float64) - block.mean(axis=0)
    return centered / (np.sqrt(centered.var(axis=0).sum()) or 1)


def _out_of_fold_predictions(
    features: NDArray[np.float64], targets: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Predict each row with a ridge regression that was fitted on the other folds."""
    from sklearn.linear_model import Ridge
    from sklearn.model_selection import PredefinedSplit, cross_val_predict

    # All folds share one intercept. A fold's own mean would be negatively correlated with its held-out rows.
    mean = targets.mean(axis=0)
    ridge = Ridge(alpha=_RIDGE_PENALTY, fit_intercept=False)
    folds = PredefinedSplit(np.arange(len(targets)) % _FOLDS)
    predictions = cross_val_predict(ridge, features, targets - mean, cv=folds)
    return predictions.reshape(targets.shape) + mean  # Ridge flattens a single output
