"""Excel workbooks."""

import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, time
from itertools import compress, count
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import ParseError
from zipfile import BadZipFile

import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from embedpipe.errors import InputError, listing, suggest
from embedpipe.reporting import Reporter
from embedpipe.tables.grid import survey
from embedpipe.tables.header import Row, find_header, named, top_rows
from embedpipe.tables.sheet_xml import SheetDetails, read_details
from embedpipe.tables.table import ReadOptions, Table, name_key

# A field's metadata marks a column whose cells all had one type, to be written to a workbook as such.
MARK, NUMBER_FORMAT = b"embedpipe", b"embedpipe.format"
NUMBERS, DATES, BOOLEANS = b"numbers", b"dates", b"booleans"
_PADDING = re.compile(r"(0+)(?:\.(0+))?")


class _Whole(str):
    """A whole number."""


class _Fraction(str):
    """Any other number."""


class _Date(str):
    """A date, or a date and a time, in ISO form."""


class _Boolean(str):
    """TRUE or FALSE."""


_MARKS: dict[type, bytes] = {_Whole: NUMBERS, _Fraction: NUMBERS, _Date: DATES, _Boolean: BOOLEANS}


def open_workbook(
    path: Path, name: str, options: ReadOptions, wanted: Sequence[str], reporter: Reporter
) -> Table:
    with _opened(path, name) as book:
        sheet = _choose_sheet(book, name, options, wanted)
        details = read_details(path, sheet)
        rows = [row for row in _rows(book, sheet, details) if row[1] and row[0] not in details.totals_rows]
    # A formula with no value is an empty cell to calamine, and may be the only sign of its column.
    width = max([0, *(len(row) for _, row in rows), *(column + 1 for column in details.bare_formulas)])

    def read() -> Iterator[Row]:
        next_line = 1
        for line, row in rows:
            yield from ((empty, []) for empty in range(next_line, line))
            yield line, row + [""] * (width - len(row))
            next_line = line + 1

    form = f"sheet {sheet!r} of a workbook"
    if details.totals_rows:
        form += ", without its totals row"
    grid = survey(name, read, wanted, options.no_header)
    table = grid.table(form, reporter)
    data = [(line, row) for line, row in rows if line > grid.header_line]
    kinds: list[set[tuple[type, str]]] = [set() for _ in range(width)]
    for line, row in data:
        formats = details.formats.get(line, {})
        for column in compress(count(), row):
            kinds[column].add((type(row[column]), formats.get(column, "")))
    names = table.schema.names
    return replace(
        table,
        schema=pa.schema(map(_marked, table.schema, kinds)),
        stored_fractions=[
            column for column, found in zip(names, kinds, strict=True) if _Fraction in dict(found)
        ],
        faults={
            names[column]: f"{name}, column {names[column]!r}, row {line:,}: a formula has no stored value. "
            "Open the workbook in Excel or LibreOffice and save it, which stores the values."
            for column, line in details.bare_formulas.items()
            if line > grid.header_line
        },
    )


def _marked(field: pa.Field, kinds: set[tuple[type, str]]) -> pa.Field:
    marks, formats = {_MARKS.get(kind) for kind, _ in kinds}, {number_format for _, number_format in kinds}
    if len(marks) != 1 or None in marks:
        return field
    metadata = {MARK: marks.pop()}
    if len(formats) == 1 and metadata[MARK] == NUMBERS and (number_format := formats.pop()):
        metadata[NUMBER_FORMAT] = number_format.encode()
    return field.with_metadata(metadata)


def sheet_count(path: Path) -> int:
    """With hidden sheets and charts."""
    with _opened(path, path.name) as book:
        return len(book.sheet_names)


@contextmanager
def _opened(path: Path, name: str) -> Iterator[CalamineWorkbook]:
    try:
        # Given a path, calamine judges a file by its extension.
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            yield book
    except (
        CalamineError,
        BadZipFile,
        KeyError,
        ValueError,
        StopIteration,
        ParseError,
        EOFError,
        zlib.error,
    ) as error:
        if "limit" in str(error):
            raise InputError(
                f"{name} spans too many cells ({error}). Delete any stray cell far from the table, or save "
                "the sheet as CSV."
            ) from None
        raise InputError(
            f"{name} is a zip file, but not a readable .xlsx workbook ({error}). "
            "Unzip it, or save it again as .xlsx or CSV."
        ) from None


def _choose_sheet(book: CalamineWorkbook, name: str, options: ReadOptions, wanted: Sequence[str]) -> str:
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    titles = [sheet.name for sheet in sheets]
    if not titles:
        raise InputError(f"{name} has no sheet of cells. Give a workbook with a table in it.")
    if options.sheet:
        by_name = {str(number): title for number, title in enumerate(titles, 1)}
        by_name |= {name_key(title): title for title in titles}
        if name_key(options.sheet) not in by_name:
            raise InputError(f"{name} has no sheet {options.sheet!r}. {suggest(options.sheet, titles)}")
        return by_name[name_key(options.sheet)]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if len(visible) == 1:
        return visible[0]
    fit = {
        title: 0 if options.no_header else named(find_header(top, wanted)[1], wanted)
        for title in visible
        if (top := top_rows(_rows(book, title, SheetDetails())))
    }
    best = [title for title in fit if fit[title] == max(fit.values())] or titles[:1]
    if len(best) > 1 and (options.no_header or fit[best[0]]):
        raise InputError(
            f"{name} has several sheets that fit: {listing(best, most=20)}. Choose with --sheet."
        )
    return best[0]


def _rows(book: CalamineWorkbook, title: str, details: SheetDetails) -> Iterator[Row]:
    """Each ends at its last filled cell. An error such as #N/A is an empty cell."""
    sheet = book.get_sheet_by_name(title)
    left = sheet.start[1] if sheet.start else 0  # calamine keeps the empty rows above, but not these columns
    for line, values in enumerate(sheet.iter_rows(), 1):
        formats, row = details.formats.get(line, {}), list[str]()
        for column, value in enumerate(values, left):
            if value != "":
                row += [""] * (column - len(row))
                if isinstance(value, str):
                    row.append(value)
                elif digits := details.long_numbers.get((line, column)):
                    row.append(_Whole(digits))
                else:
                    row.append(_as_typed(value, formats.get(column, "")))
        yield line, row


def _as_typed(value: Any, number_format: str) -> str:
    match value:
        case bool():
            return _Boolean(str(value).upper())
        case int() | float():
            return _number(float(value), number_format)
        case datetime() if value.time() == time():
            return _Date(value.date())
        case date():
            return _Date(value)
        case _:
            return str(value)


def _number(number: float, number_format: str) -> str:
    # Excel keeps 007 and 1.50 as a number and a format. A format that rounds is not followed.
    if digits := _PADDING.fullmatch(number_format):
        shown = f"{number:0{len(digits[0])}.{len(digits[2] or '')}f}"
        if float(shown) == number:
            return _Fraction(shown) if digits[2] else _Whole(shown)
    return _Whole(int(number)) if number.is_integer() and abs(number) < 1e21 else _Fraction(number)
