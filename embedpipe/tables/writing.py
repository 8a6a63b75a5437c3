"""Writing a table chunk by chunk, in the format that its extension names."""

import codecs
import gzip
import json
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from embedpipe.errors import InputError
from embedpipe.s3 import Location
from embedpipe.tables.delimited_writing import delimited_writer
from embedpipe.tables.json_records import JSON_SOURCE
from embedpipe.tables.table import as_text, cells, name_key, values

WriteChunk = Callable[[pa.Table], None]

_FORMATS = {
    ".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet",
    ".xlsx": "xlsx", ".csv.gz": "csv", ".tsv.gz": "tsv", ".jsonl.gz": "jsonl",
}  # fmt: skip


def names_a_format(name: str) -> bool:
    return name.lower().endswith(tuple(_FORMATS))


def format_of(out: Location, flag: str = "--out") -> str:
    """Return the format that a file's extension names."""
    for ending, name in _FORMATS.items():
        if out.name.lower().endswith(ending):
            return name
    raise InputError(f"{flag} {out} names no format. End it with one of {', '.join(_FORMATS)}.")


def table_writer(
    out: Location, draft: Path, schema: pa.Schema, rows: int, escape_formulas: bool
) -> AbstractContextManager[WriteChunk]:
    """Return a context manager that yields a function for writing chunks.

    The chunks go to `draft`, in the format of `out`, which it will become. `rows` is their total row count.
    """
    file_format = format_of(out)
    if file_format == "parquet":
        return _parquet_writer(draft, schema)
    if file_format == "xlsx":
        from embedpipe.tables.workbook_writing import workbook_writer

        return workbook_writer(draft, schema, rows)
    opener = gzip.open if out.name.lower().endswith(".gz") else open
    if file_format == "jsonl":
        return _jsonl_writer(opener(draft, "wt", encoding="utf-8", newline=""), schema)
    return delimited_writer(
        opener(draft, "wb"), schema, "\t" if file_format == "tsv" else ",", escape_formulas
    )


def write_spreadsheet_csv(table: pa.Table, path: Path) -> None:
    """Write a CSV file for a spreadsheet: with formulas escaped, and the byte order mark that Excel needs."""
    file = path.open("wb")
    file.write(codecs.BOM_UTF8)
    with delimited_writer(file, table.schema, ",", escape_formulas=True) as write:
        write(table)


def distinct_names(names: Iterable[str]) -> list[str]:
    """Rename empty and repeated column names, for the formats that do not allow them."""
    names = list(names)
    reserved = set(map(name_key, names))  # a new name must not clash with a later column
    chosen: dict[str, None] = {}
    for position, name in enumerate(names, 1):
        candidate = name
        attempt = 0
        while not candidate or candidate in chosen or (candidate != name and name_key(candidate) in reserved):
            candidate = f"{name}_{attempt + 2}" if name else f"column_{position}" + "_" * attempt
            attempt += 1
        chosen[candidate] = None
    return list(chosen)


@contextmanager
def _parquet_writer(draft: Path, schema: pa.Schema) -> Iterator[WriteChunk]:
    names = distinct_names(schema.names)
    schema = pa.schema(map(pa.Field.with_name, schema, names), schema.metadata)
    # Dictionary encoding would not help a column of vectors, which never repeat.
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    with pq.ParquetWriter(draft, schema, use_dictionary=flat, write_statistics=flat) as writer:
        yield lambda chunk: writer.write_table(pa.Table.from_arrays(chunk.columns, schema=schema))


@contextmanager
def _jsonl_writer(file: TextIO, schema: pa.Schema) -> Iterator[WriteChunk]:
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=as_text).encode

    def dump(value: Any) -> str:
        try:
            return encode(value)
        except ValueError:
            return encode(_finite(value))

    keys = [dump(name) for name in distinct_names(schema.names)]

    def json_values(field: pa.Field, column: pa.ChunkedArray) -> list[str]:
        if field.metadata == JSON_SOURCE:
            return [cell or "null" for cell in cells(column)]
        return list(map(dump, values(column)))

    def write(chunk: pa.Table) -> None:
        for row in zip(*map(json_values, schema, chunk.columns), strict=True):
            members = ", ".join(f"{key}: {value}" for key, value in zip(keys, row, strict=True))
            file.write("{" + members + "}\n")

    with file:
        yield write


def _finite(value: Any) -> Any:
    """Replace NaN and infinity, which JSON lacks, with None at any depth."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
