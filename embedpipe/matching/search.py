"""Choosing between the two searches."""

import numpy as np

from embedpipe.errors import require_extra
from embedpipe.matching.exact import ExactSearch, Nearest
from embedpipe.matching.similarity import Points
from embedpipe.reporting import Code
from embedpipe.runtime import Runtime

MOST_EXACT_SCORES = 50_000**2
_TEXTS_WORTH_AN_INDEX = 20_000  # to ask about; for fewer, building it takes longer than exact search
_LEAST_RECALL = 0.95


def check_can_search(left_texts: int, right_texts: int) -> None:
    """Tell of a missing extra before the texts are encoded."""
    if not _is_exact(left_texts, right_texts):
        require_extra(f"Matching {left_texts:,} texts with {right_texts:,}", package="usearch", extra="index")


def _is_exact(left_texts: int, right_texts: int) -> bool:
    return (
        left_texts * right_texts <= MOST_EXACT_SCORES or min(left_texts, right_texts) < _TEXTS_WORTH_AN_INDEX
    )


def find_nearest(left: Points, right: Points, count: int, runtime: Runtime) -> tuple[Nearest, float | None]:
    """Also the recall, unless the search was exact."""
    exact, reporter = ExactSearch(left, right, count, runtime.threads), runtime.reporter
    if _is_exact(len(left), len(right)):
        with reporter.progress("Searching", len(left)) as advance:
            return exact(np.arange(len(left)), advance), None
    from embedpipe.matching.indexed import IndexedSearch

    found, recall = IndexedSearch(exact, reporter).find_all(reporter)
    if recall < _LEAST_RECALL:
        reporter.warn(
            Code.LOW_RECALL,
            f"On a sample, the index found {recall:.1%} of the rows that exact search finds. For them all, "
            f"match files of under {_TEXTS_WORTH_AN_INDEX:,} rows with the whole table.",
        )
    return found, recall
