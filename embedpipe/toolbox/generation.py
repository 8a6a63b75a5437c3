"""Writing text with a language model, such as GPT-2 or T5."""

from collections.abc import Iterator, Sequence
from itertools import compress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from transformers import (
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    GenerationConfig,
    TopKLogitsWarper,
    TopPLogitsWarper,
)
from transformers.models.auto.modeling_auto import MODEL_FOR_MASKED_LM_MAPPING_NAMES

from embedpipe.digests import digest_value
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.memory import needing_memory
from embedpipe.encoder.pretrained import hushed, load_tokenizer, load_whole
from embedpipe.errors import InputError
from embedpipe.reporting import Advance
from embedpipe.toolbox.strategies import Strategy

_SEQUENCES_AT_ONCE, _TOKENS_AT_ONCE, _TOKENS_SHOWN = 32, 8192, 10
_TOKEN_IDS = "bos_token_id", "eos_token_id", "decoder_start_token_id"


def cut(strategy: Strategy, logits: Tensor) -> Tensor:
    """The logits of the next token, as the strategy leaves them."""
    if strategy.name == "temperature":  # from the largest down, so that a tiny one cannot overflow
        temperature = max(strategy.value, torch.finfo(logits.dtype).tiny)
        return (logits - logits.amax(-1, keepdim=True)) / temperature
    if strategy.name == "top-p":
        return TopPLogitsWarper(strategy.value)(None, logits)
    return TopKLogitsWarper(int(strategy.value))(None, logits)


def check_can_write(config: dict[str, Any], name: str) -> None:
    is_encoder = config["model_type"] in MODEL_FOR_MASKED_LM_MAPPING_NAMES
    if is_encoder and not (config.get("is_decoder") or config.get("is_encoder_decoder")):
        raise InputError(
            f"{name} is an encoder-only model ({config['model_type']}), which cannot write text. "
            "Choose one with a decoder, such as distilbert/distilgpt2 or google/flan-t5-small."
        )


class Writer:
    @needing_memory("load the language model")
    def __init__(self, folder: Path, name: str, device: torch.device) -> None:
        checkpoint = Checkpoint(folder)
        check_can_write(checkpoint.config, name)
        checkpoint.check_files()
        self._has_encoder = checkpoint.config.get(
            "is_encoder_decoder", "t5" in checkpoint.config["model_type"]
        )
        kind = AutoModelForSeq2SeqLM if self._has_encoder else AutoModelForCausalLM
        self._model = load_whole(kind, checkpoint).to(device)
        self._tokenizer = load_tokenizer(checkpoint.transformer)
        self._tokenizer.padding_side = "right" if self._has_encoder else "left"
        self._tokenizer.truncation_side = self._tokenizer.padding_side  # a decoder goes on from the end
        self._tokenizer.pad_token = self._tokenizer.pad_token or self._tokenizer.eos_token
        self._limit = checkpoint.most_tokens
        # A checkpoint's own settings, such as a penalty on repeats, would change what a strategy does.
        ids = {key: getattr(self._model.generation_config, key) for key in _TOKEN_IDS}
        self._model.generation_config = GenerationConfig(**ids, pad_token_id=self._tokenizer.pad_token_id)

    def lengths(self, prompts: Sequence[str]) -> list[int]:
        with hushed():
            return list(map(len, self._tokenizer(list(prompts))["input_ids"])) if prompts else []

    def room(self, max_tokens: int) -> int:
        """For a prompt's tokens."""
        if (room := self._limit - max_tokens * (not self._has_encoder)) < 1:
            raise InputError(
                f"--max-tokens {max_tokens:,} leaves no room for a prompt: this model has room for "
                f"{self._limit:,} in all. Lower it."
            )
        return room

    @needing_memory("write with this model")
    def write(
        self,
        prompts: Sequence[str],
        strategy: Strategy,
        max_tokens: int,
        seed: int,
        advance: Advance = lambda prompts: None,
    ) -> list[str]:
        """What follows each prompt. One that is too long is cut."""
        lengths, texts = self.lengths(prompts), [""] * len(prompts)
        beams = int(strategy.value) if strategy.name == "beam" else 1
        settings: dict[str, Any] = {"max_new_tokens": max_tokens, "num_beams": beams}
        if strategy.draws:  # transformers would otherwise keep only the 50 likeliest tokens
            settings |= {
                "do_sample": True,
                "top_k": 0,
                "logits_processor": [lambda _, logits: cut(strategy, logits)],
            }
        with hushed(), torch.random.fork_rng(devices=[]), torch.inference_mode():
            torch.manual_seed(int(digest_value([seed, list(prompts)])[:15], 16))
            for rows in _batches(lengths, max_tokens, beams):
                batch = self._batch([prompts[row] for row in rows], max_tokens)
                start = 0 if self._has_encoder else batch["input_ids"].shape[1]
                for row, ids in zip(rows, self._model.generate(**batch, **settings), strict=True):
                    texts[row] = self._tokenizer.decode(
                        ids[start:], skip_special_tokens=True, clean_up_tokenization_spaces=False
                    )
                advance(len(rows))
        return texts

    @needing_memory("write with this model")
    def next_tokens(self, prompt: str, strategy: Strategy) -> tuple[list[dict[str, Any]], int]:
        """The likeliest, with their chances before and after the strategy's cut; and how many it keeps."""
        with hushed(), torch.inference_mode():
            step = self._model.generate(
                **self._batch([prompt], 1),
                max_new_tokens=1,
                do_sample=False,
                output_logits=True,
                return_dict_in_generate=True,
            )
        logits = step.logits[0].cpu()  # Apple's GPU has no float64
        before, after = (each.double().softmax(-1)[0] for each in (logits, cut(strategy, logits)))
        likeliest = before.topk(min(_TOKENS_SHOWN, len(before))).indices.tolist()
        shown = [
            {
                "token": self._tokenizer.decode([token]),
                "before": float(before[token]),
                "after": float(after[token]),
            }
            for token in likeliest
        ]
        return shown, int(after.count_nonzero())

    def _batch(self, prompts: list[str], max_tokens: int) -> Any:
        cutting = {"truncation": True, "max_length": self.room(max_tokens)}
        batch = self._tokenizer(
            prompts, padding=True, return_tensors="pt", return_token_type_ids=False, **cutting
        )
        return batch.to(self._model.device)


def _batches(lengths: Sequence[int], max_tokens: int, beams: int) -> Iterator[list[int]]:
    """Rows of like length, as many as bound the memory. A prompt of no tokens is in none."""
    rows, start = sorted(compress(range(len(lengths)), lengths), key=lambda row: -lengths[row]), 0
    while start < len(rows):
        sequences = min(_SEQUENCES_AT_ONCE, _TOKENS_AT_ONCE // (lengths[rows[start]] + max_tokens))
        size = max(sequences // beams, 1)
        yield rows[start : start + size]
        start += size
