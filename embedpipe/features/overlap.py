"""The surface similarity of a pair's texts: shared words, lengths, numbers, codes and edit distances.

Stored heads depend on the order of these features.
"""

import math
import re
from collections.abc import Iterator, Sequence, Set
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel, LCSseq, Levenshtein, Postfix, Prefix

from embedpipe.features.ngrams import Sparse, normalize_text

_MAX_LENGTH = 1000  # in characters or words, because an edit distance takes quadratic time
_WORD = re.compile(r"\w+")
_NUMBER = re.compile(r"\d+(?:[.,]\d+)*")
_CODE = re.compile(r"\b(?=[\w/-]{0,40}\d)\w[\w/-]{3,40}")  # a product code, such as kx-tg1033s
_NEGATION = re.compile(r"\b(?:no|not|never|none|nothing|nobody|neither|nor|cannot|without)\b|n['\u2019]t\b")
_REMOVE_SEPARATORS = str.maketrans("", "", " -/_")


class _ParsedText:
    """The parts of one text that the features compare."""

    def __init__(self, text: str) -> None:
        self.text = normalize_text(text)
        self.without_separators = self.text.translate(_REMOVE_SEPARATORS)
        self.words = _WORD.findall(self.text)
        self.unigrams = set(self.words)
        self.bigrams = set(pairwise(self.words))
        self.trigrams = set(zip(self.words, self.words[1:], self.words[2:], strict=False))
        self.stems = {word[:4] for word in self.words}
        # A capitalised word is taken for a name, unless it is the first word.
        self.names = {word.casefold() for word in _WORD.findall(text[:_MAX_LENGTH])[1:] if word[0].isupper()}
        self.numbers = set(_NUMBER.findall(self.text))
        self.codes = {code.translate(_REMOVE_SEPARATORS) for code in _CODE.findall(self.text[:_MAX_LENGTH])}
        self.negations = len(_NEGATION.findall(self.text))


def overlap_features(
    sides: Sequence[Sequence[str]], tfidf: Sequence[Sequence[Sparse]]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the features that ignore the order of the two texts, and those that change sign with it.

    `tfidf` holds the matrices of both sides, for each vocabulary.
    """
    mutual_rows = []
    forward_rows = []
    backward_rows = []
    for first_text, second_text in zip(*sides, strict=True):
        first = _ParsedText(first_text)
        second = _ParsedText(second_text)
        mutual_rows.append(list(_mutual_features(first, second)))
        forward_rows.append(list(_directed_features(first, second)))
        backward_rows.append(list(_directed_features(second, first)))

    mutual = np.column_stack([mutual_rows, *((u * v).sum(axis=1) for u, v in tfidf)])
    forward = np.column_stack([forward_rows, *(_unmatched_weights(u, v) for u, v in tfidf)])
    backward = np.column_stack([backward_rows, *(_unmatched_weights(v, u) for u, v in tfidf)])
    symmetric = np.hstack([mutual, np.minimum(forward, backward), np.maximum(forward, backward)])
    return symmetric.astype(np.float32), (forward - backward).astype(np.float32)


def _mutual_features(a: _ParsedText, b: _ParsedText) -> Iterator[float]:
    """Yield similarities that are the same in both directions."""
    a_words = a.words[:_MAX_LENGTH]
    b_words = b.words[:_MAX_LENGTH]
    yield Indel.normalized_similarity(a.text[:_MAX_LENGTH], b.text[:_MAX_LENGTH])
    yield Indel.normalized_similarity(
        " ".join(sorted(a_words))[:_MAX_LENGTH], " ".join(sorted(b_words))[:_MAX_LENGTH]
    )
    for metric in Levenshtein, LCSseq, Prefix, Postfix:
        yield metric.normalized_similarity(a_words, b_words)
    yield a.words[:1] == b.words[:1]
    yield a.words[-1:] == b.words[-1:]
    yield a.negations % 2 != b.negations % 2
    yield _log_count(abs(len(a.text) - len(b.text)))
    yield min(len(a.text), len(b.text)) / max(len(a.text), len(b.text), 1)
    for a_items, b_items in (a.unigrams, b.unigrams), (a.numbers, b.numbers), (a.names, b.names):
        shared = a_items & b_items
        yield _log_count(len(shared))
        yield _containment(a_items | b_items, shared)  # the Jaccard index


def _directed_features(a: _ParsedText, b: _ParsedText) -> Iterator[float]:
    """Yield measures of how much of `a` is also in `b`."""
    yield _log_count(len(a.words))
    yield _containment(a.unigrams, b.unigrams)
    yield _containment(a.bigrams, b.bigrams)
    yield _containment(a.trigrams, b.trigrams)
    yield _containment(a.stems, b.stems)
    yield _log_count(len(a.unigrams - b.unigrams))
    yield _log_count(len(a.numbers - b.numbers))
    yield _log_count(len(a.names - b.names))
    yield _log_count(a.negations)
    shared_codes = [code for code in a.codes if code in b.without_separators]
    yield _log_count(max(map(len, shared_codes), default=0))
    yield _log_count(len(a.codes) - len(shared_codes))
    longest_code = max(sorted(a.codes), key=len, default="")  # sorting breaks ties reproducibly
    yield max((Indel.normalized_similarity(longest_code, code) for code in b.codes), default=0)


def _unmatched_weights(u: Sparse, v: Sparse) -> NDArray[np.float32]:
    """Return two columns on the n-grams that only `u` has: the sum of squared weights, and the maximum."""
    unmatched = u - u * v.sign()
    return np.column_stack([unmatched.power(2).sum(axis=1), unmatched.max(axis=1).toarray().ravel()])


def _containment(items: Set[object], others: Set[object]) -> float:
    """Return the fraction of `items` that are also in `others`."""
    return len(items & others) / len(items) if items else 1.0


def _log_count(count: int) -> float:
    """Bring a count to about the same scale as a fraction."""
    return math.log1p(count) / 2
