"""The words that a tokenizer breaks into pieces."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import regex

_WORD = regex.compile(r"\b\p{L}[\p{L}\p{M}]{1,39}\b")  # `re` would cut a word at an Indic vowel sign
_LEAST_USES = 3  # of a new word; from fewer its vector could learn nothing


@dataclass(frozen=True)
class BrokenWord:
    word: str  # as the tokenizer normalises it
    count: int
    pieces: list[str]

    @property
    def extra_tokens(self) -> int:
        return (len(self.pieces) - 1) * self.count


def words_of(texts: Iterable[str]) -> Iterator[str]:
    return (word for text in texts for word in _WORD.findall(text))


def broken_words(spellings: Mapping[str, int], tokenizer: Any) -> list[BrokenWord]:
    """Those that cost the most tokens come first. `tokenizer` is one of transformers'."""
    normalizer, counts = tokenizer.is_fast and tokenizer.backend_tokenizer.normalizer, Counter[str]()
    for spelling, count in spellings.items():
        word = normalizer.normalize_str(spelling).strip(" \u2581") if normalizer else spelling
        counts[word] += count
    words = sorted(filter(_WORD.fullmatch, counts))  # Chinese comes out in single characters
    # To some tokenizers, the space before a word is part of it.
    ids = tokenizer([f" {word}" for word in words], add_special_tokens=False)["input_ids"] if words else []
    broken = [
        BrokenWord(word, counts[word], tokenizer.convert_ids_to_tokens(pieces))
        for word, pieces in zip(words, ids, strict=True)
        if len(pieces) > 1
    ]
    return sorted(broken, key=lambda word: -word.extra_tokens)


def words_worth_adding(texts: Iterable[str], tokenizer: Any, most: int) -> list[BrokenWord]:
    """Not one that is already a piece of other words, as it would take that piece's place."""
    pieces, broken = tokenizer.get_vocab(), broken_words(Counter(words_of(texts)), tokenizer)
    return [each for each in broken if each.count >= _LEAST_USES and each.word not in pieces][:most]
