"""Parquet files. Their columns keep their types."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from embedpipe.errors import InputError, first_line
from embedpipe.tables.table import BYTES_PER_CHUNK, ROWS_PER_CHUNK, Table, name_key

_ROWS_PER_READ = 250  # the size of a compressed row is not known until it is read


def open_parquet(path: Path, name: str, wanted: Sequence[str]) -> Table:
    @contextmanager
    def opened() -> Iterator[pq.ParquetFile]:
        try:
            with pq.ParquetFile(
                path,
                buffer_size=1 << 20,  # by default pyarrow holds a whole row group, often of a million rows
                pre_buffer=False,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us",  # in nanoseconds, Spark's 9999-12-31 would overflow
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            cause = first_line(error)
            raise InputError(f"{name} is a damaged or cut Parquet file ({cause}). Get it again.") from None

    def chunks() -> Iterator[pa.Table]:
        seen = 0
        for chunk in unchecked_chunks():
            for column in texts:
                _check_utf8(chunk.column(column), f"{name}, column {schema.names[column]!r}", seen)
            seen += len(chunk)
            yield chunk

    def unchecked_chunks() -> Iterator[pa.Table]:
        with opened() as file:
            held, rows, size = [], 0, 0
            for batch in file.iter_batches(_ROWS_PER_READ, use_threads=False):
                held.append(batch)
                rows, size = rows + len(batch), size + batch.get_total_buffer_size()
                if rows + _ROWS_PER_READ > ROWS_PER_CHUNK or size >= BYTES_PER_CHUNK:
                    yield pa.Table.from_batches(held)
                    held, rows, size = [], 0, 0
            if held:
                yield pa.Table.from_batches(held)

    with opened() as file:
        schema, count = file.schema_arrow, file.metadata.num_rows
    keys = set(map(name_key, wanted))
    texts = [position for position, column in enumerate(schema.names) if name_key(column) in keys]
    fractions = [
        field.name for field in schema if pa.types.is_floating(field.type) or pa.types.is_decimal(field.type)
    ]
    return Table(
        name, schema, count, "Parquet", chunks, stored_fractions=fractions, class_names=_class_names(schema)
    )


def _check_utf8(column: pa.ChunkedArray, place: str, rows_before: int) -> None:
    def is_valid(part: pa.ChunkedArray) -> bool:
        with suppress(pa.ArrowInvalid):
            part.validate(full=True)
            return True
        return False

    if not is_valid(column):
        row = next(row for row in range(len(column)) if not is_valid(column.slice(row, 1)))
        raise InputError(
            f"{place}, data row {rows_before + row + 1:,}: these bytes are not UTF-8 text. "
            "Write the file again with valid text."
        )


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Hugging Face's `datasets` stores a ClassLabel as a code, and its names in the file's metadata."""

    def names(feature: Any) -> list[str]:
        if isinstance(feature, list):  # a list of labels is written in either of these ways
            return names(feature[0])
        if "feature" in feature:
            return names(feature["feature"])
        return list(map(str, feature["names"])) if feature.get("_type") == "ClassLabel" else []

    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        found = {column: names(features[column]) for column in schema.names if column in features}
    except (LookupError, TypeError, ValueError):  # another tool wrote the file
        return {}
    # Tools that put the names in the column keep the metadata, which then no longer applies.
    return {
        column: found[column]
        for column in found
        if found[column] and "string" not in str(schema.field(column).type)
    }
