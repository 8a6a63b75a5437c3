"""File permissions and git ignores, so that outputs expose a user's texts no more than their source does."""

import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

PRIVATE = 0o077  # the umask for texts that do not come from a file
GIT_IGNORE = ".gitignore"


def umask_for(sources: Iterable[Path], destination: Path) -> int:
    """Return the permissions that `destination` must lack to be no more readable than any of `sources`.

    A source is also protected by a restricted folder above it, unless the destination is in that folder too.
    """
    if sys.platform == "win32":
        return 0
    destination = destination.resolve()
    group = _group_of(destination)
    umask = 0
    for source in map(Path.resolve, sources):
        umask |= _umask_to_match(source, group, stat.S_IRGRP, stat.S_IROTH)
        for folder in source.parents:
            if not destination.is_relative_to(folder):
                umask |= _umask_to_match(folder, group, stat.S_IXGRP, stat.S_IXOTH)
    return umask


def _umask_to_match(path: Path, group: int, group_bit: int, others_bit: int) -> int:
    """Return a umask that shuts out whoever lacks the given permission on `path`.

    `group` is the group of the file that the umask is for.
    """
    status = path.stat()
    if status.st_mode & others_bit:
        return 0
    if status.st_gid == group and status.st_mode & group_bit:
        return stat.S_IRWXO
    return stat.S_IRWXG | stat.S_IRWXO


def _group_of(path: Path) -> int:
    """Return the group that `path` has, or will get when it is created."""
    nearest = next(ancestor for ancestor in (path, *path.parents) if ancestor.exists())
    status = nearest.stat()
    if path.is_file() or status.st_mode & stat.S_ISGID:
        return status.st_gid
    return os.getegid()


def restrict(path: Path, umask: int) -> None:
    """Remove the permissions in `umask` from a file or folder."""
    mode = stat.S_IMODE(path.stat().st_mode)
    if mode & umask:
        with suppress(PermissionError):  # another user's file, or a file system without permissions
            path.chmod(mode & ~umask)


def restrict_folder(folder: Path, umask: int) -> None:
    """Restrict a folder and its contents. Links are skipped, as they may be files of the Hub's cache."""
    if not umask:
        return
    for path in [folder, *folder.rglob("*")]:
        if not path.is_symlink() and (path.is_dir() or path.stat().st_nlink == 1):
            restrict(path, umask)


def copy_permissions(old: Path, new: Path) -> None:
    """Give `new` the group and permissions of `old`, the file or folder that it replaces."""
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if new.stat().st_gid != status.st_gid:
        try:
            os.chown(new, -1, status.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG  # a different group must not get the old group's access
    with suppress(PermissionError):
        new.chmod(mode)


def ignore_in_git(folder: Path) -> None:
    """Make git ignore everything in `folder`, unless it already has a .gitignore."""
    if not (folder / GIT_IGNORE).exists():
        (folder / GIT_IGNORE).write_text("*\n", encoding="utf-8")


def artifact_folder(artifacts: Path, *names: str) -> Path:
    """Create a folder under `artifacts` that git ignores, and return it.

    An empty `artifacts` is ignored as a whole. One that has files is not, because they may be the user's.
    """
    artifacts.mkdir(parents=True, exist_ok=True)
    if not any(artifacts.iterdir()):
        ignore_in_git(artifacts)
    folder = artifacts.joinpath(*names)
    folder.mkdir(parents=True, exist_ok=True)
    ignore_file = artifacts / GIT_IGNORE
    if not ignore_file.exists() or ignore_file.read_bytes() != b"*\n":
        ignore_in_git(folder)
    return folder
