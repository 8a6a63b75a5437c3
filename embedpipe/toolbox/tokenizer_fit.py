"""How well a tokenizer fits some texts."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.pretrained import hushed, load_tokenizer
from embedpipe.encoder.vocabulary import broken_words, words_of

_LIMITS, _PERCENTILES, _WORDS_LISTED = {32, 64, 128, 256, 512}, (50, 90, 95, 99, 100), 15


def inspect(folder: Path, chunks: Iterable[Sequence[str]]) -> dict[str, Any]:
    """`folder` holds an encoder, or only a tokenizer. The chunks hold at least one text."""
    checkpoint = Checkpoint(folder) if any(folder.glob("**/config.json")) else None
    tokenizer = load_tokenizer(checkpoint.transformer if checkpoint else folder)
    own_limit = checkpoint.spec().max_length if checkpoint else None
    spellings, sizes, words, unknown = Counter[str](), list[int](), 0, 0
    with hushed():  # it would warn of every text over the limit
        for texts in filter(None, chunks):
            for ids in tokenizer(texts, add_special_tokens=False, return_attention_mask=False)["input_ids"]:
                sizes.append(len(ids))
                unknown += ids.count(tokenizer.unk_token_id)
            words += sum(len(text.split()) for text in texts)
            spellings.update(words_of(texts))
        costliest = broken_words(spellings, tokenizer)
    lengths = np.array(sizes) + tokenizer.num_special_tokens_to_add()
    shattered = sorted(costliest, key=lambda word: -len(word.pieces))
    return {
        "rows": len(sizes),
        "tokens": sum(sizes),
        "tokens_per_word": sum(sizes) / words,
        "unknown_share": unknown / max(sum(sizes), 1),
        "lengths": {
            f"p{share}": int(np.percentile(lengths, share, method="higher")) for share in _PERCENTILES
        },
        "limit": own_limit,
        "cut_share": {
            str(limit): float(np.mean(lengths > limit)) for limit in sorted(_LIMITS | {own_limit or 512})
        },
        "shattered": list(map(asdict, shattered[:_WORDS_LISTED])),
        "costliest": list(map(asdict, costliest[:_WORDS_LISTED])),
    }
