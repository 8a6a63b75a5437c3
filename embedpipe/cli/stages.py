"""`run`, `status` and a command for each stage."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from embedpipe.cli.options import Machine, Overrides, OverwriteModel, Seed
from embedpipe.cli.summaries import forecast_lines, show_run
from embedpipe.cli.terminal import Terminal
from embedpipe.pipeline import Stage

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
    overwrite: OverwriteModel = False,
) -> None:
    """Run every stage that has no result for these settings and files.

    Example: embedpipe run pipeline.toml --set heads.forest.max_features=0.3
    """
    from embedpipe.gates.replacing import Gates
    from embedpipe.model.install import check_destination
    from embedpipe.pipeline.runner import Run

    pipeline = file.load()
    if out:
        check_destination(out)
    with machine.runtime(terminal) as runtime:
        done = Run(pipeline, runtime, force or ()).complete()
        judged = Gates(out, overwrite=overwrite).install(done, terminal) if out else {}
        show_run(done, out or done.model, terminal, judged)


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
    commands[Stage.EXPORT] = run, "Write the model folder and its review folder."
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
