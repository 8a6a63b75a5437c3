"""`embedpipe.Embedder`."""

from collections.abc import Mapping
from dataclasses import asdict
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from embedpipe.api.base import TextEstimator, value_errors
from embedpipe.api.context import PathLike
from embedpipe.config.pipeline_file import frozen_encoder, plain
from embedpipe.config.section import USUAL_PAIR_FEATURES
from embedpipe.config.settings import DEFAULT_ENCODER
from embedpipe.digests import digest_files
from embedpipe.embedding import CachedEmbedder, stored_spec, truncation_message
from embedpipe.encoder.checkpoint import EncoderSpec
from embedpipe.encoder.versions import ENGINE_VERSION, stored_checkpoint
from embedpipe.features.blocks import assemble, feature_names
from embedpipe.reporting import Code
from embedpipe.runtime import Runtime


class Embedder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, TextEstimator):  # type: ignore[misc]
    """A scikit-learn transformer from texts to the embeddings that `embedpipe encode` writes.

    It uses the embedding cache, so cross-validation and grid search encode each text only once.

    Parameters
    ----------
    encoder : str or path-like, default="sentence-transformers/all-MiniLM-L6-v2"
        A Hugging Face Hub name or a folder.
    pair : bool, default=False
        Whether each row is a pair of texts. Its features are then both embeddings, their absolute
        difference, their product and their cosine. Otherwise the columns of a frame are joined into one text.
    precision : {"auto", "fp32", "bf16", "fp16", "int8"}, default="auto"
        The encoder's number format. "auto" is the fastest accurate one on this machine.
    settings : dict, optional
        The encoder's other keys, such as `{"pooling": "cls"}`.
    artifacts : str or path-like, optional
        The folder for the embedding cache and stage results. The default is `$EMBEDPIPE_ARTIFACTS`, or else
        `artifacts` in the working directory.
    device : str, default="auto"
        Where the encoder runs: "auto", "cpu", "cuda", "cuda:1" or "mps".
    threads : int, optional
        The number of CPU threads, by default all cores. It sets torch's threads for the whole process.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns of `X` in `fit`.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The names of those columns. It is set only if `X` had columns whose names are strings.

    Examples
    --------
    >>> import pandas as pd
    >>> from sklearn.linear_model import LogisticRegression
    >>> from sklearn.pipeline import make_pipeline
    >>> from embedpipe import Embedder
    >>> tickets = pd.read_csv("tickets.csv")
    >>> steps = make_pipeline(Embedder(), LogisticRegression()).fit(tickets.text, tickets.team)
    >>> steps.predict_proba(["I was charged twice"]).shape
    (1, 4)
    """

    __module__ = "embedpipe"  # a pickle names a class by its module, and only this name is stable
    __metadata_request__fit: ClassVar = {"sample_weight": False}  # a pipeline's weights are for its model
    _engine = 1  # the engine version of a pickle that records none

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
        self.encoder = encoder
        self.pair = pair
        self.precision = precision
        self.settings = settings
        self.artifacts = artifacts
        self.device = device
        self.threads = threads

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = []
        return tags

    @value_errors()
    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Load the encoder, and record the columns of `X`. Nothing is learnt from the texts.

        Parameters
        ----------
        X : list or Series of str, or DataFrame
            The texts. The columns of a frame are joined into one text. With `pair=True`, it is a frame with
            two columns, or a list of pairs.
        y : None
            Ignored.
        sample_weight : None
            Ignored.

        Returns
        -------
        Embedder
            This estimator, fitted.

        Examples
        --------
        >>> from embedpipe import Embedder
        >>> Embedder().fit(["Where is my parcel?"]).n_features_in_
        1
        """
        with self._python_call(self.settings) as log:
            self._fit_columns(X)
            keys = plain({"model": self.encoder, "precision": self.precision})
            settings = frozen_encoder(keys, list((self.settings or {}).items()), "Embedder")
            runtime = self._runtime(log)
            embedder = CachedEmbedder.from_settings(settings, runtime)
            self._name = embedder.name
            self._spec = asdict(embedder.spec)
            self._engine = ENGINE_VERSION
            names = feature_names(self._is_pair, False, USUAL_PAIR_FEATURES)
            self._blocks = [f"main.{name}" for name in names]
            self._store_model(embedder.checkpoint.folder, embedder.digests, embedder, runtime)
            self._n_features_out = self._features(np.empty((0, embedder.width), np.float32)).shape[1]
        return self

    def transform(self, X: Any) -> NDArray[np.float32]:
        """Return the embedding of each text, or the features of each pair.

        Parameters
        ----------
        X : list or Series of str, or DataFrame
            The texts or pairs, as in `fit`. A frame with the column names of `fit` may have other columns.

        Returns
        -------
        ndarray of float32, of shape (n_samples, n_features_out)
            For an encoder of width `d`, there are `d` features for a text and `4 * d + 1` for a pair.

        Examples
        --------
        >>> from embedpipe import Embedder
        >>> texts = ["Where is my parcel?", "I was charged twice"]
        >>> embeddings = Embedder().fit(texts).transform(texts)
        >>> len(embeddings), embeddings.dtype
        (2, dtype('float32'))
        """
        with self._python_call() as log:
            sides = self._read_sides(X)
            embedder = self._model()
            entries = embedder.embed(list(chain(*sides)))
            embedder.check_language(sides[0], "X", log)
            if entries.is_truncated.any():
                is_truncated = entries.is_truncated.reshape(len(sides), -1).any(axis=0)
                message = truncation_message(
                    int(is_truncated.sum()), len(is_truncated), embedder.spec.tokens_read
                )
                log.warn(Code.CUT_TEXTS, message)
            return self._features(entries.vectors)

    def _features(self, vectors: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return each row's features. For pairs, `vectors` has all the left texts, then all the right."""
        by_side = vectors.reshape(self._side_count, len(vectors) // self._side_count, vectors.shape[1])
        return assemble(self._blocks, {"main": by_side})[0]

    def _load(self, runtime: Runtime) -> CachedEmbedder:
        checkpoint = stored_checkpoint(self._folder.path, self._engine)
        digests = digest_files(checkpoint.folder, checkpoint.files)
        spec = stored_spec(EncoderSpec(**self._spec), runtime)
        return CachedEmbedder(self._name, checkpoint, digests, spec, runtime, fills_cache=False)
