"""The trainable encoder, and saving it so that transformers and sentence-transformers load it."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from tokenizers import AddedToken
from torch import Tensor, nn
from torch.nn import functional

from embedpipe.encoder import padded
from embedpipe.encoder.batches import Batch
from embedpipe.encoder.checkpoint import POOLING_FLAGS, Checkpoint, EncoderSpec
from embedpipe.encoder.forward import PackedTransformer
from embedpipe.encoder.hardware import DTYPES
from embedpipe.encoder.pooling import Pooling
from embedpipe.encoder.pretrained import hushed, load_model, load_tokenizer
from embedpipe.encoder.tokens import TextTokenizer, Tokens
from embedpipe.encoder.vocabulary import BrokenWord
from embedpipe.encoder.weights import arrange, check_finite, is_bert_family
from embedpipe.files import write_json
from embedpipe.training.kernels import TrainingKernels
from embedpipe.training.state import writing_tensors


class Backbone(nn.Module):
    """It runs in `spec.precision`, over weights that stay in fp32."""

    def __init__(self, checkpoint: Checkpoint, spec: EncoderSpec) -> None:
        super().__init__()
        checkpoint.check_architecture()
        checkpoint.check_files()
        self.checkpoint, self._spec, self.dtype = checkpoint, spec, DTYPES[spec.precision]
        self.tokenize = TextTokenizer(checkpoint, spec)
        self.model = load_model(checkpoint, needs_pooler=spec.pooling == "pooler")
        check_finite(self.model.state_dict(), checkpoint.folder)
        prefix_length = self.tokenize.prefix_length
        self._pool = Pooling.of(checkpoint, spec.pooling, prefix_length, padded.pooler_of(self.model))
        self.hidden_size: int = self.model.config.hidden_size
        self.width = self.hidden_size * len(self._pool.modes)
        self._word_gradient: Tensor | None = None

    @property
    def words(self) -> Tensor:
        return self.model.get_input_embeddings().weight

    @cached_property
    def tokenizer(self) -> Any:
        """transformers' own, which knows the special tokens and is what gets saved."""
        return load_tokenizer(self.checkpoint.transformer)

    @torch.no_grad()
    def add_words(self, words: Sequence[BrokenWord]) -> None:
        """Each becomes one token, whose vector starts as the mean of its old pieces'."""
        ids_of = self.tokenizer.convert_tokens_to_ids
        means = [self.words[ids_of(word.pieces)].mean(0) for word in words]
        tokens = [AddedToken(word.word, single_word=True, lstrip=True, normalized=True) for word in words]
        self.tokenizer.add_tokens(tokens)
        self.tokenize.add(tokens)
        with hushed():
            self.model.resize_token_embeddings(max(len(self.tokenizer), len(self.words)), mean_resizing=False)
        for word, mean in zip(words, means, strict=True):
            self.words[ids_of(word.word)] = mean

    def forward(self, tokens: Tokens) -> Tensor:
        """The vectors that the saved encoder will give."""
        batch = Batch.pack(tokens, self.words.device)
        vectors = self._pool(self.token_states(batch), batch)
        return functional.normalize(vectors, dim=1) if self.checkpoint.normalizes else vectors

    def token_states(self, batch: Batch) -> Tensor:
        device = self.words.device
        if not is_bert_family(self.checkpoint):
            with torch.autocast(device.type, self.dtype, enabled=self.dtype != torch.float32):
                return padded.token_states(self.model, batch)
        if self.words.is_cpu and torch.is_grad_enabled() and self.words.grad is None:
            # A pass adds a few rows to this table. A fresh one each time would cost as much as a layer.
            if self._word_gradient is None:
                self._word_gradient = torch.empty_like(self.words)
            self.words.grad = self._word_gradient.zero_()
        weights = arrange(dict(self.model.named_parameters()), self.checkpoint, device)
        kernels = TrainingKernels(self.dtype, self.checkpoint.config, batch, drops=self.training)
        return PackedTransformer(weights, kernels)(batch)

    def save(self, folder: Path) -> None:
        """A Dense module and `truncate_dim` are left out: they suited the old weights."""
        self.tokenizer.truncation_side = "left" if self.tokenize.cuts_left else "right"
        self.tokenizer.init_kwargs["truncation_side"] = self.tokenizer.truncation_side  # what gets saved
        with hushed(), writing_tensors():
            self.model.save_pretrained(folder)
            self.tokenizer.save_pretrained(folder)
        spec, source = self._spec, self.checkpoint
        paths = {"Transformer": "", "Pooling": "1_Pooling"}
        if source.normalizes:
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
        prompts = {"prompts": {"text": spec.prefix}, "default_prompt_name": "text"} if spec.prefix else {}
        for name, content in {
            "modules.json": modules,
            "1_Pooling/config.json": pooling,
            "sentence_bert_config.json": {
                "max_seq_length": spec.max_length,
                "do_lower_case": source.lowercases,
            },
            "config_sentence_transformers.json": prompts,
        }.items():
            write_json(folder / name, content)
