"""Noticing when the pairs that were taken for matches are only related: neighbours, relatives or namesakes.

The model takes the fields to be independent. A postcode and a city are not, and if few records have a true
partner, the fit settles on the pairs that share both.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit, softmax

from embedpipe.matching.corpus import Floats
from embedpipe.matching.fields import Field
from embedpipe.matching.text_evidence import USUAL_WEIGHTS
from embedpipe.matching.weights import EQUAL, Comparisons, Levels, Weights, fit_field_weights, level_counts

_UNLIKE_TEXTS = 0.3  # the probability of a match that the texts alone give
_MIN_PAIRS = 3
_NO_AGREEMENT, _CLEAR_AGREEMENT = 0.2, 0.5
_PRIOR_SCALE = 0.01  # the usual weights are those of matches, so they barely count here


class RelatedPairs:
    """The classes of related pairs. A match must explain a pair better than they do."""

    def __init__(self, log_odds_without_text: float) -> None:
        self._without_text = log_odds_without_text
        self._classes: list[Weights] = []
        self.cleared: Floats | float = 1.0  # each pair's probability of not being among those first found

    def __len__(self) -> int:
        return len(self._classes)

    def add(
        self, fields: Sequence[Field], comparisons: Comparisons, related: Floats, unrelated: Floats
    ) -> None:
        """Fix a class's weights for good. If they could move, it would take over the true matches too."""
        self.cleared = self.cleared * (1 - related)
        are_namesakes = np.average(_by_text_alone(comparisons), weights=related) >= _UNLIKE_TEXTS
        text_weights = USUAL_WEIGHTS if are_namesakes else np.zeros_like(USUAL_WEIGHTS)
        field_weights = fit_field_weights(fields, comparisons, related, unrelated, _PRIOR_SCALE)
        weights = Weights(text_weights, field_weights, self._without_text)
        self._classes.append(_resized(weights, comparisons, related.sum(), steps=6))

    def refit(self, comparisons: Comparisons, not_matching: Floats) -> Floats:
        """Refit the sizes of the classes. Return each pair's probability of being unrelated."""
        if not self._classes:
            return not_matching
        unrelated, *related = softmax(self._log_odds(comparisons), axis=0) * not_matching
        self._classes = [
            _resized(weights, comparisons, in_class.sum(), steps=2)
            for weights, in_class in zip(self._classes, related, strict=True)
        ]
        return unrelated

    def log_odds_against(self, comparisons: Comparisons) -> Floats | float:
        """Return how much these classes lower each pair's log odds of a match."""
        return np.logaddexp.reduce(self._log_odds(comparisons)) if self._classes else 0.0

    def _log_odds(self, comparisons: Comparisons) -> list[Floats]:
        return [
            np.zeros(len(comparisons.text_features)),
            *(weights(comparisons) for weights in self._classes),
        ]


def _resized(weights: Weights, comparisons: Comparisons, size: float, steps: int) -> Weights:
    """Move the intercept towards the one at which the class has this many pairs."""
    text_weights = weights.text.copy()
    for _ in range(steps):
        text_weights[0] += np.log((size + 1e-9) / expit(comparisons.text_features @ text_weights).sum())
    return replace(weights, text=text_weights)


def _by_text_alone(comparisons: Comparisons) -> Floats:
    return expit(comparisons.text_features @ USUAL_WEIGHTS)


class _Agreement(NamedTuple):
    """How a set of pairs agrees in one field. Both are NaN if too few of them have the field."""

    beyond_chance: float  # 0 if they agree as other candidates do, and 1 if only they agree
    equal: float  # the share with equal values

    @classmethod
    def measure(cls, levels: Levels, pairs: Floats, others: Floats) -> "_Agreement":
        own, other = level_counts(levels, pairs), level_counts(levels, others) + 1e-9
        if own.sum() < _MIN_PAIRS:
            return cls(np.nan, np.nan)
        excess = own / own.sum() - other / other.sum()
        return cls(np.cumsum(excess[::-1]).max(), own[EQUAL] / own.sum())


def merely_related(fields: Sequence[Field], comparisons: Comparisons, probabilities: Floats) -> Floats | None:
    """Return the probability of each pair that it is merely related, or None if the matches look sound."""
    if not fields or probabilities.sum() < _MIN_PAIRS:
        return None
    by_text = _by_text_alone(comparisons)

    def agreements(pairs: Floats) -> list[tuple[Field, _Agreement]]:
        return [
            (field, _Agreement.measure(levels, pairs, 1 - probabilities))
            for field, levels in zip(fields, comparisons.levels, strict=True)
        ]

    overall = agreements(probabilities)
    is_confirmed = any(field.is_identifying and found.equal > _CLEAR_AGREEMENT for field, found in overall)
    is_contradicted = any(field.is_exact and found.beyond_chance < _NO_AGREEMENT for field, found in overall)

    # Neighbours or relatives: the texts differ, and no field but their place or household says otherwise.
    if np.average(by_text, weights=probabilities) < _UNLIKE_TEXTS and (is_contradicted or not is_confirmed):
        return probabilities * (by_text < _UNLIKE_TEXTS)

    # The same among true matches: those with the least like texts differ in a field where the rest agree.
    for limit in np.quantile(
        by_text, [0.9, 0.75, 0.5, 0.25, 0.1], weights=probabilities, method="inverted_cdf"
    ):
        less_like = probabilities * (by_text <= limit)
        parts = zip(
            comparisons.levels, agreements(less_like), agreements(probabilities - less_like), strict=True
        )
        for levels, (field, less), (_, more) in parts:
            is_clear = less.beyond_chance < more.beyond_chance - _CLEAR_AGREEMENT
            if field.is_exact and is_clear and less_like.sum() >= 2 * _MIN_PAIRS:
                return less_like * (levels < EQUAL)

    # Namesakes: a code that repeats the name, such as a user name, is merely alike, and another differs.
    has_like_code = any(
        field.kind == "code" and found.equal < _NO_AGREEMENT <= found.beyond_chance
        for field, found in overall
    )
    return probabilities if has_like_code and is_contradicted and not is_confirmed else None
