"""The cache's files. Each is a part: an immutable Parquet file of keys and vectors."""

import secrets
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from hashlib import blake2b
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from embedpipe.files import atomic_file
from embedpipe.privacy import PRIVATE

FORMAT = 1
# The format is in the file's name, so that each release reads only the parts that it understands.
PART_PATTERN = f"*.v{FORMAT}.parquet"
KEY = np.dtype("V16")  # a 128-bit hash of a text
_ROWS_PER_GROUP = 64  # a row group is the smallest unit that can be read

Keys = NDArray[np.void]


class DamagedPartError(Exception):
    """A part cannot be read, or holds something that the cache did not write."""


@dataclass(frozen=True)
class Entries:
    """The keys and vectors of several texts."""

    keys: Keys
    vectors: NDArray[np.float32]
    is_truncated: NDArray[np.bool_]  # whether each text was truncated

    @classmethod
    def empty(cls, keys: Keys, width: int) -> "Entries":
        """Return entries whose vectors are uninitialised, for the caller to fill in."""
        return cls(keys, np.empty((len(keys), width), np.float32), np.zeros(len(keys), np.bool_))

    def take(self, rows: NDArray[np.int64]) -> "Entries":
        return Entries(self.keys[rows], self.vectors[rows], self.is_truncated[rows])

    @classmethod
    def join(cls, pieces: Sequence["Entries"]) -> "Entries":
        return cls(
            np.concatenate([piece.keys for piece in pieces]),
            np.concatenate([piece.vectors for piece in pieces]),
            np.concatenate([piece.is_truncated for piece in pieces]),
        )


def keys_of(texts: Sequence[str | tuple[str, str]]) -> Keys:
    """Return a key for each text, or for each pair that is encoded as one input."""
    digests = []
    for text in texts:
        # The byte 0xFF never occurs in UTF-8, so a pair cannot have the same bytes as a single text.
        content = text.encode() if isinstance(text, str) else b"\xff".join(map(str.encode, text))
        digests.append(blake2b(content, digest_size=16).digest())
    return np.frombuffer(b"".join(digests), KEY)


def write_part(folder: Path, entries: Entries, umask: int = PRIVATE) -> Path:
    """Write a new part and return its path. The names of parts sort by the time of writing."""
    if not np.isfinite(entries.vectors).all():
        raise ValueError("a vector that is not finite must never be cached")
    keys = pa.py_buffer(entries.keys.tobytes())
    columns = {
        "key": pa.FixedSizeBinaryArray.from_buffers(pa.binary(16), len(entries.keys), [None, keys]),
        "vector": pa.FixedSizeListArray.from_arrays(entries.vectors.ravel(), entries.vectors.shape[1]),
        "cut": entries.is_truncated,
    }
    path = folder / PART_PATTERN.replace("*", f"{time.time_ns():x}-{secrets.token_hex(4)}")
    with atomic_file(path, umask=umask) as draft:
        pq.write_table(
            pa.table(columns),
            draft,
            row_group_size=_ROWS_PER_GROUP,
            compression="none",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )
    return path


def read_keys(path: Path) -> Keys:
    with _open_part(path) as file:
        keys = _key_column(file.read(["key"], use_threads=False))
        _require(len(keys) == file.metadata.num_rows)
        return keys


def read_width(path: Path) -> int:
    """Return the number of values in each of a part's vectors."""
    with _open_part(path) as file:
        return file.schema_arrow.field("vector").type.list_size


def read_entries(path: Path, rows: NDArray[np.int64] | None = None) -> Entries:
    """Return the given rows of a part, or all of them. Only the row groups that hold them are read."""
    with _open_part(path) as file:
        if rows is None:
            rows = np.arange(file.metadata.num_rows)
        groups, group_of_row = np.unique(rows // _ROWS_PER_GROUP, return_inverse=True)
        table = file.read_row_groups(groups.tolist(), use_threads=False)
        vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
        _require(vectors.dtype == np.float32 and bool(np.isfinite(vectors).all()))
        entries = Entries(_key_column(table), vectors, np.array(table["cut"].to_pylist(), np.bool_))
        return entries.take(group_of_row * _ROWS_PER_GROUP + rows % _ROWS_PER_GROUP)


def mark_damaged(path: Path) -> None:
    """Rename a damaged part, so that it is not read again and `cache prune` removes it."""
    with suppress(OSError):  # in a read-only cache, the part is skipped on each run instead
        path.rename(path.with_suffix(".damaged"))


@contextmanager
def _open_part(path: Path) -> Iterator[pq.ParquetFile]:
    """Open a part, and turn any failure to parse it into a DamagedPartError."""
    try:
        with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
            yield file
    except (FileNotFoundError, PermissionError):
        raise
    # The footer has no checksum, so damage there can cause almost any error.
    except (pa.ArrowException, OSError, ValueError, LookupError, AttributeError) as error:
        raise DamagedPartError(path) from error


def _key_column(table: pa.Table) -> Keys:
    column = table["key"].combine_chunks()
    _require(column.type == pa.binary(16) and not column.null_count)
    return np.frombuffer(column.buffers()[1], KEY, len(column)).copy()


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError("the part does not have the cache's layout")
