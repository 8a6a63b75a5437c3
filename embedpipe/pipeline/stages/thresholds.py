"""The evidence behind --scope, --coverage and --target-accuracy: a novelty detector, and held-out scores."""

from dataclasses import replace

import numpy as np

from embedpipe.evaluation import holdout
from embedpipe.evaluation.evaluation import Evaluation
from embedpipe.evaluation.holdout import Holdout
from embedpipe.features.blocks import encoders_of
from embedpipe.features.lexicon import Lexicon
from embedpipe.pipeline import results
from embedpipe.pipeline.evidence import FittedNovelty, PredictedSplit, fit_novelty, threshold_scores
from embedpipe.pipeline.files import Inputs
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.results import CALIBRATION, HEAD, LEXICON, NONE, TRAIN, TUNING, VALID, SplitFiles
from embedpipe.trust.novelty import Scores


def thresholds(job: Job, *, checks_validation: bool) -> None:
    inputs = job.inputs
    # Scoring runs these encoders anyway. One of them is enough, and one that embedded every row is best.
    encoders = encoders_of(inputs.load(results.BLEND).pruned().all_blocks)
    encoder = max(encoders, key=lambda name: TRAIN.vectors.within(name) in inputs, default="")
    none_rows = _predict(inputs, NONE, encoder)
    calibration_rows = _predict(inputs, CALIBRATION, encoder)
    out_of_fold = inputs.load(results.OUT_OF_FOLD)
    novelty = None
    if encoder:
        split = TRAIN if TRAIN.vectors.within(encoder) in inputs else TUNING
        vectors = inputs.load(split.vectors.within(encoder))
        novelty = fit_novelty(inputs, split, vectors, out_of_fold, none_rows, calibration_rows)
    if novelty:
        job.save(results.NOVELTY_DETECTOR, novelty.detector)
        job.save(results.NOVELTY_ENCODER, encoder)
    scores = threshold_scores(
        inputs, holdout.held_out_scores, out_of_fold, novelty, none_rows, calibration_rows
    )
    job.save(results.HELD_OUT_SCORES, scores)

    if results.EVALUATION in inputs:
        evaluation = inputs.load(results.EVALUATION)
        valid_rows = len(inputs.load(VALID.labels))
        if novelty:
            evaluation = replace(
                evaluation, novelty=_measured_novelty(inputs, novelty, encoder, evaluation, valid_rows)
            )
        job.save(results.EVALUATION, evaluation)
        if checks_validation and valid_rows:
            job.save(
                results.VALIDATION_SCORES, holdout.held_out_scores(evaluation.take(np.arange(valid_rows)))
            )


def _predict(inputs: Inputs, split: SplitFiles, encoder: str) -> PredictedSplit | None:
    """Return None if the task has no such rows."""
    if split.labels not in inputs or not len(labels := inputs.load(split.labels)):
        return None
    sources = dict(split.load_sources(inputs))
    if LEXICON in inputs.paths:
        sources |= Lexicon.load(inputs.path(LEXICON)).blocks(inputs.load(split.texts))
    blend = inputs.load(results.BLEND).pruned()
    ensemble = blend.ensemble(lambda name: inputs.path(HEAD.within(name)))
    rows = Holdout(ensemble.head_outputs(sources), inputs.load(results.GOAL).target, labels.y)
    return PredictedSplit(holdout.evaluate(blend, rows), sources.get(encoder))


def _measured_novelty(
    inputs: Inputs, novelty: FittedNovelty, encoder: str, evaluation: Evaluation, valid_rows: int
) -> Scores:
    """The novelty of the validation rows, and then of the rare classes' rows that the evaluation counts."""
    vectors = inputs.load(VALID.vectors.within(encoder))
    rare_rows = inputs.load(results.HELD_OUT_ROWS).rare[inputs.load(results.RARE_OUTPUTS).indices]
    valid = novelty.detector.novelty(vectors, evaluation.outputs[:valid_rows])
    return np.concatenate([valid, novelty.of_training_rows(rare_rows)])
