"""The operations of the forward pass in plain torch, for any device and float type."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder.batches import Batch
from embedpipe.encoder.hardware import attention_without_cudnn
from embedpipe.encoder.weights import LinearWeights, ModelWeights

Transform = Callable[[Tensor], Tensor]  # a layer that is bound to its weights


class Kernels:
    """Matrix products run in `dtype`. The residual stream and its layer norms stay in fp32.

    Subclasses replace some of the operations, for a GPU, for int8 or for training.
    """

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype

    def embed(self, weights: ModelWeights, ids: Tensor, position_embeddings: Tensor) -> Tensor:
        """Return the input of the first layer, of shape (tokens, width)."""
        word_embeddings = weights.word_embeddings.index_select(0, ids)
        return self.add_norm(word_embeddings, position_embeddings, weights.embedding_norm, weights.epsilon)

    def linear(self, weights: LinearWeights, gelu: bool = False) -> Transform:
        """Return a linear layer, optionally followed by GELU."""
        weight = weights.weight.to(self.dtype)
        bias = weights.bias.to(self.dtype)

        def apply(inputs: Tensor) -> Tensor:
            outputs = functional.linear(inputs.to(self.dtype), weight, bias)
            return functional.gelu(outputs) if gelu else outputs

        return apply

    def attention(self, qkv: Tensor, batch: Batch, heads: int, bias: Tensor | None) -> Tensor:
        """Attend within each text. `qkv` is (tokens, 3 * width), and `bias` is (heads, queries, keys)."""
        qkv = qkv.unflatten(1, (3, heads, -1))
        outputs = torch.empty_like(qkv[:, 0])
        for group in batch.groups:
            query, key, value = group.view(qkv).permute(2, 0, 3, 1, 4)  # (texts, heads, length, head size)
            mask = None if bias is None else bias[None, :, : group.length, : group.length].to(qkv.dtype)
            attended = functional.scaled_dot_product_attention(query, key, value, mask)
            group.view(outputs).copy_(attended.transpose(1, 2))
        return outputs.flatten(1)

    def add_norm(self, update: Tensor, residual: Tensor, norm: LinearWeights, epsilon: float) -> Tensor:
        """Return the layer norm of `residual + update`. A subclass may overwrite `update`."""
        return functional.layer_norm(residual + update, norm.weight.shape, norm.weight, norm.bias, epsilon)


def padded_attention(
    qkv: Tensor,
    batch: Batch,
    heads: int,
    bias: Tensor | None = None,
    attend: Callable[..., Tensor] = functional.scaled_dot_product_attention,
) -> Tensor:
    """Attend within all texts in one call, by padding them to the same length.

    No other operation sees the padding. There is little of it, because a batch's texts have similar lengths.
    """
    query, key, value = batch.pad(qkv).unflatten(2, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    bias = qkv.new_zeros(()) if bias is None else bias.to(qkv.dtype)
    mask = bias.masked_fill(~batch.mask[:, None, None, :], -torch.inf)
    with attention_without_cudnn(qkv.device):
        attended = attend(query, key, value, mask)
    return batch.unpad(attended.transpose(1, 2).flatten(2))
