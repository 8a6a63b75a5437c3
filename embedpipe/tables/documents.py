"""From a table's columns to the texts that an encoder reads. Training and scoring share this."""

from collections.abc import Sequence
from dataclasses import dataclass

import pyarrow as pa

from embedpipe.errors import InputError
from embedpipe.tables.table import Table, cells


@dataclass(frozen=True)
class TextColumns:
    """The fields of one document, or the two sides of a pair."""

    names: Sequence[str]
    is_pair: bool

    @classmethod
    def named(cls, text: Sequence[str], pair: Sequence[str]) -> "TextColumns | None":
        if text and pair:
            raise InputError("--text and --pair were both given. Use --text for one text, or --pair for two.")
        if pair and len(pair) != 2:
            raise InputError(f"A pair takes two columns, not {len(pair)}. Name both.")
        return cls(list(pair or text), is_pair=bool(pair)) if pair or text else None

    def locate(self, table: Table) -> list[list[int]]:
        """The positions of each side's fields."""
        found = [table.find(name) for name in self.names]
        return [[position] for position in found] if self.is_pair else [found]


def read_sides(chunk: pa.Table, sides: Sequence[Sequence[int]]) -> list[list[str]]:
    """Each side's texts. Outer spaces and the kind of line ending make no difference to them."""
    return [
        [_document(fields) for fields in zip(*(cells(chunk.column(index)) for index in side), strict=True)]
        for side in sides
    ]


def read_cells(chunk: pa.Table, columns: Sequence[int]) -> list[list[str]]:
    return [list(map(str.strip, cells(chunk.column(column)))) for column in columns]


def _document(fields: Sequence[str]) -> str:
    return " ".join(filter(None, map(str.strip, fields))).replace("\r\n", "\n").replace("\r", "\n")
