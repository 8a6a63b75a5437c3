"""Matching one or two files, and writing the pairs and the groups."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.errors import InputError, counted, listing
from embedpipe.matching.corpus import Source
from embedpipe.matching.decisions import LABEL
from embedpipe.matching.matcher import MatchResult, match_tables
from embedpipe.matching.options import MatchOptions
from embedpipe.reporting import Reporter
from embedpipe.runtime import Runtime
from embedpipe.s3 import Location
from embedpipe.scoring.output_file import CheckedOutputFile, OutputFile
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.folder import as_one_table
from embedpipe.tables.reading import open_table, rereadable_file
from embedpipe.tables.table import ReadOptions, Table, cells
from embedpipe.tables.writing import table_writer

GROUP_COLUMNS = "group", "group_size"


@dataclass(frozen=True)
class CorpusFile:
    """A file to match, and how to read it."""

    path: Location
    read_options: ReadOptions
    text_columns: Sequence[str]
    id_column: str | None

    def open(self, opened: ExitStack, reporter: Reporter) -> Source:
        path, name = opened.enter_context(rereadable_file(self.path))
        table = open_table(path, name, self.read_options, self.text_columns, reporter)
        reporter.note(
            f"{name}: {table.form}; {counted(table.rows, 'row')}; texts from {listing(self.text_columns)}"
        )
        return Source(table, self.text_columns, self.id_column)


def open_labelled(file: Location, opened: ExitStack, reporter: Reporter) -> Table:
    """It began as a sample that `match` wrote, so the options for reading the tables do not apply."""
    path, name = opened.enter_context(rereadable_file(file))
    try:
        return open_table(path, name, ReadOptions(), [LABEL], reporter)
    except InputError as error:
        if "--encoding" not in str(error):
            raise
        raise InputError(f"{name} is not UTF-8 text. Save it as CSV UTF-8, or as a workbook.") from None


def _has_no_labels(table: Table) -> bool:
    """Whether an earlier output may be replaced. A sample with even one label holds someone's work."""
    if table.schema.names[-1] != LABEL:
        return True
    return not any(any(cells(chunk.columns[-1])) for chunk in table.chunks())


_MATCHED = OutputKind(
    "match",
    r"\A\|left_id\|right_id\|rank\|score\|left_text\|right_text"
    r"((\|left_[^|]*\|right_[^|]*)+\|text_similarity(\|[^|]*_similarity\|[^|]*_weight)+)?"
    rf"(\|group)?(\|{LABEL})?",
    _has_no_labels,
)
GROUPED = OutputKind("match", r"\|group(_\d+)?\|group_size(_\d+)?")


def match_files(
    files: Sequence[CorpusFile],
    labelled: Sequence[Location],
    output: OutputFile,
    groups_output: OutputFile | None,
    options: MatchOptions,
    runtime: Runtime,
) -> MatchResult:
    """Match one file with itself, or the first of two with the second, and write the results."""
    inputs = [*(file.path for file in files), *labelled]
    checked = output.checked(_MATCHED, *inputs)
    checked_groups = groups_output.checked(GROUPED, *inputs) if groups_output else None
    if groups_output and _resolved(groups_output.path) == _resolved(output.path):
        raise InputError(f"--groups and --out are both {output.path}. Give each its own file.")

    runtime = replace(runtime, umask=checked.umask(runtime.artifacts))
    with ExitStack() as opened:
        sources = [file.open(opened, runtime.reporter) for file in files]
        tables = [open_labelled(file, opened, runtime.reporter) for file in labelled]
        result = match_tables(sources, tables, options, runtime)
        pairs = result.pairs
        _write(checked, next(pairs.chunks()).schema, pairs.chunks(), len(pairs), runtime)
        if checked_groups and pairs.groups is not None:
            write_groups(checked_groups, [source.table for source in sources], pairs.groups, runtime)
    return result


def write_groups(
    checked: CheckedOutputFile, tables: Sequence[Table], groups: NDArray[np.int64], runtime: Runtime
) -> None:
    """Write every row of the tables, with the columns of all of them, and then its group."""
    table = tables[0] if len(tables) == 1 else as_one_table(tables, "", ())
    added = [pa.field(name, pa.int64()) for name in GROUP_COLUMNS]
    schema = checked.output.schema(table, added, runtime.reporter)
    sizes = np.bincount(groups)

    def chunks() -> Iterator[pa.Table]:
        start = 0
        for chunk in table.chunks():
            own = groups[start : start + len(chunk)]
            start += len(chunk)
            yield pa.Table.from_arrays([*chunk.columns, own, sizes[own]], schema=schema)

    _write(checked, schema, chunks(), len(groups), runtime)


def _write(
    checked: CheckedOutputFile, schema: pa.Schema, chunks: Iterable[pa.Table], rows: int, runtime: Runtime
) -> None:
    output = checked.output
    with (
        checked.draft(runtime) as draft,
        table_writer(output.path, draft, schema, rows, output.escape_formulas) as write,
    ):
        for chunk in chunks:
            write(chunk)


def _resolved(path: Location) -> Location:
    return path.resolve() if isinstance(path, Path) else path
