"""The cache's files: immutable Parquet parts of keys and vectors."""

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
PARTS = f"*.v{FORMAT}.parquet"  # the version is in the name, so that each release reads only what it knows
KEY = np.dtype("V16")
_ROWS_PER_GROUP = 64  # the least that one read costs

Keys = NDArray[np.void]


class DamagedPartError(Exception):
    pass


@dataclass(frozen=True)
class Entries:
    keys: Keys
    vectors: NDArray[np.float32]
    cut: NDArray[np.bool_]  # whether the text was over the length limit

    @classmethod
    def empty(cls, keys: Keys, width: int) -> "Entries":
        """To be filled in."""
        return cls(keys, np.empty((len(keys), width), np.float32), np.zeros(len(keys), np.bool_))

    def take(self, rows: NDArray[np.int64]) -> "Entries":
        return Entries(self.keys[rows], self.vectors[rows], self.cut[rows])

    @classmethod
    def join(cls, pieces: Sequence["Entries"]) -> "Entries":
        return cls(
            *(np.concatenate([getattr(p, name) for p in pieces]) for name in ("keys", "vectors", "cut"))
        )


def keys_of(texts: Sequence[str | tuple[str, str]]) -> Keys:
    """128 bits for each text, or for each pair read together. No UTF-8 holds the byte that joins a pair."""
    contents = (
        text.encode() if isinstance(text, str) else b"\xff".join(map(str.encode, text)) for text in texts
    )
    return np.frombuffer(b"".join(blake2b(content, digest_size=16).digest() for content in contents), KEY)


def write_part(folder: Path, entries: Entries, umask: int = PRIVATE) -> Path:
    if not np.isfinite(entries.vectors).all():
        raise ValueError("a vector that is not finite must never be cached")
    keys = pa.py_buffer(entries.keys.tobytes())
    table = pa.table({
        "key": pa.FixedSizeBinaryArray.from_buffers(pa.binary(16), len(entries.keys), [None, keys]),
        "vector": pa.FixedSizeListArray.from_arrays(entries.vectors.ravel(), entries.vectors.shape[1]),
        "cut": entries.cut,
    })  # fmt: skip
    path = folder / PARTS.replace("*", f"{time.time_ns():x}-{secrets.token_hex(4)}")
    with atomic_file(path, umask=umask) as draft:
        pq.write_table(
            table,
            draft,
            row_group_size=_ROWS_PER_GROUP,
            compression="none",
            use_dictionary=False,
            write_statistics=False,
            write_page_checksum=True,
        )
    return path


def read_keys(path: Path) -> Keys:
    with _opened(path) as file:
        keys = _keys(file.read(["key"], use_threads=False))
        _expect(len(keys) == file.metadata.num_rows)
        return keys


def read_entries(path: Path, rows: NDArray[np.int64] | None = None) -> Entries:
    """The given rows of a part, or all of them."""
    with _opened(path) as file:
        rows = np.arange(file.metadata.num_rows) if rows is None else rows
        groups, group_of_row = np.unique(rows // _ROWS_PER_GROUP, return_inverse=True)
        table = file.read_row_groups(groups.tolist(), use_threads=False)
        vectors = table["vector"].combine_chunks().flatten().to_numpy().reshape(len(table), -1)
        _expect(vectors.dtype == np.float32 and bool(np.isfinite(vectors).all()))
        entries = Entries(_keys(table), vectors, np.array(table["cut"].to_pylist(), np.bool_))
        return entries.take(group_of_row * _ROWS_PER_GROUP + rows % _ROWS_PER_GROUP)


def set_aside(path: Path) -> None:
    with suppress(OSError):  # in a read-only cache it is skipped each time instead
        path.rename(path.with_suffix(".damaged"))


@contextmanager
def _opened(path: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, page_checksum_verification=True, pre_buffer=False) as file:
            yield file
    except (FileNotFoundError, PermissionError):
        raise
    except (pa.ArrowException, OSError, ValueError, LookupError, AttributeError) as error:
        raise DamagedPartError(path) from error  # the footer has no checksum, so anything can come of it


def _keys(table: pa.Table) -> Keys:
    column = table["key"].combine_chunks()
    _expect(column.type == pa.binary(16) and not column.null_count)
    return np.frombuffer(column.buffers()[1], KEY, len(column)).copy()


def _expect(holds: bool) -> None:
    if not holds:
        raise ValueError("not what the cache writes")
