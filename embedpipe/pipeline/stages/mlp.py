"""The part of fit that needs torch: MLP heads, trained on cached vectors."""

import numpy as np

from embedpipe.config.settings import Mlp
from embedpipe.heads.problem import Problem
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.stages.fit import load_problem, save_head
from embedpipe.pipeline.training import begin, train
from embedpipe.training.conversion import stored_head
from embedpipe.training.readers import Cached, CacheReader
from embedpipe.training.supervised import Classification, HeadShape, Regression, Supervised
from embedpipe.training.tasks import Examples


def build(job: Job) -> None:
    settings, blocks, device = Mlp.model_validate(job.settings["mlp"]), job.settings["blocks"], begin(job)
    tasks = [_task(name, load_problem(job, f"{name}/", blocks[name]), settings) for name in blocks]
    train(job, "fit", settings, None, tasks, device)
    for task in tasks:
        save_head(stored_head(task), blocks[task.name], job.out / "heads" / task.name)


def _task(name: str, problem: Problem, settings: Mlp) -> Supervised:
    features = Cached(problem.features, np.arange(len(problem.features)))
    rows = Examples([features], problem.targets, problem.weights).split(problem.is_tuning)
    reader = CacheReader(problem.features, settings.standardize)
    shape = HeadShape(settings.hidden, settings.dropout, settings.init)
    if problem.classes:
        return Classification(name, rows, reader, shape, problem.classes)
    return Regression(name, rows, reader, shape)
