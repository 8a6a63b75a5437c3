"""The scores of an evaluation, beside those of a baseline that ignores the text."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from embedpipe.evaluation.comparison import Comparison
from embedpipe.evaluation.evaluation import Evaluation, Intervals
from embedpipe.targets import Categorical, Metrics

_CALIBRATION_BINS = 15


@dataclass(frozen=True)
class Baseline:
    """The best constant prediction."""

    prediction: str  # in words
    metrics: Metrics
    intervals: Intervals


@dataclass(frozen=True)
class Unbeaten:
    """A trivial model that the real one does not clearly beat."""

    description: str
    comparison: Comparison


@dataclass(frozen=True)
class ClassScores:
    label: str
    precision: float | None  # undefined for a class that is never predicted
    recall: float | None  # undefined for a class that has no rows
    f1: float | None
    rows: int


@dataclass(frozen=True)
class Reliability:
    """Predicted probabilities against observed frequencies, in the bins of equal width that are not empty."""

    predicted: list[float]
    observed: list[float]
    counts: list[float]
    error: float  # the expected calibration error


@dataclass(frozen=True)
class Scores:
    rows: int
    metrics: Metrics
    intervals: Intervals
    baseline: Baseline
    unbeaten: Unbeaten | None
    per_class: list[ClassScores]
    reliability: Reliability | None  # None for a model without probabilities


def summarise(evaluation: Evaluation, prior: Sequence[float]) -> Scores:
    """`prior` is what `Target.prior` gives for the training labels."""
    target = evaluation.target
    constant = best_constant(evaluation, prior)
    baseline = Baseline(
        target.describe_prediction(constant.predictions[0]), constant.metrics, constant.intervals
    )
    has_classes = isinstance(target, Categorical)
    return Scores(
        rows=len(evaluation),
        metrics=evaluation.metrics,
        intervals=evaluation.intervals,
        baseline=baseline,
        unbeaten=_unbeaten(evaluation, constant, baseline.prediction),
        per_class=class_scores(evaluation) if has_classes else [],
        reliability=reliability(evaluation) if has_classes else None,
    )


def best_constant(evaluation: Evaluation, prior: Sequence[float]) -> Evaluation:
    """The best one on these rows, whose most common class need not be that of the training set."""
    rows = len(evaluation)
    candidates = evaluation.target.baselines(
        evaluation.metric, evaluation.y, evaluation.weights, np.array(prior)
    )
    constants = (
        replace(
            evaluation,
            outputs=np.broadcast_to(outputs, (rows, len(outputs))),
            predictions=np.repeat([prediction], rows, axis=0),
            optimistic_weights=None,
        )
        for outputs, prediction in candidates
    )
    return max(constants, key=lambda constant: evaluation.metric.sign * (constant.score or 0))


def _unbeaten(evaluation: Evaluation, constant: Evaluation, prediction: str) -> Unbeaten | None:
    trivial_models = {f"always predicting {prediction}": constant}
    if evaluation.metric.rewards_guessing:
        shuffled = evaluation.take(np.random.default_rng(0).permutation(len(evaluation)))
        trivial_models["its own predictions in a random order"] = evaluation.with_outputs(shuffled.outputs)
    for description, trivial in trivial_models.items():
        comparison = evaluation.compare(trivial)
        if not comparison.is_significant_gain:
            return Unbeaten(description, comparison)
    return None


def class_scores(evaluation: Evaluation) -> list[ClassScores]:
    target = evaluation.target
    assert isinstance(target, Categorical)
    correct, actual, predicted = target.class_totals(evaluation.y, evaluation.predictions, evaluation.weights)
    return [
        ClassScores(
            label=label,
            precision=_ratio(correct[index], predicted[index]),
            recall=_ratio(correct[index], actual[index]),
            f1=_ratio(2 * correct[index], actual[index] + predicted[index]),
            rows=rows,
        )
        for index, (label, rows) in enumerate(
            zip(target.classes, target.class_counts(evaluation.y), strict=True)
        )
    ]


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole else None


def reliability(evaluation: Evaluation) -> Reliability:
    target = evaluation.target
    assert isinstance(target, Categorical)
    probabilities, came_true, weights = target.forecasts(evaluation.y, evaluation.outputs, evaluation.weights)
    if weights is None:
        weights = np.ones(len(probabilities))
    bins = np.minimum(probabilities * _CALIBRATION_BINS, _CALIBRATION_BINS - 1).astype(np.int64)
    counts = np.bincount(bins, weights)
    is_used = counts > 0
    predicted = np.bincount(bins, probabilities * weights)[is_used] / counts[is_used]
    observed = np.bincount(bins, came_true * weights)[is_used] / counts[is_used]
    error = float(np.average(np.abs(predicted - observed), weights=counts[is_used]))
    return Reliability(predicted.tolist(), observed.tolist(), counts[is_used].tolist(), error)
