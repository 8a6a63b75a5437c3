"""The padding-free forward pass of the BERT family."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder.batches import Batch
from embedpipe.encoder.kernels import Kernels, Linear
from embedpipe.encoder.weights import LinearWeights, Weights


@dataclass(frozen=True)
class _Layer:
    qkv: Linear
    attention_out: Linear
    attention_norm: LinearWeights
    up: Linear
    down: Linear
    out_norm: LinearWeights


class PackedTransformer:
    def __init__(self, weights: Weights, kernels: Kernels) -> None:
        self._kernels = kernels
        self._weights = replace(weights, layers=[])  # the kernels keep their own form of the layers
        self._layers = [
            _Layer(
                qkv=kernels.linear(layer.qkv),
                attention_out=kernels.linear(layer.attention_out),
                attention_norm=layer.attention_norm,
                up=kernels.linear(layer.up, gelu=True),
                down=kernels.linear(layer.down),
                out_norm=layer.out_norm,
            )
            for layer in weights.layers
        ]

    def __call__(self, batch: Batch) -> Tensor:
        """The last layer's state of each token: tokens, width."""
        kernels, weights = self._kernels, self._weights
        bias = self._attention_bias(batch)
        states = kernels.embed(weights, batch.ids, self._context(batch))
        for layer in self._layers:
            attended = kernels.attention(layer.qkv(states), batch, weights.heads, bias)
            states = kernels.add_norm(
                layer.attention_out(attended), states, layer.attention_norm, weights.epsilon
            )
            states = kernels.add_norm(layer.down(layer.up(states)), states, layer.out_norm, weights.epsilon)
        return states

    def _context(self, batch: Batch) -> Tensor:
        """The embedding of each token's place, and of the side of a pair that it is on."""
        context, types = functional.embedding(batch.places, self._weights.positions), self._weights.types
        if types is None:
            return context
        return context.add_(types if len(types) == 1 else functional.embedding(batch.types, types))

    def _attention_bias(self, batch: Batch) -> Tensor | None:
        """MPNet's bias by distance: exact up to 8 tokens, then logarithmic up to 128, on each side."""
        if (table := self._weights.distance_bias) is None:
            return None
        place = torch.arange(batch.longest, device=table.device)
        ahead = place[None, :] - place[:, None]
        distance = ahead.abs()
        far = 8 + (torch.log(distance.clamp(min=8) / 8) / math.log(128 / 8) * 8).long()
        bucket = torch.where(distance < 8, distance, far.clamp(max=15)) + 16 * (ahead > 0)
        return table[bucket].permute(2, 0, 1).contiguous()
