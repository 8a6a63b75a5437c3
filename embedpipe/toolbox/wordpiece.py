"""WordPiece training. The `tokenizers` library merges by frequency, as BPE does, so it is not used here."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import pairwise

import numpy as np

CONTINUATION = "##"  # the prefix of a piece that does not start a word


def character_pieces(word: str) -> list[str]:
    return [word[0], *(CONTINUATION + character for character in word[1:])]


class Merger:
    """Words split into pieces, with the counts of the pieces and of adjacent pairs.

    Each pair has a slot: its index in the arrays of pairs and of their counts.
    """

    def __init__(self, words: Mapping[str, int]) -> None:
        self.pieces = sorted({piece for word in words for piece in character_pieces(word)})
        self._ids = {piece: index for index, piece in enumerate(self.pieces)}
        self._words = [[self._ids[piece] for piece in character_pieces(word)] for word in sorted(words)]
        self._word_counts = [words[word] for word in sorted(words)]
        self._piece_counts = np.zeros(len(self.pieces) + sum(map(len, words)))  # room for every merge
        self._slots: dict[tuple[int, int], int] = {}
        self._pairs = np.zeros((2, 64), np.int64)
        self._pair_counts = np.zeros(64)
        # The words that contain each slot's pair, and possibly some that no longer do.
        self._words_with: dict[int, set[int]] = defaultdict(set)
        for word in range(len(self._words)):
            self._count(word, 1)

    def merges(self) -> Iterator[str]:
        """Merge the best pair repeatedly and yield each new piece, until every word is one piece."""
        while (slot := self._best_slot()) is not None:
            first, second = self._pairs[:, slot].tolist()
            piece = self.pieces[first] + self.pieces[second].removeprefix(CONTINUATION)
            merged = self._ids.setdefault(piece, len(self.pieces))
            for word in sorted(self._words_with.pop(slot)):
                self._count(word, -1)
                self._words[word] = _joined(self._words[word], first, second, merged)
                self._count(word, 1)
            if merged == len(self.pieces):  # a different pair may already have formed this piece
                self.pieces.append(piece)
                yield piece

    def _best_slot(self) -> int | None:
        """Find the highest freq(ab) / (freq(a) * freq(b)). Ties go to the most frequent, then the earliest.

        A merge changes the score of every pair that shares a piece with it, so a heap would save nothing.
        """
        counts = self._pair_counts[: len(self._slots)]
        first, second = self._pairs[:, : len(self._slots)]
        if not counts.any():
            return None
        scores = counts / np.maximum(self._piece_counts[first] * self._piece_counts[second], 1)
        best = np.flatnonzero(scores == scores.max())
        return int(best[counts[best].argmax()])

    def _count(self, word: int, sign: int) -> None:
        """Add a word's pieces and pairs to the counts, or remove them if `sign` is -1."""
        pieces = self._words[word]
        change = sign * self._word_counts[word]
        for piece in pieces:
            self._piece_counts[piece] += change
        for pair in pairwise(pieces):
            slot = self._slots[pair] if pair in self._slots else self._new_slot(pair)
            self._pair_counts[slot] += change
            if sign > 0:
                self._words_with[slot].add(word)

    def _new_slot(self, pair: tuple[int, int]) -> int:
        slot = len(self._slots)
        if slot == len(self._pair_counts):  # the arrays are full, so double them
            self._pairs = np.pad(self._pairs, ((0, 0), (0, slot)))
            self._pair_counts = np.pad(self._pair_counts, (0, slot))
        self._slots[pair] = slot
        self._pairs[:, slot] = pair
        return slot


def _joined(pieces: list[int], first: int, second: int, merged: int) -> list[int]:
    joined: list[int] = []
    for piece in pieces:
        if piece == second and joined[-1:] == [first]:
            joined[-1] = merged
        else:
            joined.append(piece)
    return joined
