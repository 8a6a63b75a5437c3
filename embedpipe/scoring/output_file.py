"""The file that a command writes."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path
from typing import TypeGuard

import pyarrow as pa

from embedpipe import s3
from embedpipe.digests import digest_value
from embedpipe.errors import InputError, listing
from embedpipe.files import atomic_file, workspace
from embedpipe.privacy import PRIVATE, artifact_folder, restrict, umask_for
from embedpipe.reporting import Code, Reporter
from embedpipe.runtime import Runtime
from embedpipe.s3 import Location
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.folder import files_of
from embedpipe.tables.reading import is_stream
from embedpipe.tables.table import Table, name_key
from embedpipe.tables.writing import format_of


@dataclass(frozen=True)
class OutputFile:
    """Where and how to write an output."""

    path: Location
    keep: Sequence[str] = ()  # the input columns to copy; empty means all
    escape_formulas: bool = True
    overwrite: bool = False
    flag: str = "--out"  # the option that named it, for messages
    is_folder: bool = False  # of parts, each of which is written with the other options

    def checked(self, kind: OutputKind, *inputs: Location) -> "CheckedOutputFile":
        """Check, before any work starts, that writing the output would destroy nothing."""
        format_of(self.path, self.flag)
        out = self.path
        if isinstance(out, Path) and out.exists() and not out.is_file():
            raise InputError(f"{self.flag} {out} exists, and is not a regular file. Choose another name.")
        for file in inputs:
            if _is_same_file(out, file):
                raise InputError(f"{self.flag} {out} is the input file. Choose another name.")
            if is_inside(out, file):
                raise InputError(
                    f"{self.flag} {out} is in the input folder, so a later run would read it as input. "
                    "Choose a path outside that folder."
                )
        if isinstance(out, s3.Url):
            s3.check_writable(out)
        checked = CheckedOutputFile(self, kind, inputs)
        checked.check_replaceable()
        return checked

    def kept_columns(self, table: Table) -> list[int]:
        """Return the positions of the input columns that the output copies."""
        if not self.keep:
            return list(range(len(table.schema)))
        return list(dict.fromkeys(map(table.find, self.keep)))

    def schema(self, table: Table, added: Sequence[pa.Field], reporter: Reporter) -> pa.Schema:
        """Return the output's schema: the kept input columns, then the added ones."""
        kept = [table.schema.field(index) for index in self.kept_columns(table)]
        names = unused_names([field.name for field in added], [field.name for field in kept], reporter)
        schema = pa.schema([*kept, *map(pa.Field.with_name, added, names)])
        if not self.keep and b"pandas" in (table.schema.metadata or {}):
            # pandas restores a frame's index and nullable types from this metadata.
            return schema.with_metadata({b"pandas": table.schema.metadata[b"pandas"]})
        return schema


@dataclass
class CheckedOutputFile:
    """An output whose path is safe to write."""

    output: OutputFile
    kind: OutputKind
    sources: Sequence[Location]  # the files whose texts it will hold, as the user named them
    # The size and modification time of the existing file, when it was last found to be replaceable.
    _checked_version: tuple[int, int] | None = field(default=None, init=False)

    def check_replaceable(self) -> None:
        """Raise if the path holds anything but an earlier output of the same command."""
        path = self.output.path
        if self.output.overwrite:
            return
        if isinstance(path, s3.Url):
            if s3.exists(path):
                with s3.local_copy(path) as copy:
                    self.kind.check_replaceable(copy, str(path), self.output.flag)
        elif path.exists():
            status = path.stat()
            version = status.st_size, status.st_mtime_ns
            if version != self._checked_version:
                self.kind.check_replaceable(path, str(path), self.output.flag)
                self._checked_version = version

    def umask(self, destination: Path) -> int:
        """Return the umask for a new file that is made from the sources' texts.

        A pipe, a URL or a frame does not show who may read it, so a file that is made from one is private.
        """
        are_files = self.sources and all(map(is_on_disk, self.sources))
        return self._umask_of_files(destination) if are_files else PRIVATE

    def _umask_of_files(self, destination: Path) -> int:
        files = filter(is_on_disk, self.sources)
        return umask_for((part for file in files for part in files_of(file)), destination)

    @contextmanager
    def draft(self, runtime: Runtime) -> Iterator[Path]:
        """Yield a temporary path to write to, which replaces the output when the block ends.

        Other files in the same folder, such as the journal, survive a kill. They are deleted once the output
        is in place.
        """
        path = self.output.path
        if isinstance(path, s3.Url):
            upload = artifact_folder(runtime.artifacts, "uploads") / digest_value(str(path))
            with workspace(upload, runtime.reporter) as folder:
                restrict(folder, PRIVATE)
                draft = folder / ".upload.tmp"
                yield draft
                s3.upload(draft, path)
            return
        out = path.resolve()
        with workspace(out, runtime.reporter) as folder:
            restrict(folder, PRIVATE)
            with atomic_file(out, folder, self.umask(out), self._umask_of_files(out)) as draft:
                yield draft
                self.check_replaceable()  # someone may have saved a file there meanwhile


def is_on_disk(source: Location) -> TypeGuard[Path]:
    return isinstance(source, Path) and not is_stream(source)


def is_inside(out: Location, folder: Location) -> bool:
    if isinstance(out, Path) and isinstance(folder, Path):
        return out.resolve().is_relative_to(folder.resolve())
    return isinstance(out, s3.Url) and isinstance(folder, s3.Url) and folder.contains(out)


def _is_same_file(out: Location, file: Location) -> bool:
    if not (isinstance(out, Path) and isinstance(file, Path)):
        return out == file
    if str(file) != "-":
        return out == file or (out.exists() and file.exists() and out.samefile(file))
    with suppress(OSError):  # `out` does not exist, or standard input is not a file
        return os.path.samestat(out.stat(), os.fstat(sys.stdin.fileno()))
    return False


def unused_names(added: Sequence[str], kept: Sequence[str], reporter: Reporter) -> list[str]:
    """Return names for the added columns that differ from those of the kept columns.

    If any name is taken, all get the same suffix, so that the columns of one run can be told from another's.
    """
    taken = set(map(name_key, kept))
    suffix = ""
    numbers = count(2)
    while any(name_key(name + suffix) in taken for name in added):
        suffix = f"_{next(numbers)}"
    if suffix:
        clashes = listing(name for name in added if name_key(name) in taken)
        reporter.warn(
            Code.COLUMN_RENAMED, f"The input already has {clashes}, so the new columns end in {suffix}."
        )
    return [name + suffix for name in added]
