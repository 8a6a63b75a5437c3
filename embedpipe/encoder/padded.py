"""A batch through one of transformers' own models: for training, and for any other architecture."""

from typing import Any

import torch
from torch import Tensor

from embedpipe.encoder.batches import Batch


def token_states(model: Any, batch: Batch) -> Tensor:
    """The last layer's state of each real token: tokens, width."""
    mask = batch.mask

    def padded(values: Tensor, filler: int) -> Tensor:
        return torch.full_like(mask, filler, dtype=values.dtype).masked_scatter(mask, values)

    inputs = {"input_ids": padded(batch.ids, model.config.pad_token_id or 0), "attention_mask": mask.long()}
    if getattr(model.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = padded(batch.types, 0)
    return model(**inputs).last_hidden_state[mask]


def pooler_of(model: Any) -> Any:
    """The model's pooler, as a function of first-token states."""
    return lambda first: model.pooler(first[:, None])
