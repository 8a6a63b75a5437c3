"""From an input table to an output file, chunk by chunk, with nothing lost to a kill."""

import time
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from embedpipe import __version__
from embedpipe.digests import digest_value
from embedpipe.errors import InputError, counted
from embedpipe.reporting import Advance, Code, Reporter
from embedpipe.runtime import Runtime
from embedpipe.scoring.files import InputFile
from embedpipe.scoring.journal import Journal
from embedpipe.scoring.output_file import CheckedOutputFile
from embedpipe.scoring.work import Cells, Engine, InputColumns, Values, Work
from embedpipe.tables.writing import table_writer
from embedpipe.threads import overlapped

_ROWS_WORTH_A_THREAD = 100


@dataclass(frozen=True)
class Streamed:
    rows: int
    encoded: int
    seconds: float


def stream(
    file: InputFile, checked: CheckedOutputFile, work: Work, engine: Engine, runtime: Runtime
) -> Streamed:
    """Reading and tokenising, encoding and writing overlap, in threads."""
    table, target, reporter = file.source.table, checked.target, runtime.reporter
    kept = target.kept_columns(table)
    schema = target.schema(table, work.fields(), reporter)
    with checked.drafted(runtime) as draft:
        job = [__version__, file.digest, file.reading, work.identity]
        journal = Journal(draft.parent, digest_value(job), reporter)
        with (
            table_writer(target.path, draft, schema, table.rows, target.escape_formulas) as write,
            ThreadPoolExecutor(1) as writer,
            closing(computed(file.source, work, engine, reporter, journal)) as chunks,
        ):

            def write_chunk(chunk: pa.Table, values: Values) -> None:
                columns = [*map(chunk.column, kept), *work.columns(values).values()]
                write(pa.Table.from_arrays(columns, schema=schema))

            writing: Future[None] = writer.submit(lambda: None)
            for chunk, values in chunks:
                writing.result()
                writing = writer.submit(write_chunk, chunk, values)
            writing.result()
        if file.has_changed():
            journal.clear()
            raise InputError(f"{table.name} changed while it was being read. Run the command again.")
    return Streamed(table.rows, engine.encoded, time.perf_counter() - engine.started)


def computed(
    source: InputColumns, work: Work, engine: Engine, reporter: Reporter, journal: Journal | None = None
) -> Generator[tuple[pa.Table, Values], None, None]:
    """Each chunk with its values. The warnings about the whole table follow the last."""
    table, empty_rows, cut_rows = source.table, 0, 0

    with (
        reporter.progress(work.label, table.rows) as advance,
        closing(_finished(source, work, engine, reporter, journal, advance)) as chunks,
    ):
        for chunk, cells, values in chunks:
            work.watch(cells, values)
            empty_rows += sum(not all(texts) for texts in zip(*cells.sides, strict=True))
            cut_rows += int(values["cut"].sum())
            yield chunk, values
    if empty_rows:
        message = f"{counted(empty_rows, 'row')} with no text got {work.empty_rows_get}."
        reporter.warn(Code.EMPTY_TEXTS, f"{table.name}: {message}")
    if cut_rows:
        reporter.warn(Code.CUT_TEXTS, f"{table.name}: {work.cut_message(cut_rows, table.rows)}")
    work.conclude(table)


@dataclass(frozen=True)
class _Prepared:
    number: int
    chunk: pa.Table
    cells: Cells
    saved: Values | None  # by an interrupted run
    pending: Any


def _finished(
    source: InputColumns,
    work: Work,
    engine: Engine,
    reporter: Reporter,
    journal: Journal | None,
    advance: Advance,
) -> Generator[tuple[pa.Table, Cells, Values], None, None]:
    table = source.table

    def prepare(numbered: tuple[int, pa.Table]) -> _Prepared:
        number, chunk = numbered
        cells, saved = source.cells(chunk), journal.read(number) if journal else None
        return _Prepared(number, chunk, cells, saved, None if saved else engine.prepare(number, cells))

    def finish(prepared: _Prepared) -> tuple[pa.Table, Cells, Values]:
        if prepared.number == 0:
            for embedder in work.embedders:
                embedder.check_language(prepared.cells.sides[0], table.name, reporter)
        if prepared.saved:
            advance(len(prepared.chunk))
            return prepared.chunk, prepared.cells, prepared.saved
        values = engine.finish(prepared.pending, advance)
        if journal:
            journal.write(prepared.number, values)
        return prepared.chunk, prepared.cells, values

    chunks = enumerate(table.chunks())
    if table.rows > _ROWS_WORTH_A_THREAD:
        yield from overlapped(prepare, finish, chunks, engine.chunks_at_once)
    else:
        yield from map(finish, map(prepare, chunks))
