"""The embeddings of the pool, centred and at unit length, so that a product of two is their similarity."""

from collections.abc import Sequence
from itertools import compress
from threading import Lock

import numpy as np

from embedpipe.cache.parts import keys_of
from embedpipe.config.settings import EncoderSettings
from embedpipe.embedding import CachedEmbedder, filled_caches
from embedpipe.encoder_choice import for_language
from embedpipe.labelling.label_file import Entry
from embedpipe.labelling.pool import Pool
from embedpipe.runtime import Runtime
from embedpipe.vectors import Vectors, unit_length


class PoolVectors:
    def __init__(self, pool: Pool, settings: EncoderSettings, runtime: Runtime) -> None:
        self._pool = pool
        texts = [pool.texts[row] for row in pool.row_of_key.values()]
        self._settings = for_language(settings, [texts], runtime)
        self._runtime = runtime
        self._caches = filled_caches(self._settings, runtime)
        self._embedder: CachedEmbedder | None = None  # a round whose texts are all cached never loads it
        vectors = self._from_cache(texts)
        if vectors is None:
            embedder = self.load_encoder()
            embedder.check_language(texts, pool.name, runtime.reporter)
            with runtime.reporter.progress(f"Embedding {pool.name}", len(texts)) as advance:
                vectors = embedder.embed(texts, advance).vectors
        keys = np.array(list(pool.row_of_key), np.uint64)
        self.indices = np.argsort(keys)  # keys are hashes, so this order is random
        self.keys = keys[self.indices]
        self.distinct = vectors  # a row for each distinct text, at the place that `indices` gives for its key
        self._centre = self.distinct.mean(axis=0)
        self.distinct -= self._centre
        self.distinct /= np.sqrt(np.einsum("ij,ij->i", self.distinct, self.distinct) + 1e-24)[:, None]
        self._others: dict[str, Vectors] = {}
        self._lock = Lock()

    @property
    def encoded(self) -> int:
        return self._embedder.encoded if self._embedder else 0

    def load_encoder(self) -> CachedEmbedder:
        if not self._embedder:
            self._embedder = CachedEmbedder.from_settings(self._settings, self._runtime)
        return self._embedder

    def _from_cache(self, texts: Sequence[str]) -> Vectors | None:
        """Return None unless one cache has them all."""
        keys = keys_of(texts)
        for cache in self._caches:
            entries, is_found = cache.get(keys)
            if is_found.all():
                return entries.vectors
        return None

    def of_keys(self, keys: Sequence[int]) -> Vectors:
        return self.distinct[self.indices[np.searchsorted(self.keys, np.array(keys, np.uint64))]]

    def of_rows(self, rows: Sequence[int]) -> Vectors:
        return self.of_keys([self._pool.keys[row] for row in rows])

    def of_entries(self, entries: Sequence[Entry]) -> Vectors:
        """The file of labels may hold texts that the pool does not."""
        is_in_pool = np.array([entry.key in self._pool.row_of_key for entry in entries], np.bool_)
        vectors = np.empty((len(entries), len(self._centre)), np.float32)
        vectors[is_in_pool] = self.of_keys([entry.key for entry in compress(entries, is_in_pool)])
        vectors[~is_in_pool] = self.of_texts([entry.text for entry in compress(entries, ~is_in_pool)])
        return vectors

    def of_texts(self, texts: Sequence[str]) -> Vectors:
        if new := [text for text in texts if text not in self._others]:
            with self._lock:
                vectors = self._from_cache(new)
                if vectors is None:
                    vectors = self.load_encoder().embed(new).vectors
                self._others.update(zip(new, unit_length(vectors - self._centre), strict=True))
        return np.array([self._others[text] for text in texts], np.float32).reshape(-1, len(self._centre))
