"""Writes that happen whole or not at all, and locks between processes."""

import ctypes
import errno
import json
import os
import secrets
import shutil
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import BaseFileLock, FileLock, SoftFileLock, Timeout

from embedpipe.privacy import GIT_IGNORE, copy_permissions, ignore_in_git, restrict
from embedpipe.reporting import Reporter

_UNSUPPORTED = errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP  # as network disks say it
_MARKER = ".held"


@contextmanager
def atomic_file(
    path: Path, draft_folder: Path | None = None, umask: int = 0, replaced_umask: int = 0
) -> Iterator[Path]:
    """Yield a path to write to. It becomes `path` only if the block ends well.

    A new file lacks the permissions in `umask`. A replaced one keeps its own, but for `replaced_umask`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = (draft_folder or path.parent) / f".{secrets.token_hex(8)}.tmp"
    try:
        draft.touch(0o666 & ~umask)
        yield draft
        _sync(draft)
        if path.exists():
            copy_permissions(path, draft)
            restrict(draft, replaced_umask)
        draft.replace(path)
        _sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def commit_folders(drafts: Mapping[Path, Path]) -> None:
    """Put each finished draft at its path, in place of any folder that is there. An error undoes all."""
    for draft in drafts:
        for entry in [*draft.rglob("*"), draft]:
            if not entry.is_symlink():
                _sync(entry)
    with ExitStack() as undo:
        for draft, path in drafts.items():
            if path.exists():
                _exchange(draft, path)
                undo.callback(_exchange, draft, path)
            else:
                draft.rename(path)
                undo.callback(path.rename, draft)
        undo.pop_all()
    for draft, path in drafts.items():
        shutil.rmtree(draft, ignore_errors=True)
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
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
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
    """Hold the lock file `path`. The system frees it when its holder dies.

    On a disk without locks, a file beside it stands for one. Only the same machine sees its holder die.
    """
    try:
        lock = _acquired(FileLock(path, fallback_to_soft=False), f"which holds {path}", reporter)
    except OSError as error:
        if error.errno not in (errno.ENOLCK, *_UNSUPPORTED):
            raise
        marker = path.with_suffix(_MARKER)
        holder = f"which holds {marker}. If no other machine is running one, delete that file"
        lock = _acquired(SoftFileLock(marker), holder, reporter)
    try:
        yield
    finally:
        lock.release()


def _acquired(lock: BaseFileLock, holder: str, reporter: Reporter) -> BaseFileLock:
    folder, patience = Path(lock.lock_file).parent, 0.0
    while not lock.is_locked:
        try:
            lock.acquire(timeout=patience)
        except Timeout:
            reporter.waiting(f"Waiting for another run, {holder}")
            patience = -1
        except (FileNotFoundError, FileExistsError):  # the last holder has just removed the folder
            with suppress(FileExistsError):
                folder.mkdir(exist_ok=True)
            if folder.is_file() or folder.is_symlink():
                raise
    return lock


def workspace_lock(path: Path) -> Path:
    return path.with_name(f".{path.name[:200]}.partial") / "lock"


@contextmanager
def workspace(path: Path, reporter: Reporter) -> Iterator[Path]:
    """A hidden folder beside `path` that one process holds at a time.

    It outlives a kill or an error if it holds anything, so that the next run can go on from it.
    """
    lock = workspace_lock(path)
    folder, locks = lock.parent, {lock, lock.with_suffix(_MARKER)}
    with locked(lock, reporter):
        try:
            for draft in folder.glob(".*.tmp"):
                draft.unlink()
            ignore_in_git(folder)
            yield folder
            for entry in set(folder.iterdir()) - locks:
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
        finally:
            with suppress(OSError):  # a waiting process may already have moved in
                if set(folder.iterdir()) - locks == {folder / GIT_IGNORE}:
                    (folder / GIT_IGNORE).unlink()
                lock.unlink()
                lock.with_suffix(_MARKER).unlink(missing_ok=True)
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
