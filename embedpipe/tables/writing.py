"""Writing a table chunk by chunk, in the format that its extension names."""

import csv
import gzip
import json
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TextIO

import pyarrow as pa
import pyarrow.parquet as pq

from embedpipe import s3
from embedpipe.errors import InputError
from embedpipe.tables.formulas import guarded
from embedpipe.tables.json_records import JSON_SOURCE
from embedpipe.tables.table import FLAG, as_text, cells, name_key, values

Write = Callable[[pa.Table], None]

_FORMATS = {
    ".csv": "csv", ".tsv": "tsv", ".jsonl": "jsonl", ".ndjson": "jsonl", ".parquet": "parquet",
    ".xlsx": "xlsx", ".csv.gz": "csv", ".tsv.gz": "tsv", ".jsonl.gz": "jsonl",
}  # fmt: skip


def format_of(out: Path) -> str:
    for ending, name in _FORMATS.items():
        if out.name.lower().endswith(ending):
            return name
    raise InputError(f"--out {s3.shown(out)} names no format. End it with one of {', '.join(_FORMATS)}.")


def table_writer(
    out: Path, draft: Path, schema: pa.Schema, rows: int, escape_formulas: bool
) -> AbstractContextManager[Write]:
    """Write to `draft` what will become `out`, and will have so many rows."""
    kind = format_of(out)
    if kind == "parquet":
        return _parquet(draft, schema)
    if kind == "xlsx":
        from embedpipe.tables.workbook_writing import workbook_writer

        return workbook_writer(draft, schema, rows)
    opener = gzip.open if out.suffix.lower() == ".gz" else open
    file: TextIO = opener(draft, "wt", encoding="utf-8", newline="")
    if kind == "jsonl":
        return _jsonl(file, schema)
    return _delimited(file, schema, "\t" if kind == "tsv" else ",", escape_formulas)


def write_for_people(table: pa.Table, path: Path) -> None:
    """A CSV file that is meant for a spreadsheet, so that none of its cells may run.

    Excel needs the byte order mark to read it as UTF-8.
    """
    with _delimited(path.open("w", encoding="utf-8-sig", newline=""), table.schema, ",", True) as write:
        write(table)


def distinct_names(names: Iterable[str]) -> list[str]:
    """Names for formats in which a column cannot be unnamed or share its name."""
    given = list(names)
    reserved, chosen = set(map(name_key, given)), dict[str, None]()
    for position, name in enumerate(given, 1):
        candidate, copy = name, 1
        while not candidate or candidate in chosen or (candidate != name and name_key(candidate) in reserved):
            candidate = f"{name}_{copy + 1}" if name else f"column_{position}" + "_" * (copy - 1)
            copy += 1
        chosen[candidate] = None
    return list(chosen)


@contextmanager
def _parquet(draft: Path, schema: pa.Schema) -> Iterator[Write]:
    names = distinct_names(schema.names)
    schema = pa.schema(map(pa.Field.with_name, schema, names), schema.metadata)
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]  # vectors never repeat
    with pq.ParquetWriter(draft, schema, use_dictionary=flat, write_statistics=flat) as writer:
        yield lambda chunk: writer.write_table(pa.Table.from_arrays(chunk.columns, schema=schema))


@contextmanager
def _jsonl(file: TextIO, schema: pa.Schema) -> Iterator[Write]:
    encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False, default=as_text).encode

    def dump(value: Any) -> str:
        try:
            return encode(value)
        except ValueError:
            return encode(_finite(value))

    keys = [dump(name) for name in distinct_names(schema.names)]

    def sources(field: pa.Field, column: pa.ChunkedArray) -> list[str]:
        if field.metadata == JSON_SOURCE:
            return [cell or "null" for cell in cells(column)]
        return list(map(dump, values(column)))

    def write(chunk: pa.Table) -> None:
        for row in zip(*map(sources, schema, chunk.columns), strict=True):
            file.write(
                "{" + ", ".join(f"{key}: {value}" for key, value in zip(keys, row, strict=True)) + "}\n"
            )

    with file:
        yield write


def _finite(value: Any) -> Any:
    """JSON has no NaN and no infinity, at any depth."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


@contextmanager
def _delimited(file: TextIO, schema: pa.Schema, separator: str, escape_formulas: bool) -> Iterator[Write]:
    # The csv module quotes a bare CR only if its line ending holds one, so the CR is taken off afterwards.
    writer = csv.writer(SimpleNamespace(write=lambda line: file.write(f"{line[:-2]}\n")), delimiter=separator)

    def escaped(texts: list[str]) -> list[str]:
        return list(map(guarded, texts)) if escape_formulas else texts

    def written(field: pa.Field, column: pa.ChunkedArray) -> Sequence[str]:
        if field.metadata == FLAG:
            return cells(column.cast(pa.string()))
        return cells(column) if pa.types.is_floating(column.type) else escaped(cells(column))

    def write(chunk: pa.Table) -> None:
        writer.writerows(zip(*map(written, schema, chunk.columns), strict=True))

    with file:
        writer.writerow(escaped(schema.names))
        yield write
