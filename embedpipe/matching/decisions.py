"""What people have decided about pairs of rows, read from --labelled files."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.errors import InputError, counted
from embedpipe.matching.candidates import pair_keys, split_keys
from embedpipe.matching.corpus import MISSING, Corpus, Indices
from embedpipe.matching.reranker import MATCH_NAMES
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.documents import read_cells
from embedpipe.tables.fields import NamedField
from embedpipe.tables.formulas import unescape_formula
from embedpipe.tables.gaps import is_gap
from embedpipe.tables.label_cells import as_flag
from embedpipe.tables.labels import label_key
from embedpipe.tables.table import Table, name_key

LABEL = "label"  # the empty column of a sample, for the user to fill in

_NO_MATCH = re.compile(
    r"(?:no|not|non|not a|not the)[ _-]?(?:match|duplicate|same)|different|distinct|neg(?:ative)?"
)
_UNDECIDED = {"unsure", "not sure", "maybe", "skip"}


@dataclass(frozen=True)
class Decisions:
    """Pairs of rows, each with the label 1 for a match, 0 for none, or NaN if it was left open."""

    left_rows: Indices
    right_rows: Indices
    labels: NDArray[np.float64]

    @classmethod
    def read(
        cls,
        tables: Sequence[Table],
        corpora: tuple[Corpus, Corpus],
        fields: Mapping[str, NamedField],
        needs_labels: bool,
        reporter: Reporter,
    ) -> Self:
        """If a pair is labelled twice, the later label holds. Within one table, it holds in both directions.

        Unless `needs_labels`, a file may have other labels than yes and no, and then decides nothing.
        """
        label_of: dict[tuple[int, int], float] = {}
        finders = []
        if tables:
            for index, (side, corpus) in enumerate(zip(("left", "right"), corpora, strict=True)):
                finders.append(
                    _RowFinder(corpus, side, {name: field[index] for name, field in fields.items()})
                )
        for table in tables:
            labels = _read_labels(table, needs_labels)
            lefts, rights = (finder.rows_in(table) for finder in finders)
            _report_unknown([MISSING in pair for pair in zip(lefts, rights, strict=True)], table, reporter)
            for left, right, label in zip(lefts, rights, labels, strict=True):
                pairs = (
                    {(left, right), (right, left)} - {(left, left)}
                    if corpora[0] is corpora[1]
                    else {(left, right)}
                )
                for pair in sorted(pairs):
                    if MISSING not in pair and not (np.isnan(label) and pair in label_of):
                        label_of[pair] = label
        rows = np.array(list(label_of), np.int64).reshape(-1, 2)
        return cls(rows[:, 0], rows[:, 1], np.array(list(label_of.values()), np.float64))

    def rows(self, label: int) -> tuple[Indices, Indices]:
        return self.left_rows[self.labels == label], self.right_rows[self.labels == label]

    def record_keys(self, left: Corpus, right: Corpus, label: int | None = None) -> Indices:
        """Return the keys of the pairs of records with this label, or with any. Copies share a decision.

        If copies of a pair have both labels, it counts as a match, and only the rows that are not stay apart.
        """
        left_rows, right_rows = (self.left_rows, self.right_rows) if label is None else self.rows(label)
        keys = np.unique(pair_keys(left.record_of_row[left_rows], right.record_of_row[right_rows]))
        if label != 0:
            return keys
        if left is right:  # two copies that differ say nothing about the other copies
            keys = keys[np.not_equal(*split_keys(keys))]
        return np.setdiff1d(keys, self.record_keys(left, right, 1))


def _read_labels(table: Table, needs_labels: bool) -> list[float]:
    cells = _column(table, LABEL)
    meanings = {cell: _meaning(cell) for cell in cells}
    if unknown := [cell for cell, meaning in meanings.items() if meaning is None]:
        if not needs_labels:
            return [np.nan] * len(cells)
        raise InputError(
            f"{table.place(LABEL)}, row {cells.index(unknown[0]) + 1}: {unknown[0][:40]!r} is neither "
            "yes nor no. Write 1 for a match and 0 for any other pair, or leave the cell empty."
        )
    return [np.nan if (meaning := meanings[cell]) is None else meaning for cell in cells]


def _meaning(cell: str) -> float | None:
    key = label_key(cell)
    if is_gap(key) or key in _UNDECIDED:
        return np.nan
    if key in MATCH_NAMES or _NO_MATCH.fullmatch(key):
        return float(key in MATCH_NAMES)
    flag = as_flag(key)
    return None if flag is None else float(flag)


def _report_unknown(is_unknown: Sequence[bool], table: Table, reporter: Reporter) -> None:
    if is_unknown and all(is_unknown):
        raise InputError(
            f"{table.name} has no pair of the rows that are being matched. Give the same tables in the same "
            "order, with the same --text, as when it was written."
        )
    if any(is_unknown):
        reporter.warn(
            Code.SKIPPED_ROWS,
            f"{table.name}: left out {counted(sum(is_unknown), 'pair')} whose rows are no longer in the "
            f"tables or cannot be told from others, first in row {is_unknown.index(True) + 1}.",
        )


def _column(table: Table, name: str) -> list[str]:
    """A sample that was saved as a workbook still has the apostrophes that escaped formulas in the CSV."""
    position = table.find(name)
    return [unescape_formula(cell) for chunk in table.chunks() for cell in read_cells(chunk, [position])[0]]


def _id_key(cell: str) -> str:
    """A spreadsheet drops leading zeros, and pandas may turn 7 into 7.0."""
    return label_key(cell).lstrip("0")


class _RowFinder:
    """Finds the row that one side of a labelled pair means.

    The text and the fields count for more than the id, since row numbers change when a table is sorted.
    """

    def __init__(self, corpus: Corpus, side: str, columns: Mapping[str, str]) -> None:
        self._corpus = corpus
        self._side = side
        self._columns = columns  # of the corpus, by the field's name
        self._ids = list(map(str, corpus.ids.to_pylist()))
        self._rows_by_id: dict[str, list[int]] = defaultdict(list)
        for row in corpus.rows.members.tolist():
            self._rows_by_id[_id_key(self._ids[row])].append(row)
        self._records_by_text: dict[str, list[int]] = defaultdict(list)
        for record, text in enumerate(corpus.texts_of(np.arange(corpus.record_count))):
            self._records_by_text[name_key(text)].append(record)

    def rows_in(self, table: Table) -> list[int]:
        """Return the row for each of the table's pairs, or MISSING."""
        id_column, text_column = f"{self._side}_id", f"{self._side}_text"
        if not (table.has(id_column) or table.has(text_column)):
            raise InputError(
                f"{table.name} has neither {id_column!r} nor {text_column!r}. For --labelled, give a file "
                "that --sample wrote, with its labels filled in."
            )
        absent = [None] * table.rows
        ids = _column(table, id_column) if table.has(id_column) else absent
        texts = _column(table, text_column) if table.has(text_column) else absent
        cells = {
            column: _column(table, f"{self._side}_{name}")
            for name, column in self._columns.items()
            if table.has(f"{self._side}_{name}")
        }
        return [
            self._find(row_id, text, {column: values[index] for column, values in cells.items()})
            for index, (row_id, text) in enumerate(zip(ids, texts, strict=True))
        ]

    def _find(self, row_id: str | None, text: str | None, cells: Mapping[str, str]) -> int:
        corpus = self._corpus
        with_id = self._rows_by_id.get(_id_key(row_id), []) if row_id else []
        with_id = [row for row in with_id if self._ids[row] == row_id] or with_id
        records = [] if text is None else self._records_by_text.get(name_key(text), [])
        if not records:
            # An id column still names a row whose text has been edited. A row number may not.
            is_trusted = text is None or pa.types.is_string(corpus.ids.type)
            return with_id[0] if is_trusted and len(with_id) == 1 else MISSING

        def equal_cells(record: int) -> int:
            return sum(corpus.cells[column][record] == cell for column, cell in cells.items())

        most = max(map(equal_cells, records))
        best = {record for record in records if equal_cells(record) == most}
        for row in with_id:
            if corpus.record_of_row[row] in best:
                return row
        return int(corpus.rows.members_of(best.pop())[0]) if len(best) == 1 else MISSING
