"""A table to match. Rows with the same text and fields are one record, and each text is searched once."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.errors import counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.documents import TextColumns, read_cells, read_sides
from embedpipe.tables.gaps import is_placeholder
from embedpipe.tables.table import Table, cells

Indices = NDArray[np.int64]
Floats = NDArray[np.float64]
MISSING = -1  # stands for the index of a text, a record or a row where there is none


@dataclass(frozen=True)
class Partition:
    """Members in numbered parts: the rows of each record, or the records of each text."""

    part_of: Indices  # for each member, or MISSING
    count: int  # of the parts

    @cached_property
    def sizes(self) -> NDArray[np.int64]:
        return np.bincount(self.part_of[self.part_of != MISSING], minlength=self.count)

    @cached_property
    def members(self) -> Indices:
        """The members that are in a part, sorted by it."""
        return np.argsort(self.part_of, kind="stable")[np.count_nonzero(self.part_of == MISSING) :]

    @cached_property
    def starts(self) -> Indices:
        """The offset in `members` at which each part starts, and then their number."""
        return np.concatenate([[0], np.cumsum(self.sizes)])

    @cached_property
    def firsts(self) -> Indices:
        """The first member of each part."""
        return self.members[self.starts[:-1]]


@dataclass(frozen=True)
class Source:
    """A table, and the columns that hold each row's text and id."""

    table: Table
    text_columns: Sequence[str]
    id_column: str | None


@dataclass(frozen=True)
class Corpus:
    table: Table
    ids: pa.Array  # one for each row
    texts: list[str]  # distinct and not empty
    cells: Mapping[str, list[str]]  # of each record, by column
    records: Partition  # by text
    rows: Partition  # by record

    @classmethod
    def read(cls, source: Source, fields: Sequence[str], extras: Sequence[str], reporter: Reporter) -> Self:
        """Read the texts and the named columns. Without an id column, a row's id is its number, from 1."""
        table = source.table
        sides = TextColumns(source.text_columns, is_pair=False).locate(table)
        id_position = table.find(source.id_column) if source.id_column else None
        fields = list(dict.fromkeys(fields))
        columns = list(dict.fromkeys([*fields, *extras]))
        positions = list(map(table.find, columns))

        index_of_text: dict[str, int] = {}
        index_of_record: dict[tuple[object, ...], int] = {}
        text_of_record: list[int] = []
        record_of_row: list[int] = []
        record_cells: list[list[str]] = [[] for _ in columns]
        ids: list[str] = []
        for chunk in table.chunks():
            for text, *row in zip(read_sides(chunk, sides)[0], *read_cells(chunk, positions), strict=True):
                if text in index_of_text or not _says_nothing(text):
                    text_index = index_of_text.setdefault(text, len(index_of_text))
                    key = (text_index, *row)
                    record = index_of_record.setdefault(key, len(text_of_record)) if row else text_index
                elif all(map(is_placeholder, row[: len(fields)])):
                    text_index, record = MISSING, MISSING
                else:  # equal fields alone, such as a city, do not make two rows one record
                    text_index, record = MISSING, len(text_of_record)
                record_of_row.append(record)
                if record == len(text_of_record):  # it is new
                    text_of_record.append(text_index)
                    for column, cell in zip(record_cells, row, strict=True):
                        column.append(cell)
            if id_position is not None:
                ids += cells(chunk.column(id_position))

        if empty_rows := record_of_row.count(MISSING):
            reporter.warn(
                Code.EMPTY_TEXTS,
                f"{table.name}: {counted(empty_rows, 'row')} with no text, or only a placeholder such as "
                "n/a, matched nothing.",
            )
        if repeated_ids := [row_id for row_id, count in Counter(ids).items() if count > 1]:
            reporter.warn(
                Code.REPEATED_IDS,
                f"{table.name}, column {source.id_column!r}: several rows share an id "
                f"({listing(repeated_ids)}), so the output cannot tell them apart. Leave out --id to "
                "identify rows by their numbers.",
            )
        return cls(
            table,
            pa.array(ids, pa.string()) if source.id_column else pa.array(np.arange(len(record_of_row)) + 1),
            list(index_of_text),
            dict(zip(columns, record_cells, strict=True)),
            Partition(np.array(text_of_record, np.int64), len(index_of_text)),
            Partition(np.array(record_of_row, np.int64), len(text_of_record)),
        )

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def record_count(self) -> int:
        return self.rows.count

    @property
    def text_of_record(self) -> Indices:
        return self.records.part_of

    @property
    def record_of_row(self) -> Indices:
        return self.rows.part_of

    def texts_of(self, records: Indices) -> list[str]:
        indices = self.text_of_record[records].tolist()
        return ["" if index == MISSING else self.texts[index] for index in indices]

    def cells_of(self, column: str, records: Indices) -> list[str]:
        column_cells = self.cells[column]
        return [column_cells[record] for record in records.tolist()]


def _says_nothing(text: str) -> bool:
    """A text that is joined from several columns may have a placeholder in each."""
    return is_placeholder(text) or all(map(is_placeholder, text.split(maxsplit=10)))
