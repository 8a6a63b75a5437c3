"""The commands that take a pipeline file: `run`, `status`, and one for each stage."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from embedpipe.cli.options import Machine, Overrides, OverwriteModel, Seed
from embedpipe.cli.summaries import show_run, status_lines
from embedpipe.cli.terminal import Terminal
from embedpipe.pipeline import Stage
from embedpipe.reporting import Reporter

if TYPE_CHECKING:
    from embedpipe.config.settings import Pipeline


Force = Annotated[list[Stage] | None, Option(help="Run this stage again, even if its result is cached.")]
Out = Annotated[
    Path | None, Option(metavar="MODEL_DIR", help="Copy the model here.", show_default="left in artifacts")
]
_PURPOSES = {
    Stage.PREPARE: "Read, check and split each task's data.",
    Stage.ADAPT: "Continue pretraining each encoder that has an `adapt` table.",
    Stage.FINETUNE: "Fine-tune each encoder that has a `finetune` table.",
    Stage.EMBED: "Embed each task's texts.",
    Stage.FIT: "Fit the heads.",
    Stage.EVALUATE: "Evaluate the heads and their ensemble on the validation set.",
    Stage.EXPORT: "Write the model folder and its review folder.",
}


@dataclass(frozen=True)
class PipelineFile:
    """A pipeline file and the options that override its keys."""

    pipeline: Annotated[
        Path, Argument(metavar="PIPELINE.toml", help="A pipeline file, such as `init` writes.")
    ]
    overrides: Overrides = None
    seed: Seed = None

    def load(self, extra_overrides: Sequence[str] = (), reporter: Reporter | None = None) -> "Pipeline":
        """Read the file, and apply --set, --seed and `extra_overrides` in that order."""
        from embedpipe.config.pipeline_file import load

        overrides = list(self.overrides or ())
        if self.seed is not None:
            overrides.append(f"seed={self.seed}")
        return load(self.pipeline, [*overrides, *extra_overrides], reporter)


def run(
    file: PipelineFile,
    machine: Machine,
    terminal: Terminal,
    force: Force = None,
    out: Out = None,
    overwrite: OverwriteModel = False,
) -> None:
    """Run a pipeline, skipping the stages whose results are cached.

    Example: embedpipe run pipeline.toml --set heads.forest.max_features=0.3
    """
    from embedpipe.gates.replacing import Gates
    from embedpipe.model.install import check_destination
    from embedpipe.pipeline.runner import Run

    pipeline = file.load(reporter=terminal)
    if out:
        check_destination(out)
    with machine.runtime(terminal) as runtime:
        finished = Run(pipeline, runtime, force or ()).complete()
        gate_results = Gates(out, overwrite=overwrite).install(finished, terminal) if out else []
        show_run(finished, out or finished.model, terminal, gate_results)


def stage_commands() -> dict[str, tuple[Callable[..., None], str]]:
    """Return the function and the help text of each stage's command, by the command's name."""
    commands = {}
    for stage, purpose in _PURPOSES.items():
        function = run if stage == Stage.EXPORT else _command_up_to(stage)
        help_text = (
            f"{purpose}\n\nEarlier stages run first if needed. Example: embedpipe {stage} pipeline.toml"
        )
        commands[stage.value] = (function, help_text)
    return commands


def _command_up_to(stage: Stage) -> Callable[..., None]:
    def run_stage(file: PipelineFile, machine: Machine, terminal: Terminal, force: Force = None) -> None:
        from embedpipe.pipeline.runner import Run

        with machine.runtime(terminal) as runtime:
            finished = Run(file.load(reporter=terminal), runtime, force or ()).complete(stage)
            if stage not in finished.stages:
                terminal.note(f"No encoder has a table [encoders.NAME.{stage}], so none was trained.")
            show_run(finished, None, terminal)

    return run_stage


def status(file: PipelineFile, machine: Machine, terminal: Terminal) -> None:
    """Show which stages would run, and why.

    Example: embedpipe status pipeline.toml --set seed=1
    """
    from embedpipe.pipeline.runner import Run
    from embedpipe.pipeline.status import node_statuses, stage_states

    with machine.runtime(terminal) as runtime:
        nodes = node_statuses(Run(file.load(reporter=terminal), runtime))
    terminal.result({"stages": stage_states(nodes), "nodes": list(map(asdict, nodes))}, status_lines(nodes))
