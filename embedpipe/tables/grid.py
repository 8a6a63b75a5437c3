"""Separating the header from the data in the rows of a text file or a sheet."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain

from embedpipe.errors import InputError, counted
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.damage import DamageDetector
from embedpipe.tables.header import Row, count_filled, find_header, top_rows, with_survey_rows
from embedpipe.tables.table import Table, check_width, chunked, positions, text_schema

_MAX_TITLE_ROWS = 2  # more than these above a header may well be data


class RaggedRowError(InputError):
    """A row does not fit the header. Reading the file with other quoting rules may fix that."""


@dataclass
class Grid:
    """The result of one pass over every row, which finds a broken file before any work starts."""

    name: str
    read: Callable[[], Iterator[Row]]
    columns: list[str]
    header_line: int  # the header's last line, or 0 if there is no header
    title_rows: int  # the filled rows above the header
    detector: DamageDetector
    has_survey_rows: bool = False
    rows: int = 0
    empty_rows: int = 0

    def keeping_empty_rows(self) -> "Grid":
        """Return a grid in which a row of empty cells is data. So is a blank line within a single column."""

        def has_cells(row: list[str]) -> bool:
            return len(row) > 1 or any(map(str.strip, row))

        last_line = max((line for line, row in self.read() if has_cells(row) or row == [""]), default=0)

        def read() -> Iterator[Row]:
            rows = ((line, row) for line, row in self.read() if line <= last_line)
            return rows if len(self.columns) == 1 else ((line, row) for line, row in rows if has_cells(row))

        return replace(self, read=read, rows=sum(line > self.header_line for line, _ in read()), empty_rows=0)

    def table(self, form: str, reporter: Reporter) -> Table:
        """Return the data rows as a table, and warn about anything odd. `form` describes the format."""
        if self.has_survey_rows:
            form += f", with a survey's header down to line {self.header_line}"
        elif self.title_rows:
            form += f", header on line {self.header_line}"
        if self.empty_rows:
            form += f", {counted(self.empty_rows, 'empty row')} left out"
        if self.title_rows > _MAX_TITLE_ROWS:
            reporter.warn(
                Code.LATE_HEADER,
                f"{self.name}: line {self.header_line} was read as the header, and the {self.title_rows} "
                "rows above it were left out. If they are data, check the column names, or pass --no-header.",
            )
        if short_rows := self.detector.short_rows:
            reporter.warn(
                Code.SHORT_ROWS,
                f"{self.name}: {counted(short_rows, 'row')} had fewer cells than the header, first at "
                f"line {self.detector.first_short_line:,}. The missing cells were read as empty.",
            )
        schema = text_schema(self.columns)
        max_length = self.detector.max_row_length or None  # a sheet's rows are not measured
        return Table(self.name, schema, self.rows, form, lambda: chunked(self._data(), schema, max_length))

    def _data(self) -> Iterator[list[str]]:
        """Yield the data rows, each padded or truncated to the header's width."""
        width = len(self.columns)
        for line, row in self.read():
            if line > self.header_line and (not self.empty_rows or _is_data(row, width)):
                yield row if len(row) == width else (row + [""] * width)[:width]


def scan_rows(
    name: str,
    read: Callable[[], Iterator[Row]],
    required: Sequence[str],
    no_header: bool,
    separator: str = "",
) -> Grid:
    """Find the header, then check and count the rows. A sheet has no `separator`, and cannot be broken."""
    rows = read()
    top = top_rows(rows)
    if not top:
        raise InputError(f"{name} is empty. Give a table with a header row.")
    if no_header:
        first_line = header_line = 0
        columns = positions(len(top[0][1]))
    else:
        header = find_header(top, required)
        first_line = header[0]
        header_line, columns = with_survey_rows(header, top, required)
    width = len(columns)
    check_width(width, name)
    named_width = max((number for number, column in enumerate(columns, 1) if column.strip()), default=width)
    title_rows = sum(line < first_line and count_filled(row) > 0 for line, row in top)
    detector = DamageDetector(name, named_width, separator)
    grid = Grid(
        name, read, columns, header_line, title_rows, detector, has_survey_rows=header_line != first_line
    )

    for line, row in chain(top, rows):
        if line <= header_line:
            continue
        if not (row and (row[0].strip() or _is_data(row, width))):  # the first cell usually decides
            grid.empty_rows += 1
            continue
        grid.rows += 1
        if separator:
            detector.add(line, row)
        if len(row) == width:
            continue
        # With no header to trust, a short row may also mean that the separator is wrong.
        if count_filled(row[width:]) or (no_header and len(row) < width):
            raise RaggedRowError(
                f"{name}, line {line:,}: this row has {counted(len(row), 'cell')}, but the "
                f"{'first row' if no_header else 'header'} has {width}. Put quotes around a text that holds "
                "the separator or a line break, or pass --separator (none for a single column) or --quote."
            )
    return grid


def _is_data(row: list[str], width: int) -> bool:
    """Return whether a row is data. A blank row is a spacer, but in a single column it is an empty text."""
    return bool(row) if width == 1 else any(map(str.strip, row))
