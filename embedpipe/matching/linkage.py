"""The probability that each candidate is a match, learnt without labels by expectation-maximisation."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from embedpipe.errors import counted
from embedpipe.matching.competition import MAX_LOG_ODDS, Competition
from embedpipe.matching.corpus import Corpus, Floats, Indices
from embedpipe.matching.fields import Field
from embedpipe.matching.related import RelatedPairs, merely_related
from embedpipe.matching.text_evidence import USUAL_WEIGHTS, TextEvidence
from embedpipe.matching.weights import (
    Comparisons,
    Weights,
    fit_field_weights,
    levels_of,
    refit_text_weights,
    weights_by_valley,
)
from embedpipe.reporting import Advance, Reporter

_ROUNDS = 25
_SWEEPS, _LAST_SWEEPS = 3, 20  # of belief propagation
_PAIRS_PER_PRIOR = 20_000  # chance agreements grow with the tables, so the priors must grow too
_MAX_RELATED_CLASSES = 3
_FIRM_PRIOR = 100  # where related pairs outnumber the matches, loose weights would only copy theirs
_MIN_MODEL_SHARE = 0.25  # of the log odds, where a pair model is unsure
_SURENESS_POWER = 4  # the model's share passes a half at a probability of about 0.88
_CLOSE = 0.9  # the similarity whose weight a summary shows


@dataclass(frozen=True)
class FieldSummary:
    """A field's weights, in bits. Each is None if no pair could be compared."""

    kind: str
    equal: float | None  # for a value of typical rarity
    close: float | None
    different: float | None  # for two unrelated records


@dataclass(frozen=True)
class LinkageInput:
    """The distinct pairs of records to fit on, and what else is known of each."""

    lefts: Indices
    rights: Indices
    # Only pairs that their texts proposed show how often fields agree: the others were chosen for agreeing.
    is_by_text: NDArray[np.bool_]
    labels: Floats  # 1, 0, or NaN if nobody has decided
    model_log_odds: Floats | None


class Linkage:
    def __init__(
        self, left: Corpus, right: Corpus, texts: TextEvidence, fields: Sequence[Field], is_one_to_one: bool
    ) -> None:
        self.texts = texts
        self.fields = fields
        self._left = left
        self._right = right
        self._is_one_to_one = is_one_to_one
        at_random = -np.log(max(left.record_count, right.record_count))
        self._weights = Weights(USUAL_WEIGHTS, [], at_random)
        self._related = RelatedPairs(at_random)
        self._further_partner_weight = 0.0

    def fit(self, pairs: LinkageInput, reporter: Reporter) -> Floats:
        """Fit the weights, and return each pair's log odds."""
        every = Comparisons.of(pairs.lefts, pairs.rights, self.texts, self.fields)
        by_text = every.take(pairs.is_by_text)
        prior_scale = max(1, len(by_text.text_features) / _PAIRS_PER_PRIOR)
        firmness = 1
        while True:
            with reporter.progress("Weighing the evidence", _ROUNDS) as advance:
                log_odds = self._fit_matches(pairs, every, by_text, prior_scale * firmness, advance)
            matching = expit(log_odds[pairs.is_by_text])
            related = merely_related(self.fields, by_text, matching)
            if related is None or len(self._related) == _MAX_RELATED_CLASSES:
                return log_odds
            reporter.note(
                f"About {counted(round(related.sum()), 'pair')} agree in some fields but not in the rest, as "
                "neighbours or namesakes do. They do not count as matches."
            )
            self._related.add(self.fields, by_text, related, 1 - matching)
            if related.sum() > matching.sum() / 2:
                firmness = _FIRM_PRIOR

    def further_log_odds(self, lefts: Indices, rights: Indices, model_log_odds: Floats | None) -> Floats:
        """Return the log odds of pairs that were not candidates, and whose records have other partners."""
        comparisons = Comparisons.of(lefts, rights, self.texts, self.fields)
        return self._own_log_odds(comparisons, model_log_odds) + self._further_partner_weight

    def explain(self, index: int, lefts: Indices, rights: Indices) -> tuple[NDArray[np.float32], Floats]:
        """Return each pair's similarity in one field, and the weight of that in bits."""
        field = self.fields[index]
        similarities = field.compare(lefts, rights)
        weights = self._weights.fields[index](levels_of(similarities), field.commoner_shares(lefts, rights))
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
            shares = np.full(3, np.median(field.shares[field.left_values[lefts[is_compared]]]))
            levels = levels_of(np.array([1, _CLOSE, 0], np.float32))
            equal, close, lowest = self._weights.fields[index](levels, shares) / np.log(2)
            different = np.median(weights[similarities < 1]) if (similarities < 1).any() else lowest
            rounded = (round(float(weight), 1) + 0.0 for weight in (equal, close, different))
            summaries[field.name] = FieldSummary(field.kind, *rounded)
        return summaries

    def _fit_matches(
        self,
        pairs: LinkageInput,
        every: Comparisons,
        by_text: Comparisons,
        prior_scale: float,
        advance: Advance,
    ) -> Floats:
        tables = [slice(0, self._left.record_count)]
        if self._left is not self._right:
            tables.append(slice(tables[0].stop, tables[0].stop + self._right.record_count))
        competition = Competition(pairs.lefts, pairs.rights + tables[-1].start, tables, self._is_one_to_one)
        labelled = np.flatnonzero(~np.isnan(pairs.labels))

        # Texts alone give the rounds little to learn from, so a valley is the better guide.
        by_valley = None if self.fields else weights_by_valley(by_text.text_features)
        text_weights = USUAL_WEIGHTS if by_valley is None else by_valley
        matching = np.zeros(len(by_text.text_features))
        for number in range(1, _ROUNDS + 1):
            unrelated = self._related.refit(by_text, 1 - matching)
            if number > 1 and by_valley is None:
                features = by_text.text_features
                text_weights = refit_text_weights(text_weights, features, matching, unrelated, prior_scale)
            cleared = matching * self._related.cleared  # or the related pairs could win their way back
            field_weights = fit_field_weights(self.fields, by_text, cleared, unrelated, prior_scale)
            self._weights = replace(self._weights, text=text_weights, fields=field_weights)

            own_log_odds = self._own_log_odds(every, pairs.model_log_odds)
            own_log_odds[labelled] = np.where(pairs.labels[labelled], MAX_LOG_ODDS, -MAX_LOG_ODDS)
            log_odds = competition(own_log_odds, _LAST_SWEEPS if number == _ROUNDS else _SWEEPS)
            matching = expit(log_odds[pairs.is_by_text])
            advance(1)
        self._further_partner_weight = competition.further_partner_weight
        return log_odds

    def _own_log_odds(self, comparisons: Comparisons, by_model: Floats | None) -> Floats:
        """Return each pair's log odds before it meets its rivals."""
        log_odds = self._weights(comparisons) - self._related.log_odds_against(comparisons)
        if by_model is None:
            return log_odds
        # A model of a few hundred pairs knows less than the weights do, but where it is sure, it decides.
        sureness = (2 * expit(by_model) - 1) ** _SURENESS_POWER if self.fields else 1
        share = _MIN_MODEL_SHARE + (1 - _MIN_MODEL_SHARE) * sureness
        blend = share * by_model + (1 - share) * log_odds
        return np.where(np.isnan(blend), log_odds, blend)  # a model cannot score a record with no text
