"""The input and the output of a command that streams a file, checked before a model is loaded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

import pyarrow as pa

from embedpipe import s3
from embedpipe.digests import digest_file, digest_files, digest_value
from embedpipe.errors import InputError, counted, listing
from embedpipe.files import atomic_file, workspace
from embedpipe.reporting import Code, Reporter
from embedpipe.runtime import Runtime
from embedpipe.scoring.work import Source
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.folder import table_files
from embedpipe.tables.reading import open_table, rereadable_file
from embedpipe.tables.table import ReadOptions, Table, name_key
from embedpipe.tables.writing import format_of


@dataclass(frozen=True)
class InputFile:
    path: Path  # a file, or a folder of them
    digest: str
    source: Source
    reading: object  # what decides which texts its bytes become

    def has_changed(self) -> bool:
        return _digest(self.path) != self.digest


@dataclass(frozen=True)
class Target:
    path: Path
    keep: Sequence[str] = ()
    escape_formulas: bool = False

    def check(self, *inputs: Path) -> None:
        format_of(self.path)
        out = s3.shown(self.path)
        if self.path.exists() and not self.path.is_file():
            raise InputError(f"--out {out} is not a plain file. Name a file.")
        for file in inputs:
            if self.path == file or (self.path.exists() and file.exists() and self.path.samefile(file)):
                raise InputError(f"--out {out} is the input file, and would destroy it. Choose another name.")
            if self.path.resolve().is_relative_to(file.resolve()) and s3.is_url(self.path) == s3.is_url(file):
                raise InputError(
                    f"--out {out} is in the input folder, so a later run would read it. Move it out."
                )
        if s3.is_url(self.path):
            s3.check_bucket(self.path)
        else:
            s3.refuse_url(self.path)

    @contextmanager
    def drafted(self, runtime: Runtime) -> Iterator[Path]:
        """Where to write. Other files in that folder outlive a kill, and go once the output is in place."""
        if s3.is_url(self.path):
            with workspace(
                runtime.artifacts / "uploads" / digest_value(str(self.path)), runtime.reporter
            ) as folder:
                yield (draft := folder / ".upload.tmp")
                s3.upload(draft, self.path)
        else:
            out = self.path.resolve()
            with workspace(out, runtime.reporter) as folder, atomic_file(out, folder) as draft:
                yield draft

    def kept_columns(self, table: Table) -> list[int]:
        return list(dict.fromkeys(map(table.find, self.keep))) or list(range(len(table.schema)))

    def schema(self, table: Table, added: Sequence[pa.Field], reporter: Reporter) -> pa.Schema:
        kept = [table.schema.field(index) for index in self.kept_columns(table)]
        names = free_names([field.name for field in added], [field.name for field in kept], reporter)
        schema = pa.schema([*kept, *map(pa.Field.with_name, added, names)])
        if not self.keep and b"pandas" in (table.schema.metadata or {}):  # its index and nullable types
            return schema.with_metadata({b"pandas": table.schema.metadata[b"pandas"]})
        return schema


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


@contextmanager
def open_input(
    file: Path,
    options: ReadOptions,
    texts: TextColumns,
    target: Target,
    reporter: Reporter,
    extras: Sequence[str] = (),
) -> Iterator[InputFile]:
    target.check(file)
    with rereadable_file(file) as (path, name):
        digest = _digest(path)
        table = open_table(
            path.absolute(), name, options, texts.names, reporter
        )  # Ray reads it from elsewhere
        target.kept_columns(table)
        source = Source(table, texts.locate(table), list(map(table.find, extras)))
        names = listing(table.schema.names[column] for side in source.sides for column in side)
        header = ", no header" * options.no_header
        reporter.note(f"{table.name}: {table.form}{header}; {counted(table.rows, 'row')}; texts from {names}")
        yield InputFile(path, digest, source, [asdict(options), sorted(texts.names), source.sides])


def _digest(path: Path) -> str:
    return digest_value(digest_files(path, table_files(path))) if path.is_dir() else digest_file(path)
