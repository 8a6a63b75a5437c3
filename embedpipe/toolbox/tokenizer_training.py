"""Training a tokenizer, and saving it so that `AutoTokenizer` loads it."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

from embedpipe.errors import InputError
from embedpipe.files import atomic_file, write_json
from embedpipe.toolbox.wordpiece import CONTINUATION, Merger

_MAX_WORD_LENGTH = 100  # characters; WordPiece reads a longer word as unknown
_END_OF_TEXT = "<|endoftext|>"
_BERT_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("pad", "unk", "cls", "sep", "mask")}


@dataclass(frozen=True)
class TrainedTokenizer:
    tokenizer: Tokenizer
    special_tokens: dict[str, str]  # by role

    def save(self, folder: Path) -> None:
        with atomic_file(folder / "tokenizer.json") as draft:
            draft.write_text(self.tokenizer.to_str(pretty=True), encoding="utf-8")
        settings = {
            "split_special_tokens": True,  # a text that spells a special token stays ordinary text
            "clean_up_tokenization_spaces": False,
            "tokenizer_class": "PreTrainedTokenizerFast",
            **self.special_tokens,
        }
        write_json(folder / "tokenizer_config.json", settings)


def train(algorithm: str, texts: Iterable[str], size: int, lowercase: bool) -> TrainedTokenizer:
    """Train a vocabulary of `size` tokens, including the special ones. Too few texts give a smaller one."""
    if lowercase and algorithm == "byte-bpe":
        raise InputError("byte-bpe preserves every text exactly, so it cannot lowercase. Remove --lowercase.")
    trained = _ALGORITHMS[algorithm](texts, size, lowercase)
    min_size = trained.tokenizer.get_vocab_size()
    if min_size > size:
        raise InputError(
            f"--vocab-size {size:,} is too small: the alphabet and the special tokens alone take "
            f"{min_size:,}. Give at least that."
        )
    return trained


def _character_bpe(texts: Iterable[str], size: int, lowercase: bool) -> TrainedTokenizer:
    special = {role: _BERT_TOKENS[role] for role in ("pad_token", "unk_token")}
    tokenizer = Tokenizer(models.BPE(unk_token=special["unk_token"]))
    steps: list[normalizers.Normalizer] = [normalizers.NFC()]
    if lowercase:
        steps.append(normalizers.Lowercase())
    tokenizer.normalizer = normalizers.Sequence(steps)
    tokenizer.pre_tokenizer = pre_tokenizers.Sequence(
        [pre_tokenizers.Metaspace(), pre_tokenizers.Punctuation()]
    )
    tokenizer.decoder = decoders.Metaspace()
    return _train_bpe(TrainedTokenizer(tokenizer, special), texts, size, [])


def _byte_bpe(texts: Iterable[str], size: int, lowercase: bool) -> TrainedTokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    trained = TrainedTokenizer(tokenizer, {"eos_token": _END_OF_TEXT, "pad_token": _END_OF_TEXT})
    return _train_bpe(trained, texts, size, pre_tokenizers.ByteLevel.alphabet())


def _train_bpe(
    trained: TrainedTokenizer, texts: Iterable[str], size: int, alphabet: list[str]
) -> TrainedTokenizer:
    special = list(dict.fromkeys(trained.special_tokens.values()))
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=special, initial_alphabet=alphabet, show_progress=False
    )
    trained.tokenizer.train_from_iterator(texts, trainer)
    return trained


def _wordpiece(texts: Iterable[str], size: int, lowercase: bool) -> TrainedTokenizer:
    normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=False)
    splitter = pre_tokenizers.BertPreTokenizer()
    words = Counter(
        word for text in texts for word, _ in splitter.pre_tokenize_str(normalizer.normalize_str(text))
    )
    merger = Merger({word: count for word, count in words.items() if len(word) <= _MAX_WORD_LENGTH})
    pieces = [*_BERT_TOKENS.values(), *merger.pieces]
    pieces += islice(merger.merges(), max(size - len(pieces), 0))
    ids = {piece: index for index, piece in enumerate(pieces)}
    tokenizer = Tokenizer(models.WordPiece(ids, unk_token="[UNK]", max_input_chars_per_word=_MAX_WORD_LENGTH))
    tokenizer.add_special_tokens(list(_BERT_TOKENS.values()))
    tokenizer.normalizer = normalizer
    tokenizer.pre_tokenizer = splitter
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", ids["[SEP]"]), ("[CLS]", ids["[CLS]"]))
    tokenizer.decoder = decoders.WordPiece(CONTINUATION, cleanup=False)
    return TrainedTokenizer(tokenizer, _BERT_TOKENS)


_ALGORITHMS: dict[str, Callable[[Iterable[str], int, bool], TrainedTokenizer]] = {
    "bpe": _character_bpe,
    "byte-bpe": _byte_bpe,
    "wordpiece": _wordpiece,
}
