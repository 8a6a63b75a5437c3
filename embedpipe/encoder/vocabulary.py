"""Finding the words that a tokenizer splits into several pieces."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import regex

_WORD = regex.compile(r"\b\p{L}[\p{L}\p{M}]{1,39}\b")  # `re` would split a word at an Indic vowel sign
_MIN_COUNT = 3  # a new word needs this many occurrences for its embedding to learn anything


@dataclass(frozen=True)
class BrokenWord:
    """A word that takes more than one token."""

    word: str  # as the tokenizer normalises it
    count: int
    pieces: list[str]

    @property
    def extra_tokens(self) -> int:
        """The number of tokens that adding the word to the vocabulary would save."""
        return (len(self.pieces) - 1) * self.count


def words_of(texts: Iterable[str]) -> Iterator[str]:
    for text in texts:
        yield from _WORD.findall(text)


def broken_words(word_counts: Mapping[str, int], tokenizer: Any) -> list[BrokenWord]:
    """Return the words that a transformers tokenizer splits, those with the most extra tokens first."""
    normalizer = tokenizer.backend_tokenizer.normalizer if tokenizer.is_fast else None
    counts: Counter[str] = Counter()
    for spelling, count in word_counts.items():
        word = normalizer.normalize_str(spelling).strip(" \u2581") if normalizer else spelling
        counts[word] += count
    # Normalising can split a word, as it does Chinese into single characters.
    words = sorted(filter(_WORD.fullmatch, counts))
    if not words:
        return []
    # Some tokenizers treat the space before a word as part of it.
    ids_by_word = tokenizer([f" {word}" for word in words], add_special_tokens=False)["input_ids"]
    broken = [
        BrokenWord(word, counts[word], tokenizer.convert_ids_to_tokens(ids))
        for word, ids in zip(words, ids_by_word, strict=True)
        if len(ids) > 1
    ]
    return sorted(broken, key=lambda word: -word.extra_tokens)


def words_worth_adding(texts: Iterable[str], tokenizer: Any, max_words: int) -> list[BrokenWord]:
    """Return the frequent words that would save the most tokens if they were added to the vocabulary.

    A word that is already a piece of other words is left out, because it would replace that piece.
    """
    vocabulary = tokenizer.get_vocab()
    broken = broken_words(Counter(words_of(texts)), tokenizer)
    eligible = [entry for entry in broken if entry.count >= _MIN_COUNT and entry.word not in vocabulary]
    return eligible[:max_words]
