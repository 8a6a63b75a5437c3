"""WordPiece's merges. The `tokenizers` library picks them by frequency, as BPE does, so these are our own."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

INNER = "##"


def spelt(word: str) -> list[str]:
    return [word[0], *(INNER + character for character in word[1:])]


class Merger:
    """Words in pieces, with the counts of those pieces and of their neighbouring pairs."""

    def __init__(self, words: Mapping[str, int]) -> None:
        self.pieces = sorted({piece for word in words for piece in spelt(word)})
        self._ids = {piece: number for number, piece in enumerate(self.pieces)}
        self._words = [[self._ids[piece] for piece in spelt(word)] for word in sorted(words)]
        self._repeats = [words[word] for word in sorted(words)]
        self._piece_counts = np.zeros(len(self.pieces) + sum(map(len, words)))  # room for every merge
        self._slots: dict[tuple[int, int], int] = {}
        self._pairs, self._pair_counts = np.zeros((2, 64), np.int64), np.zeros(64)
        self._words_with: dict[int, set[int]] = defaultdict(
            set
        )  # by slot; it may hold some that have lost it
        for word in range(len(self._words)):
            self._count(word, 1)

    def merges(self) -> Iterator[str]:
        """Each new piece, until every word is whole."""
        while (slot := self._best_slot()) is not None:
            first, second = self._pairs[:, slot].tolist()
            piece = self.pieces[first] + self.pieces[second].removeprefix(INNER)
            merged = self._ids.setdefault(piece, len(self.pieces))
            for word in sorted(self._words_with.pop(slot)):
                self._count(word, -1)
                self._words[word] = _joined(self._words[word], first, second, merged)
                self._count(word, 1)
            if merged == len(self.pieces):  # two other pieces may have made it before
                self.pieces.append(piece)
                yield piece

    def _best_slot(self) -> int | None:
        """The highest freq(ab) / (freq(a) * freq(b)); of equals, the commonest, then the first met.

        A merge changes the score of every pair that shares a piece with it, so a heap would save nothing.
        """
        counts, (first, second) = self._pair_counts[: len(self._slots)], self._pairs[:, : len(self._slots)]
        if not counts.any():
            return None
        scores = counts / np.maximum(self._piece_counts[first] * self._piece_counts[second], 1)
        best = np.flatnonzero(scores == scores.max())
        return int(best[counts[best].argmax()])

    def _count(self, word: int, sign: int) -> None:
        pieces, change = self._words[word], sign * self._repeats[word]
        for piece in pieces:
            self._piece_counts[piece] += change
        for pair in pairwise(pieces):
            slot = self._slots[pair] if pair in self._slots else self._new_slot(pair)
            self._pair_counts[slot] += change
            if sign > 0:
                self._words_with[slot].add(word)

    def _new_slot(self, pair: tuple[int, int]) -> int:
        if (slot := len(self._slots)) == len(self._pair_counts):
            self._pairs = np.pad(self._pairs, ((0, 0), (0, slot)))
            self._pair_counts = np.pad(self._pair_counts, (0, slot))
        self._slots[pair], self._pairs[:, slot] = slot, pair
        return slot


def _joined(pieces: list[int], first: int, second: int, merged: int) -> list[int]:
    joined: list[int] = []
    for piece in pieces:
        if piece == second and joined[-1:] == [first]:
            joined[-1] = merged
        else:
            joined.append(piece)
    return joined
