"""`score` and `encode`, which add columns to a file."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from embedpipe import s3
from embedpipe.cli.options import (
    MACHINE_PANEL,
    DataFile,
    EncoderName,
    EncoderOverrides,
    Escalate,
    EscapeFormulas,
    Fast,
    Keep,
    Machine,
    NoCache,
    Notation,
    Overwrite,
    Reading,
    TaskName,
    Text,
    Texts,
)
from embedpipe.cli.terminal import Terminal
from embedpipe.errors import InputError, counted
from embedpipe.review import REVIEW_SUFFIX, review_folder
from embedpipe.s3 import Location

if TYPE_CHECKING:
    from embedpipe.scoring.driver import RayOptions
    from embedpipe.scoring.output_file import OutputFile
    from embedpipe.scoring.stream import StreamStats

_FOLDER_HELP = "A name that ends in / is a folder, which gets one file for each file of the input."


class Precision(StrEnum):
    AUTO = "auto"
    FP32 = "fp32"
    BF16 = "bf16"
    FP16 = "fp16"
    INT8 = "int8"


class EngineName(StrEnum):
    LOCAL = "local"
    RAY = "ray"


@dataclass(frozen=True)
class EngineOptions:
    engine: Annotated[
        EngineName,
        Option(help="Where to run: in this process, or on a Ray cluster.", rich_help_panel=MACHINE_PANEL),
    ] = EngineName.LOCAL
    address: Annotated[
        str | None,
        Option(
            metavar="ADDRESS",
            help="The Ray cluster to join: HOST:PORT, or auto.",
            show_default="start a local cluster",
            rich_help_panel=MACHINE_PANEL,
        ),
    ] = None

    def ray(self) -> "RayOptions | None":
        from embedpipe.scoring.driver import RayOptions

        if self.address and self.engine is EngineName.LOCAL:
            raise InputError("--address names a Ray cluster. Add --engine ray, or leave it out.")
        return RayOptions(self.address) if self.engine is EngineName.RAY else None


def score(
    model: Annotated[Location, Argument(metavar="MODEL_DIR", help="A model folder from `train`.")],
    file: DataFile,
    out: Annotated[
        str,
        Option(
            metavar="FILE|FOLDER/",
            help=f"A .csv, .tsv, .jsonl, .parquet or .xlsx file to write. {_FOLDER_HELP}",
        ),
    ],
    texts: Texts,
    reading: Reading,
    notation: Notation,
    engine_options: EngineOptions,
    machine: Machine,
    terminal: Terminal,
    task: TaskName = None,
    keep: Keep = None,
    top_k: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Write the top N classes instead of every class's probability."),
    ] = None,
    coverage: Annotated[
        float | None,
        Option(
            metavar="0.9",
            help="Add a prediction set or interval that contains the true label for this share of rows.",
        ),
    ] = None,
    target_accuracy: Annotated[
        float | None,
        Option(metavar="0.95", help="Flag doubtful rows for review, so that the rest reach this accuracy."),
    ] = None,
    scope: Annotated[
        float | None,
        Option(
            metavar="0.95",
            help="Add each row's novelty, and flag the rows that are out of scope. This share of ordinary "
            "rows is not flagged.",
        ),
    ] = None,
    explain: Annotated[
        bool,
        Option(
            "--explain", help="Add the most influential words and the nearest training rows. This is slower."
        ),
    ] = False,
    fast: Fast = False,
    escalate: Escalate = None,
    overwrite: Overwrite = False,
    escape_formulas: EscapeFormulas = True,
    no_cache: NoCache = False,
) -> None:
    """Add a model's predictions to a file of any size.

    It reads the same text columns as in training, unless you name others.

    Example: embedpipe score model new.csv --out scored.csv
    """
    with machine.runtime(terminal, no_cache) as runtime:
        from embedpipe.model.manifest import SavedTask
        from embedpipe.scoring.options import ScoreOptions
        from embedpipe.scoring.score import score_file

        read_options = reading.options()
        options = ScoreOptions(top_k, coverage, target_accuracy, explain, scope, fast, escalate)
        output = _output(out, keep, escape_formulas, overwrite)
        with _local_model(model, with_review=explain) as folder:
            stats = score_file(
                SavedTask.open(folder, task),
                file,
                read_options,
                texts.columns(),
                output,
                options,
                runtime,
                engine_options.ray(),
                notation.conventions(),
            )
    _show_result("Scored", stats, output.path, terminal)


def encode(
    file: DataFile,
    text: Text,
    out: Annotated[
        str,
        Option(
            metavar="FILE.parquet|FOLDER/",
            help=f"The file to write: the input's columns, then `embedding`. {_FOLDER_HELP}",
        ),
    ],
    reading: Reading,
    engine_options: EngineOptions,
    machine: Machine,
    terminal: Terminal,
    encoder: EncoderName = None,
    precision: Annotated[
        Precision,
        Option(help="The encoder's number format. auto is the fastest accurate one on this machine."),
    ] = Precision.AUTO,
    overrides: EncoderOverrides = None,
    keep: Keep = None,
    overwrite: Overwrite = False,
    escape_formulas: EscapeFormulas = True,
    no_cache: NoCache = False,
) -> None:
    """Write the embedding of each row of a file.

    Example: embedpipe encode tickets.csv --text body --out vectors.parquet
    """
    with machine.runtime(terminal, no_cache) as runtime:
        from embedpipe.config.pipeline_file import frozen_encoder
        from embedpipe.scoring.encode import encode_file
        from embedpipe.tables.documents import TextColumns

        keys = {"precision": precision.value}
        if encoder:
            keys["model"] = encoder
        settings = frozen_encoder(keys, overrides or ())
        texts = TextColumns(text, is_pair=False)
        output = _output(out, keep, escape_formulas, overwrite)
        stats = encode_file(file, reading.options(), texts, settings, output, runtime, engine_options.ray())
    _show_result("Encoded", stats, output.path, terminal)


def _output(out: str, keep: list[str] | None, escape_formulas: bool, overwrite: bool) -> "OutputFile":
    from embedpipe.scoring.output_file import OutputFile

    is_folder = out.endswith(("/", os.sep))
    return OutputFile(s3.parse_location(out), keep or (), escape_formulas, overwrite, is_folder=is_folder)


@contextmanager
def _local_model(model: Location, with_review: bool) -> Iterator[Path]:
    """Yield a local model folder as it is, or a temporary copy of one on S3."""
    with s3.local_copy(model) as folder:
        if with_review and isinstance(model, s3.Url):
            review = s3.Url(model.bucket, model.key + REVIEW_SUFFIX)
            if s3.exists(review):
                with s3.local_copy(review) as copy:
                    shutil.move(copy, review_folder(folder))
        yield folder


def _show_result(verb: str, stats: "StreamStats", out: Location, terminal: Terminal) -> None:
    line = f"{verb} {counted(stats.rows, 'row')} in {stats.seconds:.1f} s: {out}"
    terminal.result({"out": str(out), **asdict(stats)}, [] if terminal.quiet else [line])
