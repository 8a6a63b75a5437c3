"""An `--out` that is a folder: the names of its parts, what may be replaced in it, and its marker."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from embedpipe import s3
from embedpipe.digests import digest_file
from embedpipe.errors import InputError, listing
from embedpipe.files import atomic_file, workspace
from embedpipe.reporting import Reporter
from embedpipe.s3 import Location
from embedpipe.scoring.output_file import OutputFile, is_inside
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.folder import files_of, parts_of
from embedpipe.tables.writing import names_a_format

_NUMBER = re.compile(r"\d+")
SUCCESS = "_SUCCESS"
# The receipts of finished parts are deleted at the end, as Polars reads no folder with other files in it.
RECEIPTS = "_receipts"
# For a part whose name does not give a format that can be written, by a word of `Table.form`.
_ENDINGS = {"Parquet": ".parquet", "JSON": ".jsonl", "tab-separated": ".tsv", "": ".csv"}


@dataclass(frozen=True)
class Part:
    source: Location
    name: str  # of its output, within the folder

    @property
    def possible_names(self) -> list[str]:
        return [self.output_name(form) for form in _ENDINGS]

    def output_name(self, form: str) -> str:
        if names_a_format(self.name):
            return self.name
        return self.name + next(ending for word, ending in _ENDINGS.items() if word in form)


def input_parts(source: Location) -> list[Part]:
    """A single file is one part."""
    if isinstance(source, Path) and not source.exists():
        raise InputError(f"{source} does not exist. Check the path.")
    if s3.version(source) if isinstance(source, s3.Url) else not source.is_dir():
        return [Part(source, source.name.lstrip("._"))]  # readers of a folder skip such names
    files = parts_of(source)
    if not files:
        raise InputError(f"{source} is not a folder with a table in it. Name a file, or a folder of them.")
    subfolders = defaultdict[PurePosixPath, list[str]](list)
    for path in map(PurePosixPath, files):
        subfolders[path.parent].append(path.name)
    names = {
        str(folder / old): str(folder / new)
        for folder, old_names in subfolders.items()
        for old, new in zip(old_names, _sortable(old_names), strict=True)
    }
    parts = [Part(file, names[name]) for name, file in files.items()]
    owners: dict[str, Part] = {}
    for part in parts:
        for name in part.possible_names:
            if (other := owners.setdefault(name, part)) != part:
                raise InputError(
                    f"{other.source} and {part.source} would both be written as {name}. Rename one."
                )
    return parts


def _sortable(names: list[str]) -> list[str]:
    """The names, with zeros before their numbers if other tools would put part-10 before part-2."""
    if names == sorted(names):
        return names
    numbers = zip_longest(*(_NUMBER.findall(name) for name in names), fillvalue="")
    widths = [max(map(len, column)) for column in numbers]

    def padded(name: str) -> str:
        remaining = iter(widths)
        return _NUMBER.sub(lambda number: number[0].zfill(next(remaining)), name)

    return list(map(padded, names))


@contextmanager
def output_folder(
    output: OutputFile, kind: OutputKind, source: Location, parts: list[Part], reporter: Reporter
) -> Iterator[set[str]]:
    """Check the folder, and yield a set for the names of the finished parts.

    Only if the block raises no error are earlier parts deleted, and the marker written.
    """
    folder = output.path
    if folder == source or is_inside(folder, source) or is_inside(source, folder):
        raise InputError(f"--out {folder}/ and the input {source} overlap. Choose a folder of its own.")
    if isinstance(folder, s3.Url):
        s3.check_writable(folder / SUCCESS)
    elif folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder}/ exists, and is not a folder. Choose another name.")
    with workspace(folder / SUCCESS, reporter) if isinstance(folder, Path) else nullcontext():
        _removable_tables({name for part in parts for name in part.possible_names}, output, kind)
        stamps = _stamps(source)
        finished: set[str] = set()
        yield finished
        if input_parts(source) != parts or _stamps(source) != stamps:
            raise InputError(f"{source} changed while it was being read. Run the command again.")
        for file in _removable_tables(finished, output, kind):
            delete(file)
        write_small_file(folder / SUCCESS, b"")
        if isinstance(folder, Path):
            shutil.rmtree(folder / RECEIPTS, ignore_errors=True)
        else:
            with suppress(InputError):  # no permission to delete
                s3.delete_folder(folder / RECEIPTS)


def _stamps(source: Location) -> object:
    """Something that changes when a part is written, and that needs no part to be read."""
    if isinstance(source, s3.Url):
        return s3.versions(source)
    return [(status.st_size, status.st_mtime_ns) for status in map(Path.stat, files_of(source))]


def _removable_tables(own_names: set[str], output: OutputFile, kind: OutputKind) -> list[Location]:
    """Other tables cannot stay, because a reader of the folder would take their rows for this input's."""
    others = {name: file for name, file in parts_of(output.path).items() if name not in own_names}
    if others and not output.overwrite:
        raise InputError(
            f"--out {output.path}/ holds {listing(others)}, which no part of this input would replace. "
            f"Choose another folder, or pass --overwrite to delete such earlier outputs of `{kind.command}`."
        )
    for name, file in others.items():
        with s3.local_copy(file) as copy:
            if not (names_a_format(name) and kind.is_earlier_output(copy)):
                raise InputError(
                    f"--out {output.path}/ holds {name}, which is not an earlier output of `{kind.command}`, "
                    "so it is left as it is. Choose a folder of its own."
                )
    return list(others.values())


def version_of(file: Location) -> str:
    """A text that changes whenever the file does. It is empty if there is no such file."""
    if isinstance(file, s3.Url):
        return s3.version(file)
    return digest_file(file) if file.is_file() else ""


def write_small_file(file: Location, content: bytes, umask: int = 0) -> None:
    if isinstance(file, s3.Url):
        s3.write(file, content)
        return
    with atomic_file(file, umask=umask, replaced_umask=umask) as draft:
        draft.write_bytes(content)


def delete(file: Location) -> None:
    if isinstance(file, Path):
        file.unlink(missing_ok=True)
    elif s3.version(file):  # so that a new folder needs no permission to delete
        s3.delete(file)
