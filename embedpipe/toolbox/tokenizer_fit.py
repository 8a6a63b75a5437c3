"""How well a tokenizer fits some texts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.pretrained import load_tokenizer, quiet_transformers
from embedpipe.encoder.vocabulary import BrokenWord, broken_words, words_of

_COMMON_LIMITS = {32, 64, 128, 256, 512}
_PERCENTILES = 50, 90, 95, 99, 100
_LISTED_WORDS = 15


@dataclass(frozen=True)
class TokenizerFit:
    """The fields are the keys of `tokenizer inspect --json`."""

    rows: int
    tokens: int
    tokens_per_word: float
    unknown_share: float
    lengths: dict[str, int]  # by percentile, such as "p90"; with the special tokens
    limit: int | None  # the encoder's maximum length, if there is an encoder
    cut_share: dict[str, float]  # the fraction of the texts that each limit would truncate
    shattered: list[BrokenWord]  # the words that are split into the most pieces
    costliest: list[BrokenWord]  # the words that add the most tokens over all the texts


def inspect(folder: Path, chunks: Iterable[Sequence[str]]) -> TokenizerFit:
    """Tokenize the chunks, which hold at least one text. `folder` has an encoder, or only a tokenizer."""
    checkpoint = Checkpoint(folder) if any(folder.glob("**/config.json")) else None
    tokenizer = load_tokenizer(checkpoint.transformer if checkpoint else folder)
    encoder_limit = checkpoint.spec().max_length if checkpoint else None
    word_counts = Counter[str]()
    token_counts: list[int] = []
    words = 0
    unknown_tokens = 0
    with quiet_transformers():  # transformers would warn of every text over the limit
        for texts in filter(None, chunks):
            for ids in tokenizer(texts, add_special_tokens=False, return_attention_mask=False)["input_ids"]:
                token_counts.append(len(ids))
                unknown_tokens += ids.count(tokenizer.unk_token_id)
            words += sum(len(text.split()) for text in texts)
            word_counts.update(words_of(texts))
        costliest = broken_words(word_counts, tokenizer)
    tokens = sum(token_counts)
    lengths = np.array(token_counts) + tokenizer.num_special_tokens_to_add()
    limits = _COMMON_LIMITS | {encoder_limit} if encoder_limit else _COMMON_LIMITS
    return TokenizerFit(
        rows=len(token_counts),
        tokens=tokens,
        tokens_per_word=tokens / words,
        unknown_share=unknown_tokens / max(tokens, 1),
        lengths={f"p{rank}": int(np.percentile(lengths, rank, method="higher")) for rank in _PERCENTILES},
        limit=encoder_limit,
        cut_share={str(limit): float(np.mean(lengths > limit)) for limit in sorted(limits)},
        shattered=sorted(costliest, key=lambda word: -len(word.pieces))[:_LISTED_WORDS],
        costliest=costliest[:_LISTED_WORDS],
    )
