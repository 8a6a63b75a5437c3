"""Rows as their owner knows them, for the lists that quote them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray


@dataclass(frozen=True)
class QuotedRow:
    number: int  # among the file's data rows, from 1
    label: str
    texts: list[str]


@dataclass(frozen=True)
class QuotedRows:
    """A review folder stores the training rows in this form, so a change to the file needs a migration."""

    numbers: list[int]
    labels: list[str]
    sides: list[list[str]]  # one list of texts, or two for pairs

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, index: int) -> QuotedRow:
        return QuotedRow(self.numbers[index], self.labels[index], [side[index] for side in self.sides])

    def take(self, indices: NDArray[np.int64]) -> "QuotedRows":
        return QuotedRows(
            [self.numbers[index] for index in indices],
            [self.labels[index] for index in indices],
            [[side[index] for index in indices] for side in self.sides],
        )

    def concat(self, other: Self) -> "QuotedRows":
        sides = [ours + theirs for ours, theirs in zip(self.sides, other.sides, strict=True)]
        return QuotedRows(self.numbers + other.numbers, self.labels + other.labels, sides)

    def save(self, path: Path) -> None:
        columns = {
            "row": pa.array(self.numbers, pa.int64()),
            "label": pa.array(self.labels, pa.large_string()),
        }
        for number, side in enumerate(self.sides, 1):
            columns[f"text_{number}"] = pa.array(side, pa.large_string())
        pq.write_table(pa.table(columns), path, write_statistics=False)

    @classmethod
    def load(cls, path: Path) -> Self:
        with pq.ParquetFile(path) as file:
            numbers, labels, *sides = (column.to_pylist() for column in file.read().columns)
        return cls(numbers, labels, sides)
