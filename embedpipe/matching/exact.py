"""Each text's nearest, by its score with every other, for a block of texts at a time."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from embedpipe.compiled import kernel
from embedpipe.matching.catalogue import NONE
from embedpipe.matching.similarity import Points
from embedpipe.reporting import Advance

_SCORES_AT_ONCE, _MOST_TEXTS_AT_ONCE = 32_000_000, 512  # in each thread

Places = NDArray[np.int64]


@dataclass(frozen=True)
class Nearest:
    """A row for each text asked about, best first. One that has too few ends in NONE."""

    places: Places
    scores: NDArray[np.floating[Any]]

    @classmethod
    def none(cls, texts: int, count: int) -> "Nearest":
        return cls(np.full((texts, count), NONE), np.full((texts, count), -np.inf, np.float32))


class ExactSearch:
    def __init__(self, left: Points, right: Points, count: int, threads: int) -> None:
        self.left, self.right, self.count, self.threads = left, right, count, threads
        by_ngram = right.ngrams.tocsc()
        self.postings = by_ngram.indptr, by_ngram.indices, by_ngram.data  # the texts that have each n-gram

    def __call__(self, asked: Places, advance: Advance = lambda texts: None) -> Nearest:
        def fill(some: Places, found: Nearest) -> None:
            cosines = self.left.vectors[some] @ self.right.vectors.T
            _add_ngrams_and_rank(
                self.left.arrays, self.postings, some, self.is_own, cosines, found.places, found.scores
            )

        size = min(_SCORES_AT_ONCE // len(self.right) + 1, _MOST_TEXTS_AT_ONCE)
        return self.in_blocks(fill, asked, size, advance)

    @property
    def is_own(self) -> bool:
        """Whether a table is matched with itself, where a text must not find itself."""
        return self.left is self.right

    def in_blocks(
        self, fill: Callable[[Places, Nearest], None], asked: Places, size: int, advance: Advance
    ) -> Nearest:
        found = Nearest.none(len(asked), self.count)

        def block(start: int) -> int:
            rows = slice(start, start + size)
            fill(asked[rows], Nearest(found.places[rows], found.scores[rows]))
            return len(asked[rows])

        with threadpool_limits(1, "blas"), ThreadPoolExecutor(self.threads) as threads:
            for done in threads.map(block, range(0, len(asked), size)):
                advance(done)
        return found


@kernel
def _add_ngrams_and_rank(
    left: Any, postings: Any, asked: Any, is_own: bool, cosines: Any, places: Any, scores: Any
) -> None:
    (_, starts, ngrams, weights), (firsts, owners, owners_weights) = left, postings
    for row, text in enumerate(asked):
        totals, best_places, best = cosines[row], places[row], scores[row]
        for own in range(starts[text], starts[text + 1]):
            for posting in range(firsts[ngrams[own]], firsts[ngrams[own] + 1]):
                totals[owners[posting]] += weights[own] * owners_weights[posting]
        if is_own:
            totals[text] = -np.inf
        for other in range(len(totals)):
            if totals[other] > best[-1]:
                insert(best_places, best, other, totals[other])


@kernel
def insert(places: Any, scores: Any, place: int, score: float) -> None:
    """In the place of the last, and then up past every worse one."""
    rank = len(scores) - 1
    while rank and scores[rank - 1] < score:
        places[rank], scores[rank] = places[rank - 1], scores[rank - 1]
        rank -= 1
    places[rank], scores[rank] = place, score
