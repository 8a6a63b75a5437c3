"""Grouping texts of similar length into batches, and laying out their tokens for a forward pass."""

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
from embedpipe.encoder.tokens import Tokens, positions_in_runs


def batches_by_length(lengths: NDArray[np.int64], max_tokens: int) -> Iterator[NDArray[np.int64]]:
    """Yield batches of text indices, longest texts first.

    A batch has at most `max_tokens` tokens even when padded, unless it is a single text.
    """
    order = np.argsort(-lengths, kind="stable")
    start = 0
    while start < len(order):
        size = max(1, max_tokens // lengths[order[start]])
        yield order[start : start + size]
        start += size


@dataclass(frozen=True)
class LengthGroup:
    """Consecutive texts of the same length. Their tokens form a dense block that needs no mask."""

    tokens: slice
    length: int

    def view(self, values: Tensor) -> Tensor:
        """Return the group's part of the batch's `values`, as a view of shape (texts, length, ...)."""
        return values[self.tokens].unflatten(0, (-1, self.length))


@dataclass(frozen=True)
class Batch:
    """The tokens of several texts on a device, concatenated without padding."""

    ids: Tensor
    types: Tensor  # token type ids, which tell the two texts of a pair apart
    text_indices: Tensor  # the text that each token belongs to
    positions: Tensor  # each token's position in its text
    lengths: Tensor
    max_length: int

    @classmethod
    def pack(cls, tokens: Tokens, device: torch.device) -> "Batch":
        """Move `tokens` to `device` in a single copy."""
        arrays: list[NDArray[np.integer]] = [
            tokens.ids,
            tokens.types,
            np.repeat(np.arange(len(tokens)), tokens.lengths),
            positions_in_runs(tokens.lengths),
            tokens.lengths,
        ]
        packed = to_device(np.concatenate(arrays), device)
        ids, types, text_indices, positions, lengths = packed.split([len(array) for array in arrays])
        return cls(ids, types, text_indices, positions, lengths, int(tokens.lengths.max()))

    @cached_property
    def groups(self) -> list[LengthGroup]:
        groups = []
        start = 0
        for length, texts in groupby(self.lengths.tolist()):
            end = start + length * len(list(texts))
            groups.append(LengthGroup(slice(start, end), length))
            start = end
        return groups

    @cached_property
    def offsets(self) -> Tensor:
        """The index of each text's first token, followed by the total number of tokens."""
        return functional.pad(self.lengths.cumsum(0, dtype=torch.int32), (1, 0))

    @cached_property
    def mask(self) -> Tensor:
        """The attention mask of the padded batch, of shape (texts, max_length)."""
        return torch.arange(self.max_length, device=self.lengths.device) < self.lengths[:, None]

    @cached_property
    def _padded_indices(self) -> Tensor:
        """Each token's index in the flattened mask. Indexing with the mask itself would wait for the GPU."""
        return self.text_indices * self.max_length + self.positions

    def pad(self, values: Tensor, fill_value: int = 0) -> Tensor:
        """Reshape (tokens, ...) to (texts, max_length, ...)."""
        padded = values.new_full((len(self.lengths) * self.max_length, *values.shape[1:]), fill_value)
        return padded.index_copy_(0, self._padded_indices, values).unflatten(0, (-1, self.max_length))

    def unpad(self, padded: Tensor) -> Tensor:
        """Reshape (texts, max_length, ...) to (tokens, ...)."""
        return padded.flatten(0, 1).index_select(0, self._padded_indices)
