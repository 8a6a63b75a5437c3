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
class Stretch:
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
    stretches: list[Stretch]

    @classmethod
    def pack(cls, tokens: Tokens, device: torch.device) -> "Batch":
        stretches, start = [], 0
        for length, same in groupby(tokens.lengths.tolist()):
            end = start + length * len(list(same))
            stretches.append(Stretch(slice(start, end), length))
            start = end
        owners = np.repeat(np.arange(len(tokens)), tokens.lengths)
        packed = torch.from_numpy(
            np.concatenate([tokens.ids, tokens.types, owners, places(tokens.lengths), tokens.lengths])
        )
        if device.type == "cuda":  # one copy, from pinned memory, so that nothing waits for it
            packed = packed.pin_memory()
        packed = packed.to(device, non_blocking=device.type == "cuda")
        ids, types, texts, token_places, lengths = packed.split([start] * 4 + [len(tokens)])
        return cls(ids, types, texts, token_places, lengths, stretches)

    @cached_property
    def longest(self) -> int:
        return max(stretch.length for stretch in self.stretches)

    @cached_property
    def starts(self) -> Tensor:
        """Where each text's tokens start, and where the last one's end."""
        return functional.pad(self.lengths.cumsum(0), (1, 0)).int()

    @cached_property
    def mask(self) -> Tensor:
        """Where the tokens would lie if padded: texts, longest."""
        return torch.arange(self.longest, device=self.lengths.device) < self.lengths[:, None]
