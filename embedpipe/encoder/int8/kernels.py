"""The compiled steps, behind the forward pass's interface. Unusual widths go through torch."""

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
from embedpipe.encoder.int8.simd import LANES, fma, load, splat, store, total
from embedpipe.encoder.kernels import Kernels, Linear
from embedpipe.encoder.weights import LinearWeights

_NO_BIAS = np.empty((0, 0, 0), np.float32)


class Int8Kernels(Kernels):
    def __init__(self) -> None:
        super().__init__(torch.float32)

    def linear(self, affine: LinearWeights, gelu: bool = False) -> Linear:
        return Int8Linear(affine, gelu)

    def attention(self, qkv: Tensor, batch: Batch, heads: int, bias: Tensor | None) -> Tensor:
        if qkv.shape[1] % (3 * heads * LANES):
            return super().attention(qkv, batch, heads, bias)
        by_key = _NO_BIAS if bias is None else functional.pad(bias.mT, (0, LANES)).contiguous().numpy()
        return torch.from_numpy(attend(qkv.numpy(), batch.lengths.numpy(), heads, by_key))

    def add_norm(self, update: Tensor, residual: Tensor, norm: LinearWeights, epsilon: float) -> Tensor:
        if update.shape[1] % LANES:
            return super().add_norm(update, residual, norm, epsilon)
        _add_norm(update.numpy(), residual.numpy(), norm.weight.numpy(), norm.bias.numpy(), epsilon)
        return update


@kernel
def _add_norm(states: Any, residual: Any, weight: Any, bias: Any, epsilon: float) -> None:
    width = states.shape[1]
    for start in range(0, states.size, width):
        sums = squares = splat(0)
        for at in range(start, start + width, LANES):
            values = load(states, at) + load(residual, at)
            store(states, at, values)
            sums = sums + values
        mean = splat(total(sums) / width)
        for at in range(start, start + width, LANES):
            values = load(states, at) - mean
            squares = fma(values, values, squares)
        scale = splat(1 / math.sqrt(total(squares) / width + epsilon))
        for at in range(0, width, LANES):
            normal = (load(states, start + at) - mean) * scale
            store(states, start + at, fma(normal, load(weight, at), load(bias, at)))
