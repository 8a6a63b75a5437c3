"""The start of embed: keep an encoder's files, and settle its `auto` settings once for all tasks."""

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.hardware import choose_device
from embedpipe.encoder.precision import load_encoder
from embedpipe.files import preserve, write_json
from embedpipe.pipeline.jobs import Job


def build(job: Job) -> None:
    checkpoint = Checkpoint(job.inputs["encoder"])
    for name in checkpoint.files:
        preserve(checkpoint.folder / name, job.out / "encoder" / name, job.runtime.artifacts)
    device = choose_device(job.runtime)
    encoder = load_encoder(checkpoint, checkpoint.spec(**job.settings), device, job.findings)
    write_json(job.out / "spec.json", encoder.spec.identity)
