"""The part of fit that needs torch: MLP heads, trained on cached vectors."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from embedpipe.config.heads import Mlp
from embedpipe.heads.problem import Fitted, Problem
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.stages.fit import load_problem, save_fitted
from embedpipe.pipeline.training import begin, train
from embedpipe.reporting import Advance, Reporter
from embedpipe.training.conversion import mean_network, stored_head
from embedpipe.training.objective import Examples
from embedpipe.training.readers import Cached, CacheReader
from embedpipe.training.supervised import HeadShape, Supervised, supervised


def build(job: Job) -> None:
    """Each fold trains a network, and the head is their mean."""
    settings, device = Mlp.model_validate(job.settings["mlp"]), begin(job)
    loaded = {
        name: load_problem(job, job.inputs_under(name), read) for name, read in job.settings["blocks"].items()
    }
    networks = {name: _networks(name, problem, settings) for name, (problem, _) in loaded.items()}
    tasks = [task for some in networks.values() for task in some]
    if len(tasks) == len(networks):
        train(job, "fit", settings, None, tasks, device)
    else:
        with job.runtime.reporter.progress(f"Training {job.name}", settings.epochs) as advance:
            quiet = replace(job, runtime=replace(job.runtime, reporter=_EpochCounter(advance)))
            train(quiet, "fit", settings, None, tasks, device)
    for name, (problem, blocks) in loaded.items():
        heads = list(map(stored_head, networks[name]))
        save_fitted(Fitted(mean_network(heads), heads), problem, blocks, job.out / "heads" / name)


def _networks(name: str, problem: Problem, settings: Mlp) -> list[Supervised]:
    features = Cached(problem.features, np.arange(len(problem.features)))
    rows = Examples([features], problem.targets, problem.weights)
    reader = CacheReader(problem.features, settings.standardize)
    shape, folds = HeadShape(settings.hidden, settings.dropout, settings.init), problem.folds.max() + 1
    names = [f"{name}.{fold + 1}" for fold in range(folds)] if folds > 1 else [name]
    return [
        supervised(each, rows.split(problem.folds == fold), reader, shape, problem.classes)
        for fold, each in enumerate(names)
    ]


class _EpochCounter(Reporter):
    """One bar, in place of a line for every fold of every epoch."""

    def __init__(self, advance: Advance) -> None:
        super().__init__()
        self._advance = advance

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        yield lambda steps: self._advance(steps / total)
