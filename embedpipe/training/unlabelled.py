"""BERT's own tasks, for text without labels: masked tokens and the next sentence."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from embedpipe.encoder.batches import Batch
from embedpipe.encoder.hardware import to_device
from embedpipe.encoder.tokens import Tokens
from embedpipe.encoder.weights import read_transformer
from embedpipe.errors import InputError
from embedpipe.training.backbone import Backbone
from embedpipe.training.objective import Examples, Objective

# Where checkpoints keep the head of their pretraining: its linear layer, its norm and its bias.
_PRETRAINED_HEADS = (
    ("cls.predictions.transform.dense", "cls.predictions.transform.LayerNorm", "cls.predictions.bias"),
    ("lm_head.dense", "lm_head.layer_norm", "lm_head.bias"),
    ("vocab_transform", "vocab_layer_norm", "vocab_projector.bias"),
)
_SENTENCE_END = re.compile(r"(?<=[.!?])\s+(?=[^\s.!?])|(?<=。)(?=\S)")


class MaskedTokens(Objective):
    metric = "accuracy"

    def __init__(self, rows: tuple[Examples, Examples], backbone: Backbone, share: float) -> None:
        super().__init__("masked_tokens", *rows)
        tokenizer, (vocabulary, width) = backbone.tokenizer, backbone.words.shape
        if tokenizer.mask_token_id is None:
            raise InputError(
                f"The encoder in {backbone.checkpoint.folder} has no mask token. Remove its adapt table."
            )
        self._share, self._mask, self._special = share, tokenizer.mask_token_id, tokenizer.all_special_ids
        self._ordinary = np.setdiff1d(np.arange(len(tokenizer)), self._special)
        self.dense, self.norm = nn.Linear(backbone.hidden_size, width), nn.LayerNorm(width)
        counts = np.bincount(self._tokens(self.fit).ids, minlength=vocabulary) + 0.1
        # A new head starts by predicting each token's frequency.
        self.bias = nn.Parameter(torch.tensor(np.log(counts / counts.sum()), dtype=torch.float32))
        self._load_pretrained(backbone)

    def _load_pretrained(self, backbone: Backbone) -> None:
        tensors = read_transformer(backbone.checkpoint)
        for dense, norm, bias in _PRETRAINED_HEADS:
            if bias in tensors:
                new_words, usual = len(self.bias) - len(tensors[bias]), float(tensors[bias].median())
                self.load_state_dict(
                    {f"dense.{part}": tensors[f"{dense}.{part}"] for part in ("weight", "bias")}
                    | {f"norm.{part}": tensors[f"{norm}.{part}"] for part in ("weight", "bias")}
                    | {"bias": functional.pad(tensors[bias], (0, new_words), value=usual)}
                )

    @staticmethod
    def _tokens(examples: Examples) -> Any:
        return examples.sides[0]

    def corrupt(self, tokens: Tokens) -> tuple[Tokens, NDArray[np.int64]]:
        """Choose a share of the tokens. Of those, mask 80%, replace 10% at random, and leave 10%."""
        random = np.random.default_rng(int(torch.randint(2**62, ())))
        chosen = np.flatnonzero(
            (random.random(len(tokens.ids)) < self._share) & ~np.isin(tokens.ids, self._special)
        )
        ids, fates = tokens.ids.copy(), random.random(len(chosen))
        ids[chosen] = np.select(
            [fates < 0.8, fates < 0.9], [self._mask, random.choice(self._ordinary, len(chosen))], ids[chosen]
        )
        return replace(tokens, ids=ids), chosen

    def forward(self, backbone: Backbone, examples: Examples) -> tuple[Tensor, Tensor]:
        """A row's prediction is two counts: its tokens that were guessed right, and that were chosen."""
        tokens, device = self._tokens(examples), self.bias.device
        corrupted, chosen = self.corrupt(tokens)
        batch, places = Batch.pack(corrupted, device), to_device(chosen, device)
        truths = to_device(tokens.ids[chosen], device).long()
        states = self.norm(functional.gelu(self.dense(backbone.token_states(batch)[places].float())))
        logits = functional.linear(states.to(backbone.dtype), backbone.words.to(backbone.dtype)) + self.bias
        hits = torch.stack([logits.argmax(1) == truths, torch.ones_like(truths)], dim=1)
        counts = hits.new_zeros(len(examples), 2).index_add(0, batch.texts[places], hits)
        total = functional.cross_entropy(logits, truths, reduction="sum")
        return total * len(examples) / max(len(chosen), 1), counts

    def score(self, predictions: NDArray[np.float64], examples: Examples) -> float:
        right, chosen = predictions.sum(axis=0)
        return float(right / max(chosen, 1))


def sentence_pairs(texts: Sequence[str], seed: int) -> tuple[list[tuple[str, str]], NDArray[np.float64]]:
    """Two sentences from each text that has them. In half of the pairs, the second is another text's."""
    random, pairs = np.random.default_rng(seed), []
    for text in texts:
        if len(sentences := _SENTENCE_END.split(text)) > 1:
            first = random.integers(len(sentences) - 1)
            pairs.append((sentences[first], sentences[first + 1]))
    if len(pairs) < 2:
        raise InputError("adapt.next_sentence needs texts of two sentences or more. Set it to false.")
    follows = random.random(len(pairs)) < 0.5
    sources = (np.arange(len(pairs)) + ~follows * random.integers(1, len(pairs), len(pairs))) % len(pairs)
    mixed = [(pair[0], pairs[source][1]) for pair, source in zip(pairs, sources, strict=True)]
    return mixed, follows.astype(np.float64)
