"""Reading Parquet files. Their columns keep their types."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from embedpipe.errors import InputError, first_line
from embedpipe.tables.table import BYTES_PER_CHUNK, ROWS_PER_CHUNK, Table, fraction_columns, name_key

_ROWS_PER_READ = 250  # few, because the size of a compressed row is not known until it is read


def open_parquet(path: Path, name: str, required: Sequence[str]) -> Table:
    """Open a Parquet file. Its `required` columns are checked for invalid UTF-8 as they are read."""
    with _open_file(path, name) as file:
        schema = file.schema_arrow
        row_count = file.metadata.num_rows
    required_keys = set(map(name_key, required))
    checked = [index for index, column in enumerate(schema.names) if name_key(column) in required_keys]

    def chunks() -> Iterator[pa.Table]:
        rows_seen = 0
        for chunk in _read_chunks(path, name):
            for index in checked:
                _check_utf8(chunk.column(index), f"{name}, column {schema.names[index]!r}", rows_seen)
            rows_seen += len(chunk)
            yield chunk

    return Table(
        name,
        schema,
        row_count,
        "Parquet",
        chunks,
        stored_fractions=fraction_columns(schema),
        class_names=_class_names(schema),
    )


@contextmanager
def _open_file(path: Path, name: str) -> Iterator[pq.ParquetFile]:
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
        raise InputError(
            f"{name} is a damaged or truncated Parquet file ({first_line(error)}). "
            "Download or export it again."
        ) from None


def _read_chunks(path: Path, name: str) -> Iterator[pa.Table]:
    """Read small batches, and combine them into chunks with a bounded number of rows and bytes."""
    with _open_file(path, name) as file:
        batches = []
        rows = size = 0
        for batch in file.iter_batches(_ROWS_PER_READ, use_threads=False):
            batches.append(batch)
            rows += len(batch)
            size += batch.get_total_buffer_size()
            if rows + _ROWS_PER_READ > ROWS_PER_CHUNK or size >= BYTES_PER_CHUNK:
                yield pa.Table.from_batches(batches)
                batches = []
                rows = size = 0
        if batches:
            yield pa.Table.from_batches(batches)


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
    """Return the class names of each column that Hugging Face's `datasets` stored as ClassLabel codes."""

    def names(feature: Any) -> list[str]:
        if isinstance(feature, list):  # a list of labels is written in either of these ways
            return names(feature[0])
        if "feature" in feature:
            return names(feature["feature"])
        return list(map(str, feature["names"])) if feature.get("_type") == "ClassLabel" else []

    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        by_column = {column: names(features[column]) for column in schema.names if column in features}
    except (LookupError, TypeError, ValueError):  # another tool wrote the file
        return {}
    # Tools that put the names in the column keep the metadata, which then no longer applies.
    return {
        column: code_names
        for column, code_names in by_column.items()
        if code_names and "string" not in str(schema.field(column).type)
    }
