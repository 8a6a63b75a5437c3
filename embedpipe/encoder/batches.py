"""Grouping texts of similar length, and laying their tokens out for a forward pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder.hardware import to_device
from embedpipe.encoder.tokens import Tokens, places


def by_length(lengths: NDArray[np.int64], budget: int) -> Iterator[NDArray[np.int64]]:
    """The texts' indices, longest first, in batches of at most `budget` tokens even if padded."""
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        size = max(1, budget // lengths[order[start]])
        yield order[start : start + size]
        start += size


@dataclass(frozen=True)
class LengthGroup:
    """Neighbouring texts of one length. Their tokens view as a dense block, with no mask."""

    tokens: slice
    length: int

    def view(self, values: Tensor) -> Tensor:
        return values[self.tokens].unflatten(0, (-1, self.length))  # texts, length, ...


@dataclass(frozen=True)
class Batch:
    """Tokens end to end, with no padding."""

    ids: Tensor
    types: Tensor
    texts: Tensor  # the text that each token belongs to
    places: Tensor  # and its place in that text
    lengths: Tensor
    longest: int

    @classmethod
    def pack(cls, tokens: Tokens, device: torch.device) -> "Batch":
        owners = np.repeat(np.arange(len(tokens)), tokens.lengths)
        parts: list[NDArray[np.integer]] = [
            tokens.ids,
            tokens.types,
            owners,
            places(tokens.lengths),
            tokens.lengths,
        ]
        packed = to_device(np.concatenate(parts), device)  # in one copy
        ids, types, texts, token_places, lengths = packed.split([len(part) for part in parts])
        return cls(ids, types, texts, token_places, lengths, int(tokens.lengths.max()))

    @cached_property
    def groups(self) -> list[LengthGroup]:
        groups, start = [], 0
        for length, same in groupby(self.lengths.tolist()):
            end = start + length * len(list(same))
            groups.append(LengthGroup(slice(start, end), length))
            start = end
        return groups

    @cached_property
    def starts(self) -> Tensor:
        """Where each text's tokens start, and where the last one's end."""
        return functional.pad(self.lengths.cumsum(0, dtype=torch.int32), (1, 0))

    @cached_property
    def mask(self) -> Tensor:
        """Where the tokens would lie if padded: texts, longest."""
        return torch.arange(self.longest, device=self.lengths.device) < self.lengths[:, None]

    @cached_property
    def slots(self) -> Tensor:
        """Each token's place in the flattened mask. Indexing by the mask itself would wait for a card."""
        return self.texts * self.longest + self.places

    def pad(self, values: Tensor, filler: int = 0) -> Tensor:
        """From (tokens, ...) to (texts, longest, ...)."""
        padded = values.new_full((len(self.lengths) * self.longest, *values.shape[1:]), filler)
        return padded.index_copy_(0, self.slots, values).unflatten(0, (-1, self.longest))

    def unpad(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1).index_select(0, self.slots)
