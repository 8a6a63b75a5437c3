"""Encoders with random weights, and generated texts."""

import csv
from dataclasses import dataclass
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import torch
from transformers import AutoConfig, AutoModel, BertTokenizer

_SYLLABLES = [first + second for first, second in product("bdfgklmnprstvz", "aeiou")]
_ENDINGS = ["s", "ed", "ing", "ly"]
TOPICS = ["north", "east", "south", "west"]


@dataclass(frozen=True)
class Shape:
    layers: int
    width: int
    heads: int
    max_length: int
    words: int = 30_400

    def flops(self, lengths: np.ndarray) -> float:
        """Of the matrix products in a forward pass over texts of these lengths, with no padding."""
        return float(self.layers * (24 * self.width**2 * lengths + 4 * self.width * lengths**2).sum())


MINILM, BERT_BASE, SMALL = Shape(6, 384, 12, 256), Shape(12, 768, 12, 512), Shape(2, 64, 2, 128, words=200)


@cache
def _words() -> np.ndarray:
    random = np.random.default_rng(0)
    two, three = (["".join(parts) for parts in product(_SYLLABLES, repeat=count)] for count in (2, 3))
    return np.concatenate([random.permutation(two), random.permutation(three)])


def make_encoder(folder: Path, shape: Shape, family: str = "bert", **changes: object) -> Path:
    special = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", "[MASK]"]  # RoBERTa and MPNet pad with id 1
    endings = [f"##{ending}" for ending in _ENDINGS]
    tokens = [*special, ".", ",", "not", *TOPICS, *endings, *_words()[: shape.words].tolist()]
    sizes = {
        "vocab_size": len(tokens),
        "hidden_size": shape.width,
        "num_hidden_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "hidden_dim" if family == "distilbert" else "intermediate_size": 4 * shape.width,
        "max_position_embeddings": 514,
        "pad_token_id": 1,
    }
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model(family, **sizes | changes)).save_pretrained(folder)
    vocabulary = {token: index for index, token in enumerate(tokens)}
    BertTokenizer(vocab=vocabulary, model_max_length=shape.max_length).save_pretrained(folder)
    return folder


def texts(kind: str, count: int, shape: Shape) -> list[str]:
    """A short text has about 16 words and a long one about 250, each give or take a half.

    Words follow Zipf's law. A fifth take an ending or a mark, which is one more token.
    """
    random = np.random.default_rng(0)
    lengths = np.ceil(random.lognormal(np.log({"short": 16, "long": 250}[kind]), 0.45, count)).astype(int)
    odds = 1 / np.arange(10, shape.words + 10)
    words = random.choice(_words()[: shape.words].astype(object), lengths.sum(), p=odds / odds.sum())
    words += random.choice(np.array([*_ENDINGS, ".", ",", *[""] * 24], object), len(words))
    return [" ".join(text) for text in np.split(words, np.cumsum(lengths)[:-1])]


def labelled_rows(count: int, seed: int) -> list[tuple[str, int]]:
    """A text's label is the topic that it names or, if it also holds "not", the next one."""
    random, rows = np.random.default_rng(seed), []
    for _ in range(count):
        topic, is_negated = int(random.integers(len(TOPICS))), bool(random.integers(2))
        words = [TOPICS[topic], *["not"] * is_negated, *random.choice(_words()[:50], random.integers(2, 10))]
        rows.append((" ".join(random.permutation(words)), (topic + is_negated) % len(TOPICS)))
    return rows


def write_labelled(path: Path, count: int, seed: int) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [(text, TOPICS[label]) for text, label in labelled_rows(count, seed)]
        csv.writer(file).writerows([("text", "label"), *rows])
    return path


def cosines(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    first, second = first.astype(np.float64), second.astype(np.float64)
    return (first * second).sum(1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def relative_error(values: np.ndarray, expected: np.ndarray) -> float:
    """Of the worst row."""
    return float((np.linalg.norm(values - expected, axis=1) / np.linalg.norm(expected, axis=1)).max())


def precisions(device: torch.device) -> list[str]:
    lacks_bf16 = device.type == "cuda" and not torch.cuda.is_bf16_supported(including_emulation=False)
    return ["fp32", "fp16"] if lacks_bf16 else ["fp32", "bf16", "fp16"]
