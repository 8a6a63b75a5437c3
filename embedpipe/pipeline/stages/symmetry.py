"""The part of fit that finds out whether the heads of a pair task need to know which text comes first."""

import numpy as np

from embedpipe.features import blocks
from embedpipe.features.symmetry import order_matters
from embedpipe.files import read_json, write_json
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, load_sources

_MOST_ROWS = 6000


def build(job: Job) -> None:
    targets, classes = Labels.load(job.inputs["labels"]).targets, read_json(job.inputs["target"])["classes"]
    rows = np.random.default_rng(0).permutation(len(targets))[:_MOST_ROWS]
    sources, targets = blocks.take(load_sources(job.inputs, sparse=()), rows), targets[rows]
    if classes and targets.ndim == 1:
        targets = targets[:, None] == np.arange(classes)
    symmetric, ordered = [sources[blocks.OVERLAP]], [sources[blocks.ORDER]]
    for name in job.inputs_under("vectors"):
        if len(sources[name]) == 2:
            symmetric += [blocks.assemble([f"{name}.{each}"], sources)[0] for each in ("absdiff", "cosine")]
            ordered.append(np.subtract(*sources[name]))
    matters = order_matters(symmetric, ordered, targets.reshape(len(rows), -1).astype(np.float64))
    said = (
        "matters, so the fitted heads read it"
        if matters
        else "shows no effect, so the fitted heads ignore it"
    )
    write_json(job.out / "symmetry.json", {"order_matters": matters})
    job.describe(f"{job.settings['task']}: the order of a pair's texts {said} (features.pair overrides this)")
