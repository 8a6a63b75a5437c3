"""The probability that each candidate is a match, learnt without labels by expectation-maximisation."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from embedpipe.matching.competition import MAX_LOG_ODDS, Competition
from embedpipe.matching.corpus import Corpus, Indices
from embedpipe.matching.fields import Field
from embedpipe.matching.text_evidence import USUAL_WEIGHTS, TextEvidence
from embedpipe.matching.weights import (
    FieldWeights,
    Floats,
    Levels,
    levels_of,
    refit_text_weights,
    weights_by_valley,
)
from embedpipe.reporting import Reporter

_ROUNDS = 25
_SWEEPS, _LAST_SWEEPS = 3, 20  # of belief propagation
_PAIRS_PER_PRIOR = 20_000  # chance agreements grow with the tables, so the priors must grow too
_MIN_MODEL_SHARE = 0.25  # of the log odds, where a pair model is unsure
_CLOSE = 0.9  # the similarity whose weight a summary shows


@dataclass(frozen=True)
class FieldSummary:
    """A field's weights, in bits. Each is None if no pair could be compared."""

    kind: str
    equal: float | None  # for a value of typical rarity
    close: float | None
    different: float | None  # for two unrelated records


@dataclass(frozen=True)
class _Comparisons:
    """All that is measured of some pairs of records."""

    text_features: NDArray[np.float32]
    levels: list[Levels]  # for each field
    shares: list[Floats]
    model_log_odds: Floats | None


class Linkage:
    def __init__(self, left: Corpus, right: Corpus, texts: TextEvidence, fields: Sequence[Field]) -> None:
        self.texts = texts
        self.fields = fields
        self.field_weights: list[FieldWeights] = []
        self._left = left
        self._right = right
        self._text_weights = USUAL_WEIGHTS
        self._further_partner_weight = 0.0

    def fit(
        self,
        pairs: tuple[Indices, Indices],
        is_by_text: NDArray[np.bool_],
        model_log_odds: Floats | None,
        labels: Floats,
        is_one_to_one: bool,
        reporter: Reporter,
    ) -> Floats:
        """Fit the weights, and return each pair's log odds. `labels` holds 1, 0, or NaN for an open pair.

        Only pairs that their texts proposed show how often fields agree: the others were chosen for agreeing.
        """
        lefts, rights = pairs
        comparisons = self._compare(lefts, rights, model_log_odds)
        text_features = comparisons.text_features[is_by_text]
        levels = [field_levels[is_by_text] for field_levels in comparisons.levels]
        prior_scale = max(1, len(text_features) / _PAIRS_PER_PRIOR)
        labelled = np.flatnonzero(~np.isnan(labels))

        tables = [slice(0, self._left.record_count)]
        if self._left is not self._right:
            tables.append(slice(tables[0].stop, tables[0].stop + self._right.record_count))
        competition = Competition(lefts, rights + tables[-1].start, tables, is_one_to_one)

        # Texts alone give the rounds below little to learn from, so a valley is the better guide.
        by_valley = None if self.fields else weights_by_valley(text_features)
        if by_valley is not None:
            self._text_weights = by_valley
        probabilities = np.zeros(len(text_features))
        with reporter.progress("Weighing the evidence", _ROUNDS) as advance:
            for number in range(1, _ROUNDS + 1):
                self.field_weights = [
                    FieldWeights.fit(field_levels, probabilities, field.chance_of_equal, prior_scale)
                    for field, field_levels in zip(self.fields, levels, strict=True)
                ]
                if number > 1 and by_valley is None:
                    self._text_weights = refit_text_weights(
                        self._text_weights, text_features, probabilities, prior_scale
                    )
                own_log_odds = self._log_odds(comparisons)
                own_log_odds[labelled] = np.where(labels[labelled], MAX_LOG_ODDS, -MAX_LOG_ODDS)
                log_odds = competition(own_log_odds, _LAST_SWEEPS if number == _ROUNDS else _SWEEPS)
                probabilities = expit(log_odds[is_by_text])
                advance(1)
        self._further_partner_weight = competition.further_partner_weight
        return log_odds

    def further_log_odds(self, lefts: Indices, rights: Indices, model_log_odds: Floats | None) -> Floats:
        """Return the log odds of pairs that were not candidates, and whose records have other partners."""
        return self._log_odds(self._compare(lefts, rights, model_log_odds)) + self._further_partner_weight

    def explain(self, index: int, lefts: Indices, rights: Indices) -> tuple[NDArray[np.float32], Floats]:
        """Return each pair's similarity in one field, and the weight of that in bits."""
        field = self.fields[index]
        similarities = field.compare(lefts, rights)
        weights = self.field_weights[index](levels_of(similarities), field.commoner_shares(lefts, rights))
        return similarities, weights / np.log(2)

    def summaries(self) -> dict[str, FieldSummary]:
        rng = np.random.default_rng(0)
        lefts = rng.integers(self._left.record_count, size=10_000)
        rights = rng.integers(self._right.record_count, size=len(lefts))
        summaries = {}
        for index, field in enumerate(self.fields):
            similarities, weights = self.explain(index, lefts, rights)
            is_compared = ~np.isnan(similarities)
            if not is_compared.any():
                summaries[field.name] = FieldSummary(field.kind, None, None, None)
                continue
            share = np.median(field.shares[field.left_values[lefts[is_compared]]])
            levels = levels_of(np.array([1, _CLOSE, 0], np.float32))
            equal, close, lowest = self.field_weights[index](levels, np.full(3, share)) / np.log(2)
            different = np.median(weights[similarities < 1]) if (similarities < 1).any() else lowest
            rounded = (round(float(weight), 2) for weight in (equal, close, different))
            summaries[field.name] = FieldSummary(field.kind, *rounded)
        return summaries

    def _compare(self, lefts: Indices, rights: Indices, model_log_odds: Floats | None) -> _Comparisons:
        return _Comparisons(
            self.texts.features(lefts, rights),
            [levels_of(field.compare(lefts, rights)) for field in self.fields],
            [field.commoner_shares(lefts, rights) for field in self.fields],
            model_log_odds,
        )

    def _log_odds(self, comparisons: _Comparisons) -> Floats:
        """Return each pair's log odds before it meets its rivals."""
        log_odds = (comparisons.text_features @ self._text_weights.astype(np.float32)).astype(np.float64)
        # Without texts, the fields start from the odds of two records drawn at random.
        log_odds[np.isnan(log_odds)] = -np.log(max(self._left.record_count, self._right.record_count))
        for weights, levels, shares in zip(
            self.field_weights, comparisons.levels, comparisons.shares, strict=True
        ):
            log_odds += weights(levels, shares)
        by_model = comparisons.model_log_odds
        if by_model is None:
            return log_odds
        # A model of a few hundred pairs knows less than the weights do, but where it is sure, it decides.
        sureness = (2 * expit(by_model) - 1) ** 4 if self.fields else 1
        share = _MIN_MODEL_SHARE + (1 - _MIN_MODEL_SHARE) * sureness
        blend = share * by_model + (1 - share) * log_odds
        return np.where(np.isnan(blend), log_odds, blend)  # a model cannot score a record with no text
