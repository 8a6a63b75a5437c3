"""A table's rows as `match` reads them. Each distinct text is searched once."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.errors import counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.documents import TextColumns, read_sides
from embedpipe.tables.table import Table, cells

NONE = -1  # in the place of a text or a row


@dataclass(frozen=True)
class Catalogue:
    name: str
    ids: pa.Array
    texts: list[str]  # distinct, and not empty
    text_of_row: NDArray[np.int64]

    @classmethod
    def read(
        cls, table: Table, text: Sequence[str], id_column: str | None, reporter: Reporter
    ) -> "Catalogue":
        sides, places = TextColumns(text, is_pair=False).locate(table), dict[str, int]()
        id_position, ids, text_of_row = table.find(id_column) if id_column else None, list[str](), list[int]()
        for chunk in table.chunks():
            text_of_row += (
                places.setdefault(each, len(places)) if each else NONE for each in read_sides(chunk, sides)[0]
            )
            ids += [] if id_position is None else cells(chunk.column(id_position))
        if empty := text_of_row.count(NONE):
            reporter.warn(
                Code.EMPTY_TEXTS, f"{table.name}: {counted(empty, 'row')} with no text matched nothing."
            )
        if repeated := [each for each, count in Counter(ids).items() if count > 1]:
            reporter.warn(
                Code.REPEATED_IDS,
                f"{table.name}, column {id_column!r}: several rows share an id ({listing(repeated)}), so the "
                "output cannot tell them apart. Without --id, a row goes by its number.",
            )
        shown = pa.array(ids, pa.string()) if id_column else pa.array(np.arange(len(text_of_row)) + 1)
        return cls(table.name, shown, list(places), np.array(text_of_row, np.int64))

    @cached_property
    def copies(self) -> NDArray[np.int64]:
        """How many rows have each text."""
        return np.bincount(self.text_of_row[self.text_of_row != NONE], minlength=len(self.texts))

    @property
    def rows_by_text(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The rows in the order of their texts, and where each text's rows start."""
        rows = np.argsort(self.text_of_row, kind="stable")[np.count_nonzero(self.text_of_row == NONE) :]
        return rows, np.concatenate([[0], np.cumsum(self.copies)])

    @property
    def first_rows(self) -> NDArray[np.int64]:
        rows, starts = self.rows_by_text
        return rows[starts[:-1]]

    def texts_of(self, rows: NDArray[np.int64]) -> pa.Array:
        return pa.array([self.texts[place] for place in self.text_of_row[rows].tolist()], pa.string())
