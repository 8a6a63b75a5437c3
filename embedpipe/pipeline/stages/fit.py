"""Fit: one head for one task."""

from pathlib import Path

import numpy as np
from threadpoolctl import threadpool_limits

from embedpipe.config.settings import Boosting, Forest, Linear
from embedpipe.features import assemble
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
    problem = load_problem(job, "", settings["blocks"])
    save_head(_fit(settings["head"], settings[settings["head"]], problem), settings["blocks"], folder)


def load_problem(job: Job, prefix: str, blocks: list[str]) -> Problem:
    labels, classes = (
        Labels.load(job.inputs[f"{prefix}labels"]),
        read_json(job.inputs[f"{prefix}target"])["classes"],
    )
    vectors = {
        name: np.load(path, mmap_mode="r") for name, path in job.inputs_under(f"{prefix}vectors").items()
    }
    features, widths = assemble(blocks, vectors)
    seed, threads = job.settings["seed"], job.runtime.threads
    return Problem(features, widths, labels.targets, classes, labels.weights, labels.is_tuning, seed, threads)


def save_head(head: Head, blocks: list[str], folder: Path) -> None:
    write_json(folder / "blocks.json", blocks)
    head.save(folder / "head.safetensors")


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
