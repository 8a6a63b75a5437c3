"""Static token vectors: what an encoder gives for each token alone. A text's vector is then a mere sum."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save
from tokenizers import Tokenizer

from embedpipe.features.terms import Terms, counts_of

MAX_WIDTH = 256
_TOKENIZER = "tokenizer.json"
_VECTORS = "vectors.safetensors"


@dataclass(frozen=True)
class TokenVectors:
    """It is saved as a folder."""

    tokenizer: Tokenizer
    vectors: NDArray[np.float16]  # by token id

    @classmethod
    def fit(cls, tokenizer: Tokenizer, views: Sequence[NDArray[np.float32]]) -> Self:
        """Keep the main principal components of the views, each of which has a vector for every token."""
        centred = (view - view.mean(axis=0) for view in views)
        encoded = np.hstack([view / np.maximum(view.std(), np.float32(1e-12)) for view in centred])
        axes = np.linalg.eigh((encoded.T @ encoded).astype(np.float64))[1][:, ::-1][:, :MAX_WIDTH]
        return cls(tokenizer, (encoded @ axes.astype(np.float32)).astype(np.float16))

    def text_vectors(self, terms: Terms) -> NDArray[np.float32]:
        """The sum of each text's token vectors, at unit length."""
        # Some tokenizers take the space before a word as part of it.
        spaced = [f" {word}" for word in terms.words]
        encodings = self.tokenizer.encode_batch_fast(spaced, add_special_tokens=False)
        ids = [encoding.ids for encoding in encodings]
        starts = np.cumsum([0, *map(len, ids)])
        distinct, tokens = np.unique(np.fromiter(chain.from_iterable(ids), np.int64), return_inverse=True)
        token_counts = counts_of(tokens, starts, len(distinct))
        sums = terms.word_counts @ (token_counts @ self.vectors[distinct].astype(np.float32))
        return sums / np.maximum(np.sqrt(np.einsum("ij,ij->i", sums, sums)), 1e-12)[:, None]

    def save(self, path: Path) -> None:
        path.mkdir(parents=True)
        (path / _TOKENIZER).write_text(self.tokenizer.to_str(), encoding="utf-8")
        (path / _VECTORS).write_bytes(save({"vectors": self.vectors}))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(
            Tokenizer.from_buffer((path / _TOKENIZER).read_bytes()), load_file(path / _VECTORS)["vectors"]
        )
