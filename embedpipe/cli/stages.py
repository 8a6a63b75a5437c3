"""`run`, `status` and a command for each stage."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from embedpipe.cli.options import Machine, Overrides, Seed
from embedpipe.cli.summaries import forecast_lines, show_run
from embedpipe.cli.terminal import Terminal
from embedpipe.pipeline import Stage
from embedpipe.reporting import Code

if TYPE_CHECKING:
    from embedpipe.config.settings import Pipeline


Force = Annotated[list[Stage] | None, Option(help="Run this stage again, though it has a result.")]
Out = Annotated[
    Path | None, Option(metavar="MODEL_DIR", help="Copy the model here.", show_default="left in artifacts")
]
_PURPOSES = {
    Stage.PREPARE: "Read, check and split the tasks' files.",
    Stage.ADAPT: "Train the encoders that ask for it on unlabelled text.",
    Stage.FINETUNE: "Fine-tune the encoders that ask for it.",
    Stage.EMBED: "Embed the tasks' texts.",
    Stage.FIT: "Fit the heads.",
    Stage.EVALUATE: "Measure the heads on the valid rows.",
}


@dataclass(frozen=True)
class PipelineFile:
    pipeline: Annotated[Path, Argument(metavar="PIPELINE.toml", help="A pipeline file, as `init` writes.")]
    overrides: Overrides = None
    seed: Seed = None

    def load(self, more: Sequence[str] = ()) -> "Pipeline":
        from embedpipe.config.pipeline_file import load

        seed = [] if self.seed is None else [f"seed={self.seed}"]
        return load(self.pipeline, [*(self.overrides or ()), *seed, *more])


def run(
    file: PipelineFile,
    machine: Machine,
    terminal: Terminal,
    force: Force = None,
    out: Out = None,
) -> None:
    """Run every stage that has no result for these settings and files.

    Example: embedpipe run pipeline.toml --set heads.forest.max_features=0.3
    """
    export(file, machine, terminal, force, out)


def export(
    file: PipelineFile,
    machine: Machine,
    terminal: Terminal,
    force: Force = None,
    out: Out = None,
    for_serving: Annotated[
        bool, Option("--for-serving", help="Leave out every training text. --explain then cannot work.")
    ] = False,
) -> None:
    from embedpipe.model.install import check_destination, install
    from embedpipe.pipeline.runner import Run

    pipeline = file.load()
    if out:
        check_destination(out)
    with machine.runtime(terminal) as runtime:
        done = Run(pipeline, runtime, force or (), for_serving).complete()
        if for_serving:
            _compare_with_original(done.model, file.pipeline.parent, terminal)
        if out:
            install(done.model, out, terminal)
        show_run(done, out or done.model, terminal)


def _compare_with_original(model: Path, original: Path, terminal: Terminal) -> None:
    """The pipeline file of a model folder stands for that model only while its inputs stay the same."""
    from embedpipe.model.manifest import MANIFEST, read_manifest

    if (original / MANIFEST).exists() and not read_manifest(model).files.items() <= read_manifest(
        original
    ).files.items():
        terminal.warn(
            Code.MODEL_CHANGED,
            f"This is not the model in {original}, as its data, corrections, settings or machine have "
            "changed since. Compare the two with `embedpipe test`.",
        )


def stage_commands() -> dict[str, tuple[Callable[..., None], str]]:
    """The function and the help of each stage's command."""

    def up_to(stage: Stage) -> Callable[..., None]:
        def run_stage(file: PipelineFile, machine: Machine, terminal: Terminal, force: Force = None) -> None:
            from embedpipe.pipeline.runner import Run

            with machine.runtime(terminal) as runtime:
                done = Run(file.load(), runtime, force or ()).complete(stage)
                if stage not in done.stages:
                    terminal.note(f"No encoder has a table [encoders.NAME.{stage}], so none was trained.")
                show_run(done, None, terminal)

        return run_stage

    commands = {stage: (up_to(stage), purpose) for stage, purpose in _PURPOSES.items()}
    commands[Stage.EXPORT] = export, "Write the model folder."
    return {
        stage.value: (
            function,
            f"{purpose}\n\nEarlier stages run if they must. Example: embedpipe {stage} pipeline.toml",
        )
        for stage, (function, purpose) in commands.items()
    }


def status(file: PipelineFile, machine: Machine, terminal: Terminal) -> None:
    """Show what would run, and why.

    Example: embedpipe status pipeline.toml --set seed=1
    """
    from embedpipe.pipeline.runner import Run
    from embedpipe.pipeline.status import forecast, stage_states

    with machine.runtime(terminal) as runtime:
        nodes = forecast(Run(file.load(), runtime))
    terminal.result({"stages": stage_states(nodes), "nodes": list(map(asdict, nodes))}, forecast_lines(nodes))
