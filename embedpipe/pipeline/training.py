"""What the stages that train share: from a job's settings to the training loop, and its records."""

from collections.abc import Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, TypeVar

import torch

from embedpipe.config.training import EncoderLoop, Loop
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.hardware import can_run, choose_device, fastest_float
from embedpipe.encoder.memory import needing_memory
from embedpipe.files import link_or_copy, write_json
from embedpipe.pipeline.jobs import Job
from embedpipe.reporting import Code
from embedpipe.training.loop import Optimization, Trainer, default_learning_rate
from embedpipe.training.objective import Objective
from embedpipe.training.process_group import ProcessGroup
from embedpipe.training.schedule import Schedule
from embedpipe.training.tracking import TrackedRun, tracked

if TYPE_CHECKING:
    from embedpipe.training.backbone import Backbone

_SAVE_FILE = "state.safetensors"
Settings = TypeVar("Settings", bound=EncoderLoop)


def begin(job: Job) -> torch.device:
    torch.manual_seed(job.settings["seed"])  # for new heads
    return choose_device(job.runtime)


@needing_memory("train")
def train(
    job: Job, stage: str, settings: Loop, backbone: Any, tasks: Sequence[Objective], device: torch.device
) -> None:
    """`settings` has no `auto` left."""
    keys, reporter = (
        settings.model_dump(exclude_none=True) | {"seed": job.settings["seed"]},
        job.runtime.reporter,
    )

    def given(kind: Any) -> Any:
        return kind(**{field.name: keys[field.name] for field in fields(kind) if field.name in keys})

    optimization, name = given(Optimization), f"{stage}.{job.name}"
    group = ProcessGroup.current() if backbone else ProcessGroup()
    reporter.note(
        f"Training {name} on {device.type} in {optimization.precision}, "
        f"at a rate of {optimization.learning_rate:.2g}" + f", in {group.size} processes" * (group.size > 1)
    )
    trainer = Trainer(backbone, tasks, given(Schedule), optimization, device, group)
    # The other processes of a team only read the scratch folder, and their own output is thrown away.
    save_file, steps = job.scratch / _SAVE_FILE, (job.out if group.rank else job.scratch) / "steps.jsonl"
    trainer.state.restore(save_file)
    if trainer.state.step:
        reporter.note(f"Resuming at step {trainer.state.step:,}")
    run = TrackedRun(name, keys, job.runtime.artifacts)
    with tracked(run, steps, trainer.state.step, job.runtime.tracking) as log:
        epochs = trainer.train(save_file, reporter, log)
    write_json(
        job.out / "training/epochs.json",
        {"settings": keys, "epochs": epochs, "best_epochs": trainer.best_epochs},
    )
    link_or_copy(steps, job.out / "training/steps.jsonl")


@needing_memory("load the encoder")
def load_backbone(job: Job, settings: Settings, device: torch.device) -> tuple["Backbone", Settings]:
    """The encoder to train, and the settings with each `auto` settled for it."""
    from embedpipe.training.backbone import Backbone  # it imports transformers, which an MLP does not need

    precision = fastest_float(device) if settings.precision == "auto" else settings.precision
    checkpoint = Checkpoint(job.inputs["encoder"])
    if not can_run(precision, device):
        job.warn(Code.PRECISION_FALLBACK, f"This machine cannot run {precision}, so training ran in fp32.")
        precision = "fp32"
    backbone = Backbone(checkpoint, checkpoint.spec(**job.settings["encoder"], precision=precision)).to(
        device
    )
    rate = settings.learning_rate
    rate = default_learning_rate(backbone.hidden_size) if rate == "auto" else rate
    return backbone, settings.model_copy(update={"precision": precision, "learning_rate": rate})
