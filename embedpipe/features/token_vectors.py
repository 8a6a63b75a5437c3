"""Static token vectors: what an encoder gives for each token alone. A text's vector is then a mere sum."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save
from tokenizers import Tokenizer

from embedpipe.features.terms import Terms, count_distinct

MAX_WIDTH = 256
_WORDS_REMEMBERED = 50_000
# An order number is many tokens. At full weight, it would make an ordinary text look strange.
_MINOR_WORD = re.compile(r"\d|^[!-/:-@\[-`{-~]$")  # it has a digit, or is an ASCII mark
_MINOR_WEIGHT = 0.1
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
        ids, token_counts = count_distinct(list(map(self._ids_of_word, terms.words)))
        word_vectors = token_counts @ self.vectors[ids].astype(np.float32)
        word_vectors[[bool(_MINOR_WORD.search(word)) for word in terms.words]] *= _MINOR_WEIGHT
        sums = terms.word_counts @ word_vectors
        return sums / np.maximum(np.sqrt(np.einsum("ij,ij->i", sums, sums)), 1e-12)[:, None]

    @cached_property
    def _ids_of_word(self) -> Callable[[str], list[int]]:
        tokenizer = self.tokenizer

        @lru_cache(_WORDS_REMEMBERED)
        def ids_of_word(word: str) -> list[int]:
            # Some tokenizers take the space before a word as part of it.
            return tokenizer.encode(f" {word}", add_special_tokens=False).ids

        return ids_of_word

    def save(self, path: Path) -> None:
        path.mkdir(parents=True)
        (path / _TOKENIZER).write_text(self.tokenizer.to_str(), encoding="utf-8")
        (path / _VECTORS).write_bytes(save({"vectors": self.vectors}))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(
            Tokenizer.from_buffer((path / _TOKENIZER).read_bytes()), load_file(path / _VECTORS)["vectors"]
        )
