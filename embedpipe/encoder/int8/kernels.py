"""The compiled operations, behind the forward pass's `Kernels` interface."""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from embedpipe.compiled import kernel
from embedpipe.encoder.batches import Batch
from embedpipe.encoder.int8.attention import attend
from embedpipe.encoder.int8.linear import Int8Linear
from embedpipe.encoder.int8.simd import LANES, fma, load, reduce_sum, splat, store
from embedpipe.encoder.kernels import Kernels, Transform
from embedpipe.encoder.weights import LinearWeights

_NO_BIAS = np.empty((0, 0, 0), np.float32)


class Int8Kernels(Kernels):
    """Attention and layer norms fall back to torch for widths that are not a multiple of LANES."""

    def __init__(self) -> None:
        super().__init__(torch.float32)

    def linear(self, weights: LinearWeights, gelu: bool = False) -> Transform:
        return Int8Linear(weights, gelu)

    def attention(self, qkv: Tensor, batch: Batch, heads: int, bias: Tensor | None) -> Tensor:
        if qkv.shape[1] % (3 * heads * LANES):
            return super().attention(qkv, batch, heads, bias)
        bias_by_key = _NO_BIAS if bias is None else functional.pad(bias.mT, (0, LANES)).contiguous().numpy()
        return torch.from_numpy(attend(qkv.numpy(), batch.lengths.numpy(), heads, bias_by_key))

    def add_norm(self, update: Tensor, residual: Tensor, norm: LinearWeights, epsilon: float) -> Tensor:
        if update.shape[1] % LANES:
            return super().add_norm(update, residual, norm, epsilon)
        _add_norm(update.numpy(), residual.numpy(), norm.weight.numpy(), norm.bias.numpy(), epsilon)
        return update


@kernel
def _add_norm(states: Any, residual: Any, weight: Any, bias: Any, epsilon: float) -> None:
    """Overwrite `states` with the layer norm of `states + residual`."""
    width = states.shape[1]
    for start in range(0, states.size, width):
        sums = splat(0)
        for offset in range(start, start + width, LANES):
            values = load(states, offset) + load(residual, offset)
            store(states, offset, values)
            sums = sums + values
        mean = splat(reduce_sum(sums) / width)

        squares = splat(0)
        for offset in range(start, start + width, LANES):
            values = load(states, offset) - mean
            squares = fma(values, values, squares)
        scale = splat(1 / math.sqrt(reduce_sum(squares) / width + epsilon))

        for column in range(0, width, LANES):
            normalized = (load(states, start + column) - mean) * scale
            store(states, start + column, fma(normalized, load(weight, column), load(bias, column)))
