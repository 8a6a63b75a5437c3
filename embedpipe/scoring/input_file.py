"""The file that a command reads. It is opened and checked before a model is loaded."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from embedpipe.errors import counted, listing
from embedpipe.reporting import Reporter
from embedpipe.s3 import Location
from embedpipe.scoring.processor import InputColumns
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.folder import digest_of
from embedpipe.tables.reading import open_table, rereadable_file
from embedpipe.tables.table import ReadOptions


@dataclass(frozen=True)
class InputFile:
    path: Path  # a file, or a folder of files
    digest: str  # of its contents, when it was opened
    source: InputColumns
    read_settings: object  # everything that decides which texts are read from those contents

    def has_changed(self) -> bool:
        return digest_of(self.path) != self.digest


@contextmanager
def open_input(
    file: Location,
    read_options: ReadOptions,
    texts: TextColumns,
    keep: Sequence[str],
    reporter: Reporter,
    extras: Sequence[str] = (),
) -> Iterator[InputFile]:
    """Open the table, check that it has every column that is needed, and report how it is read."""
    with rereadable_file(file) as (path, name):
        digest = digest_of(path)
        table = open_table(path, name, read_options, texts.names, reporter)
        for column in keep:
            table.find(column)  # raises if it is missing
        source = InputColumns.locate(table, texts, extras)
        names = listing(table.schema.names[column] for side in source.sides for column in side)
        form = f"{table.form}, no header" if read_options.no_header else table.form
        reporter.note(f"{table.name}: {form}; {counted(table.rows, 'row')}; texts from {names}")
        yield InputFile(path, digest, source, [asdict(read_options), sorted(texts.names), source.sides])
