"""Where a model errs, and whether the promises of `--coverage` and `--target-accuracy` hold."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation.comparison import Interval
from embedpipe.evaluation.evaluation import Evaluation
from embedpipe.evaluation.quoted_rows import QuotedRow, QuotedRows
from embedpipe.targets import Categorical
from embedpipe.trust.held_out import HeldOutScores
from embedpipe.trust.proportions import wilson_interval

_TARGET_ACCURACIES = 0.7, 0.8, 0.9, 0.95, 0.99
_COVERAGES = 0.8, 0.9, 0.95
_WORST_ERRORS = 10
_MAX_RESIDUALS = 1500  # in the chart


@dataclass(frozen=True)
class Outcome:
    """The share of rows on which a promise held, against the level that was promised."""

    level: float
    rows: int
    achieved: float
    interval: Interval

    @property
    def is_missed(self) -> bool:
        return round(self.achieved, 3) < self.level

    @property
    def is_clearly_missed(self) -> bool:
        return self.interval[1] < self.level


@dataclass(frozen=True)
class Coverage:
    outcome: Outcome
    mean_size: float  # of a prediction set, or half the width of an interval


@dataclass(frozen=True)
class TargetAccuracy:
    level: float
    is_reachable: bool  # the model has a confidence threshold for it
    automated_share: float = 0.0
    outcome: Outcome | None = None  # None if no row was automated


@dataclass(frozen=True)
class Automation:
    """The accuracy of the most confident rows, as their share grows."""

    shares: list[float]
    accuracies: list[float]
    targets: list[TargetAccuracy]


@dataclass(frozen=True)
class Confusion:
    actual: int
    predicted: int
    rows: int


@dataclass(frozen=True)
class Residuals:
    predictions: list[float]  # of a sample of the rows
    errors: list[float]
    median: float  # of the absolute errors of all rows
    ninetieth_percentile: float


@dataclass(frozen=True)
class Mistake:
    row: QuotedRow
    prediction: str
    confidence: float | None


@dataclass(frozen=True)
class Diagnosis:
    coverages: list[Coverage]
    worst_mistakes: list[Mistake]
    # A model with classes has the first two of these, and any other the last.
    automation: Automation | None = None
    confusions: list[Confusion] = field(default_factory=list)  # the most common first
    residuals: Residuals | None = None


def diagnose(evaluation: Evaluation, held_out: HeldOutScores, rows: QuotedRows) -> Diagnosis:
    """`held_out` sets the model's thresholds, and `rows` are those of the evaluation."""
    target = evaluation.target
    coverages = [
        _coverage(evaluation, held_out, level) for level in _COVERAGES if level <= held_out.max_coverage
    ]
    if not isinstance(target, Categorical):
        return Diagnosis(coverages, _worst_mistakes(evaluation, rows, None), residuals=_residuals(evaluation))
    confidences = target.confidence(evaluation.outputs, evaluation.decision)
    actual, predicted, counts = target.confusions(evaluation.y, evaluation.predictions)
    confusions = [
        Confusion(int(actual[index]), int(predicted[index]), int(counts[index]))
        for index in np.argsort(-counts, kind="stable")
    ]
    mistakes = _worst_mistakes(evaluation, rows, confidences)
    return Diagnosis(coverages, mistakes, _automation(evaluation, confidences, held_out), confusions)


def _outcome(evaluation: Evaluation, has_held: NDArray[np.bool_], level: float) -> Outcome:
    achieved = evaluation.mean(has_held)
    return Outcome(level, len(evaluation), achieved, wilson_interval(achieved, evaluation.effective_rows))


def _coverage(evaluation: Evaluation, held_out: HeldOutScores, level: float) -> Coverage:
    margin = held_out.margin(level)
    sizes = evaluation.target.set_sizes(evaluation.outputs, evaluation.predictions, margin)
    return Coverage(_outcome(evaluation, evaluation.nonconformity <= margin, level), evaluation.mean(sizes))


def _automation(
    evaluation: Evaluation, confidences: NDArray[np.float64], held_out: HeldOutScores
) -> Automation:
    order = np.argsort(-confidences, kind="stable")
    weights = np.ones(len(order)) if evaluation.weights is None else evaluation.weights[order]
    ends = np.unique(np.ceil(np.linspace(0.02, 1, 99) * len(order)).astype(np.int64)) - 1
    correct = np.cumsum(evaluation.is_correct[order] * weights)[ends]
    totals = np.cumsum(weights)[ends]
    targets = [_target_accuracy(evaluation, confidences, held_out, level) for level in _TARGET_ACCURACIES]
    return Automation((totals / totals[-1]).tolist(), (correct / totals).tolist(), targets)


def _target_accuracy(
    evaluation: Evaluation, confidences: NDArray[np.float64], held_out: HeldOutScores, level: float
) -> TargetAccuracy:
    threshold = held_out.confidence_threshold(level)
    is_automated = confidences >= threshold
    if not is_automated.any():
        return TargetAccuracy(level, is_reachable=math.isfinite(threshold))
    automated = evaluation.take(is_automated)
    outcome = _outcome(automated, automated.is_correct, level)
    return TargetAccuracy(level, True, evaluation.mean(is_automated), outcome)


def _residuals(evaluation: Evaluation) -> Residuals:
    errors = evaluation.y - evaluation.predictions
    sample = np.random.default_rng(0).permutation(len(errors))[:_MAX_RESIDUALS]
    median, ninetieth = np.quantile(np.abs(errors), [0.5, 0.9]).tolist()
    return Residuals(evaluation.predictions[sample].tolist(), errors[sample].tolist(), median, ninetieth)


def _worst_mistakes(
    evaluation: Evaluation, rows: QuotedRows, confidences: NDArray[np.float64] | None
) -> list[Mistake]:
    target = evaluation.target
    sizes = target.error_sizes(evaluation.y, evaluation.outputs, evaluation.decision)
    wrong = np.flatnonzero(~evaluation.is_correct)
    worst = wrong[np.argsort(-sizes[wrong], kind="stable")[:_WORST_ERRORS]]
    predictions = target.decode(evaluation.predictions[worst], digits=4)
    return [
        Mistake(rows[index], prediction, None if confidences is None else float(confidences[index]))
        for index, prediction in zip(worst, predictions, strict=True)
    ]
