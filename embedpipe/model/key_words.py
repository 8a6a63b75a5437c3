"""The words that mattered most: those without which the whole model is least sure of its prediction."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.model.predictor import Predictor
from embedpipe.reporting import Advance
from embedpipe.tables.extras import Features
from embedpipe.trust.record import as_flags

_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"  # Chinese and Japanese, where a character stands for a word
_TOKEN = re.compile(rf"[{_UNSPACED}]|[^\s{_UNSPACED}]+")
_PUNCTUATION = ".,;:!?\"'()[]{}<>*\u2018\u2019\u201c\u201d\u2026"
_GROUPS, _GROUPS_KEPT, _ROWS_AT_ONCE, _TOKENS_READ = 24, 6, 32, 2000
_MOST_SHOWN, _LEAST_SHARE_OF_BEST, _LONGEST = 5, 0.1, 40
Word = tuple[int, str]  # its side, and its plain form


@dataclass
class _Search:
    """A long text's words are left out in groups, and only the groups that matter are opened."""

    texts: Sequence[str]
    tokens: list[list[tuple[re.Match[str], Word]]] = field(init=False)
    candidates: list[Word] = field(init=False)
    found: str = ""

    def __post_init__(self) -> None:
        self.tokens = [
            [
                (token, (side, _bare(token[0]).casefold()))
                for token in islice(_TOKEN.finditer(text), _TOKENS_READ)
            ]
            for side, text in enumerate(self.texts)
        ]
        self.candidates = list(dict.fromkeys(word for side in self.tokens for _, word in side))

    def groups(self) -> list[list[Word]]:
        size = -(-len(self.candidates) // _GROUPS)
        return [self.candidates[start : start + size] for start in range(0, len(self.candidates), size)]

    def without(self, group: list[Word]) -> list[str]:
        words, texts = set(group), []
        for text, tokens in zip(self.texts, self.tokens, strict=True):
            edges = [
                0,
                *(edge for token, word in tokens if word in words for edge in token.span()),
                len(text),
            ]
            kept = (text[start:end] for start, end in zip(edges[::2], edges[1::2], strict=True))
            texts.append("".join(piece.lstrip(" ") for piece in kept).strip() or ".")
        return texts

    def learn(self, effects: NDArray[np.float64]) -> None:
        groups, order = self.groups(), np.argsort(-effects, kind="stable")
        if len(groups) < len(self.candidates):
            self.candidates = [word for place in sorted(order[:_GROUPS_KEPT]) for word in groups[place]]
            return
        spellings = {word: _bare(token[0]) for side in self.tokens for token, word in reversed(side)}
        least = max(effects.max() * _LEAST_SHARE_OF_BEST, 0)
        words = (spellings[groups[place][0]][:_LONGEST] for place in order if effects[place] > least)
        self.found, self.candidates = "|".join(islice(dict.fromkeys(words), _MOST_SHOWN)), []


def _bare(token: str) -> str:
    return token.strip(_PUNCTUATION) or token


def key_words(
    predictor: Predictor,
    sides: Sequence[Sequence[str]],
    extras: Features | None,
    outputs: NDArray[np.float64],
    advance: Advance,
) -> list[str]:
    """Each row's words, joined by |, the weightiest first."""
    found, rows = [""] * len(outputs), np.flatnonzero(~np.isnan(outputs[:, 0])).tolist()
    advance(len(outputs) - len(rows))
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        searches = {
            row: _Search([side[row] for side in sides]) for row in rows[start : start + _ROWS_AT_ONCE]
        }
        while trials := [
            (row, search.without(group))
            for row, search in searches.items()
            if search.candidates
            for group in search.groups()
        ]:
            owners = np.array([row for row, _ in trials])
            texts = list(zip(*(texts for _, texts in trials), strict=True))
            changed = predictor.predict(texts, None if extras is None else extras[owners])
            effects = _effects(predictor.task.decision.decide(outputs[owners]), outputs[owners], changed)
            for row in np.unique(owners):
                searches[row].learn(effects[owners == row])
        for row, search in searches.items():
            found[row] = search.found
        advance(len(searches))
    return found


def _effects(predictions: NDArray[Any], whole: NDArray[Any], changed: NDArray[Any]) -> NDArray[np.float64]:
    """How far a number moves, or the log odds of the predicted labels fall."""
    if whole.shape[1] == 1:
        return np.abs(whole - changed)[:, 0]
    before, after = (np.log((chances + 1e-8) / (1 - chances + 1e-8)) for chances in (whole, changed))
    return ((before - after) * as_flags(predictions, whole.shape[1])).sum(axis=1)
