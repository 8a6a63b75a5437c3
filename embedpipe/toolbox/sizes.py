"""A transformer's parameters, memory and arithmetic, from its config alone."""

import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import AutoConfig, AutoModel

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.pretrained import hushed
from embedpipe.errors import InputError, first_line

_PARTS_BY_NAME = {
    "attention": re.compile("attention|attn", re.IGNORECASE),
    "feed_forward": re.compile(r"mlp|ffn|intermediate|DenseReluDense|\.output\.|\.fc\d"),
}
_BYTES = {"fp32": 4, "half": 2, "int8": 1}
_TRAINING_BYTES = 16  # a weight, its gradient and Adam's two moments, all in fp32


@dataclass(frozen=True)
class Size:
    parts: dict[str, int]
    layers: int
    width: int
    heads: int
    vocabulary: int

    @classmethod
    def of(cls, folder: Path) -> "Size":
        """The model is built on torch's meta device, where a weight has a shape and no memory."""
        checkpoint = Checkpoint(folder)
        try:
            with hushed(), torch.device("meta"):
                config = AutoConfig.from_pretrained(checkpoint.transformer, trust_remote_code=False)
                model = AutoModel.from_config(config, trust_remote_code=False)
            parts, words = Counter[str](), model.get_input_embeddings().weight
            shape = config.hidden_size, config.num_attention_heads, len(words)
        except Exception as error:  # each architecture has errors of its own
            cause = first_line(error)
            raise InputError(
                f"{folder / 'config.json'} is not that of a text model that transformers knows ({cause})."
            ) from error
        for name, weight in model.named_parameters():
            owner = model.get_submodule(name.rpartition(".")[0])
            if weight is words or not name.endswith("embed_tokens.weight"):  # T5's stacks share one table
                parts[_part(name, owner)] += weight.numel()
        if checkpoint.config.get("tie_word_embeddings") is False:
            parts["output"] += words.numel()
        decoder_layers = getattr(config, "num_decoder_layers", getattr(config, "decoder_layers", 0))
        return cls(dict(parts.most_common()), config.num_hidden_layers + decoder_layers, *shape)

    @property
    def parameters(self) -> int:
        return sum(self.parts.values())

    def flops_a_token(self, length: float) -> float:
        """Of one forward pass, in a text of this many tokens. Looking up an embedding costs none."""
        return 2 * (self.parameters - self.parts["embeddings"]) + 4 * self.layers * self.width * length

    def memory(self, batch_size: int, length: int) -> dict[str, int]:
        """Bytes. A layer's activations in half precision are as Korthikanti et al. (2022) count them."""
        layer = batch_size * length * (34 * self.width + 5 * self.heads * length)
        inference = {
            f"inference_{name}": size * self.parameters + layer * max(size, 2) // 2
            for name, size in _BYTES.items()
        }
        return inference | {"training": _TRAINING_BYTES * self.parameters + self.layers * layer}


def _part(name: str, owner: Any) -> str:
    if isinstance(owner, torch.nn.Embedding):
        return "embeddings"
    if "Norm" in type(owner).__name__:
        return "norms"
    return next(
        (part for part, pattern in _PARTS_BY_NAME.items() if pattern.search(name)),
        "pooler" if "pooler" in name else "other",
    )
