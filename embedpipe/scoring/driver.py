"""Running a job: into one file or a folder of parts, in this process or on Ray."""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from embedpipe.errors import InputError, counted
from embedpipe.reporting import Code, Notice, Reporter
from embedpipe.runtime import Runtime
from embedpipe.s3 import Location
from embedpipe.scoring.cluster import connect
from embedpipe.scoring.engines import Engine, LocalEngine
from embedpipe.scoring.input_file import open_input
from embedpipe.scoring.output_folder import Part, input_parts, output_folder
from embedpipe.scoring.parts import FinishedPart, TableJob, survey_part, write_part
from embedpipe.scoring.processor import ChunkProcessor, ModelBundle
from embedpipe.scoring.stream import Streamed, StreamStats, stream
from embedpipe.scoring.tally import Tally
from embedpipe.tables.extras import adapt_columns, with_evidence
from embedpipe.tables.reading import is_stream

# Loads the model here, and says how another machine can. It is called once the input has been checked.
Load = Callable[[], tuple[ChunkProcessor, ModelBundle]]


@dataclass(frozen=True)
class RayOptions:
    address: str | None  # of a cluster to join; None starts one on this machine


def run_job(
    job: TableJob, load: Load, ray: RayOptions | None, runtime: Runtime
) -> tuple[Streamed, ChunkProcessor]:
    """Ray is connected before the model is loaded, so that a wrong address fails early."""
    return (_write_folder if job.output.is_folder else _write_file)(job, load, ray, runtime)


def _write_file(
    job: TableJob, load: Load, ray: RayOptions | None, runtime: Runtime
) -> tuple[Streamed, ChunkProcessor]:
    checked = job.output.checked(job.kind, job.source)
    checked.sources = [job.source, *job.quoted_files]
    with ExitStack() as stack:
        file = stack.enter_context(
            open_input(
                job.source, job.read_options, job.texts, job.output.keep, runtime.reporter, job.extra_names
            )
        )
        extras = adapt_columns(job.extras, file.source.table, job.conventions)
        stack.enter_context(connect(ray.address, runtime) if ray else nullcontext())
        processor, bundle = load()
        processor = processor.with_extras(extras)
        engine: Engine
        if ray and (rows := file.source.table.rows):
            from embedpipe.scoring.ray_engine import RayEngine, batch_size_for
            from embedpipe.scoring.ray_pool import ActorPool, reservation_for

            reservation = reservation_for(runtime.device)
            batch_size = batch_size_for(rows, reservation.actors)
            reservation = replace(reservation, actors=min(reservation.actors, math.ceil(rows / batch_size)))
            pool = stack.enter_context(closing(ActorPool(bundle, reservation, runtime)))
            engine = RayEngine(pool, batch_size, extras)
        else:
            engine = LocalEngine(processor)
        return stream(file, checked, processor, engine, runtime), processor


def _write_folder(
    job: TableJob, load: Load, ray: RayOptions | None, runtime: Runtime
) -> tuple[Streamed, ChunkProcessor]:
    """The driver opens no part. It hands them out, and adds up their tallies."""
    reporter = runtime.reporter
    name = str(job.source)
    if isinstance(job.source, Path) and is_stream(job.source):
        raise InputError(
            f"--out {job.output.path}/ is for an input of files, and a pipe has no parts. Name one file."
        )
    parts = input_parts(job.source)
    reporter.note(f"{name}: {counted(len(parts), 'part')}")
    with ExitStack() as stack:
        stack.enter_context(connect(ray.address, runtime) if ray else nullcontext())
        processor, bundle = load()
        finished_names = stack.enter_context(output_folder(job.output, job.kind, job.source, parts, reporter))
        pool = None
        if ray:
            from embedpipe.scoring.ray_pool import ActorPool, reservation_for

            reservation = reservation_for(runtime.device)
            reservation = replace(reservation, actors=min(reservation.actors, len(parts)))
            pool = stack.enter_context(closing(ActorPool(bundle, reservation, runtime)))
            job, parts = _with_absolute_paths(job, parts)
        workers = pool or LocalEngine(processor)

        def for_each_part(function: Callable[..., Any], job: TableJob) -> Iterator[Any]:
            if not pool:
                return (function(processor, runtime, job, part) for part in parts)
            futures = [pool.submit(function, job, part) for part in parts]
            return (future.result() for future in futures)

        if any(column.is_parsed for column in job.extras):
            evidence = defaultdict[str, list[Any]](list)
            for survey in for_each_part(survey_part, job):
                for column, files in survey.items():
                    evidence[column] += files
            job = replace(job, extras=with_evidence(job.extras, evidence, job.conventions))
        totals = _Totals(job.output.path)
        with reporter.progress(processor.label, len(parts)) as advance:
            for finished in for_each_part(write_part, job):
                totals.add(finished)
                finished_names.add(finished.name)
                advance(1)
        totals.report(reporter)
        processor.with_extras(job.extras).conclude(totals.tally, name, reporter)
        seconds = time.perf_counter() - workers.started
    return Streamed(StreamStats(totals.tally.rows, totals.encoded, seconds), totals.tally), processor


def _with_absolute_paths(job: TableJob, parts: list[Part]) -> tuple[TableJob, list[Part]]:
    """An actor has another working directory."""

    def absolute(location: Location) -> Location:
        return location.absolute() if isinstance(location, Path) else location

    output = replace(job.output, path=absolute(job.output.path))
    job = replace(job, output=output, quoted_files=list(map(absolute, job.quoted_files)))
    return job, [replace(part, source=absolute(part.source)) for part in parts]


class _Totals:
    """What the finished parts add up to."""

    def __init__(self, folder: Location) -> None:
        self.tally = Tally()
        self.encoded = 0
        self._folder = folder
        self._reused = 0
        self._first: FinishedPart | None = None
        self._first_warnings: dict[Code, Notice] = {}
        self._warned_parts = Counter[Code]()

    def add(self, part: FinishedPart) -> None:
        if isinstance(self._folder, Path) and not (self._folder / part.name).exists():
            raise InputError(
                f"A Ray worker wrote {part.name} to a disk that this machine does not see. Put --out on S3, "
                "or on a disk that every node has at the same path."
            )
        first = self._first = self._first or part
        if part.last_column != first.last_column:
            raise InputError(
                f"The new columns would have different names in {first.name} and {part.name}, because one of "
                "their inputs has such columns already. Choose the columns to copy with --keep."
            )
        self.tally.add(part.tally)
        self.encoded += part.encoded
        self._reused += part.is_reused
        self._warned_parts.update({notice.code for notice in part.warnings})
        for notice in part.warnings:
            self._first_warnings.setdefault(notice.code, notice)

    def report(self, reporter: Reporter) -> None:
        if self._reused:
            reporter.note(f"{counted(self._reused, 'part')} had been finished by an earlier run")
        for code, notice in self._first_warnings.items():
            others = self._warned_parts[code] - 1
            reporter.warn(
                code,
                notice.message + (f" This applies to {counted(others, 'other part')} too." if others else ""),
            )
