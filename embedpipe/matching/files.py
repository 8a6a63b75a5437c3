"""Matching one or two files, and writing the pairs to a file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from embedpipe.errors import counted, listing
from embedpipe.matching.corpus import Corpus
from embedpipe.matching.matcher import MatchOptions, MatchResult, match_corpora
from embedpipe.matching.pairs import LABEL
from embedpipe.reporting import Reporter
from embedpipe.runtime import Runtime
from embedpipe.s3 import Location
from embedpipe.scoring.output_file import OutputFile
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.reading import open_table, rereadable_file
from embedpipe.tables.table import ReadOptions, Table, cells
from embedpipe.tables.writing import table_writer


@dataclass(frozen=True)
class CorpusFile:
    """A file to match, and how to read it."""

    path: Location
    read_options: ReadOptions
    text_columns: Sequence[str]
    id_column: str | None

    def read(self, reporter: Reporter) -> Corpus:
        with rereadable_file(self.path) as (path, name):
            table = open_table(path, name, self.read_options, self.text_columns, reporter)
            reporter.note(
                f"{name}: {table.form}; {counted(table.rows, 'row')}; texts from {listing(self.text_columns)}"
            )
            return Corpus.read(table, self.text_columns, self.id_column, reporter)


def _has_no_labels(table: Table) -> bool:
    """Whether an earlier output may be replaced. A sample with even one label holds someone's work."""
    if table.schema.names[-1] != LABEL:
        return True
    return not any(any(cells(chunk.columns[-1])) for chunk in table.chunks())


_MATCHED = OutputKind(
    "match",
    rf"\A\|left_id\|right_id\|rank\|score\|left_text\|right_text(\|group)?(\|{LABEL})?",
    _has_no_labels,
)


def match_files(
    files: Sequence[CorpusFile], output: OutputFile, options: MatchOptions, runtime: Runtime
) -> MatchResult:
    """Match one file with itself, or the first of two with the second, and write the pairs."""
    checked = output.checked(_MATCHED, *(file.path for file in files))
    corpora = [file.read(runtime.reporter) for file in files]
    runtime = replace(runtime, umask=checked.umask(runtime.artifacts))
    result = match_corpora(corpora[0], corpora[-1], options, runtime)
    schema = next(result.pairs.chunks()).schema
    with (
        checked.draft(runtime) as draft,
        table_writer(output.path, draft, schema, len(result.pairs), output.escape_formulas) as write,
    ):
        for chunk in result.pairs.chunks():
            write(chunk)
    return result
