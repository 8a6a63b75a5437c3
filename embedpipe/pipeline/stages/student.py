"""The student of `--fast`: its token vectors, its weights, and the evidence for which rows it sends on."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.evaluation import holdout
from embedpipe.evaluation.cascade import StudentSummary, choose_share, measure_cascade
from embedpipe.evaluation.evaluation import Evaluation
from embedpipe.features.terms import Terms, TermVocabulary, in_chunks
from embedpipe.features.token_vectors import TokenVectors
from embedpipe.heads import discriminant
from embedpipe.heads.problem import Problem
from embedpipe.heads.stored import SparseAffine
from embedpipe.model.student import Student, StudentWeights
from embedpipe.pipeline import results
from embedpipe.pipeline.evidence import PredictedSplit, fit_novelty, threshold_scores
from embedpipe.pipeline.files import Inputs
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.results import CALIBRATION, NONE, TRAIN, VALID, SplitFiles
from embedpipe.trust.calibration import Calibrator
from embedpipe.trust.escalation import doubt_threshold, doubts_of
from embedpipe.trust.novelty import entropy

_MAX_NGRAMS = 50_000
_TEACHER_WEIGHT = (
    0.25  # of the full model's probabilities in what the student learns; the labels have the rest
)
_MAX_PROTOTYPES = 250  # as many as the full model has would cost more than the rest of the student


def distil(job: Job) -> None:
    """Encode each token of the vocabulary alone."""
    from embedpipe.encoder.hardware import choose_device  # these import torch
    from embedpipe.encoder.precision import load_encoder

    checkpoint = Checkpoint(job.inputs.path(results.ENCODER))
    spec = job.inputs.load(results.ENCODER_SPEC)
    encoder = load_encoder(checkpoint, spec, choose_device(job.runtime), job.findings)
    tokens = encoder.tokenize.single_tokens()
    with job.runtime.reporter.progress("Embedding the vocabulary for the student", len(tokens)) as advance:
        encoded = encoder.encode(tokens, advance)
    TokenVectors.fit(encoder.tokenize.without_limit(), encoded).save(job.out / results.TOKEN_VECTORS)


def student(job: Job, *, task: str, seed: int, calibrate: bool) -> None:
    inputs = job.inputs
    job.runtime.reporter.note(f"Fitting the student of {task}")
    rows = inputs.load(results.OUT_OF_FOLD_ROWS)
    y = inputs.load(TRAIN.labels).y
    full = _evaluation(inputs, y[rows], inputs.load(results.OUT_OF_FOLD_OUTPUTS).astype(np.float64))
    model, out_of_fold, vectors = _fit(inputs, full, seed, calibrate, job.runtime.threads)
    model.weights.save(job.out / results.STUDENT_WEIGHTS)
    job.save(results.STUDENT_CALIBRATOR, model.calibrator)

    entropies = np.full(len(y), np.nan)
    entropies[rows] = entropy(out_of_fold.outputs)
    none_rows = _predict(inputs, model, NONE)
    calibration_rows = _predict(inputs, model, CALIBRATION)
    novelty = fit_novelty(
        inputs, TRAIN, vectors[None], entropies, none_rows, calibration_rows, _MAX_PROTOTYPES
    )
    if novelty:
        job.save(results.NOVELTY_DETECTOR, novelty.detector)
        out_of_fold = replace(out_of_fold, novelty=novelty.of_training_rows(rows))
    scores = holdout.held_out_scores(out_of_fold)
    job.save(results.HELD_OUT_SCORES, threshold_scores(inputs, scores, novelty, none_rows, calibration_rows))
    doubts = doubts_of(scores.confidences, scores.novelty)
    job.save(results.DOUBTS, np.sort(doubts))
    share = choose_share(full, out_of_fold, doubts)

    measured = None
    if valid := _predict(inputs, model, VALID):
        scores = valid.scores(novelty.rank(novelty.features_of(valid)) if novelty else None)
        job.save(results.VALIDATION_SCORES, scores)
        is_escalated = doubts_of(scores.confidences, scores.novelty) > doubt_threshold(doubts, share)
        full = _evaluation(inputs, valid.evaluation.y, inputs.load(results.EVALUATION).outputs[: len(scores)])
        measured = measure_cascade(full, valid.evaluation, is_escalated)
    job.save(results.STUDENT_SUMMARY, StudentSummary(share, measured))


def _fit(
    inputs: Inputs, full: Evaluation, seed: int, calibrate: bool, threads: int
) -> tuple[Student, Evaluation, NDArray[np.float32]]:
    """The student, its out-of-fold predictions for the rows of `full`, and the training texts' vectors."""
    (texts,) = inputs.load(TRAIN.texts)
    labels = inputs.load(TRAIN.labels)
    rows = inputs.load(results.OUT_OF_FOLD_ROWS)
    folds = inputs.load(results.FOLDS)
    shape = full.target.output_shape
    token_vectors = TokenVectors.load(inputs.path(results.TOKEN_VECTORS))
    vocabulary = TermVocabulary.fit(texts, _MAX_NGRAMS)
    vectors = np.vstack([token_vectors.text_vectors(Terms.of(chunk)) for chunk in in_chunks(texts)])
    problem = Problem(
        vectors,
        [vectors.shape[1]],
        labels.y,
        shape,
        labels.weights,
        folds,
        seed,
        threads,
        vocabulary.tfidf(texts),
    )
    soft_labels = shape.as_matrix(labels.y).astype(np.float32)
    soft_labels[rows] += _TEACHER_WEIGHT * (full.outputs - soft_labels[rows])
    with threadpool_limits(1):  # so that the result does not depend on the number of threads
        fitted = discriminant.fit(problem, 0.0, soft_labels=soft_labels)
        outputs = fitted.out_of_fold(problem)[rows].astype(np.float64)

    # No fold holds out the rows of a class that is too rare. They count as errors, as for the full model.
    unfoldable = np.flatnonzero(folds[rows] < 0)
    if len(unfoldable):
        outputs[unfoldable] += 1e-9
        outputs[unfoldable, full.y[unfoldable]] = 0
        outputs[unfoldable] /= outputs[unfoldable].sum(axis=1, keepdims=True)
    calibrator = Calibrator(kind=shape.link)
    if calibrate and len(rows):
        calibrator = Calibrator.fit(shape, full.y, outputs)

    body = fitted.head.body
    assert isinstance(body, SparseAffine)
    weights = StudentWeights(
        vocabulary, body.sparse_weights(), body.weights.astype(np.float64), fitted.head.offset
    )
    return Student(token_vectors, weights, calibrator), full.with_outputs(calibrator(outputs)), vectors


def _predict(inputs: Inputs, model: Student, split: SplitFiles) -> PredictedSplit | None:
    """Return None if the task has no such rows."""
    if split.labels not in inputs or not len(labels := inputs.load(split.labels)):
        return None
    outputs, vectors = model.predict(*inputs.load(split.texts))
    return PredictedSplit(_evaluation(inputs, labels.y, outputs), vectors)


def _evaluation(inputs: Inputs, y: NDArray[np.generic], outputs: NDArray[np.float64]) -> Evaluation:
    """The student follows the full model's decision rule."""
    blend = inputs.load(results.BLEND)
    target = inputs.load(results.GOAL).target
    return Evaluation(
        target, blend.metric, blend.decision, y, outputs, target.decide(outputs, blend.decision)
    )
