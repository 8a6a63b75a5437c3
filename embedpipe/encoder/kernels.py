"""The steps of the forward pass in plain torch, for any device and float type."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder.batches import Batch
from embedpipe.encoder.hardware import attention_without_cudnn
from embedpipe.encoder.weights import LinearWeights, Weights

Linear = Callable[[Tensor], Tensor]


class Kernels:
    """Matrix products run in `dtype`. The residual stream and its norms stay in fp32."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def embed(self, weights: Weights, ids: Tensor, context: Tensor) -> Tensor:
        return self.add_norm(weights.words.index_select(0, ids), context, weights.norm, weights.epsilon)

    def linear(self, affine: LinearWeights, gelu: bool = False) -> Linear:
        weight, bias = affine.weight.to(self.dtype), affine.bias.to(self.dtype)

        def apply(inputs: Tensor) -> Tensor:
            outputs = functional.linear(inputs.to(self.dtype), weight, bias)
            return functional.gelu(outputs) if gelu else outputs

        return apply

    def attention(self, qkv: Tensor, batch: Batch, heads: int, bias: Tensor | None) -> Tensor:
        """Attention within each text. `bias` is (heads, longest, longest)."""
        qkv = qkv.unflatten(1, (3, heads, -1))
        mixed = torch.empty_like(qkv[:, 0])
        for group in batch.groups:
            query, key, value = group.view(qkv).permute(2, 0, 3, 1, 4)  # each: texts, heads, length, size
            mask = None if bias is None else bias[None, :, : group.length, : group.length].to(qkv.dtype)
            attended = functional.scaled_dot_product_attention(query, key, value, mask)
            group.view(mixed).copy_(attended.transpose(1, 2))
        return mixed.flatten(1)

    def add_norm(self, update: Tensor, residual: Tensor, norm: LinearWeights, epsilon: float) -> Tensor:
        """The norm of the sum. It may overwrite `update`."""
        return functional.layer_norm(residual + update, norm.weight.shape, norm.weight, norm.bias, epsilon)


def padded_attention(
    qkv: Tensor,
    batch: Batch,
    heads: int,
    bias: Tensor | None = None,
    attend: Callable[..., Tensor] = functional.scaled_dot_product_attention,
) -> Tensor:
    """All texts in one call. Only this step sees padding, and little, as a batch's lengths are similar."""
    query, key, value = batch.pad(qkv).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    bias = qkv.new_zeros(()) if bias is None else bias.to(qkv.dtype)
    with attention_without_cudnn(qkv.device):
        mixed = attend(query, key, value, bias.masked_fill(~batch.mask[:, None, None, :], -torch.inf))
    return batch.unpad(mixed.transpose(1, 2).flatten(2))
