"""The input and the output of `score` and `encode`, checked before a model is loaded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from itertools import count
from pathlib import Path

import pyarrow as pa

from embedpipe.digests import digest_file
from embedpipe.errors import InputError, counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.reading import open_table, rereadable_file
from embedpipe.tables.table import ReadOptions, Table, name_key
from embedpipe.tables.writing import format_of


@dataclass(frozen=True)
class Source:
    path: Path
    digest: str
    table: Table
    sides: list[list[int]]
    reading: object  # what decides which texts the file's bytes become


@dataclass(frozen=True)
class Target:
    path: Path
    keep: Sequence[str] = ()
    escape_formulas: bool = False

    def kept_columns(self, table: Table) -> list[int]:
        return list(dict.fromkeys(map(table.find, self.keep))) or list(range(len(table.schema)))

    def schema(self, kept: Sequence[pa.Field], added: Sequence[pa.Field], reporter: Reporter) -> pa.Schema:
        """If one added name is taken, all get the suffix, so that one run's columns stay a set."""
        taken = {name_key(field.name) for field in kept}
        suffixes = (f"_{copy}" if copy > 1 else "" for copy in count(1))
        suffix = next(s for s in suffixes if not any(name_key(field.name + s) in taken for field in added))
        if suffix:
            clashes = listing(field.name for field in added if name_key(field.name) in taken)
            reporter.warn(
                Code.COLUMN_RENAMED, f"The input already has {clashes}, so the new columns end in {suffix}."
            )
        return pa.schema([*kept, *(field.with_name(field.name + suffix) for field in added)])


@contextmanager
def open_source(
    file: Path, options: ReadOptions, texts: TextColumns, target: Target, reporter: Reporter
) -> Iterator[Source]:
    format_of(target.path)
    if target.path.exists() and not target.path.is_file():
        raise InputError(f"--out {target.path} is not a plain file. Name a file.")
    if target.path.exists() and file.exists() and target.path.samefile(file):
        raise InputError(f"--out {target.path} is the input file, and would destroy it. Choose another name.")
    with rereadable_file(file) as (path, name):
        digest = digest_file(path)
        table = open_table(path, name, options, texts.names, reporter)
        target.kept_columns(table)
        sides = texts.locate(table)
        names = listing(table.schema.names[column] for side in sides for column in side)
        header = ", no header" * options.no_header
        reporter.note(f"{table.name}: {table.form}{header}; {counted(table.rows, 'row')}; texts from {names}")
        yield Source(path, digest, table, sides, [asdict(options), sorted(texts.names), sides])
