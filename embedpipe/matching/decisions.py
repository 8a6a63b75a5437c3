"""What people have decided about pairs of rows, read from --labelled files."""

import re
from collections import Counter, defaultdict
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

Content = tuple[str, ...]  # a record's text and fields, in a form that survives a spreadsheet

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
        if not tables:
            return cls(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0))
        is_one_table = corpora[0] is corpora[1]
        left_finder = _RowFinder(corpora[0], "left", {name: field.left for name, field in fields.items()})
        right_finder = _RowFinder(corpora[1], "right", {name: field.right for name, field in fields.items()})
        label_of: dict[tuple[int, ...], float] = {}
        for table in tables:
            labels = _read_labels(table, needs_labels)
            pairs = list(zip(left_finder.rows_in(table), right_finder.rows_in(table), strict=True))
            _report_unknown([MISSING in pair for pair in pairs], table, reporter)
            for pair, label in zip(pairs, labels, strict=True):
                if MISSING in pair or (is_one_table and pair[0] == pair[1]):
                    continue
                if not (np.isnan(label) and pair in label_of):  # an empty label undoes no decision
                    label_of[pair] = label
                    if is_one_table:
                        label_of[pair[::-1]] = label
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


def _loose_key(cell: str) -> str:
    """A spreadsheet drops leading zeros, currency signs and the zeros after a decimal point."""
    return "".join(filter(str.isalnum, label_key(cell))).strip("0")


class _RowFinder:
    """Finds the row that one side of a labelled pair means.

    A row number counts only together with the text, since the numbers change when a table is sorted.
    """

    def __init__(self, corpus: Corpus, side: str, columns: Mapping[str, str]) -> None:
        self._corpus = corpus
        self._side = side
        self._columns = columns  # of the corpus, by the field's name
        self._has_id_column = pa.types.is_string(corpus.ids.type)
        self._ids = list(map(str, corpus.ids.to_pylist()))
        self._rows_by_id: dict[str, list[int]] = defaultdict(list)
        for row in corpus.rows.members.tolist():
            self._rows_by_id[label_key(self._ids[row]).lstrip("0")].append(row)
        self._texts = list(map(name_key, corpus.texts_of(np.arange(corpus.record_count))))
        self._text_counts = Counter(self._texts)
        self._record_of_text = {text: record for record, text in enumerate(self._texts)}

    def rows_in(self, table: Table) -> list[int]:
        """Return the row for each of the table's pairs, or MISSING."""
        id_column, text_column = f"{self._side}_id", f"{self._side}_text"
        if not (table.has(id_column) or table.has(text_column)):
            raise InputError(
                f"{table.name} has neither {id_column!r} nor {text_column!r}. For --labelled, give a file "
                "that --sample wrote, with its labels filled in."
            )
        ids = _column(table, id_column) if table.has(id_column) else [""] * table.rows
        rows_by_id = list(map(self._rows_with_id, ids))
        if not table.has(text_column):
            return [rows[0] if len(rows) == 1 else MISSING for rows in rows_by_id]

        texts = list(map(name_key, _column(table, text_column)))
        names = [name for name in self._columns if table.has(f"{self._side}_{name}")]
        cells = [map(_loose_key, _column(table, f"{self._side}_{name}")) for name in names]
        contents = list(zip(texts, *cells, strict=True))

        own_cells = [self._corpus.cells[self._columns[name]] for name in names]
        wanted = set(texts)
        content_of = {
            record: (text, *(_loose_key(column[record]) for column in own_cells))
            for record, text in enumerate(self._texts)
            if text in wanted
        }
        records_of = defaultdict(list)
        for record, content in content_of.items():
            records_of[content].append(record)
        return [
            self._find(rows, content, records_of[content], content_of)
            for rows, content in zip(rows_by_id, contents, strict=True)
        ]

    def _rows_with_id(self, row_id: str) -> list[int]:
        """A spreadsheet drops leading zeros, and pandas may turn 7 into 7.0."""
        rows = self._rows_by_id.get(label_key(row_id).lstrip("0"), []) if row_id else []
        return [row for row in rows if self._ids[row] == row_id] or rows

    def _find(
        self, with_id: list[int], content: Content, with_content: list[int], content_of: Mapping[int, Content]
    ) -> int:
        """Try the surest signs first. A label must never move to a namesake of its row."""
        text, *cells = content
        record_of_row, first_rows = self._corpus.record_of_row, self._corpus.rows.firsts
        with_id_and_text = [row for row in with_id if self._texts[record_of_row[row]] == text]
        for row in with_id_and_text:
            if content_of[record_of_row[row]] == content:
                return row
        if with_id_and_text and (
            self._has_id_column or not with_content
        ):  # a field was saved in another form
            return with_id_and_text[0]
        if len(with_content) == 1:
            return int(first_rows[with_content[0]])
        if self._has_id_column:  # it still names a row whose text has been edited
            return with_id[0] if len(with_id) == 1 and text not in self._text_counts else MISSING
        if self._text_counts[text] == 1:
            record = self._record_of_text[text]
            equal = sum(own == cell for own, cell in zip(content_of[record][1:], cells, strict=True))
            if equal >= len(cells) / 2:
                return int(first_rows[record])
        return MISSING
