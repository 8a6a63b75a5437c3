"""Atomic writes of files and folders, and locks between processes."""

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

# The errors with which network file systems refuse an operation that they do not support.
_UNSUPPORTED = (errno.EINVAL, errno.ENOSYS, errno.ENOTSUP, errno.EOPNOTSUPP)
_SOFT_LOCK_SUFFIX = ".held"  # of the file that acts as a lock where the file system has no locks
_AT_FDCWD = -100  # on Linux: paths are relative to the working directory
_RENAME_EXCHANGE = 2  # the flag that swaps two paths; macOS's RENAME_SWAP has the same value


@contextmanager
def atomic_file(
    path: Path, draft_folder: Path | None = None, umask: int = 0, replaced_umask: int = 0
) -> Iterator[Path]:
    """Yield a temporary path to write to, which replaces `path` only if the block raises no error.

    A new file lacks the permissions in `umask`. A replaced file keeps its permissions, except for those in
    `replaced_umask`.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = (draft_folder or path.parent) / f".{secrets.token_hex(8)}.tmp"
    try:
        draft.touch(0o666 & ~umask)
        yield draft
        sync(draft)
        if path.exists():
            copy_permissions(path, draft)
            restrict(draft, replaced_umask)
        draft.replace(path)
        sync(path.parent)
    finally:
        draft.unlink(missing_ok=True)


def commit_folders(drafts: Mapping[Path, Path]) -> None:
    """Move each draft folder to its path, replacing any folder there. An error undoes all the moves."""
    for draft in drafts:
        for entry in [*draft.rglob("*"), draft]:
            if not entry.is_symlink():
                sync(entry)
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
        shutil.rmtree(draft, ignore_errors=True)  # after a swap, this is the old folder
        sync(path.parent)


def _exchange(first: Path, second: Path) -> None:
    """Swap two folders: atomically on Linux and macOS, and otherwise with three renames."""
    if sys.platform != "win32" and _exchange_atomically(os.fsencode(first), os.fsencode(second)):
        return
    temporary = second.rename(second.with_name(f"{second.name}.replaced-{secrets.token_hex(4)}"))
    first.rename(second)
    temporary.rename(first)


def _exchange_atomically(first: bytes, second: bytes) -> bool:
    """Swap two paths with one system call, and return whether that worked."""
    libc = ctypes.CDLL(None)
    if hasattr(libc, "renameat2"):  # Linux
        return libc.renameat2(_AT_FDCWD, first, _AT_FDCWD, second, _RENAME_EXCHANGE) == 0
    if hasattr(libc, "renamex_np"):  # macOS
        return libc.renamex_np(first, second, _RENAME_EXCHANGE) == 0
    return False


def sync(path: Path) -> None:
    """Flush a file or folder to disk, where the file system supports that."""
    if sys.platform == "win32":  # Windows can flush only a file that is open for writing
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
    """Hard-link a file that never changes, or copy it if the file system cannot link it."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        shutil.copyfile(source, target)


def preserve(source: Path, target: Path, artifacts: Path) -> None:
    """Put the content of `source` at `target`, so that it cannot change later.

    A stage's result or a file of the Hub's cache is linked. Any other file is copied, because its owner may
    overwrite it.
    """
    real = source.resolve()
    is_in_hub_cache = source.is_symlink() and "blobs" in real.parts
    if is_in_hub_cache or real.is_relative_to(artifacts.resolve()):
        link_or_copy(real, target)
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(real, target)


@contextmanager
def locked(path: Path, reporter: Reporter) -> Iterator[None]:
    """Hold the lock file `path`, waiting for it if necessary. The lock is released if its holder dies.

    On a file system without locks, a marker file acts as the lock. Only a process on the same machine can
    then tell that the holder has died.
    """
    try:
        lock = _acquire(
            FileLock(path, fallback_to_soft=False), f"Waiting for another run, which holds {path}", reporter
        )
    except OSError as error:
        if error.errno not in (errno.ENOLCK, *_UNSUPPORTED):
            raise
        marker = path.with_suffix(_SOFT_LOCK_SUFFIX)
        message = (
            f"Waiting for another run, which holds {marker}. "
            "If no other machine is running one, delete that file"
        )
        lock = _acquire(SoftFileLock(marker), message, reporter)
    try:
        yield
    finally:
        lock.release()


def _acquire(lock: BaseFileLock, waiting_message: str, reporter: Reporter) -> BaseFileLock:
    """Acquire and return `lock`. If another process holds it, say so and wait."""
    folder = Path(lock.lock_file).parent
    timeout = 0.0
    while not lock.is_locked:
        try:
            lock.acquire(timeout=timeout)
        except Timeout:
            reporter.waiting(waiting_message)
            timeout = -1  # no limit
        except (FileNotFoundError, FileExistsError):  # the previous holder has just removed the folder
            with suppress(FileExistsError):
                folder.mkdir(exist_ok=True)
            if folder.is_file() or folder.is_symlink():
                raise
    return lock


def workspace_lock(path: Path) -> Path:
    """Return the lock file inside the workspace of `path`."""
    return path.with_name(f".{path.name[:200]}.partial") / "lock"


@contextmanager
def workspace(path: Path, reporter: Reporter) -> Iterator[Path]:
    """Yield a hidden working folder beside `path`, which only one process can hold at a time.

    The folder is removed on success. After an error or a kill its contents stay, so the next run can resume.
    """
    lock = workspace_lock(path)
    folder = lock.parent
    lock_files = {lock, lock.with_suffix(_SOFT_LOCK_SUFFIX)}
    with locked(lock, reporter):
        try:
            for draft in folder.glob(".*.tmp"):
                draft.unlink()
            ignore_in_git(folder)
            yield folder
            for entry in set(folder.iterdir()) - lock_files:
                if entry.is_dir():
                    shutil.rmtree(entry)
                else:
                    entry.unlink()
        finally:
            with suppress(OSError):  # a waiting process may already be using the folder
                if set(folder.iterdir()) - lock_files == {folder / GIT_IGNORE}:
                    (folder / GIT_IGNORE).unlink()
                lock.unlink()
                lock.with_suffix(_SOFT_LOCK_SUFFIX).unlink(missing_ok=True)
                folder.rmdir()


def files_under(folder: Path) -> list[str]:
    """Return the files in `folder` and its subfolders, as sorted relative paths."""
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def pack(folder: Path, names: Iterable[str]) -> dict[str, bytes]:
    """Return the contents of the named files, for sending to another process."""
    return {name: (folder / name).read_bytes() for name in names}


def unpack(contents: Mapping[str, bytes], folder: Path) -> Path:
    """Write the result of `pack` into `folder`, and return the folder."""
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def read_json(path: Path) -> Any:
    return json.loads(path.read_bytes())


def write_json(path: Path, value: object) -> None:
    """Write indented JSON atomically."""
    with atomic_file(path) as draft:
        draft.write_text(json.dumps(value, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")
