"""Tokenising texts, truncating them at the length limit, and splitting long ones into windows."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from tokenizers import AddedToken, Encoding, Tokenizer, normalizers

from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec, Text, damaged_file_error
from embedpipe.errors import InputError

_CHARACTERS_PER_TOKEN = 6  # a first guess, a little above the average for English
_MAX_WORD_LENGTH = 200  # clipping a text this many characters past a token cannot change that token
_TEXTS_PER_CALL = 512  # Encoding objects are large, so only this many exist at a time


@dataclass(frozen=True)
class Tokens:
    """The tokens of several texts, concatenated."""

    ids: NDArray[np.int32]
    types: NDArray[np.int32]  # token type ids, which tell the two texts of a pair apart
    lengths: NDArray[np.int64]  # the number of tokens in each text
    is_truncated: NDArray[np.bool_]  # whether each text was truncated

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> NDArray[np.int64]:
        """The index of each text's first token."""
        return np.cumsum(self.lengths) - self.lengths

    def take(self, text_indices: NDArray[np.int64]) -> "Tokens":
        """Return the tokens of the given texts, in that order."""
        lengths = self.lengths[text_indices]
        token_indices = np.repeat(self.starts[text_indices], lengths) + positions_in_runs(lengths)
        return Tokens(
            self.ids[token_indices], self.types[token_indices], lengths, self.is_truncated[text_indices]
        )

    @classmethod
    def join(cls, parts: Sequence["Tokens"]) -> "Tokens":
        return cls(
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.types for part in parts]),
            np.concatenate([part.lengths for part in parts]),
            np.concatenate([part.is_truncated for part in parts]),
        )


def positions_in_runs(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Number the items of consecutive runs, each from zero: the lengths [2, 3] give [0, 1, 0, 1, 2]."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


class TextTokenizer:
    """A checkpoint's tokenizer, with the prefix and the length limit of `spec` applied."""

    def __init__(self, checkpoint: Checkpoint, spec: EncoderSpec) -> None:
        self._tokenizer = _load_tokenizer(checkpoint)
        default_side = (self._tokenizer.truncation or {}).get("direction")
        self.truncates_left = (checkpoint.truncation_side or default_side) == "left"
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._prefix = spec.prefix
        # Every window repeats the head (special tokens and the prefix) and the tail (special tokens).
        # The body between them holds the text itself.
        self._tail_length = self._tokenizer.encode("a").special_tokens_mask[::-1].index(0)
        self._head_length = len(self._tokenizer.encode(spec.prefix.rstrip())) - self._tail_length
        self._max_body_length = max(1, spec.max_length - self._head_length - self._tail_length)
        max_tokens = spec.max_length + (spec.windows - 1) * self._max_body_length
        self._tokenizer.enable_truncation(max_tokens, direction="left" if self.truncates_left else "right")
        self._initial_characters = max_tokens * _CHARACTERS_PER_TOKEN + _MAX_WORD_LENGTH

    def add_tokens(self, tokens: list[AddedToken]) -> None:
        self._tokenizer.add_tokens(tokens)

    @property
    def prefix_length(self) -> int:
        """The number of tokens that come before a text's own, or 0 if there is no prefix."""
        if not self._prefix:
            return 0
        is_special = self._tokenizer.encode(self._prefix).special_tokens_mask
        if is_special and is_special[-1]:  # a closing special token comes after the text
            return len(is_special) - 1
        return len(is_special)

    def without_limit(self) -> Tokenizer:
        """Return a copy of the underlying tokenizer that truncates nothing."""
        tokenizer = Tokenizer.from_str(self._tokenizer.to_str())
        tokenizer.no_truncation()
        return tokenizer

    def single_tokens(self) -> Tokens:
        """Return a text for each token id, in order, whose body is that token alone."""
        empty = self._tokenizer.encode(self._prefix.rstrip()).ids
        count = max(self._tokenizer.get_vocab().values()) + 1
        ids = np.insert(
            np.tile(np.array(empty, np.int32), (count, 1)), self._head_length, range(count), axis=1
        )
        lengths = np.full(count, ids.shape[1])
        return Tokens(ids.ravel(), np.zeros(ids.size, np.int32), lengths, np.zeros(count, np.bool_))

    def __call__(self, texts: Sequence[Text]) -> Tokens:
        # An unsigned array takes in a list three times as fast as a signed one does.
        ids = array("I")
        types = array("I")
        lengths = array("q")
        truncated = array("b")
        for start in range(0, len(texts), _TEXTS_PER_CALL):
            for encoding in self._encode(texts[start : start + _TEXTS_PER_CALL], self._initial_characters):
                # Without special tokens an empty text has no tokens at all, so it gets token 0.
                ids.fromlist(encoding.ids or [0])
                types.fromlist(encoding.type_ids or [0])
                lengths.append(len(encoding) or 1)
                truncated.append(bool(encoding.overflowing))
        return Tokens(
            np.asarray(ids, np.int32),
            np.asarray(types, np.int32),
            np.asarray(lengths),
            np.asarray(truncated, np.bool_),
        )

    def windows(self, tokens: Tokens) -> tuple[Tokens, NDArray[np.int64]]:
        """Split each text evenly into as few windows as will hold it.

        Return the windows, and the index of the text that each comes from.
        """
        head = self._head_length
        tail = self._tail_length

        # One value for each text.
        body_lengths = tokens.lengths - head - tail
        counts = np.maximum(1, -(-body_lengths // self._max_body_length))  # rounded up

        # One value for each window.
        text_indices = np.repeat(np.arange(len(tokens)), counts)
        window_numbers = positions_in_runs(counts)
        body_starts = body_lengths[text_indices] * window_numbers // counts[text_indices]
        body_ends = body_lengths[text_indices] * (window_numbers + 1) // counts[text_indices]
        lengths = head + body_ends - body_starts + tail
        tail_shifts = tokens.lengths[text_indices] - lengths

        # One value for each token. Its shift is how much further on it lies in the text than in the window.
        window_indices = np.repeat(np.arange(len(text_indices)), lengths)
        positions = positions_in_runs(lengths)
        is_tail = positions >= lengths[window_indices] - tail
        shifts = np.where(positions < head, 0, body_starts[window_indices])
        shifts = np.where(is_tail, tail_shifts[window_indices], shifts)
        sources = tokens.starts[text_indices][window_indices] + positions + shifts

        windows = Tokens(
            tokens.ids[sources], tokens.types[sources], lengths, tokens.is_truncated[text_indices]
        )
        return windows, text_indices

    def _encode(self, texts: Sequence[Text], max_characters: int) -> list[Encoding]:
        """Tokenise up to `max_characters` of each text, and more only where that did not reach the limit.

        Clipping first keeps a huge cell from being tokenised in full and then truncated.
        """
        kept = slice(-max_characters, None) if self.truncates_left else slice(max_characters)
        inputs: list[Text] = []
        clipped = []
        for index, text in enumerate(texts):
            if isinstance(text, str):
                inputs.append(self._prefix + text[kept])
                length = len(text)
            else:
                first, second = text
                inputs.append((self._prefix + first[kept], second[kept]))
                length = max(len(first), len(second))
            if length > max_characters:
                clipped.append(index)
        if not clipped:
            return self._tokenizer.encode_batch_fast(inputs)  # it skips the offsets, which are needed below

        encodings = self._tokenizer.encode_batch(inputs)
        too_short = [index for index in clipped if not self._reaches_limit(encodings[index], max_characters)]
        if too_short:
            longer = self._encode([texts[index] for index in too_short], max_characters * 4)
            for index, encoding in zip(too_short, longer, strict=True):
                encodings[index] = encoding
        return encodings

    def _reaches_limit(self, encoding: Encoding, max_characters: int) -> bool:
        """Return whether a clipped text filled the token limit, with no kept token near the clipped end."""
        if not encoding.overflowing:
            return False
        if self.truncates_left:
            # Special tokens have the offsets (0, 0).
            first_start = min((start for start, end in encoding.offsets if end), default=max_characters)
            return first_start >= len(self._prefix) + _MAX_WORD_LENGTH
        last_end = max(end for _, end in encoding.offsets)
        return last_end <= max_characters - _MAX_WORD_LENGTH


def _load_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    path = checkpoint.transformer / "tokenizer.json"
    if path.exists():
        try:
            tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # the tokenizers library raises nothing narrower
            raise damaged_file_error(path, error) from error
    else:
        tokenizer = _convert_tokenizer(checkpoint)
    normalizer = tokenizer.normalizer
    if isinstance(normalizer, normalizers.BertNormalizer):
        # As in transformers, tokenizer_config.json overrides tokenizer.json.
        config = checkpoint.tokenizer_config
        normalizer.lowercase = config.get("do_lower_case", normalizer.lowercase)
        normalizer.strip_accents = config.get("strip_accents", normalizer.strip_accents)
    if checkpoint.lowercases:
        steps = [normalizers.Lowercase()]
        if normalizer:
            steps.append(normalizer)
        tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer


def _convert_tokenizer(checkpoint: Checkpoint) -> Tokenizer:
    """Have transformers build the tokenizer of a checkpoint that has no tokenizer.json."""
    from embedpipe.encoder.pretrained import load_tokenizer

    tokenizer = load_tokenizer(checkpoint.transformer)
    if not tokenizer.is_fast:
        raise InputError(
            f"The encoder in {checkpoint.folder} has a tokenizer that exists only in Python "
            f"({type(tokenizer).__name__}), which embedpipe cannot run. Choose one with a tokenizer.json."
        )
    return tokenizer.backend_tokenizer
