"""`match`, from files to a file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from embedpipe.errors import counted, listing
from embedpipe.matching.catalogue import Catalogue
from embedpipe.matching.matcher import Matched, MatchOptions, match_catalogues
from embedpipe.matching.pairs import LABEL
from embedpipe.reporting import Reporter
from embedpipe.runtime import Runtime
from embedpipe.scoring.output_file import OutputFile
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.reading import open_table, rereadable_file
from embedpipe.tables.table import ReadOptions, Table, cells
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


def _has_no_labels(table: Table) -> bool:
    """A sample is someone's work from its first label on."""
    is_sample = table.schema.names[-1] == LABEL
    return not (is_sample and any(any(cells(chunk.columns[-1])) for chunk in table.chunks()))


_MATCHED = OutputKind(
    "match",
    rf"\A\|left_id\|right_id\|rank\|score\|left_text\|right_text(\|group)?(\|{LABEL})?",
    _has_no_labels,
)


def match_files(
    files: Sequence[CatalogueFile], target: OutputFile, wanted: MatchOptions, runtime: Runtime
) -> Matched:
    checked = target.checked(_MATCHED, *(file.path for file in files))
    catalogues = [file.read(runtime.reporter) for file in files]
    runtime = replace(runtime, umask=checked.umask(runtime.artifacts))
    matched = match_catalogues(catalogues[0], catalogues[-1], wanted, runtime)
    pairs, schema = matched.pairs, next(matched.pairs.chunks()).schema
    with (
        checked.drafted(runtime) as draft,
        table_writer(target.path, draft, schema, len(pairs), target.escape_formulas) as write,
    ):
        for chunk in pairs.chunks():
            write(chunk)
    return matched
