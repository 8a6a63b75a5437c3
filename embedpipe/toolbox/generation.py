"""Generating text with a language model, such as GPT-2 or T5."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    BatchEncoding,
    GenerationConfig,
    TopKLogitsWarper,
    TopPLogitsWarper,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from embedpipe.digests import digest_value
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.memory import reporting_out_of_memory
from embedpipe.encoder.pretrained import load_pretrained, load_tokenizer, quiet_transformers
from embedpipe.errors import InputError
from embedpipe.reporting import Advance
from embedpipe.toolbox.strategies import Strategy

_MAX_BATCH_SEQUENCES = 32
_MAX_BATCH_TOKENS = 8192
_SHOWN_TOKENS = 10
_SPECIAL_TOKEN_KEYS = "bos_token_id", "eos_token_id", "decoder_start_token_id"


@dataclass(frozen=True)
class NextToken:
    """A possible next token, with its probability before and after the strategy is applied."""

    token: str
    before: float
    after: float


def apply_strategy(strategy: Strategy, logits: Tensor) -> Tensor:
    """Return the next token's logits after the strategy has scaled or filtered them."""
    if strategy.name == "temperature":
        temperature = max(strategy.value, torch.finfo(logits.dtype).tiny)
        # Subtracting the maximum keeps a tiny temperature from overflowing.
        return (logits - logits.amax(-1, keepdim=True)) / temperature
    if strategy.name == "top-p":
        return TopPLogitsWarper(strategy.value)(None, logits)
    return TopKLogitsWarper(int(strategy.value))(None, logits)


def check_can_write(config: dict[str, Any], name: str) -> None:
    """Refuse a model that has no decoder."""
    is_encoder = config["model_type"] in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if is_encoder and not (config.get("is_decoder") or config.get("is_encoder_decoder")):
        raise InputError(
            f"{name} is an encoder-only model ({config['model_type']}), which cannot generate text. "
            "Choose one with a decoder, such as distilbert/distilgpt2 or google/flan-t5-small."
        )


class Writer:
    """A loaded language model, either decoder-only or encoder-decoder."""

    @reporting_out_of_memory("load the language model")
    def __init__(self, folder: Path, name: str, device: torch.device) -> None:
        checkpoint = Checkpoint(folder)
        check_can_write(checkpoint.config, name)
        checkpoint.check_files()
        self._has_encoder = checkpoint.config.get(
            "is_encoder_decoder", "t5" in checkpoint.config["model_type"]
        )
        model_class = AutoModelForSeq2SeqLM if self._has_encoder else AutoModelForCausalLM
        self._model = load_pretrained(model_class, checkpoint).to(device)
        self._tokenizer = load_tokenizer(checkpoint.transformer)
        self._tokenizer.padding_side = "right" if self._has_encoder else "left"
        self._tokenizer.truncation_side = self._tokenizer.padding_side  # a decoder continues the end
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._context_length = checkpoint.max_tokens
        # A checkpoint's own settings, such as a repetition penalty, would change what a strategy does.
        ids = {key: getattr(self._model.generation_config, key) for key in _SPECIAL_TOKEN_KEYS}
        self._model.generation_config = GenerationConfig(**ids, pad_token_id=self._tokenizer.pad_token_id)

    def lengths(self, prompts: Sequence[str]) -> list[int]:
        """Return the number of tokens in each prompt."""
        if not prompts:
            return []
        with quiet_transformers():
            return [len(ids) for ids in self._tokenizer(list(prompts))["input_ids"]]

    def room(self, max_tokens: int) -> int:
        """Return the maximum length of a prompt, if up to `max_tokens` are generated after it."""
        room = self._context_length if self._has_encoder else self._context_length - max_tokens
        if room < 1:
            raise InputError(
                f"--max-tokens {max_tokens:,} leaves no room for a prompt: this model has room for "
                f"{self._context_length:,} tokens in total. Lower it."
            )
        return room

    @reporting_out_of_memory("write with this model")
    def write(
        self,
        prompts: Sequence[str],
        strategy: Strategy,
        max_tokens: int,
        seed: int,
        advance: Advance = lambda prompts: None,
    ) -> list[str]:
        """Return the generated text for each prompt. A prompt that is too long is truncated."""
        texts = [""] * len(prompts)
        beams = int(strategy.value) if strategy.name == "beam" else 1
        settings: dict[str, object] = {"max_new_tokens": max_tokens, "num_beams": beams}
        if strategy.is_sampling:
            settings["do_sample"] = True
            settings["top_k"] = 0  # transformers would otherwise keep only the 50 most likely tokens
            settings["logits_processor"] = [lambda _, logits: apply_strategy(strategy, logits)]
        with quiet_transformers(), torch.random.fork_rng(devices=[]), torch.inference_mode():
            torch.manual_seed(int(digest_value([seed, list(prompts)])[:15], 16))
            for rows in _batches(self.lengths(prompts), max_tokens, beams):
                batch = self._tokenize([prompts[row] for row in rows], max_tokens)
                start = 0 if self._has_encoder else batch["input_ids"].shape[1]
                for row, ids in zip(rows, self._model.generate(**batch, **settings), strict=True):
                    texts[row] = self._tokenizer.decode(
                        ids[start:], skip_special_tokens=True, clean_up_tokenization_spaces=False
                    )
                advance(len(rows))
        return texts

    @reporting_out_of_memory("write with this model")
    def next_tokens(self, prompt: str, strategy: Strategy) -> tuple[list[NextToken], int]:
        """Return the most likely next tokens, and the number of tokens that the strategy keeps."""
        with quiet_transformers(), torch.inference_mode():
            step = self._model.generate(
                **self._tokenize([prompt], 1),
                max_new_tokens=1,
                do_sample=False,
                output_logits=True,
                return_dict_in_generate=True,
            )
        logits = step.logits[0].cpu()  # Apple's GPU has no float64
        before = logits.double().softmax(-1)[0]
        after = apply_strategy(strategy, logits).double().softmax(-1)[0]
        most_likely = [
            NextToken(self._tokenizer.decode([token]), float(before[token]), float(after[token]))
            for token in before.topk(min(_SHOWN_TOKENS, len(before))).indices.tolist()
        ]
        return most_likely, int(after.count_nonzero())

    def _tokenize(self, prompts: list[str], max_tokens: int) -> BatchEncoding:
        batch = self._tokenizer(
            prompts,
            padding=True,
            truncation=True,
            max_length=self.room(max_tokens),
            return_tensors="pt",
            return_token_type_ids=False,
        )
        return batch.to(self._model.device)


def _batches(lengths: Sequence[int], max_tokens: int, beams: int) -> Iterator[list[int]]:
    """Yield batches of rows of similar length, small enough to bound memory. Empty prompts are skipped."""
    rows = [row for row, length in enumerate(lengths) if length]
    rows.sort(key=lambda row: -lengths[row])
    start = 0
    while start < len(rows):
        sequences = min(_MAX_BATCH_SEQUENCES, _MAX_BATCH_TOKENS // (lengths[rows[start]] + max_tokens))
        batch_size = max(sequences // beams, 1)
        yield rows[start : start + batch_size]
        start += batch_size
