"""Training a tokenizer, and saving it so that `AutoTokenizer` loads it."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from embedpipe.errors import InputError
from embedpipe.files import atomic_file, write_json
from embedpipe.toolbox.wordpiece import INNER, Merger

_LONGEST_WORD = 100  # WordPiece reads a longer one as unknown
_END = "<|endoftext|>"
_BERT_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}


@dataclass(frozen=True)
class Trained:
    tokenizer: Tokenizer
    special_tokens: dict[str, str]  # by role

    def save(self, folder: Path) -> None:
        with atomic_file(folder / "tokenizer.json") as draft:
            draft.write_text(self.tokenizer.to_str(pretty=True), encoding="utf-8")
        # A text that spells a special token stays text, and decoding changes no space.
        settings: dict[str, Any] = {"split_special_tokens": True, "clean_up_tokenization_spaces": False}
        settings |= {"tokenizer_class": "PreTrainedTokenizerFast", **self.special_tokens}
        write_json(folder / "tokenizer_config.json", settings)


def train(algorithm: str, texts: Iterable[str], size: int, lowercase: bool) -> Trained:
    """`size` counts the special tokens. Too few texts give a smaller vocabulary."""
    if lowercase and algorithm == "byte-bpe":
        raise InputError("byte-bpe keeps every text as it is, so it has no --lowercase. Leave that out.")
    trained = _ALGORITHMS[algorithm](texts, size, lowercase)
    if (least := trained.tokenizer.get_vocab_size()) > size:
        raise InputError(
            f"--vocab-size {size:,} is too small: the alphabet and the special tokens alone take {least:,}. "
            "Give at least that."
        )
    return trained


def _character_bpe(texts: Iterable[str], size: int, lowercase: bool) -> Trained:
    special = {role: _BERT_TOKENS[role] for role in ("pad_token", "unk_token")}
    tokenizer = Tokenizer(models.BPE(unk_token=special["unk_token"]))
    tokenizer.normalizer = normalizers.Sequence([normalizers.NFC(), *[normalizers.Lowercase()] * lowercase])
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    tokenizer.decoder = decoders.Metaspace()
    return _merged_by_frequency(Trained(tokenizer, special), texts, size, [])


def _byte_bpe(texts: Iterable[str], size: int, lowercase: bool) -> Trained:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trained = Trained(tokenizer, {"eos_token": _END, "pad_token": _END})
    return _merged_by_frequency(trained, texts, size, pre_tokenizers.ByteLevel.alphabet())


def _merged_by_frequency(trained: Trained, texts: Iterable[str], size: int, alphabet: list[str]) -> Trained:
    special = list(dict.fromkeys(trained.special_tokens.values()))
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    trained.tokenizer.train_from_iterator(texts, trainer)
    return trained


def _wordpiece(texts: Iterable[str], size: int, lowercase: bool) -> Trained:
    normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=False)
    splitter = pre_tokenizers.BertPreTokenizer()
    words = Counter(
        word for text in texts for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(text))
    )
    merger = Merger({word: count for word, count in words.items() if len(word) <= _LONGEST_WORD})
    pieces = [*_BERT_TOKENS.values(), *merger.pieces]
    pieces += islice(merger.merges(), max(size - len(pieces), 0))
    ids = {piece: number for number, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]", max_input_chars_per_word=_LONGEST_WORD))
    tokenizer.add_special_tokens(list(_BERT_TOKENS.values()))
    tokenizer.normalizer, tokenizer.pre_tokenizer = normalizer, splitter
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"]))
    tokenizer.decoder = decoders.WordPiece(INNER, cleanup=False)
    return Trained(tokenizer, _BERT_TOKENS)


_ALGORITHMS: dict[str, Callable[[Iterable[str], int, bool], Trained]] = {
    "bpe": _character_bpe,
    "byte-bpe": _byte_bpe,
    "wordpiece": _wordpiece,
}
