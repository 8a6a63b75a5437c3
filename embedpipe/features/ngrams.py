"""TF-IDF over hashed n-grams. A vocabulary holds hashes, so a model stores no word list."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray
from scipy import sparse

from embedpipe.compiled import kernel

# Stored vocabularies depend on these, and on the hash.
CHARACTERS_READ = 20_000
_BUCKETS = 2**21
_WORD = re.compile(r"\w+|[^\w\s]")
_SPACE, _FNV_START, _FNV_PRIME = 32, np.uint64(0xCBF29CE484222325), np.uint64(0x100000001B3)

_CHARACTERS_AT_ONCE = 1_000_000
Sparse = sparse.csr_array


def folded(text: str) -> str:
    """The start of a text, in one case and one Unicode form."""
    return normalize("NFKC", text[:CHARACTERS_READ]).casefold()


@dataclass(frozen=True)
class Vocabulary:
    unit: str  # "words": one or two of them; "characters": two to five, within a word
    buckets: NDArray[np.int32]
    idf: NDArray[np.float32]

    @classmethod
    def fit(cls, unit: str, texts: Sequence[str], most: int | None) -> "Vocabulary":
        """The `most` commonest n-grams, of those in two texts or more."""
        frequency = np.zeros(_BUCKETS, np.int64)
        for counts in _counts(unit, texts):
            frequency += np.bincount(counts.indices, minlength=_BUCKETS)
        repeated = np.flatnonzero(frequency > 1)
        kept = np.sort(repeated[np.argsort(-frequency[repeated], kind="stable")[:most]])
        idf = 1 + np.log((1 + len(texts)) / (1 + frequency[kept]))
        return cls(unit, kept.astype(np.int32), idf.astype(np.float32))

    def weigh(self, texts: Sequence[str]) -> Sparse:
        """A row of unit length for each text, with a column for every bucket. An unseen n-gram is rare."""
        matrix = stacked(list(_counts(self.unit, texts)))
        matrix.data = (1 + np.log(matrix.data)) * self._idf_of_bucket[matrix.indices]
        matrix.data /= np.repeat(np.sqrt(matrix.power(2).sum(axis=1)), np.diff(matrix.indptr))
        return matrix

    def known(self, weighed: Sparse) -> Sparse:
        """Only the columns of this vocabulary. SciPy's indexing would walk every bucket for one text."""
        columns = self._column_of_bucket[weighed.indices]
        kept = np.flatnonzero(columns >= 0)
        starts = np.searchsorted(kept, weighed.indptr).astype(weighed.indptr.dtype)
        return Sparse(
            (weighed.data[kept], columns[kept], starts), shape=(weighed.shape[0], len(self.buckets))
        )

    @cached_property
    def _column_of_bucket(self) -> NDArray[np.int32]:
        columns = np.full(_BUCKETS, -1, np.int32)
        columns[self.buckets] = np.arange(len(self.buckets))
        return columns

    @cached_property
    def _idf_of_bucket(self) -> NDArray[np.float32]:
        idf = np.full(_BUCKETS, self.idf.max(initial=1), np.float32)
        idf[self.buckets] = self.idf
        return idf


def stacked(parts: Sequence[Sparse]) -> Sparse:
    return sparse.vstack(parts, format="csr") if parts[1:] else parts[0]


def _counts(unit: str, texts: Sequence[str]) -> Iterator[Sparse]:
    """How often each text hits each bucket, for some texts at a time."""
    split = _WORD.findall if unit == "words" else str.split
    held: list[str] = []
    size = 0
    for text in texts:
        held.append(f" {' '.join(split(folded(text)))} ")
        if (size := size + len(held[-1])) >= _CHARACTERS_AT_ONCE:
            yield _count(unit, held)
            held, size = [], 0
    yield _count(unit, held)


def _count(unit: str, spaced: list[str]) -> Sparse:
    characters = np.frombuffer("".join(spaced).encode("utf-32-le", "replace"), np.uint32)
    edges = np.cumsum([0, *map(len, spaced)])
    buckets, starts = np.empty(4 * len(characters), np.int32), np.zeros(len(edges), np.int32)
    (_hash_words if unit == "words" else _hash_characters)(characters, edges, buckets, starts)
    ones = np.ones(starts[-1], np.float32)
    counts = Sparse((ones, buckets[: len(ones)], starts), shape=(len(spaced), _BUCKETS))
    counts.sum_duplicates()
    return counts.copy()  # or it would keep the whole buffer


@kernel
def _bucket(state: Any) -> Any:
    return (state ^ (state >> np.uint64(32))) % np.uint64(_BUCKETS)


@kernel
def _hash_words(characters: Any, edges: Any, buckets: Any, starts: Any) -> None:
    count = 0
    for text in range(len(edges) - 1):
        word = pair = _FNV_START  # the first word pairs with the start of the text
        for place in range(edges[text] + 1, edges[text + 1]):
            word = (word ^ np.uint64(characters[place])) * _FNV_PRIME
            pair = (pair ^ np.uint64(characters[place] + 1)) * _FNV_PRIME
            if characters[place] == _SPACE:
                buckets[count], buckets[count + 1] = _bucket(word), _bucket(pair)
                word, pair, count = _FNV_START, word, count + 2
        starts[text + 1] = count


@kernel
def _hash_characters(characters: Any, edges: Any, buckets: Any, starts: Any) -> None:
    count = 0
    for text in range(len(edges) - 1):
        for first in range(edges[text], edges[text + 1]):
            state = (_FNV_START ^ np.uint64(characters[first])) * _FNV_PRIME
            for place in range(first + 1, min(first + 5, edges[text + 1])):
                state = (state ^ np.uint64(characters[place])) * _FNV_PRIME
                buckets[count], count = _bucket(state), count + 1
                if characters[place] == _SPACE:
                    break
        starts[text + 1] = count
