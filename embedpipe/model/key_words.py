"""The words that mattered most: those whose removal weakens the model's prediction the most."""

import re
from collections.abc import Sequence
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from embedpipe.model.base import BasePredictor
from embedpipe.reporting import Advance
from embedpipe.tables.extras import ExtraCells

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where a character stands for a word
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_PUNCTUATION = ".,;:!?\"'()[]{}<>*\u2018\u2019\u201c\u201d\u2026"
_MAX_TOKENS = 2000  # of a text
_GROUPS = 24  # that a round removes, one at a time
_GROUPS_KEPT = 6  # for the next round
_ROWS_AT_ONCE = 32
_MAX_WORDS_SHOWN = 5
_MAX_WORD_LENGTH = 40
_MIN_RELATIVE_EFFECT = 0.1  # as a share of the largest effect in the row
Word = tuple[int, str]  # its side of a pair, and its spelling in lower case


def key_words(
    predictor: BasePredictor,
    sides: Sequence[Sequence[str]],
    extras: ExtraCells,
    outputs: NDArray[np.float64],
    advance: Advance,
) -> list[str]:
    """Each row's key words, the most important first, joined by |."""
    found = [""] * len(outputs)
    rows = np.flatnonzero(~np.isnan(outputs[:, 0])).tolist()
    advance(len(outputs) - len(rows))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        searches = {
            row: _WordSearch([side[row] for side in sides]) for row in rows[start : start + _ROWS_AT_ONCE]
        }
        while any(search.candidates for search in searches.values()):
            _run_round(predictor, searches, extras, outputs)
        for row, search in searches.items():
            found[row] = search.result
        advance(len(searches))
    return found


def _run_round(
    predictor: BasePredictor,
    searches: dict[int, "_WordSearch"],
    extras: ExtraCells,
    outputs: NDArray[np.float64],
) -> None:
    variants = [(row, search.without(group)) for row, search in searches.items() for group in search.groups()]
    rows = np.array([row for row, _ in variants])
    sides = list(zip(*(texts for _, texts in variants), strict=True))
    changed = predictor.predict(sides, extras.take(rows.tolist()))
    effects = predictor.target.effects(outputs[rows], changed, predictor.decision)
    for row in np.unique(rows):
        searches[row].narrow(effects[rows == row])


class _WordSearch:
    """The search in one row. A long text's words are removed in groups, and the best groups are split."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = texts
        self._tokens = [_tokens(side, text) for side, text in enumerate(texts)]
        self.candidates = list(dict.fromkeys(word for side in self._tokens for _, word in side))
        self.result = ""

    def groups(self) -> list[list[Word]]:
        size = max(1, -(-len(self.candidates) // _GROUPS))
        return [self.candidates[start : start + size] for start in range(0, len(self.candidates), size)]

    def without(self, group: list[Word]) -> list[str]:
        removed = set(group)
        texts = []
        for text, tokens in zip(self._texts, self._tokens, strict=True):
            gaps = [edge for token, word in tokens if word in removed for edge in token.span()]
            edges = [0, *gaps, len(text)]
            kept = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
            texts.append("".join(piece.lstrip(" ") for piece in kept).strip() or ".")
        return texts

    def narrow(self, effects: NDArray[np.float64]) -> None:
        """Take the effect of removing each group. Once the groups are single words, the search is over."""
        groups = self.groups()
        ranked = np.argsort(-effects, kind="stable")
        if len(groups) < len(self.candidates):
            self.candidates = [word for index in sorted(ranked[:_GROUPS_KEPT]) for word in groups[index]]
            return
        first_spellings = {word: _strip(token[0]) for side in self._tokens for token, word in reversed(side)}
        threshold = max(effects.max() * _MIN_RELATIVE_EFFECT, 0)
        words = [groups[index][0] for index in ranked if effects[index] > threshold]
        spellings = dict.fromkeys(first_spellings[word][:_MAX_WORD_LENGTH] for word in words)
        self.result = "|".join(islice(spellings, _MAX_WORDS_SHOWN))
        self.candidates = []


def _tokens(side: int, text: str) -> list[tuple[re.Match[str], Word]]:
    return [
        (token, (side, _strip(token[0]).casefold())) for token in islice(_TOKEN.finditer(text), _MAX_TOKENS)
    ]


def _strip(token: str) -> str:
    return token.strip(_PUNCTUATION) or token
