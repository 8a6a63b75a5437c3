"""Whether texts are English, judged by an English encoder's own vocabulary."""

import re
from collections.abc import Sequence

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.tokens import TextTokenizer

_TEXTS_JUDGED, _CHARACTERS_JUDGED = 200, 300
_LARGEST_ENGLISH_VOCABULARY = 60_000  # multilingual ones start at twice this
_WORD = re.compile(r"(?<!\w)[^\W\d_]+(?!\w)")
_EVERYDAY = {"neighbor", "although", "weather", "thought", "kitchen", "beautiful", "yesterday", "enough"}
# Only those that are rare in other languages, so not "a", "in", "is", "was" or "to".
_GRAMMAR = {
    "the", "and", "with", "that", "this", "you", "your", "have", "not", "from", "are", "what", "how", "why",
    "it", "can", "were", "been", "which", "they", "their", "would", "there", "of", "for", "my",
}  # fmt: skip


def is_english(checkpoint: Checkpoint, tokenize: TextTokenizer) -> bool:
    is_small = checkpoint.config.get("vocab_size", 0) <= _LARGEST_ENGLISH_VOCABULARY
    return is_small and _whole_words(_EVERYDAY, tokenize) == _EVERYDAY


def foreign_share(texts: Sequence[str], tokenize: TextTokenizer) -> float:
    """The share of texts with no English grammar, and with words that the vocabulary mostly lacks."""
    sample = texts[:: len(texts) // _TEXTS_JUDGED + 1]
    by_text = [_WORD.findall(text[:_CHARACTERS_JUDGED].lower()) for text in sample]
    known = _whole_words({word for words in by_text for word in words if word.isascii()}, tokenize)

    def is_foreign(words: list[str]) -> bool:
        telling = [word for word in words if len(word) > 3 or not word.isascii()]
        has_grammar = sum(word in _GRAMMAR for word in words) > len(words) / 12
        return not has_grammar and sum(word in known for word in telling) < len(telling) / 2

    return sum(map(is_foreign, by_text)) / max(len(by_text), 1)


def _whole_words(words: set[str], tokenize: TextTokenizer) -> set[str]:
    one_token, *lengths = tokenize([f" {word}" for word in ("the", *words)]).lengths
    return {word for word, length in zip(words, lengths, strict=True) if length <= one_token}
