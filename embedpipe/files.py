"""Writes that happen whole or not at all, and locks between processes."""

import ctypes
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from embedpipe.reporting import Reporter


@contextmanager
def atomic_file(path: Path, draft_folder: Path | None = None) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` only if the block ends well."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = (draft_folder or path.parent) / f".{secrets.token_hex(8)}.tmp"
    try:
        yield draft
        _sync(draft)
        draft.replace(path)
        _sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def commit_folder(draft: Path, path: Path) -> None:
    """Put the finished folder `draft` at `path`, in place of any folder that is there."""
    for entry in [*draft.rglob("*"), draft]:
        if not entry.is_symlink():
            _sync(entry)
    if path.exists():
        _exchange(draft, path)
        shutil.rmtree(draft, ignore_errors=True)
    else:
        draft.rename(path)
    _sync(path.parent)


def _exchange(first: Path, second: Path) -> None:
    """Swap two folders: in one step on Linux and macOS, by renaming where the system cannot."""
    if sys.platform != "win32":
        libc, from_cwd, swap = ctypes.CDLL(None), -100, 2
        one, other = os.fsencode(first), os.fsencode(second)
        if hasattr(libc, "renameat2") and libc.renameat2(from_cwd, one, from_cwd, other, swap) == 0:
            return
        if hasattr(libc, "renamex_np") and libc.renamex_np(one, other, swap) == 0:
            return
    aside = second.rename(second.with_name(f"{second.name}.replaced-{secrets.token_hex(4)}"))
    first.rename(second)
    aside.rename(first)


def _sync(path: Path) -> None:
    if sys.platform == "win32":  # it syncs only what is open for writing
        return
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def link_or_copy(source: Path, target: Path) -> None:
    """Give an immutable file a second name, at no cost in space where the file system allows."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def preserve(source: Path, target: Path, artifacts: Path) -> None:
    """Link a stage's result or a file of the Hub's cache. Copy any other, as its owner may write over it."""
    real = source.resolve()
    if real.is_relative_to(artifacts.resolve()) or (source.is_symlink() and "blobs" in real.parts):
        link_or_copy(real, target)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(real, target)


@contextmanager
def locked(path: Path, reporter: Reporter) -> Iterator[None]:
    """Hold the lock file `path`. The system frees it when its holder dies."""
    lock, patience = FileLock(path), 0.0
    while not lock.is_locked:
        try:
            lock.acquire(timeout=patience)
        except Timeout:
            reporter.note(f"Waiting for another run, which holds {path}")
            patience = -1
        except (FileNotFoundError, FileExistsError):  # the last holder has just removed the folder
            with suppress(FileExistsError):
                path.parent.mkdir(exist_ok=True)
            if path.parent.is_file() or path.parent.is_symlink():
                raise
    try:
        yield
    finally:
        lock.release()


@contextmanager
def workspace(path: Path, reporter: Reporter) -> Iterator[Path]:
    """A hidden folder beside `path` that one process holds at a time.

    It outlives a kill or an error if it holds anything, so that the next run can go on from it.
    """
    folder = path.with_name(f".{path.name[:200]}.partial")
    lock = folder / "lock"
    with locked(lock, reporter):
        try:
            for draft in folder.glob(".*.tmp"):
                draft.unlink()
            yield folder
            for entry in set(folder.iterdir()) - {lock}:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        finally:
            with suppress(OSError):  # a waiting process may already have moved in
                lock.unlink()
                folder.rmdir()


def files_under(folder: Path) -> list[str]:
    """The files in `folder` and below, as sorted relative paths."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def pack(folder: Path, names: Iterable[str]) -> dict[str, bytes]:
    return {name: (folder / name).read_bytes() for name in names}


def unpack(contents: Mapping[str, bytes], folder: Path) -> Path:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, value: object) -> None:
    with atomic_file(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
