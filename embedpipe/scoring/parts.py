"""Turning one part of the input into one part of the output, in this process or in a Ray actor."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from embedpipe import __version__, s3
from embedpipe.digests import digest_value
from embedpipe.errors import InputError
from embedpipe.reporting import Code, Muted, Notice, Reporter
from embedpipe.runtime import Runtime
from embedpipe.s3 import Location
from embedpipe.scoring.engines import LocalEngine
from embedpipe.scoring.input_file import open_input
from embedpipe.scoring.output_file import OutputFile
from embedpipe.scoring.output_folder import RECEIPTS, SUCCESS, Part, delete, version_of, write_small_file
from embedpipe.scoring.processor import ChunkProcessor
from embedpipe.scoring.stream import stream
from embedpipe.scoring.tally import Tally
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.extras import ExtraColumn, column_evidence
from embedpipe.tables.table import Conventions, ReadOptions

_RECEIPT_FORMAT = 1  # a part with a receipt of another format is done again


@dataclass(frozen=True)
class TableJob:
    """What a command reads and writes."""

    source: Location
    read_options: ReadOptions
    texts: TextColumns
    output: OutputFile
    kind: OutputKind
    extras: Sequence[ExtraColumn] = ()
    conventions: Conventions = Conventions()  # noqa: RUF009 (frozen)
    options: object = None  # any others that the new columns depend on, as JSON values
    quoted_files: Sequence[Location] = ()  # the output quotes them too, so they limit its permissions

    @property
    def extra_names(self) -> list[str]:
        return [column.name for column in self.extras]


@dataclass(frozen=True)
class FinishedPart:
    name: str
    last_column: str  # it has a suffix if the input had such a column already
    tally: Tally
    warnings: list[Notice]
    encoded: int = 0
    is_reused: bool = False


def survey_part(
    processor: ChunkProcessor, runtime: Runtime, job: TableJob, part: Part
) -> dict[str, list[Any]]:
    """How the part writes its numbers and dates. One part may settle that for the others."""
    with open_input(part.source, job.read_options, job.texts, (), Reporter(), job.extra_names) as file:
        return column_evidence(job.extras, file.source.table)


def write_part(processor: ChunkProcessor, runtime: Runtime, job: TableJob, part: Part) -> FinishedPart:
    """A part is not done again while its receipt matches the job, the input and the output."""
    processor = processor.with_extras(job.extras)
    folder = job.output.path
    receipt = folder / RECEIPTS / digest_value(part.name)
    source_version = version_of(part.source)
    settings = [
        asdict(job.read_options),
        asdict(job.texts),
        job.output.keep,
        job.output.escape_formulas,
        job.options,
    ]
    job_digest = digest_value([_RECEIPT_FORMAT, __version__, processor.identity, settings, source_version])
    if not source_version:
        raise InputError(
            f"{part.source} is gone, or a Ray node cannot see it. Every node needs the input at the same "
            "path."
        )
    if finished := _read_receipt(receipt, job_digest, folder):
        return finished

    reporter = Muted(runtime.reporter)
    with (
        open_input(
            part.source, job.read_options, job.texts, job.output.keep, reporter, job.extra_names
        ) as file,
        TemporaryDirectory(prefix="embedpipe-") as uploads,
    ):
        name = part.output_name(file.source.table.form)
        checked = replace(job.output, path=folder / name, is_folder=False).checked(job.kind, part.source)
        checked.sources = [part.source, *job.quoted_files]
        part_runtime = replace(runtime, artifacts=Path(uploads), reporter=reporter)
        schema = job.output.schema(file.source.table, processor.fields(), reporter)
        delete(folder / SUCCESS)  # only now, so that a wrong option leaves a finished folder as it is
        stats, tally = stream(file, checked, processor, LocalEngine(processor), part_runtime, is_part=True)
    finished = FinishedPart(name, schema.names[-1], tally, reporter.warnings, stats.encoded)
    content = asdict(finished) | {"job": job_digest, "output": version_of(folder / name)}
    umask = checked.umask(receipt) if isinstance(receipt, Path) else 0  # a warning may quote a cell
    write_small_file(receipt, json.dumps(content).encode(), umask)
    return finished


def _read_receipt(receipt: Location, job_digest: str, folder: Location) -> FinishedPart | None:
    with suppress(OSError, ValueError, LookupError, TypeError):  # it is missing or damaged
        content = json.loads(receipt.read_bytes() if isinstance(receipt, Path) else s3.read(receipt))
        if content["job"] == job_digest and content["output"] == version_of(folder / content["name"]):
            warnings = [Notice(Code(notice["code"]), notice["message"]) for notice in content["warnings"]]
            return FinishedPart(
                content["name"], content["last_column"], Tally(**content["tally"]), warnings, is_reused=True
            )
    return None
