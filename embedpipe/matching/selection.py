"""From scored pairs of records to the result: the threshold, the partners, the groups and the sample."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from embedpipe.errors import counted
from embedpipe.matching.assignment import assign, row_options
from embedpipe.matching.candidates import Candidates, pair_keys, unordered_keys
from embedpipe.matching.corpus import Corpus, Indices
from embedpipe.matching.decisions import Decisions
from embedpipe.matching.groups import groups_of_links, groups_of_partners, numbered
from embedpipe.matching.options import MatchOptions
from embedpipe.matching.pairs import Pairs
from embedpipe.matching.sample import draw_sample
from embedpipe.matching.scorer import PairScorer
from embedpipe.matching.threshold import best_threshold
from embedpipe.reporting import Code, Reporter


class Selector:
    def __init__(
        self,
        corpora: tuple[Corpus, Corpus],
        scorer: PairScorer,
        decisions: Decisions,
        options: MatchOptions,
        reporter: Reporter,
    ) -> None:
        self._left, self._right = corpora
        self._is_one_table = self._left is self._right
        self._scorer = scorer
        self._decisions = decisions
        self._options = options
        self._reporter = reporter

    def select(self, candidates: Candidates) -> tuple[Pairs, float | None]:
        """Return the pairs of rows, and the threshold. `candidates` are pairs of records, best first."""
        options = self._options
        threshold = self._threshold(candidates)
        if threshold is not None:
            best = candidates.scores.max(initial=-np.inf)
            if np.isfinite(best) and best < threshold:
                self._reporter.note(f"No pair reaches --threshold {threshold:g}. The best score is {best:g}.")
            candidates = candidates.take(candidates.scores >= threshold)

        # A sample is for the doubtful pairs too, so it is drawn before partners are chosen.
        is_assigned = options.one_to_one and not options.sample
        if options.sample:
            rows, ranks = self._sample(candidates, options.sample)
        else:
            rows = self._partners(candidates) if is_assigned else self._nearest_rows(candidates)
            ranks = rows.ranks

        groups = None
        if threshold is not None and (self._is_one_table or options.groups_all_rows):
            if is_assigned:
                keys = groups_of_partners(self._left, self._right, rows)
            else:
                keys = self._group_keys(candidates, threshold)
            groups = numbered(keys, options.groups_all_rows)
        linkage = self._scorer.linkage
        explained = linkage if linkage and linkage.fields else None
        return Pairs(self._left, self._right, rows, ranks, explained, groups, bool(options.sample)), threshold

    def _threshold(self, candidates: Candidates) -> float | None:
        if self._options.threshold != "auto":
            return self._options.threshold
        if self._options.one_to_one:
            pairs = self._partners(candidates)
            records = self._left.record_of_row[pairs.lefts], self._right.record_of_row[pairs.rights]
            pairs = pairs.between(*records)
            pairs = pairs.take(np.unique(pairs.keys, return_index=True)[1])  # copies count once
        else:
            pairs = candidates
        if self._is_one_table:  # each pair counts once
            pairs = pairs.take(np.unique(unordered_keys(pairs.lefts, pairs.rights), return_index=True)[1])
        assert pairs.log_odds is not None
        return best_threshold(pairs.scores, expit(pairs.log_odds))

    def _best_others(self, candidates: Candidates) -> Candidates:
        """Return each record's best other records. Its own copies could fill the top k of its rows."""
        if self._is_one_table:
            candidates = candidates.take(candidates.lefts != candidates.rights)
        return candidates.take(candidates.ranks <= self._options.top_k)

    def _sample(self, candidates: Candidates, size: int) -> tuple[Candidates, NDArray[np.int64]]:
        """A record's first row stands for it."""
        pairs = self._best_others(candidates)
        labelled = self._decisions.record_keys(self._left, self._right)
        chosen = draw_sample(pairs, self._left, self._right, labelled, size, self._options.seed)
        sample = pairs.take(chosen)
        rows = sample.between(self._left.rows.firsts[sample.lefts], self._right.rows.firsts[sample.rights])
        return rows, pairs.ranks[chosen]

    def _nearest_rows(self, candidates: Candidates) -> Candidates:
        top_k = self._options.top_k
        rows = candidates.of_members(self._left.rows, self._right.rows, top_k)
        if not len(self._decisions.labels):
            return rows
        matched = self._matched_rows(candidates)
        rows = matched.joined(self._undecided(rows))
        order = np.argsort(rows.lefts, kind="stable")
        rows = rows.take(order)
        return rows.take((rows.ranks <= top_k) | (order < len(matched)))

    def _partners(self, candidates: Candidates) -> Candidates:
        options = self._undecided(row_options(candidates, self._left, self._right))
        matched = self._matched_rows(candidates)
        partners = assign(
            options, matched, len(self._left.ids), 0 if self._is_one_table else len(self._right.ids)
        )
        if dropped := np.count_nonzero(~np.isin(matched.keys, partners.keys)) // (1 + self._is_one_table):
            self._reporter.warn(
                Code.CONFLICTING_LABELS,
                f"The labels give some rows several partners, so --one-to-one left out "
                f"{counted(int(dropped), 'labelled pair')}. To keep every one, do not use it.",
            )
        return partners

    def _matched_rows(self, candidates: Candidates) -> Candidates:
        return self._scorer.as_decided(*self._decisions.rows(1), candidates)

    def _undecided(self, rows: Candidates) -> Candidates:
        decided = np.concatenate([pair_keys(*self._decisions.rows(label)) for label in (0, 1)])
        return rows.take(~np.isin(rows.keys, decided)) if len(decided) else rows

    def _group_keys(self, candidates: Candidates, threshold: float) -> Indices:
        def do_match(lefts: Indices, rights: Indices) -> NDArray[np.bool_]:
            return self._scorer.score(lefts, rights) >= threshold

        links = self._best_others(candidates)
        return groups_of_links(self._left, self._right, links, do_match, self._decisions)
