"""How many rows a student must send on to the full model, and what the two then score."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation.evaluation import Evaluation
from embedpipe.evaluation.holdout import held_out_scores
from embedpipe.targets import Categorical, Metrics
from embedpipe.trust.escalation import StudentScores, doubt_threshold, doubts_of, strange_share
from embedpipe.trust.novelty import Scores

_MAX_LOSS = 0.005  # in the primary metric
_MIN_MARGIN = 0.002  # of that loss, kept in reserve for the luck of the rows that come later
# New rows are less like the training rows than held-out ones are, which hurts a student more than the full
# model. So at least 15% are sent on, even where the held-out rows would allow fewer.
_PERCENTAGES = range(99, 14, -1)
_MAX_USEFUL_SHARE = 0.5  # above it, scoring is not even twice as fast
_BLOCKS = 20  # of rows, whose losses give a standard error


@dataclass(frozen=True)
class CascadeScores:
    """What the validation rows showed."""

    escalated: float  # the share of them that was sent on
    loss: float  # in the primary metric, against the full model
    metrics: Metrics
    student_metrics: Metrics  # with no row sent on
    full_metrics: Metrics  # with every row sent on

    @property
    def choices(self) -> list[tuple[str, float, Metrics]]:
        """Each way to score, with the share of rows that it encodes and its metrics."""
        return [
            ("score", 1.0, self.full_metrics),
            ("score --fast", self.escalated, self.metrics),
            ("score --escalate 0", 0.0, self.student_metrics),
        ]


@dataclass(frozen=True)
class StudentSummary:
    escalate: float  # the share of rows that is sent on by default
    validation: CascadeScores | None

    @property
    def verdict(self) -> str:
        share = max(self.escalate, self.validation.escalated if self.validation else 0)
        if self.validation and self.validation.loss > _MAX_LOSS:
            return (
                f"--fast saves {1 - share:.0%} of the encoder's work, but lost {self.validation.loss:.3f} on "
                "the validation rows, which is more than the half point that it aims at. A higher --escalate "
                "loses less."
            )
        if share > _MAX_USEFUL_SHARE:
            return (
                f"--fast gains little here: to lose at most half a point, the student sends {share:.0%} of "
                "the rows on to the full model. A lower --escalate trades accuracy for speed."
            )
        return f"--fast saves {1 - share:.0%} of the encoder's work."


def student_scores(evaluation: Evaluation) -> StudentScores:
    assert isinstance(evaluation.target, Categorical)
    margins = evaluation.target.decision_margin(evaluation.outputs, evaluation.decision)
    return StudentScores(
        **vars(held_out_scores(evaluation)), doubts=doubts_of(margins, evaluation.known_novelty)
    )


def measure_cascade(full: Evaluation, student: Evaluation, is_escalated: NDArray[np.bool_]) -> CascadeScores:
    """Both evaluations are of the same rows."""
    cascade = _joined(full, student, is_escalated)
    return CascadeScores(
        float(is_escalated.mean()), _loss(full, cascade), cascade.metrics, student.metrics, full.metrics
    )


def choose_share(full: Evaluation, student: Evaluation, doubts: Scores) -> float:
    """The share of these held-out rows to send on, below which half a point might be lost."""
    if len(full) < _BLOCKS:
        return 1.0
    blocks = np.array_split(np.random.default_rng(0).permutation(len(full)), _BLOCKS)
    full_blocks = [full.take(rows) for rows in blocks]
    chosen = 1.0
    for share in (percentage / 100 for percentage in _PERCENTAGES):
        cascade = _joined(full, student, doubts > doubt_threshold(doubts, share))
        losses = [_loss(part, cascade.take(rows)) for part, rows in zip(full_blocks, blocks, strict=True)]
        standard_error = float(np.std(losses, ddof=1)) / _BLOCKS**0.5
        if (
            share < strange_share(doubts)
            or _loss(full, cascade) + max(2 * standard_error, _MIN_MARGIN) > _MAX_LOSS
        ):
            break
        chosen = share
    return chosen


def _joined(full: Evaluation, student: Evaluation, is_escalated: NDArray[np.bool_]) -> Evaluation:
    outputs = student.outputs.copy()
    outputs[is_escalated] = full.outputs[is_escalated]
    predictions = student.predictions.copy()
    predictions[is_escalated] = full.predictions[is_escalated]
    return replace(full, outputs=outputs, predictions=predictions)


def _loss(full: Evaluation, cascade: Evaluation) -> float:
    return full.metric.sign * ((full.score or 0) - (cascade.score or 0))
