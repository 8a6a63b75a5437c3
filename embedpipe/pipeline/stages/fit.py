"""Fit: one head for one task."""

import numpy as np
from threadpoolctl import threadpool_limits

from embedpipe.config.settings import Boosting, Forest, Linear
from embedpipe.features import assemble, block_names
from embedpipe.files import read_json, write_json
from embedpipe.heads.problem import Problem
from embedpipe.heads.stored import Head
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels
from embedpipe.reporting import Code


def build(job: Job) -> None:
    settings, folder = job.settings, job.out / "head"
    folder.mkdir()
    classes = read_json(job.inputs["target"])["classes"]
    if settings.get("may_skip") and classes > settings["boosting"]["max_classes"]:
        job.warn(
            Code.HEAD_SKIPPED,
            f"{job.name} is left out: it would grow {classes} trees a round, one for each class. "
            "Raise heads.boosting.max_classes to keep it.",
        )
        return
    labels = Labels.load(job.inputs["labels"])
    blocks = block_names(settings["encoders"], settings["pair_features"])
    vectors = {name: np.load(path, mmap_mode="r") for name, path in job.inputs_under("vectors").items()}
    features, widths = assemble(blocks, vectors)
    weights, threads = np.ones(len(features)), job.runtime.threads
    problem = Problem(
        features, widths, labels.targets, classes, weights, labels.is_tuning, settings["seed"], threads
    )
    _fit(settings["head"], settings[settings["head"]], problem).save(folder / "head.safetensors")
    write_json(folder / "blocks.json", blocks)


def _fit(head: str, settings: object, problem: Problem) -> Head:
    """Each library takes a second to import, so a worker loads only the one that it needs."""
    if head == "forest":
        from embedpipe.heads.forest import fit_forest

        return fit_forest(problem, Forest.model_validate(settings))
    if head == "boosting":
        from embedpipe.heads.boosting import fit_boosting

        return fit_boosting(problem, Boosting.model_validate(settings))
    from embedpipe.heads.linear import fit_linear

    with threadpool_limits(1):  # the result then does not depend on how many heads are fitted beside it
        return fit_linear(problem, Linear.model_validate(settings))
