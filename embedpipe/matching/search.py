"""Choosing between exact and approximate search. Only the second needs the optional package USearch."""

import numpy as np

from embedpipe.errors import require_extra
from embedpipe.matching.exact import ExactSearch, SearchResult
from embedpipe.matching.similarity import HybridVectors
from embedpipe.reporting import Code
from embedpipe.runtime import Runtime

_MAX_EXACT_PAIRS = 50_000**2
_MIN_TEXTS_FOR_INDEX = 20_000  # in each table; with fewer, building an index takes longer than exact search
_MIN_RECALL = 0.95  # a lower one gives a warning


def check_can_search(left_texts: int, right_texts: int) -> None:
    """Raise if tables of these sizes need USearch and it is missing, before any text is encoded."""
    if not _is_exact(left_texts, right_texts):
        require_extra(f"Matching {left_texts:,} texts with {right_texts:,}", package="usearch", extra="index")


def _is_exact(left_texts: int, right_texts: int) -> bool:
    return left_texts * right_texts <= _MAX_EXACT_PAIRS or min(left_texts, right_texts) < _MIN_TEXTS_FOR_INDEX


def find_nearest(
    left: HybridVectors, right: HybridVectors, top_k: int, runtime: Runtime
) -> tuple[SearchResult, float | None]:
    """Return each left text's nearest right texts, and the recall, which is None for exact search."""
    exact = ExactSearch(left, right, top_k, runtime.threads)
    reporter = runtime.reporter
    if _is_exact(len(left), len(right)):
        with reporter.progress("Searching", len(left)) as advance:
            return exact(np.arange(len(left)), advance), None

    from embedpipe.matching.indexed import IndexedSearch

    result, recall = IndexedSearch(exact, reporter).search_all(reporter)
    if recall < _MIN_RECALL:
        reporter.warn(
            Code.LOW_RECALL,
            f"On a sample, the index found {recall:.1%} of the rows that exact search finds. For exact "
            f"results, split the first table into parts of under {_MIN_TEXTS_FOR_INDEX:,} rows, and match "
            "each part with the whole table.",
        )
    return result, recall
