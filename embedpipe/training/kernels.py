"""The operations of the encoder's forward pass as training needs them, with dropout and gradients."""

import torch
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder.batches import Batch
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.kernels import Kernels, padded_attention
from embedpipe.encoder.weights import LinearWeights, ModelWeights
from embedpipe.training.dropout import Dropout


class TrainingKernels(Kernels):
    """Kernels for one batch, with the dropout rates of the checkpoint's config. Only attention is padded."""

    def __init__(self, dtype: torch.dtype, checkpoint: Checkpoint, batch: Batch, use_dropout: bool) -> None:
        super().__init__(dtype)
        self._dropout = Dropout(batch)
        self._hidden_rate = 0.0
        self._attention_rate = 0.0
        if use_dropout:
            config = checkpoint.config  # each setting has one name in BERT, and another in DistilBERT
            self._hidden_rate = config.get("hidden_dropout_prob", config.get("dropout", 0.1))
            self._attention_rate = config.get(
                "attention_probs_dropout_prob", config.get("attention_dropout", 0.1)
            )

    def embed(self, weights: ModelWeights, ids: Tensor, position_embeddings: Tensor) -> Tensor:
        embeddings = functional.embedding(ids, weights.word_embeddings, sparse=ids.is_cpu)
        states = super().add_norm(embeddings, position_embeddings, weights.embedding_norm, weights.epsilon)
        return self._dropout.on_states(states, self._hidden_rate)

    def attention(self, qkv: Tensor, batch: Batch, heads: int, bias: Tensor | None) -> Tensor:
        return padded_attention(qkv.float() if qkv.is_cpu else qkv, batch, heads, bias, self._attend)

    def add_norm(self, update: Tensor, residual: Tensor, norm: LinearWeights, epsilon: float) -> Tensor:
        return super().add_norm(self._dropout.on_states(update, self._hidden_rate), residual, norm, epsilon)

    def _attend(self, query: Tensor, key: Tensor, value: Tensor, bias: Tensor) -> Tensor:
        if query.is_cpu and self._attention_rate:  # fused attention has no dropout on a CPU
            scores = torch.add(bias, query @ key.mT, alpha=query.shape[-1] ** -0.5)
            return self._dropout.on_attention(scores.softmax(-1), self._attention_rate) @ value
        return functional.scaled_dot_product_attention(query, key, value, bias, self._attention_rate)
