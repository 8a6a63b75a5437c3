"""`embedpipe.Embedder`."""

from collections.abc import Mapping
from dataclasses import asdict
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from embedpipe.api.base import TextEstimator, value_errors
from embedpipe.api.context import Log, PathLike
from embedpipe.config.heads import Features
from embedpipe.config.pipeline_file import frozen_encoder, plain
from embedpipe.config.settings import DEFAULT_ENCODER
from embedpipe.digests import digest_files
from embedpipe.embedding import CachedEmbedder, cut_message, stored_spec
from embedpipe.encoder.checkpoint import EncoderSpec
from embedpipe.encoder.versions import ENGINE_VERSION, stored_checkpoint
from embedpipe.features.blocks import assemble, feature_names
from embedpipe.reporting import Code
from embedpipe.runtime import Runtime


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TextEstimator):  # type: ignore[misc]
    """Texts to the vectors that `embedpipe encode` writes, through the embedding cache.

    The columns of a frame are the fields of one text. With `pair=True` they are a pair, which becomes both
    vectors, their absolute difference, their product and their cosine. `settings` holds the encoder's other
    keys, as in `{"pooling": "cls"}`.
    """

    __module__ = "embedpipe"  # a pickle names a class by its module, and only this name is promised
    __metadata_request__fit: ClassVar = {"sample_weight": False}  # a pipeline's weights are for its model
    _engine = 1  # that of a pickle which names none

    def __init__(
        self,
        encoder: PathLike = DEFAULT_ENCODER,
        *,
        pair: bool = False,
        precision: str = "auto",
        settings: Mapping[str, Any] | None = None,
        artifacts: PathLike | None = None,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.encoder, self.pair, self.precision, self.settings = encoder, pair, precision, settings
        self.artifacts, self.device, self.threads = artifacts, device, threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    @value_errors()
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Load the encoder. Nothing is learnt from the rows."""
        self._learn_columns(X)
        keys = plain({"model": self.encoder, "precision": self.precision})
        settings = frozen_encoder(keys, list((self.settings or {}).items()), "Embedder")
        embedder = CachedEmbedder.from_settings(settings, self._runtime())
        self._name, self._spec, self._engine = embedder.name, asdict(embedder.spec), ENGINE_VERSION
        self._blocks = [f"main.{name}" for name in feature_names(self._is_pair, False, Features().pair)]
        self._keep(embedder.checkpoint.folder, embedder.digests, embedder)
        self._n_features_out = self._features(np.empty((0, embedder.width), np.float32)).shape[1]
        return self

    def transform(self, X: Any) -> NDArray[np.float32]:
        """A row of float32 for each row."""
        sides, embedder, reporter = self._sides(X), self._ready(), Log()
        entries = embedder.embed(list(chain(*sides)))
        embedder.check_language(sides[0], "X", reporter)
        if entries.cut.any():
            cut = entries.cut.reshape(len(sides), -1).any(axis=0)
            reporter.warn(Code.CUT_TEXTS, cut_message(int(cut.sum()), len(cut), embedder.spec.tokens_read))
        return self._features(entries.vectors)

    def _features(self, vectors: NDArray[np.float32]) -> NDArray[np.float32]:
        sides = 1 + self._is_pair
        return assemble(
            self._blocks, {"main": vectors.reshape(sides, len(vectors) // sides, vectors.shape[1])}
        )[0]

    def _load(self, runtime: Runtime) -> CachedEmbedder:
        checkpoint = stored_checkpoint(self._folder.path, self._engine)
        digests = digest_files(checkpoint.folder, checkpoint.files)
        spec = stored_spec(EncoderSpec(**self._spec), runtime)
        return CachedEmbedder(self._name, checkpoint, digests, spec, runtime, fills_cache=False)
