"""Writing .xlsx, with every text as a text, and every number, date and boolean as such."""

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
from embedpipe.tables.workbook import BOOLEANS, DATES, MARK, NUMBER_FORMAT, NUMBERS

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 1_048_575, 16_384, 32_767
_MOST_DIGITS, _FIRST_YEAR = 15, 1900  # of Excel's numbers, and of its dates
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")
_ANY = re.compile(".", re.DOTALL)
_PADDED = re.compile(r"-?(0\d+(\.\d+)?|\d+\.\d*0)")


@contextmanager
def workbook_writer(draft: Path, schema: pa.Schema, rows: int) -> Iterator[Callable[[pa.Table], None]]:
    if rows > _MOST_ROWS or len(schema) > _MOST_COLUMNS:
        raise _too_much(f"{_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def write(chunk: pa.Table) -> None:
        columns = (_column(sheet, field, column) for field, column in zip(schema, chunk.columns, strict=True))
        for row in zip(*columns, strict=True):
            sheet.append(row)

    try:
        sheet.append([_text_cell(sheet, name) for name in schema.names])
        yield write
    except BaseException:
        with suppress(OSError):
            sheet.close()  # or its generators complain at exit
        raise
    book.save(draft)


def _column(sheet: Any, field: pa.Field, column: pa.ChunkedArray) -> list[Any]:
    metadata, texts = field.metadata or {}, cells(column)
    if parse := _PARSERS.get(metadata.get(MARK, b"")):
        typed = [parse(text) if text else None for text in texts]
    else:
        typed = values(column)
    number_format = metadata.get(NUMBER_FORMAT, b"").decode()
    return [_cell(sheet, value, text, number_format) for value, text in zip(typed, texts, strict=True)]


def _from_json(source: str) -> Any:
    if source in ("true", "false"):
        return source == "true"
    return source if source[0] in "[{" else _number(source)


def _number(text: str) -> int | float:
    return int(text) if text.lstrip("-").isdigit() and len(text) < 100 else float(text)


_PARSERS: dict[bytes, Callable[[str], Any]] = {
    NUMBERS: _number,
    DATES: lambda text: (datetime if " " in text else date).fromisoformat(text),
    BOOLEANS: lambda text: text == "TRUE",
    JSON_SOURCE[MARK]: _from_json,
}


def _cell(sheet: Any, value: Any, text: str, number_format: str) -> Any:
    if not _fits_excel(value):
        return _text_cell(sheet, text)
    if not number_format and _PADDED.fullmatch(text):
        whole, point, fraction = text.lstrip("-").partition(".")
        number_format = "0" * (len(whole) if whole.startswith("0") else 1) + point + "0" * len(fraction)
    if not number_format:
        return value
    cell = WriteOnlyCell(sheet, value)
    cell.number_format = number_format
    return cell


def _fits_excel(value: Any) -> bool:
    """Any other value is written as text, which loses nothing."""
    match value:
        case int() | float():
            return math.isfinite(value) and abs(value) < 10**_MOST_DIGITS
        case Decimal():
            digits = f"{abs(value):f}".replace(".", "").strip("0")
            return abs(value) < 10**_MOST_DIGITS and len(digits) <= _MOST_DIGITS
        case datetime():
            return value.year >= _FIRST_YEAR and not value.tzinfo
        case date():
            return value.year >= _FIRST_YEAR
        case _:
            return isinstance(value, time)


def _text_cell(sheet: Any, text: str) -> Any:
    is_blank = not text.strip(" \t\n")  # openpyxl would not mark these spaces as ones to keep
    escaped = (_ANY if is_blank else _NOT_XML).sub(lambda found: f"_x{ord(found[0]):04X}_", text)
    if len(escaped) > _MOST_CHARACTERS:  # openpyxl would cut it without a word
        raise _too_much(f"{_MOST_CHARACTERS:,} characters in a cell, and one starts with {text[:40]!r}")
    cell = WriteOnlyCell(sheet, escaped)
    cell.data_type = "s"
    return cell if text else None


def _too_much(limit: str) -> InputError:
    return InputError(f"An .xlsx file holds at most {limit}. Write .csv or .parquet, or use --keep.")
