"""A task's rows as the stages hand them on. Texts and labels are apart, so a new label re-encodes nothing."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray


@dataclass(frozen=True)
class Labels:
    targets: NDArray[np.float64]  # a class's index, or a number
    is_tuning: NDArray[np.bool_]
    weights: NDArray[np.float64]

    def save(self, path: Path) -> None:
        pq.write_table(pa.table(vars(self)), path)

    @classmethod
    def load(cls, path: Path) -> "Labels":
        targets, is_tuning, weights = (column.to_pylist() for column in _columns(path))
        return cls(
            np.array(targets, np.float64), np.array(is_tuning, np.bool_), np.array(weights, np.float64)
        )


def save_texts(sides: Sequence[Sequence[str]], path: Path) -> None:
    columns = {f"text_{number}": pa.array(side, pa.large_string()) for number, side in enumerate(sides, 1)}
    pq.write_table(pa.table(columns), path, write_statistics=False)


def load_texts(path: Path) -> list[list[str]]:
    return [column.to_pylist() for column in _columns(path)]


def _columns(path: Path) -> list[pa.ChunkedArray]:
    with pq.ParquetFile(path) as file:
        return file.read().columns
