"""How alike two values of a field are, from 0 to 1. Stored heads depend on these measures."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import OSA, Indel, Prefix
from rapidfuzz.fuzz import token_set_ratio
from rapidfuzz.process import cpdist

from embedpipe.features.ngrams import Vocabulary

Indices = NDArray[np.int64]
Similarities = NDArray[np.float32]

_ALMOST_EQUAL = 0.9999  # only equal values score 1
_MAX_NAME_LENGTH = 200  # an edit distance takes quadratic time
_CONTAINED = 0.9  # the similarity of "Adobe" and "Adobe Systems"
_MIN_STEM_LENGTH = 4  # a postcode that has lost a leading zero
_MAX_EMAIL_EDITS = 2
_MISTYPED_DATE = 0.8
_UNRELATED_DAYS = 3650
_SECONDS_PER_DAY = 86_400
_DAYS_PER_CENTURY = 36_525
_PAIRS_PER_BATCH = 20_000


class FieldSimilarity:
    """Compares the distinct values of one field, by their indices.

    A number is given as its digits, a date as its seconds since 1970, and a gap as an empty string.
    """

    def __init__(self, kind: str, values: Sequence[str]) -> None:
        self._measure = getattr(self, f"_{kind}s")
        self._is_gap = np.array([not value for value in values], np.bool_)
        if kind in ("number", "date"):
            self._amounts = np.array([float(value or 0) for value in values])
        elif kind == "text":
            unweighted = Vocabulary("words", np.empty(0, np.int32), np.empty(0, np.float32))
            self._words = unweighted.tfidf(values)
        else:
            self._strings = np.array([value[:_MAX_NAME_LENGTH] for value in values], object)
            self._lengths = np.array(list(map(len, self._strings)), np.int64)
            self._is_email = np.array(["@" in value for value in self._strings], np.bool_)

    def __call__(self, lefts: Indices, rights: Indices) -> Similarities:
        """Return the similarity of each pair of values, or NaN if either is a gap."""
        is_gap = self._is_gap[lefts] | self._is_gap[rights]
        similarities = np.where(is_gap, np.float32(np.nan), np.float32(1))
        unequal = np.flatnonzero(~is_gap & (lefts != rights))
        for start in range(0, len(unequal), _PAIRS_PER_BATCH):
            pairs = unequal[start : start + _PAIRS_PER_BATCH]
            similarities[pairs] = np.clip(self._measure(lefts[pairs], rights[pairs]), 0, _ALMOST_EQUAL)
        return similarities

    def _numbers(self, lefts: Indices, rights: Indices) -> NDArray[np.floating]:
        """The smaller amount as a share of the larger."""
        left, right = self._amounts[lefts], self._amounts[rights]
        smaller, larger = np.sort(np.abs([left, right]), axis=0)
        return smaller / larger * (np.sign(left) == np.sign(right))

    def _dates(self, lefts: Indices, rights: Indices) -> NDArray[np.floating]:
        """Dates are alike if they are near, or if one is a slip of the other. The century is ignored."""
        seconds = self._amounts[lefts], self._amounts[rights]
        days = np.abs(seconds[0] - seconds[1]) / _SECONDS_PER_DAY
        days = np.minimum(days, np.abs(days - _DAYS_PER_CENTURY))
        nearness = 1 - np.log1p(days) / np.log1p(_UNRELATED_DAYS)
        spellings = (np.datetime_as_string(side.astype("datetime64[s]"), "D") for side in seconds)
        left, right = ([date[-8:] for date in side.tolist()] for side in spellings)
        swapped = [date[:-5] + date[-2:] + date[-6:-3] for date in left]  # the day and the month
        is_slip = (cpdist(left, right, scorer=OSA.distance) <= 1) | np.equal(swapped, right)
        return np.maximum(nearness, is_slip * _MISTYPED_DATE)

    def _codes(self, lefts: Indices, rights: Indices) -> NDArray[np.floating]:
        """Codes are alike if few edits part them, or if one extends the other, as ZIP+4 does."""
        left, right = self._strings[lefts], self._strings[rights]
        shorter = np.minimum(self._lengths[lefts], self._lengths[rights])
        is_extended = (cpdist(left, right, scorer=Prefix.similarity) == shorter) & (
            shorter >= _MIN_STEM_LENGTH
        )
        similarities = np.maximum(
            cpdist(left, right, scorer=OSA.normalized_similarity), is_extended * _CONTAINED
        )
        for pair in np.flatnonzero(self._is_email[lefts] & self._is_email[rights]):
            similarities[pair] *= _is_mistyped_email(left[pair], right[pair])
        return similarities

    def _names(self, lefts: Indices, rights: Indices) -> NDArray[np.floating]:
        """Names are alike if their letters are, or if one has the words of the other in any order."""
        left, right = self._strings[lefts], self._strings[rights]
        by_letters = cpdist(left, right, scorer=Indel.normalized_similarity)
        by_words = cpdist(left, right, scorer=token_set_ratio) / 100
        return np.maximum(by_letters, _CONTAINED * by_words)

    def _texts(self, lefts: Indices, rights: Indices) -> NDArray[np.floating]:
        """The cosine of the counts of words and word pairs."""
        return (self._words[lefts] * self._words[rights]).sum(axis=1)


def _is_mistyped_email(first: str, second: str) -> bool:
    """Namesakes have addresses that are alike, such as jsmith12 and jsmith47, so only a slip counts."""
    if OSA.distance(first, second, score_cutoff=_MAX_EMAIL_EDITS) > _MAX_EMAIL_EDITS:
        return False
    return list(filter(str.isdigit, first)) == list(filter(str.isdigit, second))


def comparison_features(kind: str, lefts: Sequence[str], rights: Sequence[str]) -> NDArray[np.float32]:
    """Return a head's features for pairs of values. A gap lies between agreement and disagreement."""
    index_of: dict[str, int] = {}
    sides = [
        np.array([index_of.setdefault(value, len(index_of)) for value in side], np.int64)
        for side in (lefts, rights)
    ]
    similarities = FieldSimilarity(kind, list(index_of))(*sides)
    centred = [np.nan_to_num(similarities**power - 0.5) for power in (1, 4)]
    return np.column_stack([*centred, similarities == 1, np.isnan(similarities)]).astype(np.float32)
