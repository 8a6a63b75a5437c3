"""Editing a file that people also edit. Every cell that is not changed stays as they saved it.

The readers and writers of `tables` would lose a title, the separator, formulas, formats and other sheets.
"""

import csv
from abc import ABC, abstractmethod
from collections.abc import Sequence
from io import BytesIO
from itertools import islice
from pathlib import Path
from typing import Any
from zipfile import ZipFile

from embedpipe.errors import InputError, first_line
from embedpipe.tables.delimited import Dialect, separator_from_header
from embedpipe.tables.formulas import escape_formula, unescape_formula
from embedpipe.tables.header import count_named
from embedpipe.tables.lines import TextLines
from embedpipe.tables.table import as_text

_TOP_ROWS = 100  # that may hold the header
_WIDE_COLUMN = 70  # in characters, for the texts of a new workbook
_NARROW_COLUMN = 24


class Sheet(ABC):
    """A grid of cells, counted from 0. A row may be shorter than the header."""

    rows: list[list[str]]

    def set(self, row: int, column: int, value: str) -> None:
        self.rows += ([] for _ in range(row + 1 - len(self.rows)))
        cells = self.rows[row]
        cells += [""] * (column + 1 - len(cells))
        cells[column] = value
        self._store(row, column, value)

    def header_row(self, columns: Sequence[str]) -> int | None:
        """The row that names most of these columns, if any names one."""
        return _header_row(self.rows, columns)

    @abstractmethod
    def _store(self, row: int, column: int, value: str) -> None: ...

    @abstractmethod
    def save(self, path: Path) -> None: ...


def _header_row(rows: Sequence[Sequence[str]], columns: Sequence[str]) -> int | None:
    counts = [count_named(row, columns) for row in rows[:_TOP_ROWS]]
    return counts.index(max(counts)) if any(counts) else None


def open_sheet(path: Path, columns: Sequence[str]) -> Sheet:
    """Open the file, or start an empty sheet in its format if there is no such file."""
    suffix = path.suffix.lower()
    if suffix not in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"--out {path} is for a spreadsheet to open. End it with .csv, .tsv or .xlsx.")
    if suffix == ".xlsx":
        return _Workbook(path, columns)
    return _Delimited(path, columns, "\t" if suffix == ".tsv" else ",")


def _has_content(path: Path) -> bool:
    return path.exists() and path.stat().st_size > 0


class _Delimited(Sheet):
    def __init__(self, path: Path, columns: Sequence[str], default_separator: str) -> None:
        try:
            text = path.read_bytes().decode("utf-8-sig") if path.exists() else ""
        except UnicodeDecodeError:
            raise InputError(
                f"{path} is not UTF-8 text, and is left as it is. In Excel, save it as CSV UTF-8."
            ) from None
        lines = TextLines.of(text, str(path))
        self._separator = separator_from_header(list(islice(lines, _TOP_ROWS)), columns) or default_separator
        self._written = [row for _, row in Dialect(self._separator).rows(lines, str(path))]
        self.rows = [list(map(unescape_formula, row)) for row in self._written]

    def _store(self, row: int, column: int, value: str) -> None:
        self._written += ([] for _ in range(row + 1 - len(self._written)))
        cells = self._written[row]
        cells += [""] * (column + 1 - len(cells))
        cells[column] = escape_formula(value)

    def save(self, path: Path) -> None:
        with path.open("w", encoding="utf-8-sig", newline="") as file:  # Excel needs the byte order mark
            csv.writer(file, delimiter=self._separator).writerows(self._written)


class _Workbook(Sheet):
    def __init__(self, path: Path, columns: Sequence[str]) -> None:
        from openpyxl import Workbook, load_workbook
        from openpyxl.utils.escape import unescape

        self._is_new = not _has_content(path)
        if self._is_new:
            self._book = Workbook()
            self._sheet = self._book.active
            self.rows = []
            return
        try:
            self._book = load_workbook(path, rich_text=True)
            values = load_workbook(path, data_only=True)
        except Exception as error:  # openpyxl has no error class of its own for a damaged file
            raise InputError(
                f"{path} is not a readable workbook ({first_line(error)}), and is left as it is. "
                "Save it again."
            ) from None

        def rows_of(sheet: Any, count: int | None = None) -> list[list[str]]:
            rows = islice(sheet.iter_rows(values_only=True), count)
            return [[unescape(as_text(value)) for value in row] for row in rows]

        def columns_named(sheet: Any) -> int:
            return max((count_named(row, columns) for row in rows_of(sheet, _TOP_ROWS)), default=0)

        best = max(values.worksheets, key=columns_named)
        self._sheet = self._book[best.title]
        self.rows = rows_of(best)
        self._keep_values_of_formulas(columns)

    def _keep_values_of_formulas(self, columns: Sequence[str]) -> None:
        """openpyxl saves a formula without its value, so a label such as =C2 would read as empty."""
        header = self.header_row(columns)
        if header is None:
            return
        for column, name in enumerate(self.rows[header]):
            if count_named([name], columns):
                for row in range(header + 1, len(self.rows)):
                    if self.rows[row][column] and self._sheet.cell(row + 1, column + 1).data_type == "f":
                        self._store(row, column, self.rows[row][column])

    def _store(self, row: int, column: int, value: str) -> None:
        from embedpipe.tables.workbook_writing import escaped_text

        cell = self._sheet.cell(row + 1, column + 1)
        cell.value = escaped_text(value) or None
        if value:
            cell.data_type = "s"  # a text that starts with = is not a formula

    def save(self, path: Path) -> None:
        if self._is_new:
            self._sheet.freeze_panes = "A2"
            for cell in self._sheet[1][1:]:
                is_text = cell.column <= len(self.rows[0]) - 3
                self._sheet.column_dimensions[cell.column_letter].width = (
                    _WIDE_COLUMN if is_text else _NARROW_COLUMN
                )
        self._book.save(path)
        with ZipFile(path) as saved:
            has_pictures = any(name.startswith("xl/media/") for name in saved.namelist())
        if has_pictures:  # openpyxl has closed their files, and could not save them again
            from openpyxl import load_workbook

            self._book = load_workbook(BytesIO(path.read_bytes()), rich_text=True)
            self._sheet = self._book[self._sheet.title]
