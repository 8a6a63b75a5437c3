"""The kernels of a CUDA card. A launch costs more than a short text does, so each takes a whole batch."""

from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor

from embedpipe.encoder.batches import Batch
from embedpipe.encoder.kernels import Kernels, padded_attention
from embedpipe.encoder.memory import is_out_of_memory
from embedpipe.encoder.tokens import Tokens


class GpuKernels(Kernels):
    def attention(self, qkv: Tensor, batch: Batch, heads: int, bias: Tensor | None) -> Tensor:
        if bias is None and flash_agrees(qkv.dtype, qkv.device, qkv.shape[1] // 3, heads):
            return flash_attention(qkv, batch, heads)
        return padded_attention(qkv, batch, heads, bias)


def flash_attention(qkv: Tensor, batch: Batch, heads: int) -> Tensor:
    """It needs half precision and a card from 2020 or later, and takes no bias and no dropout."""
    from torch.nn.attention.varlen import varlen_attn

    query, key, value = qkv.unflatten(1, (3, heads, -1)).unbind(1)
    mixed: Any = varlen_attn(query, key, value, batch.starts, batch.starts, batch.longest, batch.longest)
    return mixed.flatten(1)


@cache
@torch.no_grad()
def flash_agrees(dtype: torch.dtype, device: torch.device, width: int, heads: int) -> bool:
    """Whether it runs here, and gives what padded attention does."""
    lengths = np.array([5, 3, 3])
    ids = np.zeros(lengths.sum(), np.int32)
    batch = Batch.pack(Tokens(ids, ids, lengths, lengths < 0), device)
    qkv = torch.linspace(0, 1000, len(ids) * 3 * width, device=device).sin().view(-1, 3 * width).to(dtype)
    try:
        return torch.allclose(
            flash_attention(qkv, batch, heads), padded_attention(qkv, batch, heads), atol=0.03
        )
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        return False
