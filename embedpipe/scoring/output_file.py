"""The file that a command writes."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from itertools import count
from pathlib import Path

import pyarrow as pa

from embedpipe import s3
from embedpipe.digests import digest_value
from embedpipe.errors import InputError, listing
from embedpipe.files import atomic_file, workspace
from embedpipe.privacy import PRIVATE, artifact_folder, restrict, umask_for
from embedpipe.reporting import Code, Reporter
from embedpipe.runtime import Runtime
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.folder import files_of
from embedpipe.tables.reading import is_stream
from embedpipe.tables.table import Table, name_key
from embedpipe.tables.writing import format_of


@dataclass(frozen=True)
class OutputFile:
    path: Path
    keep: Sequence[str] = ()
    escape_formulas: bool = True
    overwrite: bool = False

    def checked(self, kind: OutputKind, *inputs: Path) -> "CheckedOutputFile":
        """Refuse, before any work starts, a place where the output would destroy something."""
        format_of(self.path)
        out = s3.shown(self.path)
        if self.path.exists() and not self.path.is_file():
            raise InputError(f"--out {out} is not a plain file. Name a file.")
        for file in inputs:
            if _is_same_file(self.path, file):
                raise InputError(f"--out {out} is the input file, and would destroy it. Choose another name.")
            if self.path.resolve().is_relative_to(file.resolve()) and s3.is_url(self.path) == s3.is_url(file):
                raise InputError(
                    f"--out {out} is in the input folder, so a later run would read it. Move it out."
                )
        if s3.is_url(self.path):
            s3.check_writable(self.path)
        else:
            s3.refuse_url(self.path)
        checked = CheckedOutputFile(self, kind, inputs)
        checked.check_replaceable()
        return checked

    def kept_columns(self, table: Table) -> list[int]:
        return list(dict.fromkeys(map(table.find, self.keep))) or list(range(len(table.schema)))

    def schema(self, table: Table, added: Sequence[pa.Field], reporter: Reporter) -> pa.Schema:
        kept = [table.schema.field(index) for index in self.kept_columns(table)]
        names = free_names([field.name for field in added], [field.name for field in kept], reporter)
        schema = pa.schema([*kept, *map(pa.Field.with_name, added, names)])
        if not self.keep and b"pandas" in (table.schema.metadata or {}):  # its index and nullable types
            return schema.with_metadata({b"pandas": table.schema.metadata[b"pandas"]})
        return schema


@dataclass
class CheckedOutputFile:
    target: OutputFile
    kind: OutputKind
    sources: Sequence[Path]  # of the texts that it will hold, as the user named them
    _replaceable: tuple[int, int] | None = field(default=None, init=False)  # the file's size and time then

    def check_replaceable(self) -> None:
        path = self.target.path
        if self.target.overwrite:
            return
        if s3.is_url(path):
            if s3.exists(path):
                with s3.local_copy(path) as copy:
                    self.kind.check_replaceable(copy, s3.shown(path))
        elif path.exists() and (state := (path.stat().st_size, path.stat().st_mtime_ns)) != self._replaceable:
            self.kind.check_replaceable(path, str(path))
            self._replaceable = state

    def umask(self, destination: Path) -> int:
        """For a new file that is made from the texts. Nothing shows who may read a pipe or a URL."""
        is_unknown = any(is_stream(source) or s3.is_url(source) for source in self.sources)
        return PRIVATE if is_unknown else self._umask_of_files(destination)

    def _umask_of_files(self, destination: Path) -> int:
        files = (source for source in self.sources if not (is_stream(source) or s3.is_url(source)))
        return umask_for((part for file in files for part in files_of(file)), destination)

    @contextmanager
    def drafted(self, runtime: Runtime) -> Iterator[Path]:
        """Where to write. Other files in that folder outlive a kill, and go once the output is in place."""
        path = self.target.path
        if s3.is_url(path):
            upload = artifact_folder(runtime.artifacts, "uploads") / digest_value(str(path))
            with workspace(upload, runtime.reporter) as folder:
                restrict(folder, PRIVATE)
                yield (draft := folder / ".upload.tmp")
                s3.upload(draft, path)
            return
        out = path.resolve()
        with workspace(out, runtime.reporter) as folder:
            restrict(folder, PRIVATE)
            with atomic_file(out, folder, self.umask(out), self._umask_of_files(out)) as draft:
                yield draft
                self.check_replaceable()  # someone may have saved a file there meanwhile


def _is_same_file(out: Path, file: Path) -> bool:
    if str(file) != "-":
        return out == file or (out.exists() and file.exists() and out.samefile(file))
    with suppress(OSError):  # `out` does not exist, or standard input is no file
        return os.path.samestat(out.stat(), os.fstat(sys.stdin.fileno()))
    return False


def free_names(added: Sequence[str], kept: Sequence[str], reporter: Reporter) -> list[str]:
    """If one added name is taken, all get the suffix, so that one run's columns stay a set."""
    taken = set(map(name_key, kept))
    suffixes = (f"_{copy}" if copy > 1 else "" for copy in count(1))
    suffix = next(s for s in suffixes if not any(name_key(name + s) in taken for name in added))
    if suffix:
        clashes = listing(name for name in added if name_key(name) in taken)
        reporter.warn(
            Code.COLUMN_RENAMED, f"The input already has {clashes}, so the new columns end in {suffix}."
        )
    return [name + suffix for name in added]
