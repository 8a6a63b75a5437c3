"""The weights of evidence in Fellegi and Sunter's model: how far a comparison moves the log odds of a match.

They are fitted to estimated probabilities of a match, as the M step of expectation-maximisation.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import isotonic_regression
from scipy.special import expit

from embedpipe.features.field_similarity import Similarities
from embedpipe.matching.corpus import Floats, Indices
from embedpipe.matching.fields import Field
from embedpipe.matching.text_evidence import PRECISIONS, USUAL_WEIGHTS, TextEvidence

Levels = NDArray[np.int8]

# A similarity's level is the number of these that it reaches. The finest tell positions on a map apart.
_LEVEL_STARTS = np.array([0.15, 0.3, 0.45, 0.6, 0.7, 0.8, 0.875, 0.95, 0.995, 0.9995, 1], np.float32)
EQUAL = len(_LEVEL_STARTS)
_GAP = EQUAL + 1

# Until the data show otherwise, a match's values are equal, alike or unrelated in these proportions. The
# belief is as strong as this many matches. Without it, tables with no match would yield imagined ones.
_USUAL_SHARES = {"number": (0.3, 0.5, 0.2), "text": (0.1, 0.4, 0.5)}  # two shops seldom agree on these
_USUAL_SHARES_OF_OTHER_KINDS = 0.5, 0.35, 0.15
_PRIOR_MATCHES = 20
_ALIKE = np.array([0, 0, 1, 2, 3, 3, 3, 3, 1, 1, 1, 0]) / 18  # how the alike ones spread over the levels
_NEWTON_STEPS = 2
_VALLEY_BINS = np.arange(-8, 8.1, 0.5)  # of the log odds under the usual weights
_MIN_PAIRS_PER_BIN = 8  # beyond a valley; fewer may be chance


def levels_of(similarities: Similarities) -> Levels:
    return np.where(np.isnan(similarities), _GAP, np.digitize(similarities, _LEVEL_STARTS)).astype(np.int8)


def level_counts(levels: Levels, pairs: Floats) -> Floats:
    """Return the weight of the pairs at each level, without the gaps."""
    return np.bincount(levels, pairs, _GAP + 1)[:_GAP].astype(np.float64)


@dataclass(frozen=True)
class Comparisons:
    """All that is measured of some pairs of records."""

    text_features: NDArray[np.float32]
    levels: list[Levels]  # for each field
    shares: list[NDArray[np.float32]]  # for each field: how common the commoner of the two values is

    @classmethod
    def of(cls, lefts: Indices, rights: Indices, texts: TextEvidence, fields: Sequence[Field]) -> Self:
        return cls(
            texts.features(lefts, rights),
            [levels_of(field.compare(lefts, rights)) for field in fields],
            [field.commoner_shares(lefts, rights) for field in fields],
        )

    def take(self, pairs: NDArray[np.bool_]) -> Self:
        levels = [field_levels[pairs] for field_levels in self.levels]
        shares = [field_shares[pairs] for field_shares in self.shares]
        return type(self)(self.text_features[pairs], levels, shares)


@dataclass(frozen=True)
class FieldWeights:
    by_level: Floats  # the last level is a gap, with a weight of 0
    equal_in_matches: float  # the share of matches whose values are equal
    equal_by_text: float  # how much oftener than by chance other candidates agree, as a brand in a title does

    @classmethod
    def fit(
        cls, field: Field, levels: Levels, matching: Floats, unrelated: Floats, prior_scale: float
    ) -> Self:
        """Compare how often each level occurs among the matches and among the unrelated candidates."""
        others = level_counts(levels, unrelated) + 0.2
        others[:3] += 2  # the candidates of a tiny table may all be matches
        others /= others.sum()

        equal, alike, by_chance = _USUAL_SHARES.get(field.kind, _USUAL_SHARES_OF_OTHER_KINDS)
        usual = by_chance * others + alike * _ALIKE
        usual[EQUAL] += equal
        matches = level_counts(levels, matching) + _PRIOR_MATCHES * prior_scale * usual
        matches /= matches.sum()

        ratios = isotonic_regression(matches / others, weights=others).x  # more alike never counts for less
        return cls(
            np.append(np.log(ratios), 0),
            ratios[EQUAL] * others[EQUAL],
            max(others[EQUAL] - field.chance_of_equal, 0),
        )

    def __call__(self, levels: Levels, shares: NDArray[np.float32]) -> Floats:
        """Return each pair's weight. Values that are merely alike weigh no more than if they were equal."""
        if_equal = np.log(np.maximum(self.equal_in_matches / (shares + self.equal_by_text + 1e-12), 1))
        return np.where(levels == EQUAL, if_equal, np.minimum(self.by_level[levels], if_equal))


@dataclass(frozen=True)
class Weights:
    """The log odds of one class of pairs against unrelated pairs."""

    text: Floats
    fields: list[FieldWeights]
    without_text: float  # where a record has no text, the fields start from these log odds

    def __call__(self, comparisons: Comparisons) -> Floats:
        log_odds = (comparisons.text_features @ self.text.astype(np.float32)).astype(np.float64)
        log_odds[np.isnan(log_odds)] = self.without_text
        for weights, levels, shares in zip(self.fields, comparisons.levels, comparisons.shares, strict=True):
            log_odds += weights(levels, shares)
        return log_odds


def fit_field_weights(
    fields: Sequence[Field], comparisons: Comparisons, in_class: Floats, unrelated: Floats, prior_scale: float
) -> list[FieldWeights]:
    return [
        FieldWeights.fit(field, levels, in_class, unrelated, prior_scale)
        for field, levels in zip(fields, comparisons.levels, strict=True)
    ]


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
    weights: Floats, features: NDArray[np.float32], matching: Floats, unrelated: Floats, prior_scale: float
) -> Floats:
    """Move `weights` towards the logistic regression that tells the matches from the unrelated pairs."""
    precisions = PRECISIONS * prior_scale
    precisions[0] = PRECISIONS[0]  # the intercept must stay free to say that there are no matches
    pair_weights = (matching + unrelated).astype(np.float32)
    for _ in range(_NEWTON_STEPS):
        fitted = expit(features @ weights.astype(np.float32))
        gradient = (matching - pair_weights * fitted).astype(np.float32) @ features
        hessian = (features.T * (pair_weights * fitted * (1 - fitted))) @ features + np.diag(precisions)
        step = np.linalg.solve(hessian, gradient - precisions * (weights - USUAL_WEIGHTS))
        weights = weights + step / max(1, np.abs(step).max() / 2)  # a full step can overshoot
    return weights
