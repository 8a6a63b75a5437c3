"""Grouping texts of similar length, and laying their tokens out for a forward pass."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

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
class Run:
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
    places: Tensor
    lengths: Tensor
    runs: list[Run]

    @classmethod
    def pack(cls, tokens: Tokens, device: torch.device) -> "Batch":
        runs, start = [], 0
        for length, texts in groupby(tokens.lengths.tolist()):
            end = start + length * len(list(texts))
            runs.append(Run(slice(start, end), length))
            start = end
        arrays = tokens.ids, tokens.types, places(tokens.lengths), tokens.lengths
        ids, types, token_places, lengths = (torch.from_numpy(array).to(device).long() for array in arrays)
        return cls(ids, types, token_places, lengths, runs)

    @property
    def mask(self) -> Tensor:
        """Where the tokens would lie if padded: texts, longest length."""
        longest = max(run.length for run in self.runs)
        return torch.arange(longest, device=self.lengths.device) < self.lengths[:, None]
