"""Fitting a model's novelty detector, and gathering the held-out scores that set its thresholds.

The full model and its student both use this, so their scores are of the same rows in the same order.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation.evaluation import Evaluation
from embedpipe.pipeline import results
from embedpipe.pipeline.files import Inputs
from embedpipe.pipeline.results import NONE, TRAIN, SplitFiles
from embedpipe.trust.cross_fitting import EmbeddedRows, cross_fit
from embedpipe.trust.distances import MAX_PROTOTYPES
from embedpipe.trust.held_out import HeldOutScores
from embedpipe.trust.novelty import (
    FEATURES,
    MIN_REFERENCE_ROWS,
    NoveltyDetector,
    Scores,
    are_measured,
    entropy,
    row_features,
)
from embedpipe.vectors import Vectors

AnyScores = TypeVar("AnyScores", bound=HeldOutScores)


@dataclass(frozen=True)
class PredictedSplit:
    """Rows that no head was fitted on, as the final model sees them."""

    evaluation: Evaluation
    vectors: Vectors | None  # those that the detector reads

    def with_novelty(self, novelty: "FittedNovelty | None") -> Evaluation:
        return replace(self.evaluation, novelty=novelty.rank(novelty.features_of(self)) if novelty else None)


@dataclass(frozen=True)
class FittedNovelty:
    """A detector, and the out-of-fold novelty of the rows that it learnt from."""

    detector: NoveltyDetector
    training_features: Scores  # NaN for a row that was not held out
    none_features: Scores

    def rank(self, features: Scores) -> Scores:
        return np.where(are_measured(features), self.detector.rank(features), 0)

    def of_training_rows(self, rows: NDArray[np.int64]) -> Scores:
        return self.rank(self.training_features[rows])

    def features_of(self, rows: PredictedSplit) -> Scores:
        assert rows.vectors is not None
        return self.detector.features(rows.vectors, rows.evaluation.outputs)


def fit_novelty(
    inputs: Inputs,
    split: SplitFiles,
    vectors: Vectors,
    out_of_fold: Evaluation,
    none_rows: PredictedSplit | None,
    calibration_rows: PredictedSplit | None,
    max_prototypes: int = MAX_PROTOTYPES,
) -> FittedNovelty | None:
    """Return None if there are too few texts, or too few held-out rows.

    `vectors` are those of `split`: the training rows, or only the tuning rows among them.
    """
    entropies = np.full(len(inputs.load(TRAIN.labels)), np.nan)
    entropies[inputs.load(results.OUT_OF_FOLD_ROWS)] = entropy(out_of_fold.outputs)
    rows, training_rows = _embedded_training_rows(inputs, split, vectors)
    wanted = np.flatnonzero(~np.isnan(entropies[training_rows]))
    fitted = cross_fit(rows, wanted, _embedded_none_rows(inputs, rows, none_rows), max_prototypes)
    if not fitted:
        return None

    features = np.full((len(entropies), len(FEATURES)), np.nan)
    features[training_rows[wanted]] = row_features(fitted.distances, entropies[training_rows[wanted]])
    # A text that is repeated many times must not decide what is ordinary.
    ordinary = features[training_rows[rows.distinct]]
    ordinary = ordinary[are_measured(ordinary)]
    if len(ordinary) < MIN_REFERENCE_ROWS:
        return None
    target = inputs.load(results.GOAL).target
    detector = NoveltyDetector.fit(
        fitted.model, ordinary, len(target.classes) if target.one_class_per_row else 0
    )
    none_entropies = entropy(none_rows.evaluation.outputs) if none_rows else np.empty(0)
    novelty = FittedNovelty(detector, features, row_features(fitted.none_distances, none_entropies))
    return _with_calibrated_scope(novelty, calibration_rows) if calibration_rows else novelty


def _embedded_training_rows(
    inputs: Inputs, split: SplitFiles, vectors: Vectors
) -> tuple[EmbeddedRows, NDArray[np.int64]]:
    """The rows that have vectors, and their indices among the training rows."""
    labels = inputs.load(TRAIN.labels)
    folds = inputs.load(TRAIN.novelty_folds)
    indices = np.arange(len(folds))  # any rows after these are model-written
    if split is not TRAIN:
        indices = np.flatnonzero(labels.is_tuning[indices])
    # The label of a pair is about the relation of its texts, and says nothing of where each one lies.
    has_classes = inputs.load(results.GOAL).target.one_class_per_row and len(vectors) == 1
    classes = labels.y[indices] if has_classes else np.zeros(len(indices), np.int64)
    return EmbeddedRows(vectors, classes, folds[indices], inputs.load(split.distinct)), indices


def _embedded_none_rows(
    inputs: Inputs, training: EmbeddedRows, none_rows: PredictedSplit | None
) -> EmbeddedRows:
    if not none_rows:
        nothing = np.empty(0, np.int64)
        return EmbeddedRows(training.vectors[:, :0], nothing, nothing, nothing)
    assert none_rows.vectors is not None
    folds = inputs.load(NONE.novelty_folds)
    return EmbeddedRows(none_rows.vectors, np.zeros_like(folds), folds, inputs.load(NONE.distinct))


def _with_calibrated_scope(novelty: FittedNovelty, rows: PredictedSplit) -> FittedNovelty:
    """The calibration rows that have a known class become the ordinary ones, if there are enough."""
    ordinary = novelty.features_of(rows)[rows.evaluation.is_in_scope]
    if len(ordinary) < MIN_REFERENCE_ROWS:
        return novelty
    return replace(novelty, detector=novelty.detector.with_reference(ordinary))


def threshold_scores(
    inputs: Inputs,
    scores_of: Callable[[Evaluation], AnyScores],
    out_of_fold: Evaluation,
    novelty: FittedNovelty | None,
    none_rows: PredictedSplit | None,
    calibration_rows: PredictedSplit | None,
) -> AnyScores:
    """The scores of the rows that set the thresholds: the calibration rows, if there are any.

    Otherwise, the held-out training rows, and as many none rows as the file's share implies.
    """
    if calibration_rows:
        return scores_of(calibration_rows.with_novelty(novelty))
    if novelty:
        rows = inputs.load(results.OUT_OF_FOLD_ROWS)
        out_of_fold = replace(out_of_fold, novelty=novelty.of_training_rows(rows))
    if not (none_rows and len(out_of_fold)):
        return scores_of(out_of_fold)
    evaluation = none_rows.evaluation
    if novelty:
        evaluation = replace(evaluation, novelty=novelty.rank(novelty.none_features))
    count = round(len(out_of_fold) * inputs.load(results.SUMMARY).none_ratio)
    sample = np.random.default_rng(0).permutation(inputs.load(results.REPRESENTATIVE_NONE_ROWS))[:count]
    return scores_of(out_of_fold).concat(scores_of(evaluation.take(sample)))
