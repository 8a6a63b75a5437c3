"""Dropout in an encoder. On a CPU, torch spends a tenth of a training step on drawing its masks."""

from functools import cached_property
from math import prod
from zlib import crc32

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder.batches import Batch


class Dropout:
    """On a CPU, a text's masks follow from its tokens and the step's seed, whichever process it goes to."""

    def __init__(self, batch: Batch) -> None:
        self._batch = batch

    def of_states(self, states: Tensor, share: float) -> Tensor:
        """`states` is (tokens, width)."""
        if not (states.is_cpu and share):
            return functional.dropout(states, share)
        bits = [_bits(stream, length, states.shape[1]) for stream, length in self._texts]
        return _dropped(states, np.concatenate(bits), share)

    def of_attention(self, weights: Tensor, share: float) -> Tensor:
        """`weights` is (texts, heads, longest, longest), on a CPU."""
        bits = np.zeros(weights.shape, np.uint16)
        for own, (stream, length) in zip(bits, self._texts, strict=True):
            own[:, :length, :length] = _bits(stream, len(own), length, length)
        return _dropped(weights, bits, share)

    @cached_property
    def _texts(self) -> list[tuple[np.random.SFC64, int]]:
        texts = self._batch.ids.split(self._batch.lengths.tolist())
        return [
            (np.random.SFC64([torch.initial_seed(), crc32(ids.numpy().tobytes())]), len(ids)) for ids in texts
        ]


def _bits(stream: np.random.SFC64, *shape: int) -> NDArray[np.uint16]:
    count = prod(shape)
    return stream.random_raw(count // 4 + 1).view(np.uint16)[:count].reshape(shape)


def _dropped(values: Tensor, bits: NDArray[np.uint16], share: float) -> Tensor:
    return values * torch.from_numpy((bits >= round(share * 2**16)) * np.float32(1 / (1 - share)))
