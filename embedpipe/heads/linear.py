"""Fitting logistic or ridge regression with scikit-learn."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression, Ridge

from embedpipe.config.settings import Linear
from embedpipe.heads.problem import Problem
from embedpipe.heads.stored import Affine, Head

_PENALTIES = 30 / 3.0 ** np.arange(10)  # strongest first: each fit starts from the last one's answer
_PENALTY_WITHOUT_TUNING = 0.1


def fit_linear(problem: Problem, settings: Linear) -> Head:
    mean, scale = _standardizer(problem)
    order = np.argsort(problem.is_tuning, kind="stable")  # so that each side is a view
    features, targets, weights = problem.features[order], problem.targets[order], problem.weights[order]
    features -= mean
    features /= scale
    model = LogisticRegression(max_iter=300, tol=1e-5, warm_start=True) if problem.classes else Ridge()

    def fit(penalty: float, rows: slice) -> None:
        model.set_params(**({"C": 1 / penalty} if problem.classes else {"alpha": penalty}))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(features[rows], targets[rows], weights[rows].astype(np.float32))

    penalty = _PENALTY_WITHOUT_TUNING if settings.penalty == "auto" else settings.penalty
    if settings.penalty == "auto" and problem.is_tuning.any():
        edge, least = int((~problem.is_tuning).sum()), np.inf
        for candidate in _PENALTIES:
            fit(candidate, slice(edge))
            loss = np.average(_losses(model, features[edge:], targets[edge:]), weights=weights[edge:])
            if loss >= least:
                break
            penalty, least = candidate, loss
    fit(penalty, slice(None))
    coefficients = np.atleast_2d(model.coef_).T.astype(np.float64) / scale[:, None]
    offset = model.intercept_ - mean @ coefficients
    if problem.classes == 2:  # scikit-learn gives only the second class's logit
        coefficients, offset = np.pad(coefficients, ((0, 0), (1, 0))), np.pad(offset, (1, 0))
    return Head(Affine(coefficients), offset, problem.width, softmax=bool(problem.classes))


def _standardizer(problem: Problem) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Each block gets a total variance of 1, so that a lone cosine counts as much as a wide block."""
    blocks = np.split(problem.features, np.cumsum(problem.block_widths)[:-1], axis=1)
    spreads = [np.sqrt(block.var(axis=0).sum()) or 1.0 for block in blocks]
    return problem.features.mean(axis=0), np.repeat(spreads, problem.block_widths).astype(np.float32)


def _losses(model: Any, features: NDArray[np.float32], targets: NDArray[np.float64]) -> NDArray[np.float64]:
    if isinstance(model, Ridge):
        return (model.predict(features) - targets) ** 2
    truths = model.predict_proba(features)[np.arange(len(targets)), targets.astype(int)]
    return -np.log(np.maximum(truths, 1e-15))
