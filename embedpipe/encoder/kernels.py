"""The steps of the forward pass in plain torch, for any device and float type."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder.batches import Batch
from embedpipe.encoder.weights import Affine

Linear = Callable[[Tensor], Tensor]


class Kernels:
    """Matrix products run in `dtype`. The residual stream and its norms stay in fp32."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def linear(self, affine: Affine, gelu: bool = False) -> Linear:
        weight, bias = affine.weight.to(self.dtype), affine.bias.to(self.dtype)

        def apply(inputs: Tensor) -> Tensor:
            outputs = functional.linear(inputs.to(self.dtype), weight, bias)
            return functional.gelu(outputs) if gelu else outputs

        return apply

    def attention(self, qkv: Tensor, batch: Batch, heads: int, bias: Tensor | None) -> Tensor:
        """Attention within each text. `bias` is (heads, longest, longest)."""
        qkv = qkv.unflatten(1, (3, heads, -1))
        mixed = torch.empty_like(qkv[:, 0])
        for run in batch.runs:
            query, key, value = run.view(qkv).permute(2, 0, 3, 1, 4)  # each: texts, heads, length, size
            mask = None if bias is None else bias[None, :, : run.length, : run.length].to(qkv.dtype)
            attended = functional.scaled_dot_product_attention(query, key, value, mask)
            run.view(mixed).copy_(attended.transpose(1, 2))
        return mixed.flatten(1)

    def add_norm(self, update: Tensor, residual: Tensor, norm: Affine, epsilon: float) -> Tensor:
        """The norm of the sum. It may overwrite `update`."""
        return functional.layer_norm(residual + update, norm.weight.shape, norm.weight, norm.bias, epsilon)
