"""Keeping what is made from a user's texts from people who cannot read the texts, and out of git."""

import os
import stat
import sys
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

PRIVATE = 0o077  # the umask for texts that come from no file
GIT_IGNORE = ".gitignore"


def umask_for(sources: Iterable[Path], destination: Path) -> int:
    """The permissions that `destination` must lack, to be no more readable than any of `sources`.

    A closed folder above a source counts too, unless it is also above the destination.
    """
    if sys.platform == "win32":
        return 0
    destination, umask = destination.resolve(), 0
    group = _group_of(destination)
    for source in (each.resolve() for each in sources):
        folders = [folder for folder in source.parents if not destination.is_relative_to(folder)]
        for path, needed in [(source, stat.S_IROTH), *((folder, stat.S_IXOTH) for folder in folders)]:
            status = path.stat()
            if not status.st_mode & needed:
                umask |= stat.S_IRWXO
                if status.st_gid != group or not status.st_mode & needed << 3:
                    umask |= stat.S_IRWXG
    return umask


def _group_of(path: Path) -> int:
    """The group that it has, or will get."""
    nearest = next(each for each in (path, *path.parents) if each.exists()).stat()
    return nearest.st_gid if path.is_file() or nearest.st_mode & stat.S_ISGID else os.getegid()


def restrict(path: Path, umask: int) -> None:
    if (mode := stat.S_IMODE(path.stat().st_mode)) & umask:
        with suppress(PermissionError):  # another user's file, or a disk that has no permissions
            path.chmod(mode & ~umask)


def restrict_folder(folder: Path, umask: int) -> None:
    """With all in it. A hard link is left alone, as it may be a file of the Hub's cache."""
    for path in [folder, *folder.rglob("*")] if umask else ():
        if not path.is_symlink() and (path.is_dir() or path.stat().st_nlink == 1):
            restrict(path, umask)


def copy_permissions(old: Path, new: Path) -> None:
    """For a file or folder that takes the place of `old`."""
    status = old.stat()
    mode = stat.S_IMODE(status.st_mode)
    if new.stat().st_gid != status.st_gid:
        try:
            os.chown(new, -1, status.st_gid)
        except PermissionError:
            mode &= ~stat.S_IRWXG
    with suppress(PermissionError):
        new.chmod(mode)


def ignore_in_git(folder: Path) -> None:
    if not (folder / GIT_IGNORE).exists():
        (folder / GIT_IGNORE).write_text("*\n", encoding="utf-8")


def artifact_folder(artifacts: Path, *names: str) -> Path:
    """Make a folder under `artifacts` that git ignores.

    So is `artifacts` itself, unless it holds something already, as that may be the user's.
    """
    artifacts.mkdir(parents=True, exist_ok=True)
    if not any(artifacts.iterdir()):
        ignore_in_git(artifacts)
    (folder := artifacts.joinpath(*names)).mkdir(parents=True, exist_ok=True)
    if not (artifacts / GIT_IGNORE).exists() or (artifacts / GIT_IGNORE).read_bytes() != b"*\n":
        ignore_in_git(folder)
    return folder
