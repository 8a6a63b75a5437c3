"""The `train` and `init` commands, which build a pipeline from their options."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from embedpipe.budget.clock import Clock
from embedpipe.cli.options import (
    MODEL_PANEL,
    REPLACING_PANEL,
    DataFiles,
    EncoderForLanguage,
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
from embedpipe.cli.quantities import parse_duration
from embedpipe.cli.summaries import preview_lines, show_run, status_lines
from embedpipe.cli.terminal import Terminal
from embedpipe.errors import InputError
from embedpipe.s3 import Location

if TYPE_CHECKING:
    from embedpipe.pipeline.runner import Run

FinetuneFlag = Annotated[
    bool, Option("--finetune", help="Fine-tune the encoder. This is slower, and often more accurate.")
]


def train(
    data: DataFiles,
    texts: Texts,
    labelling: Labelling,
    *,
    out: Annotated[Path | None, Option(metavar="MODEL_DIR", help="Where to save the model.")] = None,
    encoder: EncoderForLanguage = None,
    finetune: FinetuneFlag = False,
    budget: Annotated[
        str | None,
        Option(
            metavar="10m", help="Spend up to this long trying larger encoders, fine-tuning and larger heads."
        ),
    ] = None,
    max_features: Annotated[
        str | None,
        Option(
            metavar="V",
            help="The number of features tried at each tree split: sqrt, log2, all, a count or a fraction.",
            rich_help_panel=MODEL_PANEL,
        ),
    ] = None,
    require: Annotated[
        list[str] | None,
        Option(
            metavar="METRIC=FLOOR",
            help="Save the model only if it reaches this score on the validation set.",
            rich_help_panel=REPLACING_PANEL,
        ),
    ] = None,
    only_if_better: Annotated[
        bool,
        Option(
            "--only-if-better",
            help="Replace the model at --out only if the new one is better.",
            rich_help_panel=REPLACING_PANEL,
        ),
    ] = False,
    overwrite: OverwriteModel = False,
    overrides: Overrides = None,
    seed: Seed = None,
    reading: Reading,
    notation: Notation,
    machine: Machine,
    no_cache: NoCache = False,
    terminal: Terminal,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show how the data is read and which stages would run. Write nothing.")
    ] = False,
) -> None:
    """Train a model on a labelled table, or on texts and the names of their classes.

    Example: embedpipe train tickets.csv --text body --label team --out model
    """
    started = time.monotonic()  # before the imports, which take a while
    seconds = parse_duration("--budget", budget, "90s or 10m")
    clock = None if seconds is None else Clock(seconds, started)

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
    requirements = [Requirement.parse(text) for text in require or ()]
    settings = max_features_overrides(parse_value(max_features) if max_features else None)
    settings.append(("seed", seed or 0))
    settings.extend(overrides or ())
    with (
        machine.runtime(terminal, no_cache) as runtime,
        _local_files(labelling.files(data), None if dry_run else runtime.artifacts) as files,
    ):
        if clock and finetune:
            terminal.note(
                "With --budget, the encoder is fine-tuned only if time allows and that improves the model."
            )
        document = _document(files, texts, labelling, reading, notation, encoder, finetune and not clock)
        run = Run(validate(document, Path(), "The options", settings), runtime)
        if dry_run or not out:
            _show_dry_run(run, terminal)
            return
        run.refuse_writing_among_data(out, "--out")
        gates = Gates(out, requirements, only_if_better, overwrite)
        if gates.are_requested:
            gates.check_possible(run.complete("prepare"))
        run = run.with_encoder_for_language()
        if clock:
            from embedpipe.cli.budget import train_within

            train_within(clock, run, gates, terminal)
        else:
            gate_results = gates.install(run.complete(), terminal)
            show_run(run, out, terminal, gate_results)


def init(
    data: DataFiles,
    texts: Texts,
    labelling: Labelling,
    reading: Reading,
    notation: Notation,
    terminal: Terminal,
    out: Annotated[Path, Option(metavar="FILE", help="The pipeline file to write.")] = Path("pipeline.toml"),
    encoder: EncoderForLanguage = None,
    finetune: FinetuneFlag = False,
) -> None:
    """Write a commented pipeline file for a labelled table.

    Example: embedpipe init tickets.csv --text body --label team
    """
    from embedpipe.config.one_task import MAIN_ENCODER
    from embedpipe.config.pipeline_file import validate
    from embedpipe.config.settings import Pipeline
    from embedpipe.config.template import commented
    from embedpipe.files import atomic_file
    from embedpipe.pipeline.preview import preview
    from embedpipe.pipeline.runner import Run
    from embedpipe.runtime import Runtime

    if out.exists():
        raise InputError(f"{out} already exists, and was not changed. Name another file with --out.")

    files = {role: list(map(_refuse_url, paths)) for role, paths in labelling.files(data).items()}
    document = _document(files, texts, labelling, reading, notation, encoder, finetune)
    run = Run(validate(document, Path(), "The options"), Runtime(reporter=terminal))
    ((name, task),) = document["tasks"].items()
    task_preview, pipeline = preview(run, name)
    task["kind"] = task_preview["kind"]
    for role, paths in files.items():
        task[role] = one_or_more([_relative_to_file(path, out) for path in paths])
    model = pipeline.encoders[MAIN_ENCODER].model
    if encoder and Path(encoder).is_dir():
        model = _relative_to_file(Path(encoder), out)
    document["encoders"][MAIN_ENCODER]["model"] = model
    with atomic_file(out) as draft:
        draft.write_text(commented(Pipeline.model_validate(document)), encoding="utf-8")
    terminal.result({"pipeline": str(out)}, [f"Wrote {out}. Run it with: embedpipe run {out}"])


def _refuse_url(location: Location) -> Path:
    if not isinstance(location, Path):
        raise InputError(f"{location}: a pipeline file can name only local files. Download it first.")
    return location


def _relative_to_file(path: Path, pipeline_file: Path) -> str:
    """Return the path as the pipeline file must write it. An absolute path stays absolute."""
    if path.is_absolute():
        return str(path)
    return os.path.relpath(path.resolve(), pipeline_file.resolve().parent)


def _document(
    files: dict[str, list[Path]],
    texts: Texts,
    labelling: Labelling,
    reading: Reading,
    notation: Notation,
    encoder: str | None,
    finetune: bool,
) -> dict[str, Any]:
    """Return the pipeline document that the options describe."""
    from embedpipe.config.one_task import one_task

    columns = texts.columns()
    if not columns:
        raise InputError("No text column was named. Pass --text COL, or --pair COL_A COL_B.")
    task = labelling.task_keys() | asdict(reading) | asdict(notation.conventions())
    for role, paths in files.items():
        task[role] = one_or_more([str(path) for path in paths])
    task["pair" if columns.is_pair else "text"] = columns.names
    return one_task(task, encoder, finetune)


@contextmanager
def _local_files(files: dict[str, list[Location]], artifacts: Path | None) -> Iterator[dict[str, list[Path]]]:
    """Replace pipes and URLs with local copies.

    The copies are kept in `artifacts`, if it is given, so that the saved pipeline can run again.
    """
    from embedpipe.pipeline.sources import keep_input
    from embedpipe.tables.reading import rereadable

    with ExitStack() as copies:

        def local(path: Location) -> Path:
            copy = copies.enter_context(rereadable(path))
            return keep_input(copy, artifacts) if artifacts and copy != path else copy

        yield {role: list(map(local, dict.fromkeys(paths))) for role, paths in files.items()}


def _show_dry_run(run: "Run", terminal: Terminal) -> None:
    from embedpipe.pipeline.preview import preview
    from embedpipe.pipeline.status import node_statuses, stage_states

    tasks = {}
    for name in run.pipeline.tasks:
        tasks[name], pipeline = preview(run, name)
        run = replace(run, pipeline=pipeline)
    nodes = node_statuses(run)
    lines = [line for name, task in tasks.items() for line in preview_lines(name, task)]
    data = {"model": None, "report": None, "encoded": 0, "stages": stage_states(nodes), "tasks": tasks}
    terminal.result(data, [*lines, "Stages:", *status_lines(nodes)])
