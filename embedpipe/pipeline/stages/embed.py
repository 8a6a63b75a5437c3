"""Embed: one task's texts through one encoder, by way of the cache."""

from dataclasses import replace
from itertools import chain

import numpy as np

from embedpipe.digests import digest_files
from embedpipe.embedding import AUTO_WINDOWS, CachedEmbedder, cut_message, distinct_texts
from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec
from embedpipe.encoder.tokens import TextTokenizer
from embedpipe.features.blocks import encoder_inputs
from embedpipe.files import read_json, write_json
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import load_texts
from embedpipe.reporting import Code

_CUT_SHARE_FOR_WINDOWS, _TEXTS_SAMPLED = 0.2, 500


def build(job: Job) -> None:
    task, parts = job.settings["task"], job.inputs_under("texts")
    texts = {rows: load_texts(path) for rows, path in parts.items()}
    embedder = _embedder(job, list(chain(*texts.get("train", ()))))
    inputs = [encoder_inputs(sides, job.settings["joint"]) for sides in texts.values()]
    distinct, places = distinct_texts([text for sides in zip(*inputs, strict=True) for text in chain(*sides)])
    with job.runtime.reporter.progress(f"Embedding {task}", len(distinct)) as advance:
        entries = embedder.embed(distinct, advance)
    edges = np.cumsum([len(sides[0]) for sides in inputs])[:-1]
    by_part = dict(zip(parts, np.split(places.reshape(len(inputs[0]), -1), edges, axis=1), strict=True))
    for rows, some in by_part.items():
        np.save(job.out / f"{rows}.npy", entries.vectors[some])  # sides, rows, width
    write_json(job.out / "windows.json", embedder.spec.windows)
    job.encoded = embedder.encoded
    counted = np.hstack([by_part["train" if "train" in parts else "tuning"], by_part["valid"]])
    if cut_rows := int(entries.cut[counted].any(axis=0).sum()):
        job.warn(
            Code.CUT_TEXTS, f"{task}: {cut_message(cut_rows, counted.shape[1], embedder.spec.tokens_read)}"
        )


def _embedder(job: Job, training_texts: list[str]) -> CachedEmbedder:
    checkpoint, spec = Checkpoint(job.inputs["encoder"]), EncoderSpec(**read_json(job.inputs["spec"]))
    if (windows := job.settings["windows"]) == "auto":
        sample = training_texts[:: len(training_texts) // _TEXTS_SAMPLED + 1]
        windows = (
            AUTO_WINDOWS
            if TextTokenizer(checkpoint, spec)(sample).cut.mean() >= _CUT_SHARE_FOR_WINDOWS
            else 1
        )
    digests, spec = digest_files(checkpoint.folder, checkpoint.files), replace(spec, windows=windows)
    embedder = CachedEmbedder(
        job.settings["encoder"], checkpoint, digests, spec, job.runtime, fills_cache=True
    )
    embedder.check_language(training_texts, job.settings["task"], job.findings)
    return embedder
