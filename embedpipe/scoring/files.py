"""The input of a command that streams a file, checked before a model is loaded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from embedpipe.errors import counted, listing
from embedpipe.reporting import Reporter
from embedpipe.scoring.output_file import OutputFile
from embedpipe.scoring.work import InputColumns
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.folder import digest_of
from embedpipe.tables.reading import open_table, rereadable_file
from embedpipe.tables.table import ReadOptions


@dataclass(frozen=True)
class InputFile:
    path: Path  # a file, or a folder of them
    digest: str
    source: InputColumns
    reading: object  # what decides which texts its bytes become

    def has_changed(self) -> bool:
        return digest_of(self.path) != self.digest


@contextmanager
def open_input(
    file: Path,
    options: ReadOptions,
    texts: TextColumns,
    target: OutputFile,
    reporter: Reporter,
    extras: Sequence[str] = (),
) -> Iterator[InputFile]:
    with rereadable_file(file) as (path, name):
        digest = digest_of(path)
        table = open_table(
            path.absolute(), name, options, texts.names, reporter
        )  # Ray reads it from elsewhere
        target.kept_columns(table)
        source = InputColumns(table, texts.locate(table), list(map(table.find, extras)))
        names = listing(table.schema.names[column] for side in source.sides for column in side)
        header = ", no header" * options.no_header
        reporter.note(f"{table.name}: {table.form}{header}; {counted(table.rows, 'row')}; texts from {names}")
        yield InputFile(path, digest, source, [asdict(options), sorted(texts.names), source.sides])
