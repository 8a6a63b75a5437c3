"""Search for large tables: USearch's graph and the rarest n-grams put up candidates to score exactly."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from usearch.index import Index

from embedpipe.compiled import kernel
from embedpipe.matching.exact import ExactSearch, Nearest, Places, insert
from embedpipe.matching.similarity import score
from embedpipe.reporting import Advance, Reporter

_EFFORTS, _ENOUGH_RECALL, _TEXTS_SAMPLED = (1, 2, 4, 8, 16), 0.97, 500
_LEAST_CANDIDATES, _POSTINGS = 32, 3000  # from each source and for each text, at an effort of 1
_LINKS, _BUILDING_EFFORT, _TEXTS_AT_ONCE = 16, 64, 4096


class IndexedSearch:
    def __init__(self, exact: ExactSearch, reporter: Reporter) -> None:
        self._exact, vectors = exact, exact.right.vectors
        # Among vectors of one length, distance ranks as the cosine does, and lets them be centred for int8.
        sample = vectors[:: len(vectors) // 10_000 + 1]
        self._centre = sample.mean(axis=0)
        self._scale = 127 / max(float(np.quantile(np.abs(sample - self._centre), 0.9999)), 1e-9)
        self._index = Index(
            ndim=vectors.shape[1],
            metric="l2sq",
            dtype="i8",
            connectivity=_LINKS,
            expansion_add=_BUILDING_EFFORT,
        )
        order = np.random.default_rng(0).permutation(len(vectors))  # a sorted file would make a poor graph
        with reporter.progress("Indexing", len(order)) as advance:
            for some in np.array_split(order, len(order) // (8 * _TEXTS_AT_ONCE) + 1):
                self._index.add(some, self._as_int8(vectors[some]), threads=exact.threads)
                advance(len(some))

    def find_all(self, reporter: Reporter) -> tuple[Nearest, float]:
        """Also the recall. One sample settles how hard to look, and another measures the result."""
        texts = len(self._exact.left)
        sample = np.random.default_rng(1).permutation(texts)[: 2 * _TEXTS_SAMPLED]
        tried, measured = sample[::2], sample[1::2] if texts > 1 else sample
        truth = self._exact(tried)
        enough = (
            each
            for each in _EFFORTS
            if recall(self._find(tried, each).scores, truth.scores) >= _ENOUGH_RECALL
        )
        effort = next(enough, _EFFORTS[-1])
        with reporter.progress("Searching", texts) as advance:
            found = self._find(np.arange(texts), effort, advance)
        return found, recall(found.scores[measured], self._exact(measured).scores)

    def _find(self, asked: Places, effort: int, advance: Advance = lambda texts: None) -> Nearest:
        exact, wanted = self._exact, effort * max(_LEAST_CANDIDATES, 2 * self._exact.count)
        self._index.expansion_search = wanted

        def fill(some: Places, found: Nearest) -> None:
            near = self._index.search(self._as_int8(exact.left.vectors[some]), wanted, threads=1)
            keys = np.atleast_2d(near.keys).astype(np.int64)  # a lone query gets another kind of answer
            counts = np.asarray(getattr(near, "counts", [keys.shape[1]]), np.int64)
            _rank_candidates(
                exact.left.arrays, exact.right.arrays, exact.postings, some, exact.is_own,
                keys, counts, wanted, effort * _POSTINGS, found.places, found.scores,
            )  # fmt: skip

        size = min(_TEXTS_AT_ONCE, len(asked) // exact.threads + 1)
        return exact.in_blocks(fill, asked, size, advance)

    def _as_int8(self, vectors: NDArray[np.float32]) -> NDArray[np.int8]:
        return np.clip(np.rint((vectors - self._centre) * self._scale), -127, 127).astype(np.int8)


def recall(found: NDArray[Any], truth: NDArray[Any]) -> float:
    """From the scores, so that a text that ties with the last true one counts too."""
    exists = np.isfinite(truth)
    last = np.where(exists, truth, np.inf).min(axis=1, keepdims=True)
    return float(((found >= last - 1e-5) & exists).sum() / max(exists.sum(), 1))


@kernel
def _rank_candidates(
    left: Any, right: Any, postings: Any, asked: Any, is_own: bool,
    near: Any, counts: Any, wanted: int, budget: int, places: Any, scores: Any,
) -> None:  # fmt: skip
    totals, touched = np.zeros(len(right[0]), np.float32), np.empty(budget, np.int64)
    for row, text in enumerate(asked):
        sharers = _sharers(left, postings, text, wanted, totals, touched)
        for other in np.unique(np.concatenate((near[row, : counts[row]], sharers))):
            total = score(left, right, text, other)
            if total > scores[row, -1] and not (is_own and other == text):
                insert(places[row], scores[row], other, total)


@kernel
def _sharers(left: Any, postings: Any, text: int, wanted: int, totals: Any, touched: Any) -> Any:
    """The texts that share most of this one's n-grams, from the rarest on, until `touched` is used up."""
    (_, starts, ngrams, weights), (firsts, owners, owners_weights) = left, postings
    own, spent, count = ngrams[starts[text] : starts[text + 1]], 0, 0
    for place in np.argsort(firsts[own + 1] - firsts[own]):
        first, end = firsts[own[place]], firsts[own[place] + 1]
        spent += end - first
        if spent > len(touched):
            break
        for posting in range(first, end):
            if not totals[owners[posting]]:
                touched[count], count = owners[posting], count + 1
            totals[owners[posting]] += weights[starts[text] + place] * owners_weights[posting]
    best_places, best = np.empty(min(wanted, count), np.int64), np.zeros(min(wanted, count), np.float32)
    for other in touched[:count]:
        if totals[other] > best[-1]:
            insert(best_places, best, other, totals[other])
        totals[other] = 0
    return best_places
