"""Exact search: score each query against every text, one batch of queries at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from embedpipe.compiled import kernel
from embedpipe.matching.corpus import MISSING, Indices
from embedpipe.matching.similarity import HybridVectors
from embedpipe.reporting import Advance

_SCORES_PER_BATCH = 32_000_000  # bounds the memory of each thread
_MAX_BATCH_SIZE = 512  # queries


@dataclass(frozen=True)
class SearchResult:
    """Each query's nearest texts, best first. A query with too few is padded with MISSING."""

    indices: Indices  # (queries, top_k)
    scores: NDArray[np.floating[Any]]  # (queries, top_k)

    @classmethod
    def empty(cls, queries: int, top_k: int) -> Self:
        return cls(np.full((queries, top_k), MISSING), np.full((queries, top_k), -np.inf, np.float32))


class ExactSearch:
    """Finds the `top_k` nearest texts in `right` for texts in `left`."""

    def __init__(self, left: HybridVectors, right: HybridVectors, top_k: int, threads: int) -> None:
        self.left = left
        self.right = right
        self.top_k = top_k
        self.threads = threads
        by_ngram = right.ngrams.tocsc()
        self.postings = by_ngram.indptr, by_ngram.indices, by_ngram.data  # the texts that have each n-gram

    def __call__(self, queries: Indices, advance: Advance = lambda texts: None) -> SearchResult:
        def search(batch: Indices, out: SearchResult) -> None:
            dense_scores = self.left.dense[batch] @ self.right.dense.T
            _add_ngrams_and_rank(
                self.left.arrays, self.postings, batch, self.is_self_search,
                dense_scores, out.indices, out.scores,
            )  # fmt: skip

        batch_size = min(_SCORES_PER_BATCH // len(self.right) + 1, _MAX_BATCH_SIZE)
        return self.in_batches(search, queries, batch_size, advance)

    @property
    def is_self_search(self) -> bool:
        """Whether a table is matched with itself, in which case a text must not find itself."""
        return self.left is self.right

    def in_batches(
        self,
        search: Callable[[Indices, SearchResult], None],
        queries: Indices,
        batch_size: int,
        advance: Advance,
    ) -> SearchResult:
        """Call `search` in threads, with a batch of queries and the part of the result that it fills."""
        result = SearchResult.empty(len(queries), self.top_k)

        def search_batch(start: int) -> int:
            rows = slice(start, start + batch_size)
            search(queries[rows], SearchResult(result.indices[rows], result.scores[rows]))
            return len(queries[rows])

        with threadpool_limits(1, "blas"), ThreadPoolExecutor(self.threads) as pool:
            for searched in pool.map(search_batch, range(0, len(queries), batch_size)):
                advance(searched)
        return result


@kernel
def _add_ngrams_and_rank(
    left: Any, postings: Any, queries: Any, is_self_search: bool, dense_scores: Any, indices: Any, scores: Any
) -> None:
    """Add the n-grams' part to `dense_scores`, and write each query's best into `indices` and `scores`."""
    _, starts, ngrams, weights = left
    posting_starts, posting_texts, posting_weights = postings
    for row, query in enumerate(queries):
        totals = dense_scores[row]
        for entry in range(starts[query], starts[query + 1]):
            ngram = ngrams[entry]
            for posting in range(posting_starts[ngram], posting_starts[ngram + 1]):
                totals[posting_texts[posting]] += weights[entry] * posting_weights[posting]
        if is_self_search:
            totals[query] = -np.inf
        best_indices = indices[row]
        best_scores = scores[row]
        for candidate in range(len(totals)):
            if totals[candidate] > best_scores[-1]:
                insert_sorted(best_indices, best_scores, candidate, totals[candidate])


@kernel
def insert_sorted(indices: Any, scores: Any, index: int, score: float) -> None:
    """Insert a candidate into a list that is sorted by falling score, and drop the last entry."""
    rank = len(scores) - 1
    while rank and scores[rank - 1] < score:
        indices[rank] = indices[rank - 1]
        scores[rank] = scores[rank - 1]
        rank -= 1
    indices[rank] = index
    scores[rank] = score
