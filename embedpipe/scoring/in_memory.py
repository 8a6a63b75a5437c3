"""Scoring rows that are already in memory, for Python and for the server."""

from collections.abc import Sequence

import pyarrow as pa

from embedpipe.errors import InputError, counted
from embedpipe.model.manifest import SavedTask
from embedpipe.reporting import Reporter
from embedpipe.scoring.engines import LocalEngine
from embedpipe.scoring.processor import InputColumns
from embedpipe.scoring.scorer import Scorer
from embedpipe.scoring.stream import compute_chunks
from embedpipe.scoring.tally import Tally


def names_for_plain_texts(saved: SavedTask, width: int) -> Sequence[str]:
    """The columns that rows of this many unnamed texts stand for. One may stand for several joined ones."""
    columns = saved.task.columns
    if saved.extra_columns:
        raise InputError(
            f"{saved.place} also reads the column {saved.extra_columns[0]!r}. Give rows that have it."
        )
    if width != len(columns.names) and (columns.is_pair or width != 1):
        message = f"{saved.place} reads {counted(len(columns.names), 'text')} per row, but got {width}."
        raise InputError(
            f"{message} Give one pair as a list within the list of rows." if columns.is_pair else message
        )
    return columns.names[:width]


def new_columns(source: InputColumns, scorer: Scorer, reporter: Reporter) -> pa.Table:
    """The columns that `score` would add."""
    tally = Tally()
    chunks = compute_chunks(source, scorer, LocalEngine(scorer), tally, reporter)
    tables = [pa.table(scorer.columns(values)) for _, values in chunks]
    scorer.conclude(tally, source.table.name, reporter)
    return pa.concat_tables(tables) if tables else pa.schema(scorer.fields()).empty_table()
