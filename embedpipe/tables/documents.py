"""Turning a table's columns into the texts that an encoder reads. Training and scoring share this."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from embedpipe.errors import InputError
from embedpipe.tables.table import Table, cells


@dataclass(frozen=True)
class TextColumns:
    """The columns that are joined into one text, or that hold the two sides of a pair."""

    names: Sequence[str]
    is_pair: bool

    @classmethod
    def named(cls, text: Sequence[str], pair: Sequence[str]) -> "TextColumns | None":
        """Return the columns that --text or --pair names, or None if neither was given."""
        if text and pair:
            raise InputError("--text and --pair were both given. Use --text for one text, or --pair for two.")
        if pair and len(pair) != 2:
            raise InputError(f"A pair takes two columns, not {len(pair)}. Name both.")
        if not pair and not text:
            return None
        return cls(list(pair or text), is_pair=bool(pair))

    def locate(self, table: Table) -> list[list[int]]:
        """Return the column indices of each side. Only a pair has two sides."""
        indices = [table.find(name) for name in self.names]
        return [[index] for index in indices] if self.is_pair else [indices]


def read_sides(chunk: pa.Table, sides: Sequence[Sequence[int]]) -> list[list[str]]:
    """Return each side's texts: its columns stripped and joined by spaces, with line endings normalised."""
    return [join_cells(read_cells(chunk, side)) for side in sides]


def join_cells(columns: Sequence[Sequence[str]]) -> list[str]:
    """Return each row's text, from its stripped cells."""
    if len(columns) == 1:  # the usual case, which is quicker with no join
        joined = columns[0]
    else:
        joined = [" ".join(filter(None, row)) for row in zip(*columns, strict=True)]
    return [text.replace("\r\n", "\n").replace("\r", "\n") for text in joined]


def read_cells(chunk: pa.Table, columns: Sequence[int]) -> list[list[str]]:
    """Return the cells of each column as text, without outer spaces."""
    return [list(map(str.strip, cells(chunk.column(column)))) for column in columns]
