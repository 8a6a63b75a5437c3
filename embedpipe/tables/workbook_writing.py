"""Writing .xlsx files, in which texts, numbers, dates and booleans each keep their type."""

import math
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime, time
from decimal import Decimal
from pathlib import Path
from typing import Any

import pyarrow as pa
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell

from embedpipe.errors import InputError
from embedpipe.tables.json_records import JSON_SOURCE
from embedpipe.tables.table import cells, values
from embedpipe.tables.workbook import BOOLEANS, DATES, FORMAT_KEY, NUMBERS, TYPE_KEY

# Excel's limits.
_MAX_ROWS = 1_048_575  # without the header
_MAX_COLUMNS = 16_384
_MAX_CHARACTERS = 32_767
_MAX_DIGITS = 15
_MIN_YEAR = 1900
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ANY_CHARACTER = re.compile(".", re.DOTALL)
_PADDED = re.compile(r"-?(0\d+(\.\d+)?|\d+\.\d*0)")


@contextmanager
def workbook_writer(draft: Path, schema: pa.Schema, rows: int) -> Iterator[Callable[[pa.Table], None]]:
    """Yield a function that appends a chunk of rows, and save the workbook at the end."""
    if rows > _MAX_ROWS or len(schema) > _MAX_COLUMNS:
        raise _limit_error(f"{_MAX_ROWS:,} rows of {_MAX_COLUMNS:,} columns")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def write(chunk: pa.Table) -> None:
        columns = (
            _column_cells(sheet, field, column) for field, column in zip(schema, chunk.columns, strict=True)
        )
        for row in zip(*columns, strict=True):
            sheet.append(row)

    try:
        sheet.append([_text_cell(sheet, name) for name in schema.names])
        yield write
    except BaseException:
        with suppress(OSError):
            sheet.close()  # otherwise openpyxl's generators print errors at exit
        raise
    book.save(draft)


def _column_cells(sheet: Any, field: pa.Field, column: pa.ChunkedArray) -> list[Any]:
    """Return a column's cells for openpyxl, converting text back to the type that its metadata records."""
    metadata = field.metadata or {}
    texts = cells(column)
    if parse := _PARSERS.get(metadata.get(TYPE_KEY, b"")):
        typed = [parse(text) if text else None for text in texts]
    else:
        typed = values(column)
    number_format = metadata.get(FORMAT_KEY, b"").decode()
    return [_cell(sheet, value, text, number_format) for value, text in zip(typed, texts, strict=True)]


def _from_json(source: str) -> Any:
    """Parse a JSON boolean or number. A list or an object stays text."""
    if source in ("true", "false"):
        return source == "true"
    return source if source[0] in "[{" else _parse_number(source)


def _parse_number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() and len(text) < 100 else float(text)


_PARSERS: dict[bytes, Callable[[str], Any]] = {
    NUMBERS: _parse_number,
    DATES: lambda text: (datetime if " " in text else date).fromisoformat(text),
    BOOLEANS: lambda text: text == "TRUE",
    JSON_SOURCE[TYPE_KEY]: _from_json,
}


def _cell(sheet: Any, value: Any, text: str, number_format: str) -> Any:
    """Return a cell for a value, with a number format that keeps the leading and trailing zeros of `text`."""
    if not _fits_excel(value):
        return _text_cell(sheet, text)
    if not number_format and _PADDED.fullmatch(text):
        whole, point, fraction = text.lstrip("-").partition(".")
        min_digits = len(whole) if whole.startswith("0") else 1
        number_format = "0" * min_digits + point + "0" * len(fraction)
    if not number_format:
        return value
    cell = WriteOnlyCell(sheet, value)
    cell.number_format = number_format
    return cell


def _fits_excel(value: Any) -> bool:
    """Return whether Excel can hold a value in its own type. Any other value is written as text."""
    match value:
        case int() | float():
            return math.isfinite(value) and abs(value) < 10**_MAX_DIGITS
        case Decimal():
            digits = f"{abs(value):f}".replace(".", "").strip("0")
            return abs(value) < 10**_MAX_DIGITS and len(digits) <= _MAX_DIGITS
        case datetime():
            return value.year >= _MIN_YEAR and not value.tzinfo
        case date():
            return value.year >= _MIN_YEAR
        case _:
            return isinstance(value, time)


def escaped_text(text: str) -> str:
    """Return a text as a cell stores it, with a code for each character that XML cannot hold."""
    is_blank = not text.strip(" \t\n")  # openpyxl would not preserve such whitespace
    to_escape = _ANY_CHARACTER if is_blank else _NOT_XML
    escaped = to_escape.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    if len(escaped) > _MAX_CHARACTERS:  # openpyxl would truncate it silently
        raise _limit_error(f"{_MAX_CHARACTERS:,} characters in a cell, and one starts with {text[:40]!r}")
    return escaped


def _text_cell(sheet: Any, text: str) -> Any:
    cell = WriteOnlyCell(sheet, escaped_text(text))
    cell.data_type = "s"  # a text that starts with = is not a formula
    return cell if text else None


def _limit_error(limit: str) -> InputError:
    return InputError(f"An .xlsx file holds at most {limit}. Write .csv or .parquet, or use --keep.")
