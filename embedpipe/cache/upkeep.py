"""Describing, verifying, compacting and pruning the whole cache.

All of this is safe while jobs are running, because they treat a missing part as cache misses.
"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from embedpipe.cache.parts import (
    PART_PATTERN,
    DamagedPartError,
    Entries,
    mark_damaged,
    read_entries,
    read_keys,
    write_part,
)
from embedpipe.files import locked, read_json
from embedpipe.privacy import umask_for
from embedpipe.reporting import Reporter

DESCRIPTION = "encoder.json"  # in each encoder's folder: its name and settings
_MAX_COMPACTED_BYTES = 8_000_000  # a larger part has a larger footer, which every read must parse
_ABANDONED_AFTER_SECONDS = 3600  # no running job takes this long to write one part


@dataclass(frozen=True)
class CacheFile:
    path: Path
    size: int  # in bytes
    last_used: float  # the modification time, which each read updates


def describe(root: Path) -> Iterator[dict[str, Any]]:
    """Yield a summary of each encoder's cache, which includes whatever its description file holds."""
    for folder in sorted(root.glob("*/")):
        parts = _list_files(folder, PART_PATTERN)
        if not parts:
            continue
        rows = 0
        for part in parts:
            with suppress(FileNotFoundError, DamagedPartError):
                rows += len(read_keys(part.path))
        description = {}
        with suppress(FileNotFoundError, ValueError):
            description = read_json(folder / DESCRIPTION)
        last_used = time.localtime(max(part.last_used for part in parts))
        yield {
            "folder": str(folder),
            **description,
            "rows": rows,
            "parts": len(parts),
            "bytes": sum(part.size for part in parts),
            "last_used": time.strftime("%Y-%m-%d %H:%M", last_used),
        }


def verify(root: Path, dry_run: bool) -> tuple[int, list[Path]]:
    """Read every part in full, and mark the damaged ones. Return the number read and the damaged paths."""
    parts = _list_files(root, f"*/{PART_PATTERN}")
    damaged = []
    for part in parts:
        try:
            read_entries(part.path)
        except FileNotFoundError:
            continue
        except DamagedPartError:
            damaged.append(part.path)
            if not dry_run:
                mark_damaged(part.path)
    return len(parts), damaged


def compact(root: Path, dry_run: bool, reporter: Reporter) -> tuple[int, int]:
    """Merge small parts, dropping duplicate keys. Return the number of parts before and after."""
    parts_before = 0
    parts_after = 0
    for folder in sorted(root.glob("*/")):
        with locked(folder / "compact.lock", reporter):
            for group in _group_by_size(_list_files(folder, PART_PATTERN)):
                parts_before += len(group)
                parts_after += 1
                if len(group) > 1 and not dry_run:
                    _merge(group)
    return parts_before, parts_after


def prune(root: Path, older_than: float | None, max_size: float | None, dry_run: bool) -> list[CacheFile]:
    """Remove files from the cache, and return them.

    Damaged and abandoned files always go. So do parts that have been unused for `older_than` seconds, and the
    least recently used parts beyond `max_size` bytes.
    """
    now = time.time()
    removed = _list_files(root, "*/*.damaged")
    for draft in _list_files(root, "*/.*.tmp"):
        if now - draft.last_used > _ABANDONED_AFTER_SECONDS:
            removed.append(draft)
    total_size = 0
    for part in sorted(_list_files(root, f"*/{PART_PATTERN}"), key=lambda part: -part.last_used):
        total_size += part.size
        is_too_old = older_than is not None and now - part.last_used > older_than
        is_over_limit = max_size is not None and total_size > max_size
        if is_too_old or is_over_limit:
            removed.append(part)
    if not dry_run:
        for file in removed:
            file.path.unlink(missing_ok=True)
    return removed


def _list_files(folder: Path, pattern: str) -> list[CacheFile]:
    files = []
    for path in sorted(folder.glob(pattern)):
        with suppress(FileNotFoundError):
            status = path.stat()
            files.append(CacheFile(path, status.st_size, status.st_mtime))
    return files


def _group_by_size(parts: list[CacheFile]) -> Iterator[list[CacheFile]]:
    """Yield runs of consecutive parts that are small enough to merge into one."""
    group: list[CacheFile] = []
    size = 0
    for part in parts:
        if group and size + part.size > _MAX_COMPACTED_BYTES:
            yield group
            group = []
            size = 0
        group.append(part)
        size += part.size
    if group:
        yield group


def _merge(group: list[CacheFile]) -> None:
    """Replace several parts with one, which is no more readable than any of them."""
    pieces = []
    umask = 0
    for part in reversed(group):  # the newest copy of a key is kept, as it is the one that readers use
        try:
            umask |= umask_for([part.path], part.path.parent)
            pieces.append(read_entries(part.path))
        except FileNotFoundError:
            continue
        except DamagedPartError:
            mark_damaged(part.path)
    if pieces:
        entries = Entries.join(pieces)
        _, first_rows = np.unique(entries.keys, return_index=True)
        merged = write_part(group[0].path.parent, entries.take(np.sort(first_rows)), umask)
        last_used = max(part.last_used for part in group)
        os.utime(merged, (last_used, last_used))
    for part in group:
        part.path.unlink(missing_ok=True)
