"""The student's view of texts: their words and bigrams, and hashed n-grams of those.

Texts share most of their words. So a batch is held as counts of its distinct terms, and the costly work is
done once for each term. Nothing here needs Numba, which takes longer to load than a student takes to start.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, count, pairwise
from operator import matmul
from typing import Self, TypeVar
from unicodedata import normalize

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, vstack

# Stored students depend on these constants, and on the hash functions below.
MAX_CHARACTERS = 20_000  # read from each text
_MAX_WORD_LENGTH = 100  # a longer run, as in a script without spaces, is cut into pieces
_MARKS = r"!-/:-@\[-`{-~\xa1\xab\xbb\xbf\u2010-\u2027\u3001-\u3011\u2600-\u27bf\U0001f300-\U0001faff"
# Each punctuation mark or emoji is a word. \w would split a word at every vowel sign of an Indic script.
_WORD = re.compile(rf"[^\s{_MARKS}]{{1,{_MAX_WORD_LENGTH}}}|\S")
_NGRAM_LENGTHS = 3, 4, 5
_NGRAM_WEIGHT = 2.0  # of all the character n-grams of a word together, where the word itself has 1
_SQUARED_LENGTH = 3  # of a text's features, beside a vector whose variance is 1
_BUCKET_BITS = 21
_BUCKETS = 2**_BUCKET_BITS
_BASE = np.uint64(0x100000001B3)  # of the polynomial hash of characters
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # spreads a hash over its high bits, which choose the bucket
_BIGRAM_BASE = np.uint64(0xCBF29CE484222325)

_CHARACTERS_PER_CHUNK = 500_000
Hashes = NDArray[np.uint64]
ItemT = TypeVar("ItemT")


@dataclass(frozen=True)
class Terms:
    """A batch of texts. A term is a word or a bigram."""

    words: list[str]  # the distinct ones
    word_counts: csr_array  # texts, words; a word has an entry for each time that it occurs, in order

    @classmethod
    def of(cls, texts: Sequence[str]) -> Self:
        # Splitting at spaces is far quicker than the pattern, which then sees each distinct piece only once.
        split = [normalize("NFKC", text[:MAX_CHARACTERS]).casefold().split() for text in texts]
        pieces, piece_counts = count_distinct(split)
        words, words_of_piece = count_distinct(list(map(_WORD.findall, pieces)))
        occurrences = words_of_piece[piece_counts.indices]
        return cls(
            words, _counts_of(occurrences.indices, occurrences.indptr[piece_counts.indptr], len(words))
        )

    @cached_property
    def _bigrams(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """A number for each distinct bigram, and the index of the bigram that ends at each occurrence."""
        words = self.word_counts.indices.astype(np.int64)
        previous = np.roll(words, 1)
        text_starts = self.word_counts.indptr
        previous[text_starts[text_starts < len(words)]] = len(self.words)  # a text's start counts as a word
        return np.unique(previous * len(self.words) + words, return_inverse=True)

    @cached_property
    def counts(self) -> csr_array:
        """As (texts, terms). The words come before the bigrams."""
        distinct, bigrams = self._bigrams
        terms = np.column_stack([self.word_counts.indices, len(self.words) + bigrams]).ravel()
        return _counts_of(terms, 2 * self.word_counts.indptr, len(self.words) + len(distinct))

    @cached_property
    def buckets(self) -> csr_array:
        """As (terms, buckets): each term's own bucket, and those of a word's character n-grams."""
        lengths = np.array([len(word) + 2 for word in self.words], np.int64)
        padded = "".join(f" {word} " for word in self.words).encode("utf-32-le", "replace")
        characters = np.frombuffer(padded, np.uint32).astype(np.uint64)
        word_hashes = _word_hashes(characters, lengths)

        first, second = np.divmod(self._bigrams[0], len(self.words))
        bigram_hashes = np.append(word_hashes, np.uint64(1))[first] * _BIGRAM_BASE + word_hashes[second]

        terms = [np.arange(len(word_hashes) + len(bigram_hashes))]
        hashes = [word_hashes, bigram_hashes]
        word_of_character = np.repeat(np.arange(len(lengths)), lengths)
        for length in _NGRAM_LENGTHS:
            is_within_word = word_of_character[: 1 - length] == word_of_character[length - 1 :]
            starts = np.flatnonzero(is_within_word)
            state = np.full(len(starts), length, np.uint64)
            for offset in range(length):
                state = state * _BASE + characters[starts + offset]
            terms.append(word_of_character[starts])
            hashes.append(state)

        ngram_terms = np.concatenate(terms[1:])
        ngram_values = _NGRAM_WEIGHT / np.sqrt(np.bincount(ngram_terms))[ngram_terms]
        values = np.concatenate([np.ones(len(terms[0])), ngram_values], dtype=np.float32)
        buckets = (np.concatenate(hashes) * _MIXER) >> np.uint64(64 - _BUCKET_BITS)
        return csr_array(
            (values, (np.concatenate(terms), buckets.astype(np.int32))), (len(terms[0]), _BUCKETS)
        )


def in_chunks(texts: Sequence[str]) -> Iterator[Sequence[str]]:
    """Runs of texts whose terms take little memory."""
    ends = np.cumsum(np.minimum(list(map(len, texts)), MAX_CHARACTERS))
    starts = np.flatnonzero(np.diff(ends // _CHARACTERS_PER_CHUNK, prepend=-1)).tolist()
    return (texts[start:end] for start, end in pairwise([*starts, len(texts)]))


def _counts_of(items: NDArray[np.integer], starts: NDArray[np.integer], width: int) -> csr_array:
    """A row of counts for each run of items. Their order is kept, so that no sum depends on the batch."""
    return csr_array((np.ones(len(items), np.float32), items, starts), (len(starts) - 1, width))


def count_distinct(runs: Sequence[Sequence[ItemT]]) -> tuple[list[ItemT], csr_array]:
    """The distinct items of the runs, and their counts in each run."""
    starts = np.cumsum([0, *map(len, runs)])
    indices = defaultdict[ItemT, int](count().__next__)
    occurrences = np.fromiter(map(indices.__getitem__, chain.from_iterable(runs)), np.int64, starts[-1])
    return list(indices), _counts_of(occurrences, starts, len(indices))


def _word_hashes(characters: Hashes, lengths: NDArray[np.int64]) -> Hashes:
    starts = np.cumsum(lengths) - lengths
    positions = np.arange(len(characters)) - np.repeat(starts, lengths)
    powers = np.cumprod(np.full(_MAX_WORD_LENGTH + 2, _BASE))
    return np.add.reduceat(characters * powers[positions], starts)


@dataclass(frozen=True)
class TermVocabulary:
    """The hash buckets that are used as features, with their inverse document frequencies."""

    buckets: NDArray[np.int32]
    idf: NDArray[np.float32]

    @classmethod
    def fit(cls, texts: Sequence[str], limit: int) -> Self:
        """Keep the `limit` most frequent of the buckets that occur in at least two distinct texts."""
        texts = list(dict.fromkeys(texts))
        frequencies = np.zeros(_BUCKETS, np.int64)
        for terms in map(Terms.of, in_chunks(texts)):
            frequencies += np.bincount((terms.counts @ terms.buckets).indices, minlength=_BUCKETS)
        repeated = np.flatnonzero(frequencies > 1)
        buckets = np.sort(repeated[np.argsort(-frequencies[repeated], kind="stable")][:limit])
        idf = 1 + np.log((1 + len(texts)) / (1 + frequencies[buckets]))
        return cls(buckets.astype(np.int32), idf.astype(np.float32))

    def factors(self, terms: Terms) -> tuple[csr_array, csr_array]:
        """Two matrices whose product is the texts' TF-IDF: (texts, terms) and (terms, features).

        A bucket outside the vocabulary adds to a text's length like the rarest one in it.
        """
        buckets = terms.buckets
        columns = self._column_of_bucket[buckets.indices]
        values = buckets.data * np.append(self.idf, self.idf.max(initial=1))[columns]
        squares = np.add.reduceat(np.square(values), buckets.indptr[:-1])  # every term has a bucket
        counts = terms.counts
        scales = np.repeat(np.sqrt(_SQUARED_LENGTH / np.maximum(counts @ squares, 1)), np.diff(counts.indptr))

        kept = np.flatnonzero(columns >= 0)
        features = values[kept], columns[kept], np.searchsorted(kept, buckets.indptr)
        return (
            csr_array((scales, counts.indices, counts.indptr), counts.shape),
            csr_array(features, (buckets.shape[0], len(self.buckets))),
        )

    def tfidf(self, texts: Sequence[str]) -> csr_array:
        """As (texts, features), for one text or more."""
        chunks = map(Terms.of, in_chunks(texts))
        return vstack([matmul(*self.factors(terms)) for terms in chunks], format="csr")

    @cached_property
    def _column_of_bucket(self) -> NDArray[np.int32]:
        columns = np.full(_BUCKETS, -1, np.int32)
        columns[self.buckets] = np.arange(len(self.buckets))
        return columns
