"""`match`, from files to a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from embedpipe.errors import InputError, counted, listing
from embedpipe.matching.catalogue import Catalogue
from embedpipe.matching.matcher import Matched, Wanted, match_catalogues
from embedpipe.matching.pairs import LABEL
from embedpipe.reporting import Reporter
from embedpipe.runtime import Runtime
from embedpipe.scoring.files import Target
from embedpipe.tables.reading import open_table, rereadable_file
from embedpipe.tables.table import ReadOptions, cells
from embedpipe.tables.writing import table_writer


@dataclass(frozen=True)
class CatalogueFile:
    path: Path
    options: ReadOptions
    text: Sequence[str]
    id: str | None

    def read(self, reporter: Reporter) -> Catalogue:
        with rereadable_file(self.path) as (path, name):
            table = open_table(path, name, self.options, self.text, reporter)
            reporter.note(
                f"{name}: {table.form}; {counted(table.rows, 'row')}; texts from {listing(self.text)}"
            )
            return Catalogue.read(table, self.text, self.id, reporter)


def match_files(files: Sequence[CatalogueFile], target: Target, wanted: Wanted, runtime: Runtime) -> Matched:
    target.check(*(file.path for file in files))
    if _holds_labels(target.path):
        raise InputError(f"--out {target.path} holds pairs that someone has labelled. Choose another name.")
    catalogues = [file.read(runtime.reporter) for file in files]
    matched = match_catalogues(catalogues[0], catalogues[-1], wanted, runtime)
    pairs, schema = matched.pairs, next(matched.pairs.chunks()).schema
    with (
        target.drafted(runtime) as draft,
        table_writer(
            target.path, draft, schema, len(pairs), target.escape_formulas, runtime.reporter
        ) as write,
    ):
        for chunk in pairs.chunks():
            write(chunk)
    return matched


def _holds_labels(out: Path) -> bool:
    """A spreadsheet may have saved it in any 8-bit encoding, and Latin-1 reads them all."""
    if not out.is_file():
        return False
    try:
        table = open_table(out, out.name, ReadOptions(encoding="latin-1"), ["left_text", LABEL], Reporter())
        _, label = table.find("left_text"), table.find(LABEL)
        return any(any(cells(chunk.column(label))) for chunk in table.chunks())
    except InputError:  # a sample that can no longer be read has been edited
        with out.open("rb") as file:
            header = file.readline(1000).replace(b"\0", b"").lower()
        return b"left_text" in header and LABEL.encode() in header
