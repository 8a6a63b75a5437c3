"""Feature blocks: what a head reads.

A block of an encoder is named `<encoder>.<feature>`. Any other is `<origin>:<feature>`, and comes ready.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from scipy.sparse import csr_array

Matrix = NDArray[np.float32]
Sources = Mapping[str, Any]  # each encoder's vectors as (sides, rows, width), and each ready block

WORDS, CHARACTERS = "text:words", "text:characters"
SHARED_WORDS, OTHER_WORDS, OVERLAP, ORDER = "pair:shared", "pair:other", "pair:overlap", "pair:order"
EXTRAS = "columns:extra"
SPARSE = WORDS, CHARACTERS, SHARED_WORDS, OTHER_WORDS
LEXICAL = *SPARSE, OVERLAP, ORDER
EVERY_PAIR_FEATURE = "concat", "absdiff", "product", "sum", "cosine", "distances", "lexical"


def _cosine(u: Matrix, v: Matrix) -> Matrix:
    lengths = np.linalg.norm(u, axis=1) * np.linalg.norm(v, axis=1)
    return (np.einsum("ij,ij->i", u, v) / np.maximum(lengths, 1e-12))[:, None]


def _distances(u: Matrix, v: Matrix) -> Matrix:
    gaps = np.abs(u - v)
    return np.column_stack([gaps.mean(axis=1), np.sqrt((gaps**2).mean(axis=1)), gaps.max(axis=1) / 3])


_FEATURES: dict[str, Callable[..., Matrix]] = {
    "vector": lambda u: u,
    "joint": lambda u: u,  # of both texts of a pair, read together
    "concat": lambda u, v: np.hstack([u, v]),
    "absdiff": lambda u, v: np.abs(u - v),
    "product": np.multiply,
    "sum": np.add,
    "cosine": _cosine,
    "distances": _distances,
}


_DESCRIPTIONS = {
    "vector": "The text's vector",
    "joint": "The pair's joint vector",
    "concat": "Both vectors",
    "absdiff": "The vectors' difference",
    "product": "The vectors' product",
    "sum": "The vectors' sum",
    "cosine": "The vectors' cosine",
    "distances": "The vectors' distances",
    WORDS: "Words and word pairs",
    CHARACTERS: "Runs of characters",
    SHARED_WORDS: "Words in both texts",
    OTHER_WORDS: "Words in one text only",
    OVERLAP: "Overlap, numbers and edits",
    ORDER: "What each text adds",
    EXTRAS: "Extra columns",
}


def feature_names(is_pair: bool, is_cross: bool, pair_features: Sequence[str]) -> list[str]:
    """What a task reads of one encoder."""
    if not is_pair:
        return ["vector"]
    return ["joint"] if is_cross else [name for name in dict.fromkeys(pair_features) if name in _FEATURES]


def lexical_blocks(is_pair: bool, is_ordered: bool) -> list[str]:
    return [OVERLAP, *[ORDER] * is_ordered, SHARED_WORDS, OTHER_WORDS] if is_pair else [WORDS, CHARACTERS]


def described(block: str) -> str:
    """For a person."""
    encoder, _, feature = block.partition(".")
    return f"{_DESCRIPTIONS[feature]} ({encoder})" if feature else _DESCRIPTIONS[block]


def predictions_of(head: str) -> str:
    return f"head:{head}"


def is_narrow(block: str) -> bool:
    """Whether one column of it means something alone, which is what a tree needs."""
    return block.endswith((".cosine", ".distances")) or (":" in block and block not in SPARSE)


def is_ordered(block: str) -> bool:
    """Whether it changes when a pair's texts swap places."""
    return block == ORDER or block.endswith(".concat")


def emphasis(block: str) -> float:
    """In a linear head, beside 1 for a vector. These columns are few, and each is known to matter."""
    return 3.0 if block in (OVERLAP, EXTRAS) else 1.0


def encoder_inputs(
    sides: Sequence[Sequence[str]], is_joint: bool
) -> Sequence[Sequence[str | tuple[str, str]]]:
    """To a cross-encoder, a pair is one input."""
    return [list(zip(sides[0], sides[1], strict=True))] if is_joint else sides


def encoders_of(blocks: Sequence[str]) -> dict[str, bool]:
    """Each encoder that these blocks read, and whether it reads a pair as one input."""
    return {block.partition(".")[0]: block.endswith(".joint") for block in blocks if ":" not in block}


def row_count(sources: Sources) -> int:
    return next(iter(sources.values())).shape[-2]


def take(sources: Sources, rows: slice | NDArray[np.int64]) -> dict[str, Any]:
    return {name: source[:, rows] if source.ndim == 3 else source[rows] for name, source in sources.items()}


def assemble(blocks: Sequence[str], sources: Sources) -> tuple[Matrix, list[int]]:
    """The dense blocks side by side, and the width of each."""

    def compute(block: str, rows: slice) -> Matrix:
        encoder, _, feature = block.partition(".")
        return sources[block][rows] if block in sources else _FEATURES[feature](*sources[encoder][:, rows])

    dense = [block for block in blocks if block not in SPARSE]
    widths = [compute(block, slice(0)).shape[1] for block in dense]
    matrix = np.empty((row_count(sources), sum(widths)), np.float32)
    for start in range(0, len(matrix) if dense else 0, 4096):  # so that no second copy of the whole exists
        rows = slice(start, start + 4096)
        np.concatenate([compute(block, rows) for block in dense], axis=1, out=matrix[rows])
    return matrix, widths


def assemble_sparse(blocks: Sequence[str], sources: Sources) -> "csr_array | None":
    from scipy.sparse import hstack  # a run that is all cached never needs it

    parts = [sources[block] for block in blocks if block in SPARSE]
    return hstack(parts, format="csr") if parts else None
