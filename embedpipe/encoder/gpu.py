"""The kernels of a CUDA card. Each fast step is tried once against the plain one, and kept if it agrees."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder.batches import Batch
from embedpipe.encoder.kernels import Kernels, padded_attention
from embedpipe.encoder.tokens import Tokens
from embedpipe.encoder.weights import Affine


class GpuKernels(Kernels):
    """A kernel launch costs more than a short text does, so each step takes the whole batch at once."""

    def __init__(self, dtype: torch.dtype, device: torch.device, width: int, heads: int) -> None:
        super().__init__(dtype)
        lengths = np.array([5, 3, 3])
        nothing = np.zeros(lengths.sum(), np.int32)
        batch = Batch.pack(Tokens(nothing, nothing, lengths, lengths < 0), device)
        sample = torch.linspace(0, 1000, len(nothing) * 3 * width, device=device).sin().view(-1, 3 * width)
        self.uses_flash = _agrees(flash_attention, padded_attention, sample.to(dtype), batch, heads)
        update, residual, _ = (part.contiguous() for part in sample.chunk(3, dim=1))
        norm = update.to(dtype), residual, residual[0].clone(), residual[1].clone(), 1e-12
        self._add_norm = _fused_add_norm() if _agrees(_fused_add_norm(), _add_norm, *norm) else _add_norm

    def attention(self, qkv: Tensor, batch: Batch, heads: int, bias: Tensor | None) -> Tensor:
        if self.uses_flash and bias is None:
            return flash_attention(qkv, batch, heads)
        return padded_attention(qkv, batch, heads, bias)

    def add_norm(self, update: Tensor, residual: Tensor, norm: Affine, epsilon: float) -> Tensor:
        return self._add_norm(update, residual, norm.weight, norm.bias, epsilon)


def flash_attention(qkv: Tensor, batch: Batch, heads: int) -> Tensor:
    """It needs half precision and a card from 2020 or later."""
    from torch.nn.attention.varlen import varlen_attn

    query, key, value = qkv.unflatten(1, (3, heads, -1)).unbind(1)
    mixed: Any = varlen_attn(query, key, value, batch.starts, batch.starts, batch.longest, batch.longest)
    return mixed.flatten(1)


def _add_norm(update: Tensor, residual: Tensor, weight: Tensor, bias: Tensor, epsilon: float) -> Tensor:
    return functional.layer_norm(residual + update, weight.shape, weight, bias, epsilon)


@cache
def _fused_add_norm() -> Callable[..., Tensor]:
    return torch.compile(_add_norm, dynamic=True)


@torch.inference_mode()
def _agrees(fast: Callable[..., Tensor], plain: Callable[..., Tensor], *arguments: Any) -> bool:
    try:
        return torch.allclose(fast(*arguments), plain(*arguments), atol=0.03)
    except Exception:  # no Triton, no C compiler, an older card: each has an error of its own
        return False
