"""What the steps that train share: from their settings to the training loop, and its records."""

from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from embedpipe.config.training import EncoderLoop, Loop
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.hardware import can_run, choose_device, fastest_float
from embedpipe.encoder.memory import reporting_out_of_memory
from embedpipe.files import link_or_copy, write_json
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.results import ENCODER, TRAINING_HISTORY, TRAINING_STEPS
from embedpipe.pipeline.sources import TextOptions
from embedpipe.reporting import Code
from embedpipe.training.loop import Optimization, Trainer, default_learning_rate
from embedpipe.training.objective import Objective
from embedpipe.training.process_group import ProcessGroup
from embedpipe.training.schedule import Schedule
from embedpipe.training.tracking import TrackedRun, tracked

if TYPE_CHECKING:
    from embedpipe.training.backbone import Backbone

_STATE_FILE = "state.safetensors"
Settings = TypeVar("Settings", bound=EncoderLoop)


def begin(job: Job, seed: int) -> torch.device:
    torch.manual_seed(seed)  # for the weights of new heads
    return choose_device(job.runtime)


@reporting_out_of_memory("train")
def train(
    job: Job,
    stage: str,
    settings: Loop,
    seed: int,
    backbone: "Backbone | None",
    objectives: Sequence[Objective],
    device: torch.device,
) -> None:
    """Run the loop, resuming it if it was interrupted. No setting may still be "auto"."""
    reporter = job.runtime.reporter
    name = f"{stage}.{job.name}"
    values = settings.model_dump(exclude_none=True) | {"seed": seed}

    def from_values(kind: Any) -> Any:
        return kind(**{field.name: values[field.name] for field in fields(kind) if field.name in values})

    optimization = from_values(Optimization)
    group = ProcessGroup.current() if backbone else ProcessGroup()
    processes = f", in {group.size} processes" if group.size > 1 else ""
    reporter.note(
        f"Training {name} on {device.type} in {optimization.precision}, "
        f"with a learning rate of {optimization.learning_rate:.2g}{processes}"
    )
    trainer = Trainer(backbone, objectives, from_values(Schedule), optimization, device, group)
    state_file = job.scratch / _STATE_FILE
    # The other processes of a group only read the scratch folder. Their own output is thrown away.
    steps_file = (job.out if group.rank else job.scratch) / "steps.jsonl"
    trainer.state.restore(state_file)
    if trainer.state.step:
        reporter.note(f"Resuming at step {trainer.state.step:,}")
    run = TrackedRun(name, values, job.runtime.artifacts)
    with tracked(run, steps_file, trainer.state.step, job.runtime.tracking) as log:
        epochs = trainer.train(state_file, reporter, log)
    history = {"settings": values, "epochs": epochs, "best_epochs": trainer.best_epochs}
    write_json(job.out / TRAINING_HISTORY.name, history)  # with more keys than the report reads
    link_or_copy(steps_file, job.out / TRAINING_STEPS)


@reporting_out_of_memory("load the encoder")
def load_backbone(
    job: Job, encoder: TextOptions, settings: Settings, device: torch.device
) -> tuple["Backbone", Settings]:
    """The encoder to train, and the settings with each "auto" resolved for it."""
    from embedpipe.training.backbone import Backbone  # it imports transformers, which an MLP does not need

    precision = fastest_float(device) if settings.precision == "auto" else settings.precision
    if not can_run(precision, device):
        job.warn(Code.PRECISION_FALLBACK, f"This machine cannot run {precision}, so training ran in fp32.")
        precision = "fp32"
    checkpoint = Checkpoint(job.inputs.path(ENCODER))
    backbone = Backbone(checkpoint, encoder.spec(checkpoint, precision)).to(device)
    learning_rate = settings.learning_rate
    if learning_rate == "auto":
        learning_rate = default_learning_rate(backbone.hidden_size)
    return backbone, settings.model_copy(update={"precision": precision, "learning_rate": learning_rate})
