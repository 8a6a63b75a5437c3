"""Embed: fix an encoder's files and settings, and then pass each task's texts through it."""

from dataclasses import replace
from itertools import chain

import numpy as np

from embedpipe.digests import digest_files
from embedpipe.embedding import AUTO_WINDOWS, CachedEmbedder, distinct_texts, truncation_message
from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec
from embedpipe.encoder.hardware import choose_device
from embedpipe.encoder.precision import load_encoder
from embedpipe.encoder.tokens import TextTokenizer
from embedpipe.features.blocks import encoder_inputs
from embedpipe.files import preserve
from embedpipe.model.extra_features import ExtraTexts
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.results import (
    CALIBRATION,
    ENCODER,
    ENCODER_SPEC,
    NONE,
    TRAIN,
    TUNING,
    UNLABELLED,
    VALID,
    WINDOWS,
)
from embedpipe.pipeline.sources import TextOptions
from embedpipe.reporting import Code

_TRUNCATED_SHARE_FOR_WINDOWS = 0.2
_TEXTS_SAMPLED = 500


def freeze(job: Job, *, encoder: TextOptions, precision: str) -> None:
    """Keep a copy of the encoder's files, and resolve its "auto" settings once for all tasks."""
    checkpoint = Checkpoint(job.inputs.path(ENCODER))
    for name in checkpoint.files:
        preserve(checkpoint.folder / name, job.out / ENCODER / name, job.runtime.artifacts)
    device = choose_device(job.runtime)
    loaded = load_encoder(checkpoint, encoder.spec(checkpoint, precision), device, job.findings)
    job.save(ENCODER_SPEC, loaded.spec)


def embed(job: Job, *, task: str, title: str, is_joint: bool, windows: int | str, middle: bool) -> None:
    splits = UNLABELLED, TRAIN, TUNING, VALID
    texts = {split: job.inputs.load(split.texts) for split in splits if split.texts in job.inputs}
    training_texts = list(chain(*texts.get(UNLABELLED, ()), *texts.get(TRAIN, ())))
    checkpoint = Checkpoint(job.inputs.path(ENCODER))
    spec = replace(job.inputs.load(ENCODER_SPEC), middle=middle)
    spec = with_windows(spec, windows, checkpoint, training_texts)
    digests = digest_files(checkpoint.folder, checkpoint.files)
    embedder = CachedEmbedder(title, checkpoint, digests, spec, job.runtime, fills_cache=True)
    embedder.check_language(training_texts, task, job.findings)

    inputs = [encoder_inputs(sides, is_joint) for sides in texts.values()]
    distinct, indices = distinct_texts([text for side in zip(*inputs, strict=True) for text in chain(*side)])
    with job.runtime.reporter.progress(f"Embedding {task}", len(distinct)) as advance:
        entries = embedder.embed(distinct, advance)
    boundaries = np.cumsum([len(sides[0]) for sides in inputs])[:-1]
    by_split = dict(
        zip(texts, np.split(indices.reshape(len(inputs[0]), -1), boundaries, axis=1), strict=True)
    )
    for split, split_indices in by_split.items():
        job.save(split.vectors, entries.vectors[split_indices])
        if middle:
            job.save(split.middle, entries.middle[split_indices[0]])
    # These rows are embedded apart, so that they cannot change the others' batches, and with that the heads.
    for split in CALIBRATION, NONE:
        if split.texts in job.inputs:
            sides = encoder_inputs(job.inputs.load(split.texts), is_joint)
            embedded = embedder.embed(list(chain(*sides)))
            job.save(split.vectors, embedded.vectors.reshape(len(sides), len(sides[0]), embedder.width))
            if middle:
                job.save(split.middle, embedded.middle)
    _embed_extra_texts(job, task, embedder)
    job.save(WINDOWS, embedder.spec.windows)
    job.encoded = embedder.encoded

    # The tuning rows are among the training rows, and must not be counted twice.
    rows = np.hstack(
        [rows for split, rows in by_split.items() if split is not TUNING or TRAIN not in by_split]
    )
    if truncated := int(entries.is_truncated[rows].any(axis=0).sum()):
        job.warn(
            Code.CUT_TEXTS,
            f"{task}: {truncation_message(truncated, rows.shape[1], embedder.spec.tokens_read)}",
        )


def _embed_extra_texts(job: Job, task: str, embedder: CachedEmbedder) -> None:
    splits = [split for split in (TRAIN, VALID, CALIBRATION, NONE) if split.extra_texts in job.inputs]
    if not splits:
        return
    texts = {split: ExtraTexts(job.inputs.load(split.extra_texts)) for split in splits}
    total = sum(len(some.filled) for some in texts.values())
    is_truncated: list[bool] = []
    with job.runtime.reporter.progress(f"Embedding the extra texts of {task}", total) as advance:
        for split, some in texts.items():
            entries = embedder.embed(some.filled, advance)
            job.save(split.extra_vectors, some.by_row(entries.vectors))
            is_truncated += map(any, some.by_row(entries.is_truncated))
    if any(is_truncated):
        message = truncation_message(sum(is_truncated), len(is_truncated), embedder.spec.tokens_read)
        job.warn(Code.CUT_TEXTS, f"{task}, extra columns: {message}")


def with_windows(
    spec: EncoderSpec, windows: int | str, checkpoint: Checkpoint, texts: list[str]
) -> EncoderSpec:
    """With "auto", long texts are read in several windows if enough of them would be truncated."""
    if isinstance(windows, int):
        return replace(spec, windows=windows)
    sample = texts[:: len(texts) // _TEXTS_SAMPLED + 1]
    truncated_share = TextTokenizer(checkpoint, spec)(sample).is_truncated.mean()
    return replace(spec, windows=AUTO_WINDOWS if truncated_share >= _TRUNCATED_SHARE_FOR_WINDOWS else 1)
