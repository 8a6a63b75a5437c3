"""A batch through one of transformers' own models, for an architecture outside the BERT family."""

from typing import Any

from torch import Tensor

from embedpipe.encoder.batches import Batch
from embedpipe.encoder.hardware import attention_without_cudnn


def token_states(model: Any, batch: Batch) -> Tensor:
    """The last layer's state of each real token: tokens, width."""
    inputs = {
        "input_ids": batch.pad(batch.ids, model.config.pad_token_id or 0),
        "attention_mask": batch.mask.long(),
    }
    if getattr(model.config, "type_vocab_size", 0) > 1:
        inputs["token_type_ids"] = batch.pad(batch.types)
    with attention_without_cudnn(batch.ids.device):
        return batch.unpad(model(**inputs).last_hidden_state)


def pooler_of(model: Any) -> Any:
    """The model's pooler, as a function of first-token states."""
    return lambda first: model.pooler(first[:, None])
