"""Fit: one head for one task."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from embedpipe.config.heads import Boosting, Forest, Linear
from embedpipe.errors import InputError, first_line
from embedpipe.features.blocks import SPARSE, assemble, assemble_sparse, emphasis, is_ordered, predictions_of
from embedpipe.files import read_json, write_json
from embedpipe.heads.problem import Fitted, Problem
from embedpipe.heads.stored import Head
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, load_sources

_COST_OF_CLASSES = {
    "boosting": "it would grow {} trees a round, one for each class",
    "forest": "each of its leaves would hold {} numbers, one for each class",
}


def build(job: Job) -> None:
    settings, head, folder = job.settings, job.settings["head"], job.out / "head"
    folder.mkdir()
    classes, most = read_json(job.inputs["target"])["classes"], settings[head].get("max_classes", "all")
    if settings["may_skip"] and most != "all" and classes > most:
        job.describe(
            f"{job.name} is left out: {_COST_OF_CLASSES[head].format(classes)}. "
            f"Raise heads.{head}.max_classes to keep it."
        )
        return
    problem, blocks = load_problem(job, job.inputs, settings["blocks"])
    save_fitted(_fit(head, settings[head], problem), problem, blocks, folder)


def load_problem(job: Job, inputs: Mapping[str, Path], blocks: list[str]) -> tuple[Problem, list[str]]:
    """The problem, and those of the blocks that are in it."""
    if "symmetry" in inputs and not read_json(inputs["symmetry"])["order_matters"]:
        blocks = [block for block in blocks if not is_ordered(block)]
    labels, sources = Labels.load(inputs["labels"]), load_sources(inputs, sparse=blocks)
    for name, folder in job.inputs_under("feeders").items():
        sources[predictions_of(name)] = np.load(folder / "held-out.npy")
    features, widths = assemble(blocks, sources)
    problem = Problem(
        features=features,
        block_widths=widths,
        targets=labels.targets,
        classes=read_json(inputs["target"])["classes"],
        weights=labels.weights,
        folds=np.load(inputs["folds"]),
        seed=job.settings["seed"],
        threads=job.runtime.threads,
        sparse=assemble_sparse(blocks, sources),
        emphasis=[emphasis(block) for block in blocks if block not in SPARSE],
    )
    return problem, blocks


def save_head(head: Head, blocks: list[str], folder: Path) -> None:
    write_json(folder / "blocks.json", blocks)
    head.save(folder / "head.safetensors")


def save_fitted(fitted: Fitted, problem: Problem, blocks: list[str], folder: Path) -> None:
    save_head(fitted.head, blocks, folder)
    write_json(folder / "chosen.json", fitted.chosen)
    with threadpool_limits(1, "blas"):
        np.save(folder / "held-out.npy", fitted.held_out(problem))


def _fit(head: str, settings: Any, problem: Problem) -> Fitted:
    """Each library takes a second to import, so a worker loads only the one that it needs."""
    if head == "forest":
        from embedpipe.heads.forest import fit_forest

        return fit_forest(problem, Forest.model_validate(settings))
    if head == "boosting":
        try:
            from embedpipe.heads.boosting import fit_boosting
        except OSError as error:
            raise InputError(
                f"LightGBM does not load ({first_line(error)}). It needs the system's OpenMP: "
                "`apt-get install libgomp1`, `dnf install libgomp` or `brew install libomp`."
            ) from error

        return fit_boosting(problem, Boosting.model_validate(settings))
    from embedpipe.heads.linear import fit_linear

    with threadpool_limits(1):  # the result then does not depend on how many heads are fitted beside it
        return fit_linear(problem, Linear.model_validate(settings))
