"""TF-IDF over hashed n-grams. A vocabulary holds only hashes, so a model stores no list of words."""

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

# Stored vocabularies depend on these constants, and on the hash functions below.
_MAX_CHARACTERS = 20_000  # read from each text
_BUCKETS = 2**21
_WORD = re.compile(r"\w+|[^\w\s]")  # a punctuation mark counts as a word
_FNV_OFFSET = np.uint64(0xCBF29CE484222325)  # the initial state of the 64-bit FNV-1a hash
_FNV_PRIME = np.uint64(0x100000001B3)

_SPACE = ord(" ")
_CHARACTERS_PER_CHUNK = 1_000_000

Sparse = sparse.csr_array


def normalize_text(text: str) -> str:
    """Return the start of a text, case-folded and in Unicode's NFKC form."""
    return normalize("NFKC", text[:_MAX_CHARACTERS]).casefold()


@dataclass(frozen=True)
class Vocabulary:
    """The hash buckets that are used as features, with their inverse document frequencies."""

    unit: str  # "words" for 1 or 2 words, or "characters" for 2 to 5 characters within a word
    buckets: NDArray[np.int32]
    idf: NDArray[np.float32]

    @classmethod
    def fit(cls, unit: str, texts: Sequence[str], limit: int | None) -> "Vocabulary":
        """Keep the n-grams that occur in at least two texts, or only the `limit` most frequent of those."""
        frequencies = np.zeros(_BUCKETS, np.int64)  # the number of texts in each bucket
        for counts in _count_in_chunks(unit, texts):
            frequencies += np.bincount(counts.indices, minlength=_BUCKETS)
        repeated = np.flatnonzero(frequencies > 1)
        by_frequency = repeated[np.argsort(-frequencies[repeated], kind="stable")]
        buckets = np.sort(by_frequency[:limit])
        idf = 1 + np.log((1 + len(texts)) / (1 + frequencies[buckets]))
        return cls(unit, buckets.astype(np.int32), idf.astype(np.float32))

    def tfidf(self, texts: Sequence[str]) -> Sparse:
        """Return each text's TF-IDF as a row of unit length, with a column for every bucket.

        An n-gram outside the vocabulary is weighted like the rarest one in it.
        """
        matrix = stack_rows(list(_count_in_chunks(self.unit, texts)))
        matrix.data = (1 + np.log(matrix.data)) * self._idf_of_bucket[matrix.indices]
        norms = np.sqrt(matrix.power(2).sum(axis=1))
        matrix.data /= np.repeat(norms, np.diff(matrix.indptr))
        return matrix

    def select_columns(self, tfidf: Sparse) -> Sparse:
        """Keep this vocabulary's columns. SciPy's indexing would visit every bucket, even for one row."""
        columns = self._column_of_bucket[tfidf.indices]
        kept = np.flatnonzero(columns >= 0)
        indptr = np.searchsorted(kept, tfidf.indptr).astype(tfidf.indptr.dtype)
        return Sparse((tfidf.data[kept], columns[kept], indptr), shape=(tfidf.shape[0], len(self.buckets)))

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


def stack_rows(matrices: Sequence[Sparse]) -> Sparse:
    """Stack sparse matrices vertically. A single matrix is returned without a copy."""
    return sparse.vstack(matrices, format="csr") if len(matrices) > 1 else matrices[0]


def _count_in_chunks(unit: str, texts: Sequence[str]) -> Iterator[Sparse]:
    """Yield the n-gram counts of the texts, a chunk at a time, as matrices of shape (texts, buckets)."""
    split = _WORD.findall if unit == "words" else str.split
    chunk: list[str] = []
    size = 0
    for text in texts:
        spaced = f" {' '.join(split(normalize_text(text)))} "
        chunk.append(spaced)
        size += len(spaced)
        if size >= _CHARACTERS_PER_CHUNK:
            yield _count(unit, chunk)
            chunk = []
            size = 0
    yield _count(unit, chunk)


def _count(unit: str, texts: list[str]) -> Sparse:
    """Count the n-grams of texts that have exactly one space before and after each word."""
    characters = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), np.uint32)
    offsets = np.cumsum([0, *map(len, texts)])
    buckets = np.empty(4 * len(characters), np.int32)  # at most four n-grams start at a character
    indptr = np.zeros(len(offsets), np.int32)
    hash_ngrams = _hash_words if unit == "words" else _hash_characters
    hash_ngrams(characters, offsets, buckets, indptr)
    total = indptr[-1]
    counts = Sparse((np.ones(total, np.float32), buckets[:total], indptr), shape=(len(texts), _BUCKETS))
    counts.sum_duplicates()
    return counts.copy()  # a view would keep all of `buckets` in memory


@kernel
def _bucket(state: Any) -> Any:
    return (state ^ (state >> np.uint64(32))) % np.uint64(_BUCKETS)


@kernel
def _hash_words(characters: Any, offsets: Any, buckets: Any, indptr: Any) -> None:
    """Write the bucket of each word and bigram to `buckets`, and the running totals to `indptr`."""
    count = 0
    for text in range(len(offsets) - 1):
        word = _FNV_OFFSET
        bigram = _FNV_OFFSET  # the first word forms a bigram with the start of the text
        for index in range(offsets[text] + 1, offsets[text + 1]):
            word = (word ^ np.uint64(characters[index])) * _FNV_PRIME
            bigram = (bigram ^ np.uint64(characters[index] + 1)) * _FNV_PRIME
            if characters[index] == _SPACE:
                buckets[count] = _bucket(word)
                buckets[count + 1] = _bucket(bigram)
                count += 2
                bigram = word  # the next bigram continues from this word's hash
                word = _FNV_OFFSET
        indptr[text + 1] = count


@kernel
def _hash_characters(characters: Any, offsets: Any, buckets: Any, indptr: Any) -> None:
    """Write the bucket of each character n-gram to `buckets`, and the running totals to `indptr`."""
    count = 0
    for text in range(len(offsets) - 1):
        for start in range(offsets[text], offsets[text + 1]):
            state = (_FNV_OFFSET ^ np.uint64(characters[start])) * _FNV_PRIME
            for index in range(start + 1, min(start + 5, offsets[text + 1])):
                state = (state ^ np.uint64(characters[index])) * _FNV_PRIME
                buckets[count] = _bucket(state)
                count += 1
                if characters[index] == _SPACE:
                    break
        indptr[text + 1] = count
