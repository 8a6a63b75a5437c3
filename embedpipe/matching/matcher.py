"""The steps of matching: read, search, score, apply the threshold, assign, group and sample."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

from embedpipe.encoder_choice import for_language
from embedpipe.errors import InputError
from embedpipe.matching.candidates import with_similar_texts
from embedpipe.matching.columns import Columns
from embedpipe.matching.corpus import Corpus, Source
from embedpipe.matching.decisions import Decisions
from embedpipe.matching.embeddings import CorpusEmbedder
from embedpipe.matching.fields import Field
from embedpipe.matching.linkage import FieldSummary
from embedpipe.matching.options import MatchOptions
from embedpipe.matching.pairs import Pairs
from embedpipe.matching.reranker import Reranker
from embedpipe.matching.scorer import PairScorer, needs_probabilities
from embedpipe.matching.search import check_can_search, find_nearest
from embedpipe.matching.selection import Selector
from embedpipe.matching.similarity import hybrid_vectors
from embedpipe.matching.text_evidence import BACKGROUND_RANK
from embedpipe.reporting import Reporter
from embedpipe.runtime import Runtime
from embedpipe.tables.table import Table


@dataclass(frozen=True)
class MatchResult:
    pairs: Pairs
    threshold: float | None  # as it was given or chosen
    weights: dict[str, FieldSummary]  # by the field's name
    encoded: int  # texts that went through an encoder
    seconds: float
    recall: float | None  # of approximate search, on a sample; None for exact search


def match_tables(
    sources: Sequence[Source], labelled: Sequence[Table], options: MatchOptions, runtime: Runtime
) -> MatchResult:
    """Find the duplicates in one table, or the matches of the first of two tables in the second."""
    reporter = runtime.reporter
    columns = Columns.find(options.fields, options.model, (sources[0].table, sources[-1].table))
    corpora = _read(sources, columns, reporter)
    left, right = both = corpora[0], corpora[-1]
    check_can_search(len(left.texts), len(right.texts))
    fields = [
        Field.read(name, field, columns.stated_kinds.get(field), both, options.conventions, reporter)
        for name, field in columns.fields.items()
    ]
    decisions = Decisions.read(labelled, both, columns.fields, not options.sample, reporter)

    reranker = None
    if options.model:
        reranker = Reranker(options.model, both, columns.model_inputs, options.conventions, runtime)
    embedder = CorpusEmbedder(for_language(options.encoder, [left.texts, right.texts], runtime), runtime)

    started = time.perf_counter()
    vectors = hybrid_vectors([corpus.texts for corpus in corpora], list(map(embedder, corpora)))
    count = options.top_k
    if reranker or labelled or needs_probabilities(options, fields):  # the nearest may not be the best
        count = max(count, BACKGROUND_RANK)
    nearest, recall = find_nearest(vectors[0], vectors[-1], min(count, len(right.texts)), runtime)

    scorer = PairScorer(both, vectors, fields, reranker, decisions, options, reporter)
    candidates = scorer.score_candidates(with_similar_texts(left, right, nearest, count))
    pairs, threshold = Selector(both, scorer, decisions, options, reporter).select(candidates)

    weights = scorer.linkage.summaries() if scorer.linkage else {}
    encoded = embedder.encoded + (reranker.encoded if reranker else 0)
    return MatchResult(pairs, threshold, weights, encoded, time.perf_counter() - started, recall)


def _read(sources: Sequence[Source], columns: Columns, reporter: Reporter) -> list[Corpus]:
    if len(sources) == 1:
        corpora = [Corpus.read(sources[0], columns.field_columns(0), columns.model_columns(0, 1), reporter)]
    else:
        corpora = [
            Corpus.read(sources[side], columns.field_columns(side), columns.model_columns(side), reporter)
            for side in (0, 1)
        ]
    for corpus in corpora:
        if not corpus.texts:
            raise InputError(f"{corpus.name} has no text to match. Check that the text column is right.")
    return corpora
