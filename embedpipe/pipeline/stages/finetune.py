"""Fine-tune: train an encoder on the labels of one or more tasks."""

import numpy as np

from embedpipe.config.settings import Finetune
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.hardware import can_run, choose_device, fastest_float
from embedpipe.files import read_json, write_json
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, load_texts
from embedpipe.reporting import Code
from embedpipe.training.backbone import Backbone
from embedpipe.training.loop import Optimization, Trainer, best_epoch, default_learning_rate
from embedpipe.training.schedule import Schedule
from embedpipe.training.tasks import Classification, Examples, Regression, Task


def build(job: Job) -> None:
    settings = Finetune.model_validate(job.settings["finetune"])
    device = choose_device(job.runtime.device, job.runtime.threads)
    precision = fastest_float(device) if settings.precision == "auto" else settings.precision
    checkpoint = Checkpoint(job.inputs["encoder"])
    if not can_run(precision, device, checkpoint):
        job.warn(Code.PRECISION_FALLBACK, f"This machine cannot run {precision}, so fine-tuning ran in fp32.")
        precision = "fp32"
    backbone = Backbone(checkpoint, checkpoint.spec(**job.settings["encoder"]))
    rate = (
        default_learning_rate(backbone.hidden_size)
        if settings.learning_rate == "auto"
        else settings.learning_rate
    )
    job.runtime.reporter.note(
        f"Fine-tuning {job.name} on {device.type} in {precision}, at a rate of {rate:.2g}"
    )
    trainer = Trainer(
        backbone,
        [_task(name, job, backbone) for name in settings.tasks],
        Schedule(settings.epochs, settings.batch_size, settings.warmup, job.settings["seed"]),
        Optimization(rate, settings.weight_decay, settings.clip_norm, precision),
        device,
    )
    epochs = trainer.train(job.scratch / "state.safetensors", job.runtime.reporter)
    backbone.save(job.out / "encoder")
    record = {
        "precision": precision,
        "learning_rate": rate,
        "epochs": epochs,
        "best_epoch": best_epoch(epochs),
    }
    write_json(job.out / "training.json", record)


def _task(name: str, job: Job, backbone: Backbone) -> Task:
    files = job.inputs_under(name)
    labels, classes = Labels.load(files["train-labels.parquet"]), read_json(files["target.json"])["classes"]
    rows = Examples(
        [backbone.tokenize(side) for side in load_texts(files["train-texts.parquet"])], labels.targets
    )
    fit, tuning = rows.take(np.flatnonzero(~labels.is_tuning)), rows.take(np.flatnonzero(labels.is_tuning))
    if classes:
        return Classification(name, fit, tuning, backbone.width, classes)
    return Regression(name, fit, tuning, backbone.width)
