"""A task's rows as the stages hand them on. Texts and labels are apart, so a new label re-encodes nothing."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save

from embedpipe.features.blocks import SPARSE, Sources

_SPARSE_PARTS = "data", "indices", "indptr", "shape"


@dataclass(frozen=True)
class Labels:
    targets: NDArray[Any]  # a class's index, a number, or a row with a flag for each label
    is_tuning: NDArray[np.bool_]
    weights: NDArray[np.float64]

    def save(self, path: Path) -> None:
        _save_arrays(vars(self), path)

    @classmethod
    def load(cls, path: Path) -> "Labels":
        return cls(**load_file(path))


@dataclass(frozen=True)
class ShownRows:
    """Rows as a person knows them."""

    numbers: list[int]  # of the data rows, from 1
    labels: list[str]
    sides: list[list[str]]

    def save(self, path: Path) -> None:
        columns = {
            "row": pa.array(self.numbers, pa.int64()),
            "label": pa.array(self.labels, pa.large_string()),
        }
        pq.write_table(pa.table(columns | _text_columns(self.sides)), path, write_statistics=False)

    @classmethod
    def load(cls, path: Path) -> "ShownRows":
        with pq.ParquetFile(path) as file:
            numbers, labels, *sides = (column.to_pylist() for column in file.read().columns)
        return cls(numbers, labels, sides)

    def take(self, rows: NDArray[np.int64]) -> "ShownRows":
        columns: list[list[Any]] = [self.numbers, self.labels, *self.sides]
        numbers, labels, *sides = ([column[row] for row in rows] for column in columns)
        return ShownRows(numbers, labels, sides)

    def then(self, other: "ShownRows") -> "ShownRows":
        sides = [ours + theirs for ours, theirs in zip(self.sides, other.sides, strict=True)]
        return ShownRows(self.numbers + other.numbers, self.labels + other.labels, sides)

    def __getitem__(self, row: int) -> dict[str, Any]:
        return {
            "row": self.numbers[row],
            "label": self.labels[row],
            "texts": [side[row] for side in self.sides],
        }


@dataclass(frozen=True)
class OutOfFold:
    """What the heads said of the rare rows that they had not seen."""

    places: NDArray[np.int64]  # among the rare rows
    truths: NDArray[Any]
    weights: NDArray[np.float64]  # they add up to the number of rare rows
    outputs: Mapping[str, NDArray[Any]]  # by head

    def save(self, path: Path) -> None:
        outputs = {f"outputs/{head}": each for head, each in self.outputs.items()}
        _save_arrays({"places": self.places, "truths": self.truths, "weights": self.weights, **outputs}, path)

    @classmethod
    def load(cls, path: Path) -> "OutOfFold":
        arrays = load_file(path)
        places, truths, weights = (arrays.pop(name) for name in ("places", "truths", "weights"))
        return cls(
            places, truths, weights, {key.removeprefix("outputs/"): each for key, each in arrays.items()}
        )


def _text_columns(sides: Sequence[Sequence[str]]) -> dict[str, pa.Array]:
    return {f"text_{number}": pa.array(side, pa.large_string()) for number, side in enumerate(sides, 1)}


def save_texts(sides: Sequence[Sequence[str]], path: Path) -> None:
    pq.write_table(pa.table(_text_columns(sides)), path, write_statistics=False)


def load_texts(path: Path) -> list[list[str]]:
    with pq.ParquetFile(path) as file:
        return [column.to_pylist() for column in file.read().columns]


def save_blocks(blocks: Sources, path: Path) -> None:
    arrays = {name: block for name, block in blocks.items() if name not in SPARSE}
    for name in blocks.keys() - arrays.keys():
        arrays |= {f"{name}/{part}": getattr(blocks[name], part) for part in _SPARSE_PARTS}
    _save_arrays(arrays, path)


def load_sources(inputs: Mapping[str, Path], sparse: Collection[str] = SPARSE) -> dict[str, Any]:
    """What a node's inputs named `vectors/*` and `blocks/*` hold. Of the sparse blocks, only those given."""
    sources = {}
    for name, path in inputs.items():
        if name.startswith("vectors/"):
            sources[name.removeprefix("vectors/")] = np.load(path, mmap_mode="r")
        elif name.startswith("blocks/"):
            sources |= dict(_load_blocks(path, sparse))
    return sources


def _load_blocks(path: Path, sparse: Collection[str]) -> Iterator[tuple[str, Any]]:
    from scipy.sparse import csr_array  # a run that is all cached never needs it

    with safe_open(path, "numpy") as file:
        for name in sorted({key.partition("/")[0] for key in file.keys()}):  # noqa: SIM118 (not a dict)
            if name not in SPARSE:
                yield name, file.get_tensor(name)
            elif name in sparse:
                data, indices, starts, shape = (file.get_tensor(f"{name}/{part}") for part in _SPARSE_PARTS)
                yield name, csr_array((data, indices, starts), shape=tuple(shape))


def _save_arrays(arrays: Mapping[str, Any], path: Path) -> None:
    path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))
