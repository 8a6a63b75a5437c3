"""Streaming a table to an output file chunk by chunk, so that an interrupted job can resume."""

import time
from collections.abc import Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
from threadpoolctl import threadpool_limits

from embedpipe import __version__
from embedpipe.digests import digest_value
from embedpipe.errors import InputError, counted
from embedpipe.reporting import Advance, Code, Reporter
from embedpipe.runtime import Runtime
from embedpipe.scoring.engines import Engine
from embedpipe.scoring.input_file import InputFile
from embedpipe.scoring.journal import FORMAT as JOURNAL_FORMAT
from embedpipe.scoring.journal import Journal
from embedpipe.scoring.output_file import CheckedOutputFile
from embedpipe.scoring.processor import ChunkProcessor, InputBatch, InputColumns, Values
from embedpipe.tables.writing import table_writer
from embedpipe.threads import overlapped

_MAX_ROWS_WITHOUT_THREADS = 100  # for so few, starting a thread costs more than it saves


@dataclass(frozen=True)
class StreamStats:
    rows: int
    encoded: int  # texts that went through an encoder
    seconds: float  # since the model was ready


def stream(
    file: InputFile, checked: CheckedOutputFile, processor: ChunkProcessor, engine: Engine, runtime: Runtime
) -> StreamStats:
    """Write the input's rows with the columns that `work` adds.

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
        journal = Journal(draft.parent, job_digest, reporter)
        with (
            table_writer(output.path, draft, schema, table.rows, output.escape_formulas) as write,
            threadpool_limits(1, "blas") if processor.prepares_with_blas else nullcontext(),
            ThreadPoolExecutor(1) as writer,
            closing(compute_chunks(file.source, processor, engine, reporter, journal)) as chunks,
        ):

            def write_chunk(chunk: pa.Table, values: Values) -> None:
                columns = [*map(chunk.column, kept_columns), *processor.columns(values).values()]
                write(pa.Table.from_arrays(columns, schema=schema))

            last_write: Future[None] = writer.submit(lambda: None)
            for chunk, values in chunks:
                last_write.result()  # waiting keeps unwritten chunks from piling up in memory
                last_write = writer.submit(write_chunk, chunk, values)
            last_write.result()
        if file.has_changed():
            journal.clear()
            raise InputError(f"{table.name} changed while it was being read. Run the command again.")
    return StreamStats(table.rows, engine.encoded, time.perf_counter() - engine.started)


def compute_chunks(
    source: InputColumns,
    processor: ChunkProcessor,
    engine: Engine,
    reporter: Reporter,
    journal: Journal | None = None,
) -> Generator[tuple[pa.Table, Values], None, None]:
    """Yield each chunk with its values, and then report the warnings about the whole table."""
    table = source.table
    empty_rows = 0
    truncated_rows = 0
    with (
        reporter.progress(processor.label, table.rows) as advance,
        closing(_run_engine(source, processor, engine, reporter, journal, advance)) as chunks,
    ):
        for chunk, cells, values in chunks:
            processor.observe(cells, values)
            empty_rows += sum(not all(texts) for texts in zip(*cells.sides, strict=True))
            truncated_rows += int(values["truncated"].sum())
            yield chunk, values
    if empty_rows:
        message = f"{counted(empty_rows, 'row')} with no text got {processor.empty_row_result}."
        reporter.warn(Code.EMPTY_TEXTS, f"{table.name}: {message}")
    if truncated_rows:
        reporter.warn(
            Code.CUT_TEXTS, f"{table.name}: {processor.truncation_message(truncated_rows, table.rows)}"
        )
    processor.finalize(table)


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
        pending = None if saved_values else engine.prepare(index, cells)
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
