"""Choosing the threshold from the estimated probabilities of the pairs."""

import math

import numpy as np
from numpy.typing import NDArray

SCORE_DECIMALS = 5  # a float32 sum has little more precision, and equal texts must score exactly 1
_MIN_PROBABILITY = 1 / 3  # F1 alone would keep the best pairs even if none of them were a match


def best_threshold(scores: NDArray[np.float64], probabilities: NDArray[np.float64]) -> float:
    """Return the threshold with the highest expected F1. If no pair is likely, it is 1 or more."""
    is_likely = probabilities >= _MIN_PROBABILITY
    if not is_likely.any():
        return 1.0 if scores.max(initial=0) <= 1 else math.floor(scores.max()) + 1.0
    order = np.argsort(-scores, kind="stable")
    descending = scores[order]
    expected_matches = np.cumsum(probabilities[order])
    f1 = 2 * expected_matches / (np.arange(1, len(order) + 1) + expected_matches[-1])
    following = np.append(descending[1:], -np.inf)
    can_end_here = (descending > following) & (descending >= scores[is_likely].min())
    last = int(np.argmax(np.where(can_end_here, f1, -1)))
    return _shortest_between(float(following[last]), float(descending[last]))


def _shortest_between(excluded: float, included: float) -> float:
    """Return a number with few decimals that keeps the score `included`, and not the lower one."""
    for decimals in range(2, SCORE_DECIMALS + 1):
        rounded = round(math.floor(included * 10**decimals) / 10**decimals, decimals)
        if excluded < rounded <= included:
            return rounded
    return included
