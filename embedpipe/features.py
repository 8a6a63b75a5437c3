"""Feature blocks: what a head reads. A block is named `<encoder>.<feature>`."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float32]


def _cosine(u: Matrix, v: Matrix) -> Matrix:
    lengths = np.linalg.norm(u, axis=1) * np.linalg.norm(v, axis=1)
    return (np.einsum("ij,ij->i", u, v) / np.maximum(lengths, 1e-12))[:, None]


_FEATURES: dict[str, Callable[..., Matrix]] = {
    "vector": lambda u: u,
    "joint": lambda u: u,  # of both texts of a pair, read together
    "concat": lambda u, v: np.hstack([u, v]),
    "absdiff": lambda u, v: np.abs(u - v),
    "product": np.multiply,
    "sum": np.add,
    "cosine": _cosine,
}


def feature_names(is_pair: bool, is_cross: bool, pair_features: Sequence[str]) -> list[str]:
    """What a task reads of one encoder."""
    if not is_pair:
        return ["vector"]
    return ["joint"] if is_cross else list(dict.fromkeys(pair_features))


def encoder_inputs(
    sides: Sequence[Sequence[str]], is_joint: bool
) -> Sequence[Sequence[str | tuple[str, str]]]:
    """To a cross-encoder, a pair is one input."""
    return [list(zip(sides[0], sides[1], strict=True))] if is_joint else sides


def encoder_of(block: str) -> str:
    return block.partition(".")[0]


def assemble(blocks: Sequence[str], vectors: Mapping[str, Matrix]) -> tuple[Matrix, list[int]]:
    """The blocks side by side, and the width of each. An encoder's vectors are (sides, rows, width)."""

    def compute(block: str, rows: slice) -> Matrix:
        return _FEATURES[block.partition(".")[2]](*vectors[encoder_of(block)][:, rows])

    widths = [compute(block, slice(0)).shape[1] for block in blocks]
    matrix = np.empty((vectors[encoder_of(blocks[0])].shape[1], sum(widths)), np.float32)
    for start in range(0, len(matrix), 4096):  # in slices, so that no second copy of the whole exists
        rows = slice(start, start + 4096)
        np.concatenate([compute(block, rows) for block in blocks], axis=1, out=matrix[rows])
    return matrix, widths
