"""The vectors of one encoder, by key."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from threading import Lock

import numpy as np
from numpy.typing import NDArray

from embedpipe.cache.index import ABSENT, KeyIndex
from embedpipe.cache.parts import (
    PARTS,
    DamagedPartError,
    Entries,
    Keys,
    read_entries,
    read_keys,
    set_aside,
    write_part,
)
from embedpipe.privacy import PRIVATE
from embedpipe.reporting import Code, Reporter

_ROW_BITS = 32  # a place is a part's number, then a row in it


class VectorCache:
    """Any number of processes may share a folder. A part that is gone or damaged only means misses."""

    def __init__(self, folder: Path, width: int, reporter: Reporter, umask: int = PRIVATE) -> None:
        self._folder, self._width, self._reporter = folder, width, reporter
        self._umask = umask  # a text can be worked out from its vector
        self._parts: list[Path] = []
        self._index, self._lock = KeyIndex(), Lock()
        for path in sorted(folder.glob(PARTS)):
            with self._reading(path):
                self._register(path, read_keys(path))

    def get(self, keys: Keys) -> tuple[Entries, NDArray[np.bool_]]:
        """An entry for each key, and which of those were found. The others are left to be filled in."""
        entries = Entries.empty(keys, self._width)
        found = np.zeros(len(keys), np.bool_)
        with self._lock:
            places = self._index.find(keys)
        parts, rows = np.divmod(places, 1 << _ROW_BITS)
        for part in np.unique(parts[places != ABSENT]):
            path, wanted = self._parts[part], np.flatnonzero(parts == part)
            with self._reading(path):
                stored = read_entries(path, rows[wanted])
                if stored.vectors.shape[1] != self._width:
                    raise DamagedPartError(path)
                entries.vectors[wanted], entries.cut[wanted] = stored.vectors, stored.cut
                found[wanted] = stored.keys == keys[wanted]
                with suppress(OSError):
                    os.utime(path)  # pruning goes by the time of last use
        return entries, found

    def put(self, entries: Entries) -> None:
        if len(entries.keys):
            self._register(write_part(self._folder, entries, self._umask), entries.keys)

    def _register(self, path: Path, keys: Keys) -> None:
        with self._lock:
            self._index.add(keys, (len(self._parts) << _ROW_BITS) + np.arange(len(keys)))
            self._parts.append(path)

    @contextmanager
    def _reading(self, path: Path) -> Iterator[None]:
        try:
            yield
        except (FileNotFoundError, PermissionError):
            pass
        except DamagedPartError:
            set_aside(path)
            message = (
                f"The cache part {path.parent.name}/{path.name} is damaged. Its texts are encoded again."
            )
            self._reporter.warn(Code.CACHE_DAMAGED, message)
