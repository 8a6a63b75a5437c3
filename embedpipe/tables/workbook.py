"""Excel workbooks."""

import re
import warnings
import zlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from datetime import datetime, time
from itertools import compress, count, starmap
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import pyarrow as pa
from openpyxl import load_workbook
from openpyxl.utils.escape import unescape

from embedpipe.errors import InputError, listing, suggest
from embedpipe.reporting import Reporter
from embedpipe.tables.grid import Row, find_header, named, survey, top_rows
from embedpipe.tables.table import ReadOptions, Table, name_key

# They mark a column that held only numbers or only dates, to be written to a workbook as such.
NUMBERS, DATES = {b"embedpipe": b"numbers"}, {b"embedpipe": b"dates"}


class _Number(str):
    """A number that no format pads with zeros."""


class _Date(str):
    """A date, or a date and a time, in ISO form."""


_MARKS: dict[type, dict[bytes, bytes]] = {_Number: NUMBERS, _Date: DATES}


def open_workbook(
    path: Path, name: str, options: ReadOptions, wanted: Sequence[str], reporter: Reporter
) -> Table:
    with _opened(path, name) as book:
        sheet = _choose_sheet(book, name, options, wanted)
        # A row ends at its last cell, so a column with no header shows only further down.
        width, last_lines = 0, defaultdict[int, dict[type, int]](dict)
        for line, row in _rows(book[sheet]):
            width = max(width, len(row))
            for column in compress(count(), row):
                last_lines[column][type(row[column])] = line

    def read() -> Iterator[Row]:
        with _opened(path, name) as book:
            for line, row in _rows(book[sheet]):
                yield line, row and row + [""] * (width - len(row))

    grid = survey(name, read, wanted, options.no_header)
    table = grid.table(f"sheet {sheet!r} of a workbook", reporter)

    def marked(column: int, field: pa.Field) -> pa.Field:
        kinds = [kind for kind, line in last_lines[column].items() if line > grid.header_line]
        return field.with_metadata(_MARKS[kinds[0]]) if len(kinds) == 1 and kinds[0] in _MARKS else field

    return replace(table, schema=pa.schema(starmap(marked, enumerate(table.schema))))


def sheet_count(path: Path) -> int:
    """With hidden sheets and charts."""
    with _opened(path, path.name) as book:
        return len(book.sheetnames)


@contextmanager
def _opened(path: Path, name: str) -> Iterator[Any]:
    warnings.filterwarnings("ignore", module="openpyxl")  # they are about styles and extensions
    try:
        # Given a path, openpyxl judges a file by its extension.
        with path.open("rb") as file, closing(load_workbook(file, read_only=True, data_only=True)) as book:
            yield book
    except (BadZipFile, KeyError, SyntaxError, ValueError, EOFError, OSError, zlib.error) as error:
        raise InputError(
            f"{name} is a zip file, but not a readable .xlsx workbook ({error}). "
            "Unzip it, or save it again as .xlsx or CSV."
        ) from None


def _choose_sheet(book: Any, name: str, options: ReadOptions, wanted: Sequence[str]) -> str:
    titles: list[str] = [sheet.title for sheet in book.worksheets]
    if options.sheet:
        by_name = {str(number): title for number, title in enumerate(titles, 1)}
        by_name |= {name_key(title): title for title in titles}
        if name_key(options.sheet) not in by_name:
            raise InputError(f"{name} has no sheet {options.sheet!r}. {suggest(options.sheet, titles)}")
        return by_name[name_key(options.sheet)]
    fit = {
        sheet.title: 0 if options.no_header else named(find_header(top, wanted)[1], wanted)
        for sheet in book.worksheets
        if sheet.sheet_state == "visible" and (top := top_rows(_rows(sheet)))
    }
    best = [title for title in fit if fit[title] == max(fit.values())] or titles[:1]
    if len(best) > 1 and (options.no_header or fit[best[0]]):
        raise InputError(
            f"{name} has several sheets that fit: {listing(best, most=20)}. Choose with --sheet."
        )
    return best[0]


def _rows(sheet: Any) -> Iterator[Row]:
    sheet.reset_dimensions()  # many exporters record a wrong size, at which openpyxl would stop
    for line, cells in enumerate(sheet.iter_rows(), 1):
        row = [_as_typed(cell) for cell in cells]
        while row and not row[-1]:
            row.pop()
        yield line, row


def _as_typed(cell: Any) -> str:
    match cell.value:
        case None:
            return ""
        case str(text):
            return unescape(text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
        case bool(flag):
            return str(flag).upper()
        case datetime() as moment:
            return _Date(moment.date() if moment.time() == time() else moment)
        case int(number) | float(number) if digits := re.fullmatch(
            r"(0+)(?:\.(0+))?", cell.number_format or ""
        ):
            # Excel keeps 007 and 1.50 as a number and a format. A format that rounds is not followed.
            shown = f"{number:0{len(digits[0])}.{len(digits[2] or '')}f}"
            return shown if float(shown) == number and shown != str(number) else _Number(number)
        case int(number) | float(number):
            return _Number(number)
        case other:
            return str(other)
