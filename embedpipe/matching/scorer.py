"""The score of two records: their texts' similarity, a pair model's score, or the probability of a match."""

from collections.abc import Sequence

import numpy as np
from scipy.special import expit

from embedpipe.matching.candidates import (
    Candidates,
    pair_keys,
    split_keys,
    unordered_keys,
    with_shared_values,
)
from embedpipe.matching.corpus import Corpus, Floats, Indices
from embedpipe.matching.decisions import Decisions
from embedpipe.matching.fields import Field
from embedpipe.matching.linkage import Linkage, LinkageInput
from embedpipe.matching.options import MatchOptions
from embedpipe.matching.reranker import Reranker
from embedpipe.matching.similarity import HybridVectors, pair_scores
from embedpipe.matching.text_evidence import TextEvidence
from embedpipe.matching.threshold import SCORE_DECIMALS
from embedpipe.reporting import Reporter

# Above the log odds of any other pair: first what people have decided, and then exact copies.
_DECIDED_LOG_ODDS, _COPY_LOG_ODDS = 1e6, 1e3


def needs_probabilities(options: MatchOptions, fields: Sequence[Field]) -> bool:
    return bool(fields) or options.one_to_one or options.threshold == "auto"


class PairScorer:
    def __init__(
        self,
        corpora: tuple[Corpus, Corpus],
        vectors: Sequence[HybridVectors],
        fields: Sequence[Field],
        reranker: Reranker | None,
        decisions: Decisions,
        options: MatchOptions,
        reporter: Reporter,
    ) -> None:
        self._left, self._right = corpora
        self._is_one_table = self._left is self._right
        self._vectors = vectors
        self._fields = fields
        self._reranker = reranker
        self._matched, self._unmatched = (decisions.record_keys(*corpora, label) for label in (1, 0))
        self._options = options
        self._reporter = reporter
        self._scores_are_probabilities = bool(fields) and not options.scores_are_numbers
        self.linkage: Linkage | None = None
        self._linked_keys = np.empty(0, np.int64)  # of the pairs that the linkage was fitted on, sorted
        self._linked_log_odds = np.empty(0)

    def score_candidates(self, nearest: Candidates) -> Candidates:
        """Return every candidate with its score, best first. `nearest` are those with the most similar texts.

        A pair that people have matched gets the highest score, and a pair that they have not is left out.
        """
        if self._reranker:
            self._reranker.choose_match_class()
        if self._fields:
            pairs = self._linked(nearest)
        else:
            pairs = self._reranked(nearest)
            if needs_probabilities(self._options, self._fields):
                pairs = self._with_log_odds(pairs, nearest)
        if self._is_one_table:
            pairs = self._copies().joined(pairs)
        if len(decided := np.concatenate([self._matched, self._unmatched])):
            pairs = pairs.take(~np.isin(pairs.keys, decided))
            pairs = self.as_decided(*split_keys(self._matched), pairs).joined(pairs)
        return pairs.best_first()

    def as_decided(self, lefts: Indices, rights: Indices, others: Candidates) -> Candidates:
        """Return pairs that people have matched, with a score that none of the `others` exceeds."""
        score = others.scores.max(initial=1)
        if isinstance(self._options.threshold, float):
            score = max(score, self._options.threshold)
        return Candidates(lefts, rights, np.full(len(lefts), score), np.full(len(lefts), _DECIDED_LOG_ODDS))

    def score(self, lefts: Indices, rights: Indices) -> Floats:
        """Return the score of any pairs of records, once the candidates have been scored."""
        if not (self.linkage and self._scores_are_probabilities):
            return self._reranker(lefts, rights) if self._reranker else self._similarities(lefts, rights)
        keys = self._keys(lefts, rights)
        positions = np.searchsorted(self._linked_keys, keys).clip(max=len(self._linked_keys) - 1)
        log_odds = self._linked_log_odds[positions]
        is_new = self._linked_keys[positions] != keys
        if is_new.any():
            new = split_keys(keys[is_new])
            model_log_odds = self._reranker.log_odds(self._reranker(*new)) if self._reranker else None
            log_odds[is_new] = self.linkage.further_log_odds(*new, model_log_odds)
        return expit(log_odds).round(SCORE_DECIMALS)

    def _keys(self, lefts: Indices, rights: Indices) -> Indices:
        return unordered_keys(lefts, rights) if self._is_one_table else pair_keys(lefts, rights)

    def _similarities(self, lefts: Indices, rights: Indices) -> Floats:
        texts = self._left.text_of_record[lefts], self._right.text_of_record[rights]
        return pair_scores(self._vectors[0], self._vectors[-1], *texts).astype(float).round(SCORE_DECIMALS)

    def _model_scores(self, lefts: Indices, rights: Indices) -> Floats | None:
        if not (self._reranker and len(lefts)):
            return None
        with self._reporter.progress("Reranking", len(lefts)) as advance:
            return self._reranker(lefts, rights, advance)

    def _reranked(self, pairs: Candidates) -> Candidates:
        scores = self._model_scores(pairs.lefts, pairs.rights)
        if scores is None:
            scores = pairs.scores.round(SCORE_DECIMALS).clip(max=1)
        return Candidates(pairs.lefts, pairs.rights, scores)

    def _copies(self) -> Candidates:
        """A record that several rows share is a candidate for itself."""
        records = np.flatnonzero(self._left.rows.sizes > 1)
        copies = Candidates(records, records, np.ones(len(records)))
        scores = copies.scores if self._scores_are_probabilities else self._reranked(copies).scores
        return Candidates(
            records, records, scores, np.full(len(records), _COPY_LOG_ODDS) if self.linkage else None
        )

    def _linked(self, nearest: Candidates) -> Candidates:
        """Add the candidates that the fields propose, and score all of them by the linkage."""
        lefts, rights = self._distinct(
            nearest.keys, *with_shared_values(self._left, self._right, self._fields)
        )
        model_scores = self._model_scores(lefts, rights)
        self._fit_linkage(lefts, rights, nearest, model_scores)
        scores = expit(self._linked_log_odds).round(SCORE_DECIMALS)
        if model_scores is not None and not self._scores_are_probabilities:
            scores = model_scores
        pairs = Candidates(lefts, rights, scores, self._linked_log_odds).take(~np.isnan(scores))
        return pairs.joined(pairs.between(pairs.rights, pairs.lefts)) if self._is_one_table else pairs

    def _with_log_odds(self, pairs: Candidates, nearest: Candidates) -> Candidates:
        """Keep the scores, and add the log odds that choose the threshold and the partners."""
        lefts, rights = self._distinct(pairs.keys)
        positions = np.searchsorted(pair_keys(lefts, rights), self._keys(pairs.lefts, pairs.rights))
        model_scores = None
        if self._reranker:
            model_scores = np.full(len(lefts), np.nan)
            model_scores[positions] = pairs.scores
        self._fit_linkage(lefts, rights, nearest, model_scores)
        return Candidates(pairs.lefts, pairs.rights, pairs.scores, self._linked_log_odds[positions])

    def _distinct(self, *keys: Indices) -> tuple[Indices, Indices]:
        """Return these pairs of two records, and those that people have matched, once each and sorted."""
        lefts, rights = split_keys(np.unique(self._keys(*split_keys(np.concatenate([*keys, self._matched])))))
        return (lefts[lefts != rights], rights[lefts != rights]) if self._is_one_table else (lefts, rights)

    def _fit_linkage(
        self, lefts: Indices, rights: Indices, nearest: Candidates, model_scores: Floats | None
    ) -> None:
        keys = self._linked_keys = pair_keys(lefts, rights)
        labels = np.select([np.isin(keys, self._matched), np.isin(keys, self._unmatched)], [1, 0], np.nan)
        is_by_text = np.isin(keys, self._keys(nearest.lefts, nearest.rights))
        model_log_odds = None
        if self._reranker and model_scores is not None:
            model_log_odds = self._reranker.log_odds(model_scores)
        texts = TextEvidence(self._left, self._right, self._vectors, nearest)
        self.linkage = Linkage(self._left, self._right, texts, self._fields, self._options.one_to_one)
        pairs = LinkageInput(lefts, rights, is_by_text, labels, model_log_odds)
        self._linked_log_odds = self.linkage.fit(pairs, self._reporter)
