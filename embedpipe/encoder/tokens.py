"""Texts to token ids, cut at the length limit."""

from array import array
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from tokenizers import AddedToken, Encoding, Tokenizer, normalizers

from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec, Text
from embedpipe.errors import InputError

_CHARACTERS_PER_TOKEN = 6  # a first guess, a little above what English needs
_LONGEST_WORD = 200  # a clip this far past the last kept token cannot have changed it
_TEXTS_PER_CALL = 512  # an Encoding is large; only its ids are kept


@dataclass(frozen=True)
class Tokens:
    """The tokens of several texts, end to end."""

    ids: NDArray[np.int32]
    types: NDArray[np.int32]
    lengths: NDArray[np.int64]
    cut: NDArray[np.bool_]

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def _ends(self) -> NDArray[np.int64]:
        return np.cumsum(self.lengths)

    def take(self, texts: NDArray[np.int64]) -> "Tokens":
        lengths = self.lengths[texts]
        where = np.repeat(self._ends[texts] - lengths, lengths) + places(lengths)
        return Tokens(self.ids[where], self.types[where], lengths, self.cut[texts])

    @classmethod
    def join(cls, parts: Sequence["Tokens"]) -> "Tokens":
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))


def places(lengths: NDArray[np.int64]) -> NDArray[np.int64]:
    """Each token's place in its own text: lengths 2 and 3 give 0 1 0 1 2."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


class TextTokenizer:
    def __init__(self, checkpoint: Checkpoint, spec: EncoderSpec) -> None:
        self._tokenizer = _load(checkpoint)
        own_side = (self._tokenizer.truncation or {}).get("direction")
        self.cuts_left = (checkpoint.truncation_side or own_side) == "left"
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self._prefix = spec.prefix
        # Every window repeats the special tokens and the prefix.
        self._tail = self._tokenizer.encode("a").special_tokens_mask[::-1].index(0)
        self._head = len(self._tokenizer.encode(spec.prefix.rstrip())) - self._tail
        self._room = max(1, spec.max_length - self._head - self._tail)
        limit = spec.max_length + (spec.windows - 1) * self._room
        self._tokenizer.enable_truncation(limit, direction="left" if self.cuts_left else "right")
        self._first_clip = limit * _CHARACTERS_PER_TOKEN + _LONGEST_WORD

    def add(self, words: list[AddedToken]) -> None:
        self._tokenizer.add_tokens(words)

    @property
    def prefix_length(self) -> int:
        """How many tokens of every text come before its own first one."""
        special = self._tokenizer.encode(self._prefix).special_tokens_mask if self._prefix else []
        return len(special) - special[-1] if special else 0

    def __call__(self, texts: Sequence[Text]) -> Tokens:
        # An unsigned array takes a list three times as fast as a signed one does.
        ids, types, lengths, cut = array("I"), array("I"), array("q"), array("b")
        for start in range(0, len(texts), _TEXTS_PER_CALL):
            for encoding in self._encode(texts[start : start + _TEXTS_PER_CALL], self._first_clip):
                # A tokenizer with no special tokens makes nothing of an empty text.
                ids.fromlist(encoding.ids or [0])
                types.fromlist(encoding.type_ids or [0])
                lengths.append(len(encoding) or 1)
                cut.append(bool(encoding.overflowing))
        return Tokens(
            np.asarray(ids, np.int32),
            np.asarray(types, np.int32),
            np.asarray(lengths),
            np.asarray(cut, np.bool_),
        )

    def windows(self, tokens: Tokens) -> tuple[Tokens, NDArray[np.int64]]:
        """Each text in as few windows as hold it, of equal length. Also, the text that each is of."""
        head, tail = self._head, self._tail
        bodies = tokens.lengths - head - tail
        counts = np.maximum(1, -(-bodies // self._room))
        texts, number = np.repeat(np.arange(len(tokens)), counts), places(counts)
        first, end = (bodies[texts] * (number + step) // counts[texts] for step in (0, 1))
        lengths = head + end - first + tail
        place, window = places(lengths), np.repeat(np.arange(len(texts)), lengths)
        is_tail = place >= lengths[window] - tail
        skipped = np.where(
            is_tail, (tokens.lengths[texts] - lengths)[window], first[window] * (place >= head)
        )
        where = (np.cumsum(tokens.lengths) - tokens.lengths)[texts][window] + place + skipped
        return Tokens(tokens.ids[where], tokens.types[where], lengths, tokens.cut[texts]), texts

    def _encode(self, texts: Sequence[Text], clip: int) -> list[Encoding]:
        """Read `clip` characters of each text, and more only where those did not fill the limit."""
        whole = [(text,) if isinstance(text, str) else text for text in texts]
        kept = slice(-clip, None) if self.cuts_left else slice(clip)
        clipped = [(self._prefix + first[kept], *(side[kept] for side in rest)) for first, *rest in whole]
        long = [index for index, sides in enumerate(whole) if max(map(len, sides)) > clip]
        encode = (
            self._tokenizer.encode_batch if long else self._tokenizer.encode_batch_fast
        )  # it has no offsets
        encodings = encode([sides[0] if len(sides) == 1 else sides for sides in clipped])
        unsettled = [index for index in long if not self._is_full(encodings[index], clip)]
        if unsettled:
            longer = self._encode([texts[index] for index in unsettled], clip * 4)
            for index, encoding in zip(unsettled, longer, strict=True):
                encodings[index] = encoding
        return encodings

    def _is_full(self, encoding: Encoding, clip: int) -> bool:
        if not encoding.overflowing:
            return False
        if self.cuts_left:
            first = min((start for start, end in encoding.offsets if end), default=clip)
            return first >= len(self._prefix) + _LONGEST_WORD
        return max(end for _, end in encoding.offsets) <= clip - _LONGEST_WORD


def _load(checkpoint: Checkpoint) -> Tokenizer:
    path = checkpoint.transformer / "tokenizer.json"
    if path.exists():
        try:
            tokenizer = Tokenizer.from_file(str(path))
        except Exception as error:  # tokenizers raises nothing narrower
            raise InputError(f"{path} is damaged ({error}). Download or save the encoder again.") from error
    else:
        from embedpipe.encoder.pretrained import load_tokenizer

        loaded = load_tokenizer(checkpoint.transformer)
        if not loaded.is_fast:
            raise InputError(
                f"The encoder in {checkpoint.folder} has a tokenizer that exists only in Python "
                f"({type(loaded).__name__}), which embedpipe cannot run. Choose one with a tokenizer.json."
            )
        tokenizer = loaded.backend_tokenizer
    # Where the two files disagree, transformers believes tokenizer_config.json.
    normalizer, config = tokenizer.normalizer, checkpoint.tokenizer_config
    if isinstance(normalizer, normalizers.BertNormalizer):
        normalizer.lowercase = config.get("do_lower_case", normalizer.lowercase)
        normalizer.strip_accents = config.get("strip_accents", normalizer.strip_accents)
    if checkpoint.lowercases:
        steps = [normalizers.Lowercase(), *([normalizer] if normalizer else [])]
        tokenizer.normalizer = normalizers.Sequence(steps)
    return tokenizer
