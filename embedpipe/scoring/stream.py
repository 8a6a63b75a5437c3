"""From an input table to an output file, chunk by chunk, with nothing lost to a kill."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from embedpipe import __version__
from embedpipe.digests import digest_file, digest_value
from embedpipe.embedding import Embedder, cut_message
from embedpipe.errors import InputError, counted
from embedpipe.files import atomic_file, workspace
from embedpipe.reporting import Advance, Code, Reporter
from embedpipe.scoring.files import Source, Target
from embedpipe.scoring.journal import Journal, Values
from embedpipe.tables.documents import read_sides
from embedpipe.tables.writing import table_writer
from embedpipe.threads import prefetch


@dataclass(frozen=True)
class Work:
    """What `score` or `encode` does to the texts of a chunk."""

    label: str
    identity: object  # all, besides the input, that decides the values
    embedders: Sequence[Embedder]
    prepare: Callable[[list[list[str]], pa.Table], Any]  # from the texts, and the chunk that they are of
    finish: Callable[[Any, Advance], Values]
    fields: Sequence[pa.Field]
    columns: Callable[[Values], list[pa.Array]]
    empty_rows_get: str
    cut_message: Callable[[int, int], str] | None = (
        None  # from the rows that were cut, and all; else the embedders'
    )
    conclude: Callable[[], None] = lambda: None  # once every row is done


@dataclass(frozen=True)
class Streamed:
    rows: int
    encoded: int
    seconds: float


def stream(source: Source, target: Target, work: Work, reporter: Reporter) -> Streamed:
    """One thread reads and tokenises, this one encodes, and a third writes."""
    started, table = time.perf_counter(), source.table
    kept = target.kept_columns(table)
    schema = target.schema([table.schema.field(index) for index in kept], work.fields, reporter)
    if not target.keep and b"pandas" in (table.schema.metadata or {}):  # its index and nullable types
        schema = schema.with_metadata({b"pandas": table.schema.metadata[b"pandas"]})
    out = target.path.resolve()
    with workspace(out, reporter) as folder:
        job = [__version__, source.digest, source.reading, work.identity]
        journal = Journal(folder, digest_value(job), reporter)
        with (
            atomic_file(out, folder) as draft,
            table_writer(target.path, draft, schema, table, target.escape_formulas, reporter) as write,
            ThreadPoolExecutor(1) as writer,
            closing(_computed(source, work, journal, reporter)) as chunks,
        ):

            def write_chunk(chunk: pa.Table, values: Values) -> None:
                write(pa.Table.from_arrays([*map(chunk.column, kept), *work.columns(values)], schema=schema))

            writing: Future[None] = writer.submit(lambda: None)
            for chunk, values in chunks:
                writing.result()
                writing = writer.submit(write_chunk, chunk, values)
            writing.result()
            work.conclude()
            if digest_file(source.path) != source.digest:
                journal.clear()
                raise InputError(f"{table.name} changed while it was being read. Run the command again.")
    return Streamed(table.rows, sum(e.encoded for e in work.embedders), time.perf_counter() - started)


def _computed(
    source: Source, work: Work, journal: Journal, reporter: Reporter
) -> Generator[tuple[pa.Table, Values], None, None]:
    def prepared() -> Iterator[tuple[pa.Table, int, Any, Any]]:
        for number, chunk in enumerate(source.table.chunks()):
            sides = read_sides(chunk, source.sides)
            empty = sum(not all(texts) for texts in zip(*sides, strict=True))
            saved = journal.read(number)
            yield chunk, empty, saved, None if saved else work.prepare(sides, chunk)

    empty_rows = cut_rows = 0
    with reporter.progress(work.label, source.table.rows) as advance, closing(prefetch(prepared())) as chunks:
        for number, (chunk, empty, saved, pending) in enumerate(chunks):
            if not number:
                for embedder in work.embedders:
                    embedder.check_language(read_sides(chunk, source.sides)[0], source.table.name, reporter)
            values = saved or work.finish(pending, advance)
            if saved:
                advance(len(chunk))
            else:
                journal.write(number, values)
            empty_rows, cut_rows = empty_rows + empty, cut_rows + int(values["cut"].sum())
            yield chunk, values
    name = source.table.name
    if empty_rows:
        reporter.warn(
            Code.EMPTY_TEXTS, f"{name}: {counted(empty_rows, 'row')} with no text got {work.empty_rows_get}."
        )
    if cut_rows and work.cut_message:
        reporter.warn(Code.CUT_TEXTS, f"{name}: {work.cut_message(cut_rows, source.table.rows)}")
    elif cut_rows:
        limit = min(embedder.spec.max_length * embedder.spec.windows for embedder in work.embedders)
        reporter.warn(Code.CUT_TEXTS, f"{name}: {cut_message(cut_rows, source.table.rows, limit)}")
