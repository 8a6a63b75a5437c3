"""Streaming a table to an output file chunk by chunk, so that an interrupted job can resume."""

import time
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any, NamedTuple

import pyarrow as pa
from threadpoolctl import threadpool_limits

from embedpipe import __version__
from embedpipe.digests import digest_value
from embedpipe.errors import InputError
from embedpipe.reporting import Advance, Reporter
from embedpipe.runtime import Runtime
from embedpipe.scoring.engines import Engine
from embedpipe.scoring.input_file import InputFile
from embedpipe.scoring.journal import FORMAT as JOURNAL_FORMAT
from embedpipe.scoring.journal import Journal
from embedpipe.scoring.output_file import CheckedOutputFile
from embedpipe.scoring.processor import ChunkProcessor, InputBatch, InputColumns, Values
from embedpipe.scoring.tally import Tally
from embedpipe.tables.writing import table_writer
from embedpipe.threads import overlapped

_MAX_ROWS_WITHOUT_THREADS = 100  # for so few, starting a thread costs more than it saves


@dataclass(frozen=True)
class StreamStats:
    rows: int
    encoded: int  # texts that went through an encoder
    seconds: float  # since the model was ready


class Streamed(NamedTuple):
    stats: StreamStats
    tally: Tally


def stream(
    file: InputFile,
    checked: CheckedOutputFile,
    processor: ChunkProcessor,
    engine: Engine,
    runtime: Runtime,
    is_part: bool = False,
) -> Streamed:
    """Write the input's rows with the columns that `processor` adds, and report on them unless `is_part`.

    Threads overlap three steps: reading and tokenising, encoding, and writing.
    """
    table = file.source.table
    output = checked.output
    reporter = runtime.reporter
    kept_columns = output.kept_columns(table)
    schema = output.schema(table, processor.fields(), reporter)
    with checked.draft(runtime) as draft:
        job_digest = digest_value(
            [JOURNAL_FORMAT, __version__, file.digest, file.read_settings, processor.identity]
        )
        journal = (
            Journal(draft.parent, job_digest, reporter) if table.rows > processor.max_quick_rows else None
        )
        tally = Tally()
        with (
            table_writer(output.path, draft, schema, table.rows, output.escape_formulas) as write,
            threadpool_limits(1, "blas") if processor.prepares_with_blas else nullcontext(),
            ThreadPoolExecutor(1) as writer,
            closing(compute_chunks(file.source, processor, engine, tally, reporter, journal)) as chunks,
        ):

            def write_chunk(chunk: pa.Table, values: Values) -> None:
                columns = [*map(chunk.column, kept_columns), *processor.columns(values).values()]
                write(pa.Table.from_arrays(columns, schema=schema))

            last_write: Future[None] = writer.submit(lambda: None)
            for chunk, values in chunks:
                last_write.result()  # waiting keeps unwritten chunks from piling up in memory
                last_write = writer.submit(write_chunk, chunk, values)
            last_write.result()
        if not is_part:
            processor.conclude(tally, table.name, reporter)
        if file.has_changed():
            if journal:
                journal.clear()
            raise InputError(f"{table.name} changed while it was being read. Run the command again.")
    return Streamed(StreamStats(table.rows, engine.encoded, time.perf_counter() - engine.started), tally)


def compute_chunks(
    source: InputColumns,
    processor: ChunkProcessor,
    engine: Engine,
    tally: Tally,
    reporter: Reporter,
    journal: Journal | None = None,
) -> Generator[tuple[pa.Table, Values], None, None]:
    """Yield each chunk with its values, and add it to `tally`."""
    with (
        reporter.progress(processor.label, source.table.rows) as advance,
        closing(_run_engine(source, processor, engine, reporter, journal, advance)) as chunks,
    ):
        for chunk, cells, values in chunks:
            tally.add(processor.tally(cells, values))
            yield chunk, values


@dataclass(frozen=True)
class _PreparedChunk:
    index: int
    chunk: pa.Table
    cells: InputBatch
    saved_values: Values | None  # from the journal of an interrupted run
    pending: Any  # from `Engine.prepare`, if there are no saved values


def _run_engine(
    source: InputColumns,
    processor: ChunkProcessor,
    engine: Engine,
    reporter: Reporter,
    journal: Journal | None,
    advance: Advance,
) -> Generator[tuple[pa.Table, InputBatch, Values], None, None]:
    """Yield each chunk with its cells and values. Values that the journal has are not computed again."""
    table = source.table

    def prepare(indexed_chunk: tuple[int, pa.Table]) -> _PreparedChunk:
        index, chunk = indexed_chunk
        cells = source.cells(chunk)
        saved_values = journal.read(index) if journal else None
        pending = None if saved_values else engine.prepare(cells)
        return _PreparedChunk(index, chunk, cells, saved_values, pending)

    def finish(prepared: _PreparedChunk) -> tuple[pa.Table, InputBatch, Values]:
        if prepared.index == 0:
            for embedder in processor.embedders:
                embedder.check_language(prepared.cells.sides[0], table.name, reporter)
        if prepared.saved_values:
            advance(len(prepared.chunk))
            return prepared.chunk, prepared.cells, prepared.saved_values
        values = engine.finish(prepared.pending, advance)
        if journal:
            journal.write(prepared.index, values)
        return prepared.chunk, prepared.cells, values

    chunks = enumerate(table.chunks())
    if table.rows > _MAX_ROWS_WITHOUT_THREADS:
        yield from overlapped(prepare, finish, chunks, engine.chunks_at_once)
    else:
        yield from map(finish, map(prepare, chunks))
