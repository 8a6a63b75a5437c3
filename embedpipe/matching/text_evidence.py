"""What the texts of two records say about whether they match."""

import re
from collections.abc import Sequence
from itertools import chain

import numpy as np
from numpy.typing import NDArray

from embedpipe.features.ngrams import Sparse, normalize_text
from embedpipe.matching.candidates import Candidates
from embedpipe.matching.corpus import MISSING, Corpus, Indices
from embedpipe.matching.similarity import HybridVectors, pair_scores
from embedpipe.tables.extra_kinds import UNSPACED

BACKGROUND_RANK = 10  # a record's candidate of this rank shows how similar its unrelated records are

# Each feature's usual weight in the log odds, and how firmly that is held, as a precision. They were chosen
# on the training files of Abt-Buy, Amazon-Google and Quora, and on public lists of people and restaurants.
USUAL_WEIGHTS, PRECISIONS = np.array(
    [
        (0.0, 0.1),  # the intercept
        (3.0, 3.0),  # the similarity
        (8.0, 3.0),  # its margin over the background
        (3.0, 10.0),  # the share of one text's words that the other has
        (1.5, 20.0),  # one text has the other's product code
        (-1.0, 20.0),  # both have a code, and they differ
        (-1.5, 20.0),  # each has a number that the other lacks
    ]
).T
_BORDERLINE = 0.8, 0.3, 0.8  # the similarity, margin and share of words of a pair at even odds

_UNRELATED = 0.4  # the highest background in a table with too few records to show one
_MAX_BACKGROUND = 0.7  # above this, the tenth candidate may itself be a match
_MAX_TEXT_LENGTH = 1000
_MIN_CODE_LENGTH = 4
_PAIRS_PER_BATCH = 50_000
_IGNORED = re.compile(r"[-/]|(?<=\d)\.0\b")  # KX-TG10 is KXTG10, and version 6.0 is version 6
_WORD = re.compile(rf"[{UNSPACED}]|[^\W{UNSPACED}]+(?:\.\d+)*")
_NUMBER = re.compile(r"\d+(?:\.\d+)*")
_CODE = re.compile(r"(?=.*\d).*[a-z]")


class TextEvidence:
    def __init__(
        self, left: Corpus, right: Corpus, vectors: Sequence[HybridVectors], nearest: Candidates
    ) -> None:
        """`nearest` holds each left record's most similar right records, best first."""
        self._left = left
        self._right = right
        self._vectors = vectors
        self._backgrounds = _backgrounds(nearest, left.record_count)
        self._right_offset = 0 if left is right else len(left.texts)

        self._unspaced: list[str] = []
        self._codes: list[str] = []  # the longest of each text
        words = _Terms()
        numbers = _Terms()
        for text in left.texts if left is right else chain(left.texts, right.texts):
            plain = _IGNORED.sub("", normalize_text(text[:_MAX_TEXT_LENGTH]))
            text_words = _WORD.findall(plain)
            words.add(text_words)
            numbers.add(_NUMBER.findall(plain))
            codes = (word for word in text_words if len(word) >= _MIN_CODE_LENGTH and _CODE.match(word))
            self._codes.append(max(codes, key=len, default=""))
            self._unspaced.append("".join(text_words))
        self._has_code = np.array(list(map(bool, self._codes)))
        self._words = words.matrix()
        self._numbers = numbers.matrix()
        frequencies = self._words.sum(axis=0)
        self._word_weights = (1 + np.log((1 + len(self._codes)) / (1 + frequencies))) ** 2
        self._text_weights = np.maximum(self._words @ self._word_weights, 1e-9)

    def similarities(self, lefts: Indices, rights: Indices) -> NDArray[np.float32]:
        """Return the similarity of the texts of each pair of records, or NaN if either has none."""
        left_texts, right_texts = self._left.text_of_record[lefts], self._right.text_of_record[rights]
        similarities = pair_scores(self._vectors[0], self._vectors[-1], left_texts, right_texts)
        return np.where((left_texts == MISSING) | (right_texts == MISSING), np.nan, similarities)

    def features(self, lefts: Indices, rights: Indices) -> NDArray[np.float32]:
        """Return a row for each pair of records, ordered as `USUAL_WEIGHTS`. Without texts, it has NaN."""
        features = np.empty((len(lefts), len(USUAL_WEIGHTS)), np.float32)
        for start in range(0, len(lefts), _PAIRS_PER_BATCH):
            batch = slice(start, start + _PAIRS_PER_BATCH)
            features[batch] = self._features(lefts[batch], rights[batch])
        return features

    def _features(self, lefts: Indices, rights: Indices) -> NDArray[np.float64]:
        similarities = self.similarities(lefts, rights)
        backgrounds = self._backgrounds[lefts]
        if self._left is self._right:
            backgrounds = (backgrounds + self._backgrounds[rights]) / 2

        firsts = self._left.text_of_record[lefts]
        seconds = self._right.text_of_record[rights] + self._right_offset
        shared_weights = (self._words[firsts] * self._words[seconds]) @ self._word_weights
        contained = shared_weights / np.minimum(self._text_weights[firsts], self._text_weights[seconds])

        has_codes = self._has_code[firsts], self._has_code[seconds]
        shares_code = self._has_code_of(firsts, seconds) | self._has_code_of(seconds, firsts)

        numbers = self._numbers[firsts], self._numbers[seconds]
        fewer_numbers = np.minimum(*(np.diff(side.indptr) for side in numbers))
        numbers_differ = (numbers[0] * numbers[1]).sum(axis=1) < fewer_numbers

        measures = np.column_stack([similarities, similarities - backgrounds, contained]) - _BORDERLINE
        codes_differ = has_codes[0] & has_codes[1] & ~shares_code
        return np.column_stack([np.ones(len(lefts)), measures, shares_code, codes_differ, numbers_differ])

    def _has_code_of(self, texts: Indices, others: Indices) -> NDArray[np.bool_]:
        found = self._has_code[others]
        pairs = zip(texts[found].tolist(), others[found].tolist(), strict=True)
        found[found] = [self._codes[other] in self._unspaced[text] for text, other in pairs]
        return found


class _Terms:
    """Builds a matrix of the terms that each text has."""

    def __init__(self) -> None:
        self._index_of: dict[str, int] = {}
        self._indices: list[int] = []
        self._starts = [0]

    def add(self, terms: list[str]) -> None:
        self._indices += sorted({self._index_of.setdefault(term, len(self._index_of)) for term in terms})
        self._starts.append(len(self._indices))

    def matrix(self) -> Sparse:
        ones = np.ones(len(self._indices), np.float32)
        shape = len(self._starts) - 1, max(len(self._index_of), 1)
        return Sparse((ones, np.array(self._indices, np.int32), np.array(self._starts)), shape=shape)


def _backgrounds(nearest: Candidates, record_count: int) -> NDArray[np.float64]:
    """Return, for each left record, the similarity that right records reach without being its match."""
    backgrounds = np.full(record_count, _UNRELATED)
    np.minimum.at(backgrounds, nearest.lefts, nearest.scores)
    at_rank = nearest.take(nearest.ranks == BACKGROUND_RANK)
    backgrounds[at_rank.lefts] = at_rank.scores
    return np.minimum(backgrounds, _MAX_BACKGROUND)
