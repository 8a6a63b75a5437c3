"""Writing text with a language model, such as GPT-2 or T5."""

from collections.abc import Sequence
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
from embedpipe.encoder.pretrained import hushed, load_tokenizer, load_whole
from embedpipe.errors import InputError
from embedpipe.reporting import Advance
from embedpipe.toolbox.strategies import Strategy

_SEQUENCES_AT_ONCE, _TOKENS_AT_ONCE, _TOKENS_SHOWN = 32, 8192, 10
_TOKEN_IDS = "bos_token_id", "eos_token_id", "decoder_start_token_id"


def cut(strategy: Strategy, logits: Tensor) -> Tensor:
    """The logits of the next token, as the strategy leaves them."""
    if strategy.name == "temperature":  # from the largest down, so that a tiny one cannot overflow
        return ((logits - logits.amax(-1, keepdim=True)).double() / strategy.value).float()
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
    def __init__(self, folder: Path, name: str, device: torch.device) -> None:
        checkpoint = Checkpoint(folder)
        check_can_write(checkpoint.config, name)
        self._has_encoder = checkpoint.config.get(
            "is_encoder_decoder", "t5" in checkpoint.config["model_type"]
        )
        kind = AutoModelForSeq2SeqLM if self._has_encoder else AutoModelForCausalLM
        self._model, self._tokenizer = (
            load_whole(kind, checkpoint).to(device),
            load_tokenizer(checkpoint.transformer),
        )
        self._tokenizer.padding_side = "right" if self._has_encoder else "left"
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
        return self._limit - max_tokens * (not self._has_encoder)

    def write(
        self,
        prompts: Sequence[str],
        strategy: Strategy,
        max_tokens: int,
        seed: int,
        advance: Advance = lambda prompts: None,
    ) -> list[str]:
        """What follows each prompt."""
        lengths, texts = self._checked_lengths(prompts, max_tokens), [""] * len(prompts)
        beams = int(strategy.value) if strategy.name == "beam" else 1
        settings: dict[str, Any] = {
            "max_new_tokens": max_tokens,
            "num_beams": beams,
            "do_sample": strategy.draws,
        }
        if strategy.draws:  # transformers would otherwise keep only the 50 likeliest tokens
            settings |= {"top_k": 0, "logits_processor": [lambda _, logits: cut(strategy, logits)]}
        longest_first = sorted(range(len(prompts)), key=lambda row: -lengths[row])
        with hushed(), torch.random.fork_rng(devices=[]), torch.inference_mode():
            torch.manual_seed(int(digest_value([seed, list(prompts)])[:15], 16))
            while longest_first:
                fitting = min(_SEQUENCES_AT_ONCE, _TOKENS_AT_ONCE // (lengths[longest_first[0]] + max_tokens))
                rows, longest_first = (
                    longest_first[: (size := max(fitting // beams, 1))],
                    longest_first[size:],
                )
                batch = self._batch([prompts[row] for row in rows])
                ids = self._model.generate(**batch, **settings)[
                    :, 0 if self._has_encoder else batch["input_ids"].shape[1] :
                ]
                for row, text in zip(
                    rows,
                    self._tokenizer.batch_decode(
                        ids, skip_special_tokens=True, clean_up_tokenization_spaces=False
                    ),
                    strict=True,
                ):
                    texts[row] = text
                advance(len(rows))
        return texts

    def next_tokens(self, prompt: str, strategy: Strategy) -> tuple[list[dict[str, Any]], int]:
        """The likeliest, with their chances before and after the strategy's cut; and how many it keeps."""
        self._checked_lengths([prompt], 1)
        with hushed(), torch.inference_mode():
            step = self._model.generate(
                **self._batch([prompt]),
                max_new_tokens=1,
                do_sample=False,
                output_logits=True,
                return_dict_in_generate=True,
            )
        before, after = (
            each.double().softmax(-1)[0] for each in (step.logits[0], cut(strategy, step.logits[0]))
        )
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

    def _checked_lengths(self, prompts: Sequence[str], max_tokens: int) -> list[int]:
        lengths = self.lengths(prompts)
        for prompt, length in zip(prompts, lengths, strict=True):
            if not 0 < length <= self.room(max_tokens):
                raise InputError(
                    f"The prompt {prompt[:40]!r} has {length:,} tokens. With --max-tokens {max_tokens:,} "
                    f"this model has room for 1 to {max(self.room(max_tokens), 0):,}. Change one of them."
                )
        return lengths

    def _batch(self, prompts: list[str]) -> Any:
        batch = self._tokenizer(prompts, padding=True, return_tensors="pt", return_token_type_ids=False)
        return batch.to(self._model.device)
