"""`train` and `init`: from options to a pipeline."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from embedpipe import s3
from embedpipe.budget.clock import Clock
from embedpipe.cli.options import (
    DataFiles,
    EncoderName,
    Labelling,
    Machine,
    NoCache,
    Notation,
    Overrides,
    OverwriteModel,
    Reading,
    Seed,
    Texts,
    one_or_more,
)
from embedpipe.cli.quantities import SECONDS, quantity
from embedpipe.cli.summaries import forecast_lines, preview_lines, show_run
from embedpipe.cli.terminal import Terminal
from embedpipe.errors import InputError

if TYPE_CHECKING:
    from embedpipe.pipeline.runner import Run

Finetune = Annotated[bool, Option("--finetune", help="Fine-tune the encoder: slower, and often better.")]


def train(
    data: DataFiles,
    texts: Texts,
    labelling: Labelling,
    reading: Reading,
    notation: Notation,
    machine: Machine,
    terminal: Terminal,
    out: Annotated[Path | None, Option(metavar="MODEL_DIR", help="Where to save the model.")] = None,
    encoder: EncoderName = None,
    finetune: Finetune = False,
    budget: Annotated[
        str | None,
        Option(metavar="10m", help="Spend up to this long on larger encoders, fine-tuning and more heads."),
    ] = None,
    max_features: Annotated[
        str | None,
        Option(metavar="V", help="Tried at each split of a tree: sqrt, log2, all, a count or a fraction."),
    ] = None,
    require: Annotated[
        list[str] | None,
        Option(metavar="METRIC=FLOOR", help="Keep the model only if it scores this well on the valid rows."),
    ] = None,
    only_if_better: Annotated[
        bool, Option("--only-if-better", help="Replace the model at --out only if the new one beats it.")
    ] = False,
    overwrite: OverwriteModel = False,
    overrides: Overrides = None,
    seed: Seed = None,
    no_cache: NoCache = False,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show what was read and what would run, and write nothing.")
    ] = False,
) -> None:
    """Train a model on a labelled table.

    Example: embedpipe train tickets.csv --text body --label team --out model
    """
    seconds = quantity("--budget", budget, SECONDS, "90s or 10m")
    clock = None if seconds is None else Clock(seconds)  # before the imports, which take a while

    from embedpipe.config.one_task import max_features_overrides
    from embedpipe.config.pipeline_file import parse_value, validate
    from embedpipe.gates.replacing import Gates
    from embedpipe.gates.requirement import Requirement
    from embedpipe.model.install import check_destination
    from embedpipe.pipeline.runner import Run

    if out:
        check_destination(out)
    elif not dry_run:
        raise InputError("--out is missing. Name the folder to save the model in.")
    requirements = list(map(Requirement.parse, require or ()))
    settings = max_features_overrides(parse_value(max_features) if max_features else None)
    settings += [("seed", seed or 0), *(overrides or ())]
    with (
        machine.runtime(terminal, no_cache) as runtime,
        _files(labelling.files(data), None if dry_run else runtime.artifacts) as files,
    ):
        if clock and finetune:
            terminal.note("With --budget, the encoder is fine-tuned only if there is time and it wins.")
        document = _document(files, texts, labelling, reading, notation, encoder, finetune and not clock)
        run = Run(validate(document, Path(), "The options", settings), runtime)
        if dry_run or not out:
            _show_dry_run(run, terminal)
            return
        run.refuse_writing_among_data(out, "--out")
        gates = Gates(out, requirements, only_if_better, overwrite)
        if gates.are_asked_for:
            gates.check_possible(run.complete("prepare"))
        if clock:
            from embedpipe.cli.budget import train_within

            train_within(clock, run.pipeline, runtime, gates, terminal)
        else:
            judged = gates.install(run.complete(), terminal)
            show_run(run, out, terminal, judged)


def init(
    data: DataFiles,
    texts: Texts,
    labelling: Labelling,
    reading: Reading,
    notation: Notation,
    terminal: Terminal,
    out: Annotated[Path, Option(metavar="FILE", help="The pipeline file to write.")] = Path("pipeline.toml"),
    encoder: EncoderName = None,
    finetune: Finetune = False,
) -> None:
    """Write a commented pipeline file for a table.

    Example: embedpipe init tickets.csv --text body --label team
    """
    from embedpipe.config.pipeline_file import validate
    from embedpipe.config.settings import Pipeline
    from embedpipe.config.template import commented
    from embedpipe.files import atomic_file
    from embedpipe.pipeline.preview import preview
    from embedpipe.pipeline.runner import Run
    from embedpipe.runtime import Runtime

    s3.refuse_url(out)
    if out.exists():
        raise InputError(f"{out} already exists, and is left as it is. Name another file with --out.")

    def from_out(path: Path) -> str:
        return str(path) if path.is_absolute() else os.path.relpath(path.resolve(), out.resolve().parent)

    files = labelling.files(data)
    document = _document(files, texts, labelling, reading, notation, encoder, finetune)
    run = Run(validate(document, Path(), "The options"), Runtime(reporter=terminal))
    ((name, task),) = document["tasks"].items()
    task["kind"] = preview(run, name)["kind"]
    task |= {role: one_or_more(list(map(from_out, paths))) for role, paths in files.items()}
    if encoder and Path(encoder).is_dir():
        document["encoders"]["main"]["model"] = from_out(Path(encoder))
    with atomic_file(out) as draft:
        draft.write_text(commented(Pipeline.model_validate(document)), encoding="utf-8")
    terminal.result({"pipeline": str(out)}, [f"Wrote {out}. Run it with: embedpipe run {out}"])


def _document(
    files: dict[str, list[Path]],
    texts: Texts,
    labelling: Labelling,
    reading: Reading,
    notation: Notation,
    encoder: str | None,
    finetune: bool,
) -> dict[str, Any]:
    from embedpipe.config.one_task import one_task

    if not (columns := texts.columns()):
        raise InputError("No text column was named. Pass --text COL, or --pair COL_A COL_B.")
    task = labelling.task_keys() | asdict(reading) | asdict(notation.conventions())
    task |= {role: one_or_more(list(map(str, paths))) for role, paths in files.items()}
    task["pair" if columns.is_pair else "text"] = columns.names
    return one_task(task, encoder, finetune)


@contextmanager
def _files(given: dict[str, list[Path]], artifacts: Path | None) -> Iterator[dict[str, list[Path]]]:
    """Piped or fetched data is kept with the artifacts, so that the saved pipeline names a file."""
    from embedpipe.pipeline.sources import keep_input
    from embedpipe.tables.reading import rereadable

    with ExitStack() as copies:

        def local(path: Path) -> Path:
            copy = copies.enter_context(rereadable(path))
            return keep_input(copy, artifacts) if artifacts and copy != path else copy

        yield {role: list(map(local, dict.fromkeys(paths))) for role, paths in given.items()}


def _show_dry_run(run: "Run", terminal: Terminal) -> None:
    from embedpipe.pipeline.preview import preview
    from embedpipe.pipeline.status import forecast, stage_states

    tasks, nodes = {name: preview(run, name) for name in run.pipeline.tasks}, forecast(run)
    lines = [line for name, task in tasks.items() for line in preview_lines(name, task)]
    data = {"model": None, "report": None, "encoded": 0, "stages": stage_states(nodes), "tasks": tasks}
    terminal.result(data, [*lines, "Stages:", *forecast_lines(nodes)])
