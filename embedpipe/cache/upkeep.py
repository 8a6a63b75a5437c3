"""Looking after the whole cache. All of this is safe while jobs run: they take a lost part for misses."""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from embedpipe.cache.parts import (
    PARTS,
    DamagedPartError,
    Entries,
    read_entries,
    read_keys,
    set_aside,
    write_part,
)
from embedpipe.files import locked, read_json
from embedpipe.privacy import umask_for
from embedpipe.reporting import Reporter

DESCRIPTION = "encoder.json"
_COMPACT_BYTES = 8_000_000  # larger parts have larger footers, which every read must parse
_DRAFT_SECONDS = 3600  # no live writer takes this long over one part


@dataclass(frozen=True)
class Part:
    path: Path
    size: int
    last_used: float


def _listed(folder: Path, pattern: str) -> list[Part]:
    parts = []
    for path in sorted(folder.glob(pattern)):
        with suppress(FileNotFoundError):
            status = path.stat()
            parts.append(Part(path, status.st_size, status.st_mtime))
    return parts


def describe(root: Path) -> Iterator[dict[str, Any]]:
    """What the cache holds for each encoder."""
    for folder in sorted(root.glob("*/")):
        if not (parts := _listed(folder, PARTS)):
            continue
        rows, encoder = 0, {}
        for part in parts:
            with suppress(FileNotFoundError, DamagedPartError):
                rows += len(read_keys(part.path))
        with suppress(FileNotFoundError, ValueError):
            encoder = read_json(folder / DESCRIPTION)
        used = time.strftime("%Y-%m-%d %H:%M", time.localtime(max(part.last_used for part in parts)))
        size = sum(part.size for part in parts)
        yield {
            "folder": str(folder),
            **encoder,
            "rows": rows,
            "parts": len(parts),
            "bytes": size,
            "last_used": used,
        }


def verify(root: Path, dry_run: bool) -> tuple[int, list[Path]]:
    """Read every part in full, and set the damaged ones aside. Return how many were read, and those."""
    parts, damaged = _listed(root, f"*/{PARTS}"), []
    for part in parts:
        try:
            with suppress(FileNotFoundError):
                read_entries(part.path)
        except DamagedPartError:
            damaged.append(part.path)
            if not dry_run:
                set_aside(part.path)
    return len(parts), damaged


def compact(root: Path, dry_run: bool, reporter: Reporter) -> tuple[int, int]:
    """Merge small parts, without their repeats. Return how many parts there were, and are."""
    before = after = 0
    for folder in sorted(root.glob("*/")):
        with locked(folder / "compact.lock", reporter):
            for group in _groups(_listed(folder, PARTS)):
                before, after = before + len(group), after + 1
                if len(group) > 1 and not dry_run:
                    _merge(group)
    return before, after


def _groups(parts: list[Part]) -> Iterator[list[Part]]:
    group, size = list[Part](), 0
    for part in parts:
        if group and size + part.size > _COMPACT_BYTES:
            yield group
            group, size = [], 0
        group.append(part)
        size += part.size
    if group:
        yield group


def _merge(group: list[Part]) -> None:
    pieces, umask = [], 0
    for part in reversed(group):  # of two copies the newer is kept, as a reader would choose
        try:
            with suppress(FileNotFoundError):
                umask |= umask_for([part.path], part.path.parent)
                pieces.append(read_entries(part.path))
        except DamagedPartError:
            set_aside(part.path)
    if pieces:
        entries = Entries.join(pieces)
        firsts = np.sort(np.unique(entries.keys, return_index=True)[1])
        merged = write_part(group[0].path.parent, entries.take(firsts), umask)
        last_used = max(part.last_used for part in group)
        os.utime(merged, (last_used, last_used))
    for part in group:
        part.path.unlink(missing_ok=True)


def prune(root: Path, older_than: float | None, max_size: float | None, dry_run: bool) -> list[Part]:
    """Remove leftovers, then the parts unused for `older_than` seconds, then the least recently used."""
    now = time.time()
    doomed = _listed(root, "*/*.damaged")
    doomed += [draft for draft in _listed(root, "*/.*.tmp") if now - draft.last_used > _DRAFT_SECONDS]
    size = 0
    for part in sorted(_listed(root, f"*/{PARTS}"), key=lambda part: -part.last_used):
        size += part.size
        is_old = older_than is not None and now - part.last_used > older_than
        if is_old or (max_size is not None and size > max_size):
            doomed.append(part)
    for part in () if dry_run else doomed:
        part.path.unlink(missing_ok=True)
    return doomed
