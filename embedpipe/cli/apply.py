"""`score` and `encode`: from one file to another."""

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
    EscapeFormulas,
    Keep,
    Machine,
    NoCache,
    Notation,
    OutFile,
    Overwrite,
    Reading,
    TaskName,
    Text,
    Texts,
)
from embedpipe.cli.terminal import Terminal
from embedpipe.errors import InputError, counted

if TYPE_CHECKING:
    from embedpipe.scoring.engines import OnRay
    from embedpipe.scoring.stream import Streamed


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
class Engines:
    engine: Annotated[
        EngineName, Option(help="ray spreads the work over a cluster.", rich_help_panel=MACHINE_PANEL)
    ] = EngineName.LOCAL
    address: Annotated[
        str | None,
        Option(
            metavar="A",
            help="A Ray cluster's HOST:PORT, or auto.",
            show_default="start one here",
            rich_help_panel=MACHINE_PANEL,
        ),
    ] = None

    def ray(self) -> "OnRay | None":
        from embedpipe.scoring.engines import OnRay

        if self.address and self.engine is EngineName.LOCAL:
            raise InputError("--address names a Ray cluster. Add --engine ray, or leave it out.")
        return OnRay(self.address) if self.engine is EngineName.RAY else None


def score(
    model: Annotated[Path, Argument(metavar="MODEL_DIR", help="A folder that `train` wrote.")],
    file: DataFile,
    out: OutFile,
    texts: Texts,
    reading: Reading,
    notation: Notation,
    engines: Engines,
    machine: Machine,
    terminal: Terminal,
    task: TaskName = None,
    keep: Keep = None,
    top_k: Annotated[
        int | None,
        Option(min=1, metavar="N", help="Write the best N classes, not every class's probability."),
    ] = None,
    coverage: Annotated[
        float | None,
        Option(metavar="0.9", help="Add a set of labels, or an interval, that holds the truth this often."),
    ] = None,
    target_accuracy: Annotated[
        float | None,
        Option(metavar="0.95", help="Mark rows for review, so that the others are right this often."),
    ] = None,
    explain: Annotated[
        bool, Option("--explain", help="Add the nearest training rows, and the words that mattered. Slower.")
    ] = False,
    overwrite: Overwrite = False,
    escape_formulas: EscapeFormulas = True,
    no_cache: NoCache = False,
) -> None:
    """Add a model's predictions to a file of any size.

    The text columns default to those of training. Example: embedpipe score model new.csv --out scored.csv
    """
    with machine.runtime(terminal, no_cache) as runtime:
        from embedpipe.model.fetching import local_model
        from embedpipe.model.manifest import SavedTask
        from embedpipe.scoring.columns import ScoreOptions
        from embedpipe.scoring.output_file import OutputFile
        from embedpipe.scoring.score import score_file

        options, asked = reading.options(), ScoreOptions(top_k, coverage, target_accuracy, explain)
        target = OutputFile(out, keep or (), escape_formulas, overwrite)
        with local_model(model, with_review=explain) as folder:
            saved = SavedTask.open(folder, task)
            done = score_file(
                saved,
                file,
                options,
                texts.columns(),
                target,
                asked,
                runtime,
                engines.ray(),
                notation.conventions(),
            )
    _show("Scored", done, out, terminal)


def encode(
    file: DataFile,
    text: Text,
    out: Annotated[Path, Option(metavar="FILE.parquet", help="The input's columns and `embedding`.")],
    reading: Reading,
    engines: Engines,
    machine: Machine,
    terminal: Terminal,
    encoder: EncoderName = None,
    precision: Annotated[
        Precision, Option(help="auto is the fastest that is faithful here.")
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
        from embedpipe.scoring.output_file import OutputFile
        from embedpipe.tables.documents import TextColumns

        settings = frozen_encoder(
            {"precision": precision.value} | ({"model": encoder} if encoder else {}), overrides or ()
        )
        columns, target = (
            TextColumns(text, is_pair=False),
            OutputFile(out, keep or (), escape_formulas, overwrite),
        )
        done = encode_file(file, reading.options(), columns, settings, target, runtime, engines.ray())
    _show("Encoded", done, out, terminal)


def _show(verb: str, done: "Streamed", out: Path, terminal: Terminal) -> None:
    line = f"{verb} {counted(done.rows, 'row')} in {done.seconds:.1f} s: {s3.shown(out)}"
    terminal.result({"out": s3.shown(out), **asdict(done)}, [] if terminal.quiet else [line])
