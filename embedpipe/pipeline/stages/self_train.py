"""Fit the head that needs only the names of the classes."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from embedpipe.heads import prototypes
from embedpipe.heads.problem import Fitted
from embedpipe.heads.stored import Affine, Head
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.results import HEAD, SUMMARY, UNLABELLED
from embedpipe.pipeline.stages.fit import load_problem, with_out_of_fold
from embedpipe.trust.calibration import Calibrator


def self_train(job: Job, *, encoder: str) -> None:
    """Nothing is saved if the task has no names, or has so many labels that this head would add nothing."""
    summary = job.inputs.load(SUMMARY)
    rows = summary.rows
    if not (rows.names and prototypes.has_few_labels(rows.train, len(summary.train_class_rows))):
        return
    problem, blocks = load_problem(job.inputs, [f"{encoder}.vector"], 0, job.runtime.threads)
    (unlabelled,) = np.asarray(job.inputs.load(UNLABELLED.vectors.within(encoder)))
    with threadpool_limits(job.runtime.threads):
        fitted = prototypes.fit(problem.take(np.arange(rows.train + rows.names)), rows.train, unlabelled)

    # Its own confidence is only a guess. It must be right, or the blend would follow the other heads.
    is_held_out = problem.folds >= 0
    outputs = fitted.out_of_fold(problem)[is_held_out]
    temperature = Calibrator.fit(problem.output, problem.y[is_held_out], outputs).temperature
    fitted = Fitted(
        _tempered(fitted.head, temperature), [_tempered(head, temperature) for head in fitted.by_fold]
    )
    job.save(HEAD, with_out_of_fold(fitted, problem, blocks))


def _tempered(head: Head, temperature: float) -> Head:
    assert isinstance(head.body, Affine)
    return replace(head, body=Affine(head.body.weights / temperature), offset=head.offset / temperature)
