"""An `--out` that is a folder: the names of its parts, what may be replaced in it, and its marker."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from embedpipe import s3
from embedpipe.digests import digest_file
from embedpipe.errors import InputError, listing
from embedpipe.files import atomic_file, workspace
from embedpipe.reporting import Reporter
from embedpipe.s3 import Location
from embedpipe.scoring.output_file import OutputFile, is_inside
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.folder import parts_of, with_padded_numbers
from embedpipe.tables.writing import names_a_format

SUCCESS = "_SUCCESS"
RECEIPTS = (
    "_receipts"  # of the finished parts. They go at the end, as Polars reads no folder with other files.
)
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
    """A single file is one part. An output keeps its input's name, unless that would sort out of order."""
    if isinstance(source, Path) and not source.is_dir():
        if not source.exists():
            raise InputError(f"{source} does not exist. Check the path.")
        return [Part(source, source.name)]
    if isinstance(source, s3.Url) and s3.version(source):
        return [Part(source, source.name)]
    files = parts_of(source)
    if not files:
        raise InputError(f"{source} is not a folder with a table in it. Name a file, or a folder of them.")
    paths = list(map(PurePosixPath, files))
    if list(files) != sorted(files):  # such as part-2 and part-10, which other tools would swap
        digits = max(len(number) for path in paths for number in re.findall(r"\d+|$", path.name))
        paths = [path.with_name(with_padded_numbers(path.name, digits)) for path in paths]
    parts = [Part(file, str(path)) for file, path in zip(files.values(), paths, strict=True)]
    owners: dict[str, Part] = {}
    for part in parts:
        for name in part.possible_names:
            if (other := owners.setdefault(name, part)) != part:
                raise InputError(
                    f"{other.source} and {part.source} would both be written as {name}. Rename one."
                )
    return parts


@contextmanager
def output_folder(
    output: OutputFile, kind: OutputKind, source: Location, parts: list[Part], reporter: Reporter
) -> Iterator[None]:
    """Check the folder, and take its marker away. The marker comes back if the block raises no error."""
    folder = output.path
    if folder == source or is_inside(folder, source) or is_inside(source, folder):
        raise InputError(f"--out {folder}/ and the input {source} overlap. Choose a folder of its own.")
    if isinstance(folder, s3.Url):
        s3.check_writable(folder / SUCCESS)
    elif folder.exists() and not folder.is_dir():
        raise InputError(f"--out {folder}/ exists, and is not a folder. Choose another name.")
    with workspace(folder / SUCCESS, reporter) if isinstance(folder, Path) else nullcontext():
        names = {name for part in parts for name in part.possible_names}
        others = {name: file for name, file in parts_of(folder).items() if name not in names}
        _check_removable(others, output, kind)
        for file in folder / SUCCESS, *others.values():
            _delete(file)
        yield
        if input_parts(source) != parts:
            raise InputError(f"{source} changed while it was being read. Run the command again.")
        write_small_file(folder / SUCCESS, b"")
        if isinstance(folder, Path):
            shutil.rmtree(folder / RECEIPTS, ignore_errors=True)
        else:
            with suppress(InputError):  # no permission to delete
                s3.delete_folder(folder / RECEIPTS)


def _check_removable(others: dict[str, Location], output: OutputFile, kind: OutputKind) -> None:
    """Other tables cannot stay, because a reader of the folder would take their rows for this input's."""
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
                    "so the folder is left as it is. Choose a folder of its own."
                )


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


def _delete(file: Location) -> None:
    if isinstance(file, Path):
        file.unlink(missing_ok=True)
    elif s3.version(file):  # so that a new folder needs no permission to delete
        s3.delete(file)
