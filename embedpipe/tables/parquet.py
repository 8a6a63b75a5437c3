"""Parquet files. Their columns keep their types."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from embedpipe.errors import InputError
from embedpipe.tables.table import BYTES_PER_CHUNK, ROWS_PER_CHUNK, Table

_ROWS_PER_READ = 250  # the size of a compressed row is not known until it is read


def open_parquet(path: Path, name: str) -> Table:
    @contextmanager
    def opened() -> Iterator[pq.ParquetFile]:
        try:
            # By default pyarrow holds a whole row group, which pandas makes a million rows long.
            with pq.ParquetFile(
                path, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True
            ) as file:
                yield file
        except (pa.ArrowException, OSError) as error:
            cause = str(error).splitlines()[0]
            raise InputError(f"{name} is a damaged or cut Parquet file ({cause}). Get it again.") from None

    def chunks() -> Iterator[pa.Table]:
        with opened() as file:
            held, rows, size = [], 0, 0
            for batch in file.iter_batches(_ROWS_PER_READ, use_threads=False):
                held.append(batch)
                rows, size = rows + len(batch), size + batch.nbytes
                if rows + _ROWS_PER_READ > ROWS_PER_CHUNK or size >= BYTES_PER_CHUNK:
                    yield pa.Table.from_batches(held)
                    held, rows, size = [], 0, 0
            if held:
                yield pa.Table.from_batches(held)

    with opened() as file:
        return Table(name, file.schema_arrow, file.metadata.num_rows, "Parquet", chunks)
