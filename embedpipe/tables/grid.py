"""Finding the header and the data among the rows of a text file or a sheet."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice

from embedpipe.errors import InputError, counted
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.formulas import unguarded
from embedpipe.tables.table import Table, check_width, chunked, name_key, positions, text_schema

Row = tuple[int, list[str]]  # the line that it starts on, and its cells

ROWS_ABOVE_HEADER = 30
_MOST_TITLE_ROWS = 2  # more than these above a header may well be data


class RaggedRowError(InputError):
    """A row does not fit the header. Another reading of the file's quotes may mend that."""


@dataclass
class Grid:
    """The outcome of one pass over every row, which finds a broken file before any work starts."""

    name: str
    read: Callable[[], Iterator[Row]]
    columns: list[str]
    header_line: int  # 0 if there is no header
    titles: int
    rows: int = 0
    empty_rows: int = 0
    short_rows: int = 0
    first_short_line: int = 0
    spanning: list[Row] = field(default_factory=list)  # the first few rows that hold a line break

    def table(self, form: str, reporter: Reporter) -> Table:
        form += f", header on line {self.header_line}" if self.titles else ""
        form += f", {counted(self.empty_rows, 'empty row')} left out" if self.empty_rows else ""
        if self.titles > _MOST_TITLE_ROWS:
            reporter.warn(
                Code.LATE_HEADER,
                f"{self.name}: line {self.header_line} was read as the header, and the {self.titles} rows "
                "above it were left out. If they are data, check the column names, or pass --no-header.",
            )
        if self.short_rows:
            reporter.warn(
                Code.SHORT_ROWS,
                f"{self.name}: {counted(self.short_rows, 'row')} had fewer cells than the header, first at "
                f"line {self.first_short_line:,}. The missing cells were read as empty.",
            )
        schema = text_schema(self.columns)
        return Table(self.name, schema, self.rows, form, lambda: chunked(self._data(), schema))

    def _data(self) -> Iterator[list[str]]:
        width = len(self.columns)
        for line, row in self.read():
            if line > self.header_line and _is_data(row, width):
                yield row if len(row) == width else (row + [""] * width)[:width]


def survey(name: str, read: Callable[[], Iterator[Row]], wanted: Sequence[str], no_header: bool) -> Grid:
    """Check and count the rows of delimited text."""
    rows = read()
    top = top_rows(rows)
    if not top:
        raise InputError(f"{name} is empty. Give a table with a header row.")
    header_line, columns = (0, positions(len(top[0][1]))) if no_header else find_header(top, wanted)
    width = len(columns)
    check_width(width, name)
    grid = Grid(
        name, read, columns, header_line, sum(line < header_line and _filled(row) > 0 for line, row in top)
    )
    for line, row in chain(top, rows):
        if line <= header_line or not _is_data(row, width):
            grid.empty_rows += line > header_line
            continue
        grid.rows += 1
        if len(grid.spanning) < 20 and "\n" in "".join(row):
            grid.spanning.append((line, row))
        if len(row) == width:
            continue
        # With no header to trust, a short row may as well mean that the separator is wrong.
        if _filled(row[width:]) or (no_header and len(row) < width):
            raise RaggedRowError(
                f"{name}, line {line:,}: this row has {counted(len(row), 'cell')}, but the "
                f"{'first row' if no_header else 'header'} has {width}. Put quotes around a text that holds "
                "the separator, or pass --separator (none for a single column) or --quote."
            )
        if len(row) < width and _filled(columns[len(row) :]):
            grid.short_rows, grid.first_short_line = grid.short_rows + 1, grid.first_short_line or line
    return grid


def top_rows(rows: Iterator[Row]) -> list[Row]:
    """The rows that could be the header, with the empty ones between them."""
    first = next((row for row in rows if _filled(row[1])), None)
    return [first, *islice(rows, ROWS_ABOVE_HEADER)] if first else []


def find_header(top: Sequence[Row], wanted: Sequence[str]) -> Row:
    """The row that names the most of the wanted columns, or else the first that is not a title."""
    usual = sorted(_filled(row) for _, row in top if _filled(row))
    typical = usual[len(usual) // 2]
    plain = next(row for row in top if _filled(row[1]) >= min(typical, 2))
    best = max(header_candidates(top), key=lambda row: named(row[1], wanted))
    return best if named(best[1], wanted) else plain


def header_candidates(top: Sequence[Row]) -> Iterator[Row]:
    """The first row, and those that only titles precede. Data can spell a column's name by chance."""
    widest_above, after_gap = 0, False
    for index, (line, row) in enumerate(top):
        filled = _filled(row)
        has_words = not all(cell.strip().isdigit() for cell in row if cell.strip())
        if filled and (
            index == 0 or (has_words and (filled > widest_above or after_gap or widest_above == 1))
        ):
            yield line, row
        widest_above, after_gap = max(widest_above, filled), not filled


def named(row: Sequence[str], wanted: Sequence[str]) -> int:
    """How many of the wanted columns a row names."""
    return len({name_key(unguarded(cell)) for cell in row if len(cell) < 1000} & set(map(name_key, wanted)))


def _filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())


def _is_data(row: list[str], width: int) -> bool:
    """With one column, a row that is not a blank line is an empty text. With more, it is a spacer."""
    return bool(row) if width == 1 else any(map(str.strip, row))
