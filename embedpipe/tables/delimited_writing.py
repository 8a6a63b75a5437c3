"""Writing CSV and TSV, a column at a time.

The csv module takes ten times as long over a column for each class, and Arrow's writer quotes every text.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import BufferedIOBase

import pyarrow as pa
import pyarrow.compute as pc

from embedpipe.tables.formulas import escape_column
from embedpipe.tables.table import FLAG, cells, text_schema


@contextmanager
def delimited_writer(
    file: BufferedIOBase, schema: pa.Schema, separator: str, escape_formulas: bool
) -> Iterator[Callable[[pa.Table], None]]:
    def as_cells(field: pa.Field, column: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_floating(column.type):
            return _without_nan(column).cast(pa.string())
        if field.metadata == FLAG:
            return column.cast(pa.string())
        if not _is_valid_text(column):
            column = pa.chunked_array([cells(column)], pa.string())
        return _quoted(escape_column(column) if escape_formulas else column, separator)

    def write(chunk: pa.Table, fields: pa.Schema = schema) -> None:
        columns = map(as_cells, fields, chunk.columns)
        lines = pc.binary_join_element_wise(*columns, separator, null_handling="replace")
        if len(fields) == 1:  # a reader would skip an empty line
            lines = pc.if_else(pc.equal(lines, ""), '""', lines)
        file.writelines(line + b"\n" for line in lines.cast(pa.binary()).to_pylist())

    with file:
        header = text_schema(schema.names)
        write(pa.Table.from_arrays([[name] for name in schema.names], schema=header), header)
        yield write


def _without_nan(column: pa.ChunkedArray) -> pa.ChunkedArray:
    is_nan = pc.is_nan(column)
    return pc.if_else(is_nan, None, column) if pc.any(is_nan).as_py() else column


def _is_valid_text(column: pa.ChunkedArray) -> bool:
    """A Parquet file may hold bytes that are not UTF-8, for which `cells` has a message."""
    try:
        column.validate(full=True)
    except pa.ArrowInvalid:
        return False
    return pa.types.is_string(column.type)


def _quoted(column: pa.ChunkedArray, separator: str) -> pa.ChunkedArray:
    needs_quotes = pc.match_substring_regex(column, f'[{separator}"\r\n]')
    if not pc.any(needs_quotes).as_py():
        return column
    in_quotes = pc.binary_join_element_wise('"', pc.replace_substring(column, '"', '""'), '"', "")
    return pc.if_else(needs_quotes, in_quotes, column)
