"""The embeddings of the texts to match."""

from itertools import compress

import numpy as np
from numpy.typing import NDArray

from embedpipe.config.settings import EncoderSettings
from embedpipe.embedding import AUTO_WINDOWS, CachedEmbedder, truncation_message
from embedpipe.matching.corpus import Corpus
from embedpipe.reporting import Code
from embedpipe.runtime import Runtime


class CorpusEmbedder:
    """Reads only the texts over the encoder's limit in windows.

    So the others share their cache entries with `encode` and `train`.
    """

    def __init__(self, settings: EncoderSettings, runtime: Runtime) -> None:
        self._settings = settings
        self._runtime = runtime
        self._embedder = CachedEmbedder.from_settings(settings, runtime)
        self._windowed_embedder: CachedEmbedder | None = None  # loaded for the first long text

    @property
    def encoded(self) -> int:
        return sum(embedder.encoded for embedder in (self._embedder, self._windowed_embedder) if embedder)

    def __call__(self, corpus: Corpus) -> NDArray[np.float32]:
        """Return the embedding of each text."""
        reporter = self._runtime.reporter
        texts = corpus.texts
        embedder = self._embedder
        embedder.check_language(texts, corpus.name, reporter)
        if self._settings.windows == "auto":
            is_long = embedder.are_truncated(texts)
        else:
            is_long = np.zeros(len(texts), np.bool_)
        with reporter.progress(f"Embedding {corpus.name}", len(texts)) as advance:
            if is_long.any():
                embedder = self._load_windowed_embedder()
                entries = embedder.empty(len(texts))
                for part_embedder, mask in (self._embedder, ~is_long), (embedder, is_long):
                    part = part_embedder.embed(list(compress(texts, mask)), advance)
                    entries.vectors[mask] = part.vectors
                    entries.is_truncated[mask] = part.is_truncated
            else:
                entries = embedder.embed(texts, advance)
        is_truncated = np.isin(corpus.text_of_record, np.flatnonzero(entries.is_truncated))
        if truncated_rows := int(corpus.rows.sizes[is_truncated].sum()):
            message = truncation_message(truncated_rows, len(corpus.ids), embedder.spec.tokens_read)
            reporter.warn(Code.CUT_TEXTS, f"{corpus.name}: {message}")
        return entries.vectors

    def _load_windowed_embedder(self) -> CachedEmbedder:
        if not self._windowed_embedder:
            changes = {"windows": AUTO_WINDOWS, "precision": self._embedder.spec.precision}
            settings = self._settings.model_copy(update=changes)
            self._windowed_embedder = CachedEmbedder.from_settings(settings, self._runtime)
        return self._windowed_embedder
