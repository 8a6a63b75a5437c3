"""The weights of evidence in Fellegi and Sunter's model: how far a comparison moves the log odds of a match.

They are fitted to estimated probabilities of a match, as the M step of expectation-maximisation.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import expit

from embedpipe.features.field_similarity import Similarities
from embedpipe.matching.text_evidence import PRECISIONS, USUAL_WEIGHTS

Floats = NDArray[np.float64]
Levels = NDArray[np.int8]

# A similarity's level is the number of these that it reaches. The finest tell positions on a map apart.
_LEVEL_STARTS = np.array([0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.875, 0.95, 0.995, 0.9995, 1], np.float32)
_EQUAL = len(_LEVEL_STARTS)
_GAP = _EQUAL + 1

# Until the data show otherwise, a match's values are equal, alike or unrelated in these proportions. The
# belief is as strong as this many matches. Without it, tables with no match would yield imagined ones.
_USUALLY_EQUAL, _USUALLY_ALIKE, _USUALLY_UNRELATED = 0.5, 0.35, 0.15
_PRIOR_MATCHES = 20
_ALIKE = np.array([0, 0, 1, 2, 3, 3, 3, 3, 1, 1, 1, 0]) / 18  # how the alike ones spread over the levels
_NEWTON_STEPS = 2
_VALLEY_BINS = np.arange(-8, 8.1, 0.5)  # of the log odds under the usual weights
_MIN_PAIRS_PER_BIN = 8  # beyond a valley; fewer may be chance


def levels_of(similarities: Similarities) -> Levels:
    return np.where(np.isnan(similarities), _GAP, np.digitize(similarities, _LEVEL_STARTS)).astype(np.int8)


@dataclass(frozen=True)
class FieldWeights:
    by_level: Floats  # the last level is a gap, with a weight of 0
    equal_in_matches: float  # the share of matches whose values are equal
    equal_by_text: float  # how much oftener than by chance other candidates agree, as a brand in a title does

    @classmethod
    def fit(cls, levels: Levels, probabilities: Floats, equal_by_chance: float, prior_scale: float) -> Self:
        """Compare how often each level occurs among the matches and among the other candidates."""
        matches = np.bincount(levels, probabilities, _GAP + 1)[:_GAP]
        others = np.bincount(levels, minlength=_GAP + 1)[:_GAP] - matches
        others = np.maximum(others, 0) + 0.2
        others[:3] += 2  # the candidates of a tiny table may all be matches
        others /= others.sum()

        usual = _USUALLY_UNRELATED * others + _USUALLY_ALIKE * _ALIKE
        usual[_EQUAL] += _USUALLY_EQUAL
        matches = matches + _PRIOR_MATCHES * prior_scale * usual
        matches /= matches.sum()

        ratios = isotonic_regression(matches / others, weights=others).x  # more alike never counts for less
        return cls(
            np.append(np.log(ratios), 0),
            ratios[_EQUAL] * others[_EQUAL],
            max(others[_EQUAL] - equal_by_chance, 0),
        )

    def __call__(self, levels: Levels, shares: Floats) -> Floats:
        """Return each pair's weight. `shares` says how common the commoner of its two values is."""
        if_equal = np.log(np.maximum(self.equal_in_matches / (shares + self.equal_by_text + 1e-12), 1))
        return np.where(levels == _EQUAL, if_equal, np.minimum(self.by_level[levels], if_equal))


def weights_by_valley(features: NDArray[np.float32]) -> Floats | None:
    """Return the usual weights with even odds at the valley between unrelated pairs and matches, if any.

    Unrelated pairs get steadily rarer as their texts get more alike. Matches begin where that fall ends.
    """
    counts = np.histogram(features @ USUAL_WEIGHTS, _VALLEY_BINS)[0]
    for index in np.flatnonzero((_VALLEY_BINS >= -3.5) & (_VALLEY_BINS <= 2)):
        count = counts[index]
        has_fallen = counts[:index].max() > 2 * count
        if has_fallen and counts[index + 1 : index + 7].mean() >= max(count, _MIN_PAIRS_PER_BIN):
            return np.append(-_VALLEY_BINS[index : index + 2].mean(), USUAL_WEIGHTS[1:])
    return None


def refit_text_weights(
    weights: Floats, features: NDArray[np.float32], probabilities: Floats, prior_scale: float
) -> Floats:
    """Move `weights` towards the logistic regression of the probabilities on the text's features."""
    precisions = PRECISIONS * prior_scale
    for _ in range(_NEWTON_STEPS):
        fitted = expit(features @ weights.astype(np.float32))
        gradient = (probabilities - fitted).astype(np.float32) @ features
        hessian = (features.T * (fitted * (1 - fitted))) @ features + np.diag(precisions)
        step = np.linalg.solve(hessian, gradient - precisions * (weights - USUAL_WEIGHTS))
        weights = weights + step / max(1, np.abs(step).max() / 2)  # a full step can overshoot
    return weights
