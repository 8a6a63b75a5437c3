"""Writing .xlsx, with every text as a text."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from datetime import date, datetime
from pathlib import Path
from typing import Any

import pyarrow as pa
from openpyxl import Workbook
from openpyxl.cell import WriteOnlyCell

from embedpipe.errors import InputError
from embedpipe.tables.table import FLAG, cells
from embedpipe.tables.workbook import DATES, NUMBERS

_MOST_ROWS, _MOST_COLUMNS, _MOST_CHARACTERS = 1_048_575, 16_384, 32_767
_MOST_EXACT = 10**15  # Excel keeps 15 digits of a number
_NOT_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


@contextmanager
def workbook_writer(draft: Path, schema: pa.Schema, rows: int) -> Iterator[Callable[[pa.Table], None]]:
    if rows > _MOST_ROWS or len(schema) > _MOST_COLUMNS:
        raise _too_much(f"{_MOST_ROWS:,} rows of {_MOST_COLUMNS:,} columns")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("Sheet1")

    def text_cell(text: str) -> Any:
        escaped = _NOT_XML.sub(lambda found: f"_x{ord(found[0]):04X}_", text)
        if len(escaped) > _MOST_CHARACTERS:  # openpyxl would cut it without a word
            raise _too_much(f"{_MOST_CHARACTERS:,} characters in a cell, and one starts with {text[:40]!r}")
        cell = WriteOnlyCell(sheet, escaped)
        cell.data_type = "s"
        return cell if text else None

    def column_cells(field: pa.Field, column: pa.ChunkedArray) -> list[Any]:
        if field.metadata == FLAG:
            return column.to_pylist()
        if field.metadata == NUMBERS:
            return [float(text) if text else None for text in cells(column)]
        if field.metadata == DATES:
            return [
                (datetime if " " in text else date).fromisoformat(text) if text else None
                for text in cells(column)
            ]
        if not (pa.types.is_integer(column.type) or pa.types.is_floating(column.type)):
            return [text_cell(text) for text in cells(column)]
        return [
            text_cell(text) if not text or abs(number) >= _MOST_EXACT else number
            for number, text in zip(column.to_pylist(), cells(column), strict=True)
        ]

    def write(chunk: pa.Table) -> None:
        for row in zip(*map(column_cells, schema, chunk.columns), strict=True):
            sheet.append(row)

    try:
        sheet.append([text_cell(name) for name in schema.names])
        yield write
    except BaseException:
        with suppress(OSError):
            sheet.close()  # or its generators complain at exit
        raise
    book.save(draft)


def _too_much(limit: str) -> InputError:
    return InputError(f"An .xlsx file holds at most {limit}. Write .csv or .parquet, or use --keep.")
