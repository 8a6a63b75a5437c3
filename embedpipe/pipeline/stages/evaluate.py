"""Evaluate: the stored heads and their blend, on the validation set and on the rows of rare classes."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import counted
from embedpipe.evaluation import holdout
from embedpipe.evaluation.evaluation import Evaluation
from embedpipe.evaluation.holdout import Holdout
from embedpipe.evaluation.scores import summarise
from embedpipe.features.lexicon import Lexicon
from embedpipe.model.weighting import HeadOutputs
from embedpipe.pipeline import results
from embedpipe.pipeline.files import Inputs
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.results import HEAD, LEXICON, VALID, DataSummary, TaskScores
from embedpipe.reporting import Code

_TOO_FEW_ROWS = 20


def evaluate(job: Job) -> None:
    inputs = job.inputs
    summary = inputs.load(results.SUMMARY)
    blend = inputs.load(results.BLEND)
    lexical = {}
    if LEXICON in inputs.paths:
        lexical = Lexicon.load(inputs.path(LEXICON)).blocks(inputs.load(VALID.texts))
    job.save(VALID.lexical, lexical)
    if not summary.rows.measured:
        no_metrics = TaskScores(summary.rows, blend.weights, {name: {} for name in blend.weights}, None)
        job.save(results.TASK_SCORES, no_metrics)
        return

    ensemble = blend.ensemble(lambda name: inputs.path(HEAD.within(name)))
    rows, indices = _measured_rows(
        inputs, summary, ensemble.head_outputs({**VALID.load_sources(inputs), **lexical})
    )
    evaluation = holdout.evaluate(blend, rows)
    rare_rows = len(evaluation) - summary.rows.valid  # after fine-tuning, only some of them are held out
    if rare_rows:
        class_rows = np.array(summary.train_class_rows)[evaluation.y[-rare_rows:]]
        evaluation = replace(evaluation, optimistic_weights=_with_one_more_row(evaluation, class_rows))
    scores = summarise(evaluation, summary.prior)
    if scores.unbeaten:
        comparison = scores.unbeaten.comparison
        advice = "Check the text and label columns, or add rows."
        if scores.rows < _TOO_FEW_ROWS:
            advice = (
                f"It was measured on only {counted(scores.rows, 'row')}, which is too few to tell. Add rows."
            )
        job.warn(
            Code.NO_BETTER_THAN_BASELINE,
            f"{job.name}: on held-out rows, the model is not clearly better than "
            f"{scores.unbeaten.description}. Its gain in {comparison.metric} is {comparison}. {advice}",
        )

    head_outputs = {name: blend.calibrator.scale.restore(array) for name, array in rows.inputs.items()}
    head_metrics = {name: evaluation.with_outputs(head_outputs[name]).metrics for name in blend.weights}
    counts = replace(summary.rows, out_of_fold=rare_rows)
    job.save(results.TASK_SCORES, TaskScores(counts, blend.weights, head_metrics, scores))
    job.save(results.EVALUATION, evaluation)
    job.save(results.HEAD_OUTPUTS, head_outputs)
    job.save(results.MEASURED_ROWS, inputs.load(results.MEASURABLE_ROWS).take(indices))


def _measured_rows(
    inputs: Inputs, summary: DataSummary, outputs: HeadOutputs
) -> tuple[Holdout[HeadOutputs], NDArray[np.int64]]:
    """The validation rows and then the held-out rare rows, with their indices among the measurable rows."""
    y = inputs.load(VALID.labels).y
    indices = np.arange(len(y))
    weights = None
    rare = inputs.load(results.RARE_OUTPUTS)
    if len(rare.indices):
        outputs = {name: np.vstack([array, rare.outputs[name]]) for name, array in outputs.items()}
        indices = np.concatenate([indices, len(y) + rare.indices])
        weights = np.concatenate([np.ones(len(y)), summary.rare_weight * rare.weights])
        y = np.concatenate([y, rare.y])
    target = inputs.load(results.VALID_GOAL).target
    return Holdout(outputs, target, y, weights, inputs.load(results.CLUSTERS)[indices]), indices


def _with_one_more_row(evaluation: Evaluation, class_rows: NDArray[np.int64]) -> NDArray[np.float64]:
    """Weights under which the last rows, those of rare classes, score as well as the final heads might.

    Out of fold, a class of n rows was learnt from n - 1. Each row teaches less than the one before, so the
    last one adds at most 1 / (n - 1) to the correct rows. Errors seldom fall by more than 1 / n.
    """
    assert evaluation.weights is not None
    weights = evaluation.weights.copy()
    rare_weights = weights[-len(class_rows) :]  # a view
    is_correct = evaluation.is_correct[-len(class_rows) :]
    may_gain = rare_weights * is_correct / np.maximum(class_rows - 1, 1)
    may_lose = rare_weights * ~is_correct * (class_rows > 1) / class_rows
    if moved := min(may_gain.sum(), may_lose.sum()):
        rare_weights += moved * (may_gain / may_gain.sum() - may_lose / may_lose.sum())
    return weights
