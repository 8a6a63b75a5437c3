"""The steps of the padding-free forward pass, with dropout and gradients."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder.batches import Batch
from embedpipe.encoder.kernels import Kernels, padded_attention
from embedpipe.encoder.weights import LinearWeights, Weights
from embedpipe.training.dropout import Dropout


class TrainingKernels(Kernels):
    def __init__(self, dtype: torch.dtype, config: Mapping[str, Any], batch: Batch, drops: bool) -> None:
        super().__init__(dtype)
        self._dropout = Dropout(batch)
        self._state_dropout = drops * config.get("hidden_dropout_prob", config.get("dropout", 0.1))
        self._attention_dropout = drops * config.get(
            "attention_probs_dropout_prob", config.get("attention_dropout", 0.1)
        )

    def embed(self, weights: Weights, ids: Tensor, context: Tensor) -> Tensor:
        words = functional.embedding(ids, weights.words, sparse=ids.is_cpu)
        return self._dropout.of_states(
            super().add_norm(words, context, weights.norm, weights.epsilon), self._state_dropout
        )

    def attention(self, qkv: Tensor, batch: Batch, heads: int, bias: Tensor | None) -> Tensor:
        return padded_attention(qkv.float() if qkv.is_cpu else qkv, batch, heads, bias, self._attend)

    def add_norm(self, update: Tensor, residual: Tensor, norm: LinearWeights, epsilon: float) -> Tensor:
        return super().add_norm(self._dropout.of_states(update, self._state_dropout), residual, norm, epsilon)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        if not (query.is_cpu and self._attention_dropout):  # the CPU's fused attention has no dropout
            return functional.scaled_dot_product_attention(query, key, value, bias, self._attention_dropout)
        scores = torch.add(bias, query @ key.mT, alpha=query.shape[-1] ** -0.5)
        return self._dropout.of_attention(scores.softmax(-1), self._attention_dropout) @ value
