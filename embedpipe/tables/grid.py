"""The header and the data among the rows of a text file or a sheet."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain

from embedpipe.errors import InputError, counted
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.damage import Inspection
from embedpipe.tables.header import Row, filled, find_header, top_rows, with_survey_rows
from embedpipe.tables.table import Table, check_width, chunked, positions, text_schema

_MOST_TITLE_ROWS = 2  # more than these above a header may well be data


class RaggedRowError(InputError):
    """A row does not fit the header. Another reading of the file's quotes may mend that."""


@dataclass
class Grid:
    """The outcome of one pass over every row, which finds a broken file before any work starts."""

    name: str
    read: Callable[[], Iterator[Row]]
    columns: list[str]
    header_line: int  # the last, if the header has several rows; 0 if there is none
    titles: int
    inspection: Inspection
    has_survey_rows: bool = False
    rows: int = 0
    empty_rows: int = 0

    def table(self, form: str, reporter: Reporter) -> Table:
        if self.has_survey_rows:
            form += f", with a survey's header down to line {self.header_line}"
        elif self.titles:
            form += f", header on line {self.header_line}"
        if self.empty_rows:
            form += f", {counted(self.empty_rows, 'empty row')} left out"
        if self.titles > _MOST_TITLE_ROWS:
            reporter.warn(
                Code.LATE_HEADER,
                f"{self.name}: line {self.header_line} was read as the header, and the {self.titles} rows "
                "above it were left out. If they are data, check the column names, or pass --no-header.",
            )
        if short_rows := self.inspection.short_rows:
            reporter.warn(
                Code.SHORT_ROWS,
                f"{self.name}: {counted(short_rows, 'row')} had fewer cells than the header, first at "
                f"line {self.inspection.first_short_line:,}. The missing cells were read as empty.",
            )
        schema = text_schema(self.columns)
        longest_row = self.inspection.longest_row or None
        return Table(self.name, schema, self.rows, form, lambda: chunked(self._data(), schema, longest_row))

    def _data(self) -> Iterator[list[str]]:
        width = len(self.columns)
        for line, row in self.read():
            if line > self.header_line and (not self.empty_rows or _is_data(row, width)):
                yield row if len(row) == width else (row + [""] * width)[:width]


def survey(
    name: str, read: Callable[[], Iterator[Row]], wanted: Sequence[str], no_header: bool, separator: str = ""
) -> Grid:
    """Check and count the rows. Those of a sheet have no `separator`, and cannot be broken."""
    rows = read()
    top = top_rows(rows)
    if not top:
        raise InputError(f"{name} is empty. Give a table with a header row.")
    header = (0, positions(len(top[0][1]))) if no_header else find_header(top, wanted)
    header_line, columns = header if no_header else with_survey_rows(header, top, wanted)
    width = len(columns)
    check_width(width, name)
    named_width = max((place for place, column in enumerate(columns, 1) if column.strip()), default=width)
    titles = sum(line < header[0] and filled(row) > 0 for line, row in top)
    inspection = Inspection(name, named_width, separator)
    grid = Grid(name, read, columns, header_line, titles, inspection, header_line != header[0])
    for line, row in chain(top, rows):
        if line <= header_line or not (row and (row[0].strip() or _is_data(row, width))):
            grid.empty_rows += line > header_line
            continue
        grid.rows += 1
        if separator:
            inspection.add(line, row)
        if len(row) == width:
            continue
        # With no header to trust, a short row may as well mean that the separator is wrong.
        if filled(row[width:]) or (no_header and len(row) < width):
            raise RaggedRowError(
                f"{name}, line {line:,}: this row has {counted(len(row), 'cell')}, but the "
                f"{'first row' if no_header else 'header'} has {width}. Put quotes around a text that holds "
                "the separator or a line break, or pass --separator (none for a single column) or --quote."
            )
    return grid


def _is_data(row: list[str], width: int) -> bool:
    """With one column, a row that is not a blank line is an empty text. With more, it is a spacer."""
    return bool(row) if width == 1 else any(map(str.strip, row))
