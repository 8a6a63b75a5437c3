"""The texts and ids of a table to match. Each distinct text is stored, and later searched, once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.errors import counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.documents import TextColumns, read_sides
from embedpipe.tables.table import Table, cells

Indices = NDArray[np.int64]
MISSING = -1  # stands for the index of a text or a row where there is none


@dataclass(frozen=True)
class Corpus:
    name: str
    ids: pa.Array  # one for each row
    texts: list[str]  # distinct and not empty
    text_of_row: Indices  # into `texts`, or MISSING for a row with no text

    @classmethod
    def read(
        cls, table: Table, text_columns: Sequence[str], id_column: str | None, reporter: Reporter
    ) -> Self:
        """Read a table. Without `id_column`, a row's id is its number, counted from 1."""
        sides = TextColumns(text_columns, is_pair=False).locate(table)
        id_position = table.find(id_column) if id_column else None
        index_of_text: dict[str, int] = {}
        text_of_row: list[int] = []
        ids: list[str] = []
        for chunk in table.chunks():
            for text in read_sides(chunk, sides)[0]:
                text_of_row.append(index_of_text.setdefault(text, len(index_of_text)) if text else MISSING)
            if id_position is not None:
                ids += cells(chunk.column(id_position))

        if empty_rows := text_of_row.count(MISSING):
            reporter.warn(
                Code.EMPTY_TEXTS, f"{table.name}: {counted(empty_rows, 'row')} with no text matched nothing."
            )
        if repeated_ids := [row_id for row_id, count in Counter(ids).items() if count > 1]:
            reporter.warn(
                Code.REPEATED_IDS,
                f"{table.name}, column {id_column!r}: several rows share an id ({listing(repeated_ids)}), so "
                "the output cannot tell them apart. Leave out --id to identify rows by their numbers.",
            )
        id_array = pa.array(ids, pa.string()) if id_column else pa.array(np.arange(len(text_of_row)) + 1)
        return cls(table.name, id_array, list(index_of_text), np.array(text_of_row, np.int64))

    @cached_property
    def row_counts(self) -> NDArray[np.int64]:
        """The number of rows that have each text."""
        return np.bincount(self.text_of_row[self.text_of_row != MISSING], minlength=len(self.texts))

    @property
    def rows_by_text(self) -> tuple[Indices, Indices]:
        """The rows that have a text, sorted by it, and the offset at which each text's rows start."""
        empty_rows = np.count_nonzero(self.text_of_row == MISSING)
        rows = np.argsort(self.text_of_row, kind="stable")[empty_rows:]
        return rows, np.concatenate([[0], np.cumsum(self.row_counts)])

    @property
    def first_rows(self) -> Indices:
        """The first row that has each text."""
        rows, starts = self.rows_by_text
        return rows[starts[:-1]]

    def texts_of(self, rows: Indices) -> pa.Array:
        return pa.array([self.texts[index] for index in self.text_of_row[rows].tolist()], pa.string())
