"""The lexical blocks of a task, from vocabularies fitted on its training texts."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file, save

from embedpipe.features import blocks
from embedpipe.features.ngrams import Vocabulary, stacked
from embedpipe.features.overlap import overlap

_UNITS = "words", "characters"
_MOST_NGRAMS, _MOST_WEIGHTS = 50_000, 1_000_000  # of each unit; a linear head has a weight for each class
_PAIR_EMPHASIS = 1.5  # the two blocks of a pair share one text's length between them
_ROWS_AT_ONCE = 4096


@dataclass(frozen=True)
class Lexicon:
    words: Vocabulary
    characters: Vocabulary

    @classmethod
    def fit(cls, sides: Sequence[Sequence[str]], classes: int) -> "Lexicon":
        texts, most = list(dict.fromkeys(chain(*sides))), min(_MOST_NGRAMS, _MOST_WEIGHTS // max(classes, 1))
        return cls(*(Vocabulary.fit(unit, texts, most) for unit in _UNITS))

    def blocks(self, sides: Sequence[Sequence[str]]) -> dict[str, Any]:
        starts = range(0, len(sides[0]), _ROWS_AT_ONCE)
        parts = [self._blocks([side[start : start + _ROWS_AT_ONCE] for side in sides]) for start in starts]
        return {
            name: (stacked if name in blocks.SPARSE else np.vstack)([part[name] for part in parts])
            for name in (parts[0] if parts else ())
        }

    def _blocks(self, sides: Sequence[Sequence[str]]) -> dict[str, Any]:
        words, characters = ([each.weigh(side) for side in sides] for each in (self.words, self.characters))
        if len(sides) == 1:
            return {
                blocks.WORDS: self.words.known(words[0]),
                blocks.CHARACTERS: self.characters.known(characters[0]),
            }
        symmetric, ordered = overlap(sides, [words, characters])
        u, v = (self.words.known(side) * _PAIR_EMPHASIS for side in words)
        return {
            blocks.OVERLAP: symmetric,
            blocks.ORDER: ordered,
            blocks.SHARED_WORDS: u.minimum(v),
            blocks.OTHER_WORDS: abs(u - v),
        }

    def save(self, path: Path) -> None:
        arrays: dict[str, Any] = {}
        for each in self.words, self.characters:
            arrays |= {f"{each.unit}.buckets": each.buckets, f"{each.unit}.idf": each.idf}
        path.write_bytes(save(arrays))

    @classmethod
    def load(cls, path: Path) -> "Lexicon":
        arrays = load_file(path)
        return cls(*(Vocabulary(unit, arrays[f"{unit}.buckets"], arrays[f"{unit}.idf"]) for unit in _UNITS))
