"""Approximate search for large tables.

A USearch graph of the embeddings and an inverted index of the n-grams each propose candidates, which are then
scored exactly. The effort multiplies the number of candidates, and so trades time for recall.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from usearch.index import Index

from embedpipe.compiled import kernel
from embedpipe.matching.corpus import Indices
from embedpipe.matching.exact import ExactSearch, SearchResult, insert_sorted
from embedpipe.matching.similarity import pair_score
from embedpipe.reporting import Advance, Reporter

_EFFORTS = (1, 2, 4, 8, 16)  # tried in this order
_TARGET_RECALL = 0.97
_SAMPLE_SIZE = 500  # queries on which recall is measured
_MIN_CANDIDATES = 32  # for each query, from each of the two sources, at an effort of 1
_MAX_POSTINGS = 3000  # read for each query, at an effort of 1
_CONNECTIVITY = 16  # HNSW's M
_EXPANSION_ADD = 64  # HNSW's efConstruction
_MAX_BATCH_SIZE = 4096  # queries
_INDEXING_BATCH_SIZE = 32_768  # texts


class IndexedSearch:
    def __init__(self, exact: ExactSearch, reporter: Reporter) -> None:
        self._exact = exact
        vectors = exact.right.dense
        # For vectors of equal length, Euclidean distance ranks as the cosine does. Unlike the cosine, it is
        # unchanged by centring, which makes better use of int8's range.
        sample = vectors[:: len(vectors) // 10_000 + 1]
        self._mean = sample.mean(axis=0)
        self._scale = 127 / max(float(np.quantile(np.abs(sample - self._mean), 0.9999)), 1e-9)
        self._index = Index(
            ndim=vectors.shape[1],
            metric="l2sq",
            dtype="i8",
            connectivity=_CONNECTIVITY,
            expansion_add=_EXPANSION_ADD,
        )
        order = np.random.default_rng(0).permutation(len(vectors))  # a sorted file would make a poor graph
        with reporter.progress("Indexing", len(order)) as advance:
            for batch in np.array_split(order, len(order) // _INDEXING_BATCH_SIZE + 1):
                self._index.add(batch, self._as_int8(vectors[batch]), threads=exact.threads)
                advance(len(batch))

    def search_all(self, reporter: Reporter) -> tuple[SearchResult, float]:
        """Return every query's nearest texts, and the recall.

        One sample of queries chooses the effort, and a separate one measures the recall.
        """
        query_count = len(self._exact.left)
        sample = np.random.default_rng(1).permutation(query_count)[: 2 * _SAMPLE_SIZE]
        effort = self._choose_effort(sample[::2])
        with reporter.progress("Searching", query_count) as advance:
            result = self._search(np.arange(query_count), effort, advance)
        holdout = sample[1::2] if query_count > 1 else sample
        return result, recall(result.scores[holdout], self._exact(holdout).scores)

    def _choose_effort(self, queries: Indices) -> int:
        """Return the lowest effort that reaches the target recall on these queries, or else the highest."""
        exact_scores = self._exact(queries).scores
        for effort in _EFFORTS:
            if recall(self._search(queries, effort).scores, exact_scores) >= _TARGET_RECALL:
                return effort
        return _EFFORTS[-1]

    def _search(self, queries: Indices, effort: int, advance: Advance = lambda texts: None) -> SearchResult:
        exact = self._exact
        max_candidates = effort * max(_MIN_CANDIDATES, 2 * exact.top_k)
        self._index.expansion_search = max_candidates

        def search(batch: Indices, out: SearchResult) -> None:
            hits = self._index.search(self._as_int8(exact.left.dense[batch]), max_candidates, threads=1)
            # For a single query, USearch returns one dimension less, and no counts.
            keys = np.atleast_2d(hits.keys).astype(np.int64)
            counts = np.asarray(getattr(hits, "counts", [keys.shape[1]]), np.int64)
            _rank_candidates(
                exact.left.arrays, exact.right.arrays, exact.postings, batch, exact.is_self_search,
                keys, counts, max_candidates, effort * _MAX_POSTINGS, out.indices, out.scores,
            )  # fmt: skip

        batch_size = min(_MAX_BATCH_SIZE, len(queries) // exact.threads + 1)
        return exact.in_batches(search, queries, batch_size, advance)

    def _as_int8(self, vectors: NDArray[np.float32]) -> NDArray[np.int8]:
        return np.clip(np.rint((vectors - self._mean) * self._scale), -127, 127).astype(np.int8)


def recall(scores: NDArray[Any], exact_scores: NDArray[Any]) -> float:
    """Return the share of the true nearest texts that were found.

    Scores are compared instead of indices, so that a text that ties with the last true one counts too.
    """
    exists = np.isfinite(exact_scores)
    lowest = np.where(exists, exact_scores, np.inf).min(axis=1, keepdims=True)
    return float(((scores >= lowest - 1e-5) & exists).sum() / max(exists.sum(), 1))


@kernel
def _rank_candidates(
    left: Any, right: Any, postings: Any, queries: Any, is_self_search: bool,
    graph_hits: Any, hit_counts: Any, max_candidates: int, max_postings: int, indices: Any, scores: Any,
) -> None:  # fmt: skip
    """Score the candidates of both sources, and write each query's best into `indices` and `scores`."""
    totals = np.zeros(len(right[0]), np.float32)
    touched = np.empty(max_postings, np.int64)
    for row, query in enumerate(queries):
        ngram_hits = _ngram_candidates(left, postings, query, max_candidates, totals, touched)
        for candidate in np.unique(np.concatenate((graph_hits[row, : hit_counts[row]], ngram_hits))):
            score = pair_score(left, right, query, candidate)
            if score > scores[row, -1] and not (is_self_search and candidate == query):
                insert_sorted(indices[row], scores[row], candidate, score)


@kernel
def _ngram_candidates(
    left: Any, postings: Any, query: int, max_candidates: int, totals: Any, touched: Any
) -> Any:
    """Return the texts that have the most n-gram weight in common with the query.

    N-grams are read from the rarest on, up to `len(touched)` postings in all. `totals` and `touched` are
    scratch space, and `totals` is all zero before and after.
    """
    _, starts, ngrams, weights = left
    posting_starts, posting_texts, posting_weights = postings
    query_ngrams = ngrams[starts[query] : starts[query + 1]]
    postings_read = 0
    touched_count = 0
    for entry in np.argsort(posting_starts[query_ngrams + 1] - posting_starts[query_ngrams]):
        start = posting_starts[query_ngrams[entry]]
        end = posting_starts[query_ngrams[entry] + 1]
        postings_read += end - start
        if postings_read > len(touched):
            break
        for posting in range(start, end):
            text = posting_texts[posting]
            if not totals[text]:
                touched[touched_count] = text
                touched_count += 1
            totals[text] += weights[starts[query] + entry] * posting_weights[posting]

    best_indices = np.empty(min(max_candidates, touched_count), np.int64)
    best_scores = np.zeros(len(best_indices), np.float32)
    for candidate in touched[:touched_count]:
        if totals[candidate] > best_scores[-1]:
            insert_sorted(best_indices, best_scores, candidate, totals[candidate])
        totals[candidate] = 0
    return best_indices
