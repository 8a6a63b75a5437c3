"""Embed: one task's texts through one encoder, by way of the cache."""

import numpy as np

from embedpipe.digests import digest_files
from embedpipe.embedding import Embedder, cut_message, distinct_texts
from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec
from embedpipe.features import encoder_inputs
from embedpipe.files import read_json
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import load_texts
from embedpipe.reporting import Code


def build(job: Job) -> None:
    checkpoint, spec = Checkpoint(job.inputs["encoder"]), EncoderSpec(**read_json(job.inputs["spec"]))
    digests = digest_files(checkpoint.folder, checkpoint.files)
    embedder = Embedder(job.settings["encoder"], checkpoint, digests, spec, job.runtime, fills_cache=True)
    train, valid = (
        encoder_inputs(load_texts(job.inputs[rows]), job.settings["joint"]) for rows in ("train", "valid")
    )
    distinct, places = distinct_texts(
        [text for sides in zip(train, valid, strict=True) for side in sides for text in side]
    )
    vectors, cut = np.empty((len(distinct), embedder.width), np.float32), np.empty(len(distinct), np.bool_)
    done = 0
    with job.runtime.reporter.progress(f"Embedding {job.settings['task']}", len(distinct)) as advance:
        for entries in embedder.embed(distinct, advance):
            chunk = slice(done, done := done + len(entries.keys))
            vectors[chunk], cut[chunk] = entries.vectors, entries.cut
    places = places.reshape(len(train), -1)  # sides, rows
    np.save(job.out / "train.npy", vectors[places[:, : len(train[0])]])
    np.save(job.out / "valid.npy", vectors[places[:, len(train[0]) :]])
    job.encoded = embedder.encoded
    if cut_rows := int(cut[places].any(axis=0).sum()):
        job.warn(
            Code.CUT_TEXTS,
            f"{job.settings['task']}: {cut_message(cut_rows, places.shape[1], spec.max_length)}",
        )
