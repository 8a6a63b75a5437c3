"""From one catalogue or two to pairs: encode, search, rescore, cut, group and sample."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.cache.parts import KEY, Entries
from embedpipe.config.settings import EncoderSettings
from embedpipe.embedding import AUTO_WINDOWS, CachedEmbedder, cut_message
from embedpipe.errors import InputError
from embedpipe.matching.catalogue import NONE, Catalogue
from embedpipe.matching.exact import Nearest, Places
from embedpipe.matching.groups import centres
from embedpipe.matching.pairs import Pairs
from embedpipe.matching.reranker import Reranker, check_can_rerank
from embedpipe.matching.search import check_can_search, find_nearest
from embedpipe.matching.similarity import as_points, scores_of
from embedpipe.model.manifest import SavedTask
from embedpipe.reporting import Advance, Code
from embedpipe.runtime import Runtime

MOST_TOP_K = 1000
_LEAST_CANDIDATES = 10  # for a model to choose among
_DIGITS = 5  # of a score; float32 has little more after a sum, and equal texts must reach 1


@dataclass(frozen=True)
class MatchOptions:
    encoder: EncoderSettings
    top_k: int = 10
    model: SavedTask | None = None
    threshold: float | None = None
    sample: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        if not 1 <= self.top_k <= MOST_TOP_K:
            raise InputError(f"--top-k is {self.top_k}. Give a number from 1 to {MOST_TOP_K:,}.")
        if self.sample is not None and self.sample < 1:
            raise InputError(f"--sample is {self.sample}. Give 1 or more.")
        if self.seed < 0:
            raise InputError(f"--seed is {self.seed}. Give 0 or more.")
        if self.model:
            check_can_rerank(self.model)
        most = math.inf if self.model and self.model.task.kind == "regress" else 1
        if self.threshold is not None and not self.threshold <= most:
            raise InputError(
                f"--threshold is {self.threshold:g}, which no score can reach. Write it like 0.8."
            )


@dataclass(frozen=True)
class Matched:
    pairs: Pairs
    encoded: int
    seconds: float
    recall: float | None  # of an index, on a sample; exact search has none


def match_catalogues(left: Catalogue, right: Catalogue, wanted: MatchOptions, runtime: Runtime) -> Matched:
    """For duplicates in one catalogue, give it as both."""
    for catalogue in left, right:
        if not catalogue.texts:
            raise InputError(f"{catalogue.name} has no text to match. Check the column.")
    check_can_search(len(left.texts), len(right.texts))
    return _Matcher(left, right, wanted, runtime).run()


class _Matcher:
    def __init__(self, left: Catalogue, right: Catalogue, wanted: MatchOptions, runtime: Runtime) -> None:
        self._left, self._right, self._wanted, self._runtime = left, right, wanted, runtime
        self._judge = Reranker(wanted.model, runtime) if wanted.model else None
        self._embedder = CachedEmbedder.from_settings(wanted.encoder, runtime)
        self._windowed: CachedEmbedder | None = None

    def run(self) -> Matched:
        left, right, wanted, started = self._left, self._right, self._wanted, time.perf_counter()
        catalogues = [left] if left is right else [left, right]
        self._points = as_points([each.texts for each in catalogues], list(map(self._vectors, catalogues)))
        count = min(max(wanted.top_k, _LEAST_CANDIDATES * bool(self._judge)), len(right.texts))
        nearest, recall = find_nearest(self._points[0], self._points[-1], count, self._runtime)
        pairs = self._pairs(self._ranked(nearest))
        encoded = sum(each.encoded for each in (self._embedder, self._windowed, self._judge) if each)
        return Matched(pairs, encoded, time.perf_counter() - started, recall)

    def _pairs(self, nearest: Nearest) -> Pairs:
        """Samples and groups go by distinct texts, as a row's own copies may fill all its places."""
        left, wanted, threshold = self._left, self._wanted, self._wanted.threshold

        def listed(of: Callable[..., Pairs]) -> Pairs:
            every = of(left, self._right, nearest, wanted.top_k)
            return every if threshold is None else every.take(every.scores >= threshold)

        pairs = listed(Pairs.of_texts if wanted.sample else Pairs.of_rows)
        if threshold is not None and (best := nearest.scores.max()) < threshold and np.isfinite(best):
            self._runtime.reporter.note(
                f"No pair reaches --threshold {threshold:g}. The best scores {best:g}."
            )
        if threshold is not None and left is self._right:
            links = listed(Pairs.of_texts).texts
            pairs = pairs.grouped(
                centres(len(left.texts), *links, lambda *sides: self._scores(*sides) >= threshold)
            )
        return pairs.sampled(wanted.sample, wanted.seed) if wanted.sample else pairs

    def _vectors(self, catalogue: Catalogue) -> NDArray[np.float32]:
        """Texts within the limit keep one window, and so share their cache with `encode` and `train`."""
        embedder, reporter, texts = self._embedder, self._runtime.reporter, catalogue.texts
        embedder.check_language(texts, catalogue.name, reporter)
        is_long = embedder.are_cut(texts) if self._wanted.encoder.windows == "auto" else np.zeros(0, np.bool_)
        with reporter.progress(f"Embedding {catalogue.name}", len(texts)) as advance:
            if is_long.any():
                embedder, entries = (
                    self._in_windows(),
                    Entries.empty(np.empty(len(texts), KEY), embedder.width),
                )
                for reader, is_read in (self._embedder, ~is_long), (embedder, is_long):
                    some = reader.embed(list(compress(texts, is_read)), advance)
                    entries.vectors[is_read], entries.cut[is_read] = some.vectors, some.cut
            else:
                entries = embedder.embed(texts, advance)
        if cut := int(catalogue.copies[entries.cut].sum()):
            message = cut_message(cut, len(catalogue.ids), embedder.spec.tokens_read)
            reporter.warn(Code.CUT_TEXTS, f"{catalogue.name}: {message}")
        return entries.vectors

    def _in_windows(self) -> CachedEmbedder:
        if not self._windowed:
            changes = {"windows": AUTO_WINDOWS, "precision": self._embedder.spec.precision}
            self._windowed = CachedEmbedder.from_settings(
                self._wanted.encoder.model_copy(update=changes), self._runtime
            )
        return self._windowed

    def _ranked(self, nearest: Nearest) -> Nearest:
        """By their final scores. A text that several rows of one table have is now a candidate for itself."""
        places, scores = nearest.places, nearest.scores.astype(np.float64).round(_DIGITS).clip(max=1)
        if self._left is self._right:
            is_repeated = self._left.copies > 1
            places = np.column_stack([np.where(is_repeated, np.arange(len(places)), NONE), places])
            scores = np.column_stack([np.where(is_repeated, 1, -np.inf), scores])
        if self._judge:
            self._judge.settle(self._left.texts)
            lefts, columns = np.nonzero(places != NONE)
            with self._runtime.reporter.progress("Rescoring", len(lefts)) as advance:
                scores[lefts, columns] = self._scores(lefts, places[lefts, columns], advance)
        order = np.argsort(-scores, axis=1, kind="stable")
        return Nearest(np.take_along_axis(places, order, 1), np.take_along_axis(scores, order, 1))

    def _scores(self, lefts: Places, rights: Places, advance: Advance = lambda pairs: None) -> NDArray[Any]:
        if not self._judge:
            return (
                scores_of(self._points[0], self._points[-1], lefts, rights).astype(np.float64).round(_DIGITS)
            )
        left_texts, right_texts = self._left.texts, self._right.texts
        return self._judge(
            [left_texts[each] for each in lefts], [right_texts[each] for each in rights], advance
        )
