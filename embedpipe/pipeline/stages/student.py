"""The student of `--fast`: its token vectors, its weights, and the evidence for which rows it sends on."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import threadpool_limits

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.evaluation.cascade import StudentSummary, choose_share, measure_cascade, student_scores
from embedpipe.evaluation.evaluation import Evaluation
from embedpipe.features.terms import Terms, TermVocabulary, in_chunks
from embedpipe.features.token_vectors import TokenVectors
from embedpipe.heads import discriminant
from embedpipe.heads.link import Link
from embedpipe.heads.problem import Problem
from embedpipe.heads.stored import SparseAffine
from embedpipe.model.student import Student, StudentWeights, probabilities
from embedpipe.pipeline import results
from embedpipe.pipeline.evidence import PredictedSplit, fit_novelty, threshold_scores
from embedpipe.pipeline.files import Inputs
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.results import CALIBRATION, NONE, TRAIN, VALID, SplitFiles
from embedpipe.trust.calibration import Calibrator
from embedpipe.trust.escalation import doubt_threshold

_EMBEDDING_WEIGHTS = "word_embeddings.weight", "tok_embeddings.weight"
_TINY = 1e-30  # keeps a logarithm finite
_HYPERPARAMETERS = discriminant.Hyperparameters(shrinkage=1, ngram_scale=6, ngram_rate=2, epochs=10)
_MAX_NGRAMS = 50_000
# The share of the full model's probabilities in what the student learns. The labels have the rest.
_TEACHER_WEIGHT = 0.25
_MAX_PROTOTYPES = 250  # as many as the full model has would cost more than the rest of the student


def distil(job: Job) -> None:
    """Encode each token of the vocabulary alone."""
    from embedpipe.encoder.hardware import choose_device  # these import torch
    from embedpipe.encoder.precision import load_encoder
    from embedpipe.encoder.weights import read_transformer

    checkpoint = Checkpoint(job.inputs.path(results.ENCODER))
    spec = job.inputs.load(results.ENCODER_SPEC)
    encoder = load_encoder(checkpoint, spec, choose_device(job.runtime), job.findings)
    tokens = encoder.tokenize.single_tokens()
    with job.runtime.reporter.progress("Embedding the vocabulary for the student", len(tokens)) as advance:
        views = [encoder.encode(tokens, advance)]
    # The first layer's embeddings keep apart words that the last layer has drawn together.
    for name, weight in read_transformer(checkpoint).items():
        if name.endswith(_EMBEDDING_WEIGHTS) and len(weight) >= len(tokens):
            views.append(weight[: len(tokens)].numpy())
            break
    TokenVectors.fit(encoder.tokenize.without_limit(), views).save(job.out / results.TOKEN_VECTORS)


def student(job: Job, *, task: str, seed: int, calibrate: bool) -> None:
    inputs = job.inputs
    job.runtime.reporter.note(f"Fitting the student of {task}")
    full = inputs.load(results.OUT_OF_FOLD)
    model, out_of_fold, vectors = _fit(inputs, full, seed, calibrate, job.runtime.threads)
    model.weights.save(job.out / results.STUDENT_WEIGHTS)

    none_rows, calibration_rows, valid = (
        _predict(inputs, model, full, split) for split in (NONE, CALIBRATION, VALID)
    )
    novelty = fit_novelty(
        inputs, TRAIN, vectors[None], out_of_fold, none_rows, calibration_rows, _MAX_PROTOTYPES
    )
    if novelty:
        job.save(results.NOVELTY_DETECTOR, novelty.detector)
    held_out = threshold_scores(inputs, student_scores, out_of_fold, novelty, none_rows, calibration_rows)
    job.save(results.STUDENT_HELD_OUT, held_out)
    doubts = threshold_scores(inputs, student_scores, out_of_fold, novelty, None, None).doubts
    job.save(results.DOUBTS, np.sort(doubts))
    share = choose_share(full, out_of_fold, doubts)

    measured = None
    if valid:
        scores = student_scores(valid.with_novelty(novelty))
        job.save(results.STUDENT_VALIDATION, scores)
        full_valid = valid.evaluation.with_outputs(inputs.load(results.EVALUATION).outputs[: len(scores)])
        measured = measure_cascade(
            full_valid, valid.evaluation, scores.doubts > doubt_threshold(doubts, share)
        )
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
        fitted = discriminant.fit(problem, 0.0, soft_labels=soft_labels, settings=_HYPERPARAMETERS)
        outputs = fitted.out_of_fold(problem)[rows].astype(np.float64)

    # No fold holds out the rows of a class that is too rare. They count as errors, as for the full model.
    unfoldable = np.flatnonzero(folds[rows] < 0)
    if len(unfoldable):
        outputs[unfoldable] += 1e-9
        outputs[unfoldable, full.y[unfoldable]] = 0
        outputs[unfoldable] /= outputs[unfoldable].sum(axis=1, keepdims=True)
    temperature = Calibrator.fit(shape, full.y, outputs).temperature if calibrate else 1.0
    out_of_fold = full.with_outputs(probabilities(shape.link, _scores_of(outputs, shape.link) / temperature))

    body = fitted.head.body
    assert isinstance(body, SparseAffine)
    weights = StudentWeights(
        vocabulary=vocabulary,
        of_terms=body.sparse_weights() * np.float32(1 / temperature),
        of_vectors=(body.weights / temperature).astype(np.float32),
        offset=(fitted.head.offset / temperature).astype(np.float32),
    )
    return Student(token_vectors, weights, shape.link), out_of_fold, vectors


def _scores_of(outputs: NDArray[np.float64], link: Link) -> NDArray[np.float64]:
    """The scores from which the link gives these probabilities."""
    scores = np.log(np.maximum(outputs, _TINY))
    return scores - np.log(np.maximum(1 - outputs, _TINY)) if link == "sigmoid" else scores


def _predict(inputs: Inputs, model: Student, full: Evaluation, split: SplitFiles) -> PredictedSplit | None:
    """Return None if the task has no such rows. The student follows the decision rule of `full`."""
    if split.labels not in inputs or not len(labels := inputs.load(split.labels)):
        return None
    outputs, vectors = model.predict(*inputs.load(split.texts))
    return PredictedSplit(replace(full, y=labels.y).with_outputs(outputs), vectors)
