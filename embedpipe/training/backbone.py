"""The trainable encoder, and saving it so that transformers and sentence-transformers load it."""

from pathlib import Path

import torch
from torch import Tensor, nn

from embedpipe.encoder import padded
from embedpipe.encoder.batches import Batch
from embedpipe.encoder.checkpoint import POOLING_FLAGS, Checkpoint, EncoderSpec
from embedpipe.encoder.pooling import Pooling
from embedpipe.encoder.pretrained import hushed, load_model, load_tokenizer
from embedpipe.encoder.tokens import TextTokenizer, Tokens
from embedpipe.encoder.weights import check_finite
from embedpipe.files import write_json
from embedpipe.training.state import writing_tensors


class Backbone(nn.Module):
    """Tokens to pooled vectors, before any normalising: heads learn slowly from unit vectors."""

    def __init__(self, checkpoint: Checkpoint, spec: EncoderSpec) -> None:
        super().__init__()
        self._checkpoint, self._spec = checkpoint, spec
        self.tokenize = TextTokenizer(checkpoint, spec)
        self.model = load_model(checkpoint, needs_pooler=spec.pooling == "pooler")
        check_finite(self.model.state_dict(), checkpoint.folder)
        prefix_length = self.tokenize.prefix_length
        self._pool = Pooling.of(checkpoint, spec.pooling, prefix_length, padded.pooler_of(self.model))
        self.hidden_size: int = self.model.config.hidden_size
        self.width = self.hidden_size * len(self._pool.modes)

    def forward(self, tokens: Tokens) -> Tensor:
        batch = Batch.pack(tokens, torch.device(self.model.device))
        return self._pool(padded.token_states(self.model, batch), batch)

    def save(self, folder: Path) -> None:
        """A Dense module is left out: it was fitted to the old weights."""
        with hushed(), writing_tensors():
            self.model.save_pretrained(folder)
            load_tokenizer(self._checkpoint).save_pretrained(folder)
        spec, source = self._spec, self._checkpoint
        paths = {"Transformer": "", "Pooling": "1_Pooling"}
        if any(module.kind == "Normalize" for module in source.modules):
            paths["Normalize"] = "2_Normalize"
        modules = [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (kind, path) in enumerate(paths.items())
        ]
        modes = ["cls"] if spec.pooling == "pooler" else self._pool.modes  # that library has no pooler mode
        pooling = {
            "word_embedding_dimension": self.hidden_size,
            **{flag: mode in modes for mode, flag in POOLING_FLAGS.items()},
            "include_prompt": source.pooling_config.get("include_prompt", True),
        }
        lower_case = source.sentence_config.get("do_lower_case", False)
        prompts = {"prompts": {"text": spec.prefix}, "default_prompt_name": "text"} if spec.prefix else {}
        for name, content in {
            "modules.json": modules,
            "1_Pooling/config.json": pooling,
            "sentence_bert_config.json": {"max_seq_length": spec.max_length, "do_lower_case": lower_case},
            "config_sentence_transformers.json": prompts,
        }.items():
            write_json(folder / name, content)
