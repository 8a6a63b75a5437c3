"""The arrays that steps hand on, and how they are saved."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import load_file, save

from embedpipe.features.blocks import SPARSE, Sources

Arrays = Mapping[str, NDArray[Any]]
_SPARSE_PARTS = "data", "indices", "indptr", "shape"


def save_arrays(arrays: Arrays, path: Path) -> None:
    path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))


def load_arrays(path: Path) -> Arrays:
    return load_file(path)


class _ArrayFields:
    """For a dataclass whose fields are all arrays."""

    def save(self, path: Path) -> None:
        save_arrays(vars(self), path)

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_arrays(path))


@dataclass(frozen=True)
class Labels(_ArrayFields):
    y: NDArray[Any]
    is_tuning: NDArray[np.bool_]
    weights: NDArray[np.float64]

    def __len__(self) -> int:
        return len(self.y)


@dataclass(frozen=True)
class HeldOutRows(_ArrayFields):
    """What the out-of-fold predictions of the training rows can be used for."""

    is_usable: NDArray[np.bool_]  # a fold holds the row out, and has all of its near copies
    is_representative: NDArray[np.bool_]  # it is like a new row, so it may calibrate the model
    rare: NDArray[np.int64]  # rows of classes that are too rare for the validation set; they count in scores
    unfoldable: NDArray[np.int64]  # rows of classes that are too rare for any fold to hold out

    def with_added_rows(self, count: int) -> "HeldOutRows":
        """The same, followed by rows that are not from the user's data, and so show nothing."""
        return replace(
            self,
            is_usable=np.pad(self.is_usable, (0, count)),
            is_representative=np.pad(self.is_representative, (0, count)),
        )


@dataclass(frozen=True)
class RareOutputs:
    """Each head's out-of-fold outputs for rows of the rare classes."""

    indices: NDArray[np.int64]  # into `HeldOutRows.rare`
    y: NDArray[Any]
    weights: NDArray[np.float64]  # they add up to the number of rare rows
    outputs: Arrays  # by head

    def save(self, path: Path) -> None:
        outputs = {f"outputs/{head}": array for head, array in self.outputs.items()}
        save_arrays({"indices": self.indices, "y": self.y, "weights": self.weights, **outputs}, path)

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_file(path)
        indices, y, weights = (arrays.pop(name) for name in ("indices", "y", "weights"))
        outputs = {name.removeprefix("outputs/"): array for name, array in arrays.items()}
        return cls(indices, y, weights, outputs)


def save_texts(sides: Sequence[Sequence[str]], path: Path) -> None:
    columns = {f"text_{number}": pa.array(side, pa.large_string()) for number, side in enumerate(sides, 1)}
    pq.write_table(pa.table(columns), path, write_statistics=False)


def load_texts(path: Path) -> list[list[str]]:
    with pq.ParquetFile(path) as file:
        return [column.to_pylist() for column in file.read().columns]


def save_blocks(blocks: Sources, path: Path) -> None:
    arrays: dict[str, NDArray[Any]] = {}
    for name, block in blocks.items():
        if name in SPARSE:
            arrays |= {f"{name}/{part}": getattr(block, part) for part in _SPARSE_PARTS}
        else:
            arrays[name] = block
    save_arrays(arrays, path)


def load_blocks(path: Path, sparse: Collection[str] = SPARSE) -> Sources:
    """Every dense block, and the sparse blocks that are named."""
    from scipy.sparse import csr_array  # a fully cached run never needs it

    blocks = {}
    with safe_open(path, "numpy") as file:
        for name in sorted({key.partition("/")[0] for key in file.keys()}):  # noqa: SIM118 (not a dict)
            if name not in SPARSE:
                blocks[name] = file.get_tensor(name)
            elif name in sparse:
                data, indices, starts, shape = (file.get_tensor(f"{name}/{part}") for part in _SPARSE_PARTS)
                blocks[name] = csr_array((data, indices, starts), shape=tuple(shape))
    return blocks
