"""Looking up and storing one encoder's vectors by key."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from embedpipe.cache.parts import (
    PART_PATTERN,
    DamagedPartError,
    Entries,
    Keys,
    mark_damaged,
    read_entries,
    read_keys,
    write_part,
)
from embedpipe.privacy import PRIVATE
from embedpipe.reporting import Code, Reporter

_ROW_BITS = 32  # a location holds a row in its low bits, and the index of the row's part above them
_NOT_FOUND = -1


class VectorCache:
    """One encoder's folder of parts, which any number of processes may share.

    A part that is missing or damaged only causes cache misses.
    """

    def __init__(self, folder: Path, width: int, reporter: Reporter, umask: int = PRIVATE) -> None:
        self._folder = folder
        self._width = width
        self._reporter = reporter
        self._umask = umask  # parts need protecting, because a text can be reconstructed from its vector
        self._parts: list[Path] = []
        self._index = _KeyIndex()
        self._lock = Lock()
        for path in sorted(folder.glob(PART_PATTERN)):
            with self._skip_if_unreadable(path):
                self._register(path, read_keys(path))

    def get(self, keys: Keys) -> tuple[Entries, NDArray[np.bool_]]:
        """Return an entry for each key, and a mask of those found. The caller fills in the others."""
        entries = Entries.empty(keys, self._width)
        found = np.zeros(len(keys), np.bool_)
        with self._lock:
            locations = self._index.find(keys)
        part_indices, rows = np.divmod(locations, 1 << _ROW_BITS)
        for part_index in np.unique(part_indices[locations != _NOT_FOUND]):
            path = self._parts[part_index]
            in_part = np.flatnonzero(part_indices == part_index)
            with self._skip_if_unreadable(path):
                stored = read_entries(path, rows[in_part])
                if stored.vectors.shape[1] != self._width:
                    raise DamagedPartError(path)
                entries.vectors[in_part] = stored.vectors
                entries.is_truncated[in_part] = stored.is_truncated
                found[in_part] = stored.keys == keys[in_part]  # the index compared only half of each key
                with suppress(OSError):
                    os.utime(path)  # pruning removes the least recently used parts
        return entries, found

    def put(self, entries: Entries) -> None:
        """Store the entries as a new part."""
        if len(entries.keys):
            self._register(write_part(self._folder, entries, self._umask), entries.keys)

    def _register(self, path: Path, keys: Keys) -> None:
        with self._lock:
            self._index.add(keys, (len(self._parts) << _ROW_BITS) + np.arange(len(keys)))
            self._parts.append(path)

    @contextmanager
    def _skip_if_unreadable(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, PermissionError):
            pass
        except DamagedPartError:
            mark_damaged(path)
            self._reporter.warn(
                Code.CACHE_DAMAGED,
                f"The cache part {path.parent.name}/{path.name} is damaged. Its texts will be encoded again.",
            )


class _KeyIndex:
    """An in-memory map from the first half of each key to its location, at 16 bytes a key.

    It is a list of sorted runs, each more than twice as long as the next, so adding keys stays cheap at any
    size.
    """

    def __init__(self) -> None:
        self._runs: list[tuple[NDArray[np.uint64], NDArray[np.int64]]] = []  # prefixes and their locations

    def add(self, keys: Keys, locations: NDArray[np.int64]) -> None:
        prefixes = _prefixes(keys)
        while self._runs and len(self._runs[-1][0]) <= 2 * len(prefixes):
            older_prefixes, older_locations = self._runs.pop()
            prefixes = np.concatenate([older_prefixes, prefixes])
            locations = np.concatenate([older_locations, locations])
        if len(prefixes):
            order = np.argsort(prefixes, kind="stable")
            self._runs.append((prefixes[order], locations[order]))

    def find(self, keys: Keys) -> NDArray[np.int64]:
        """Return the location that was last added for each key, or _NOT_FOUND."""
        prefixes = _prefixes(keys)
        locations = np.full(len(keys), _NOT_FOUND)
        for run_prefixes, run_locations in self._runs:
            indices = np.searchsorted(run_prefixes, prefixes, side="right") - 1
            locations = np.where(run_prefixes[indices] == prefixes, run_locations[indices], locations)
        return locations


def _prefixes(keys: Keys) -> NDArray[np.uint64]:
    """Return the first 64 bits of each key."""
    return np.ascontiguousarray(keys).view("<u8")[::2]
