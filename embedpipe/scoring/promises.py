"""The levels that a user asks for, the rules that deliver them, and the gates that check their basis."""

import math
from collections.abc import Iterator

from embedpipe.errors import InputError, counted
from embedpipe.gate_results import GateResult
from embedpipe.model.base import BasePredictor
from embedpipe.reporting import Code, Reporter
from embedpipe.scoring.options import ScoreOptions
from embedpipe.targets import Categorical
from embedpipe.trust.drift import Drift
from embedpipe.trust.held_out import HeldOutScores, ReviewRule, SetRule, rows_needed, rows_needed_for_accuracy
from embedpipe.trust.outcomes import Outcome

CALIBRATE = (
    "Label a random sample of a few hundred rows of such traffic, with a label such as 'other' for those "
    "that fit no class, and train again with --calibrate-on."
)


class Promises:
    """The rules for --coverage, --target-accuracy and --scope. It warns of a level that is out of reach."""

    def __init__(self, options: ScoreOptions, predictor: BasePredictor, reporter: Reporter) -> None:
        self._options = options
        self._evidence = predictor.evidence
        self._folder = predictor.saved.folder
        self._row = (
            "calibration row" if predictor.task.evidence.calibration_hashes else "held-out training row"
        )
        self._has_classes = isinstance(predictor.target, Categorical)
        self._reporter = reporter
        self.sets = self._set_rule(options.coverage) if options.coverage else None
        self.review = self._review_rule(options.target_accuracy) if options.target_accuracy else None
        if options.scope:
            self._check_scope(options.scope)
        if self.given and not self._evidence.novelty:
            reporter.warn(
                Code.UNREACHABLE,
                f"{self._folder} had too few rows to learn which texts are out of scope, so it cannot check "
                f"that {' and '.join(self.given)} will hold on these. Train it on more rows.",
            )

    @property
    def given(self) -> list[str]:
        """The options that promise something. One that marks every row, or lists every label, does not."""
        options = []
        if self.review and self.review.is_reachable:
            options.append(f"--target-accuracy {self._options.target_accuracy:g}")
        if self.sets and math.isfinite(self.sets.margin):
            options.append(f"--coverage {self._options.coverage:g}")
        return options

    def validation_gates(self) -> Iterator[GateResult]:
        """Whether each promise held on the model's validation rows."""
        rows = self._evidence.validation
        accuracy, coverage = self._options.target_accuracy, self._options.coverage
        if rows and self.review and accuracy:
            is_automated = self.review.is_automated(rows.confidences, rows.novelty)
            if outcome := Outcome.of(rows.is_correct[is_automated], accuracy):
                found = f"of the {counted(outcome.rows, 'validation row')} that it would automate were right"
                yield self._validation_gate("target_accuracy", "--target-accuracy", outcome, found)
        if rows and self.sets and coverage and math.isfinite(self.sets.margin):
            nonconformity = rows.nonconformity[self.sets.is_counted(rows.nonconformity)]
            if outcome := Outcome.of(self.sets.is_covered(nonconformity), coverage):
                found = f"of its {counted(outcome.rows, 'validation row')} were covered"
                yield self._validation_gate("coverage", "--coverage", outcome, found)

    def drift_gate(self, drift: Drift, file: str) -> GateResult:
        message = (
            f"{' and '.join(self.given)} cannot be promised for {file}, because it has drifted from the rows "
            f"that set the thresholds of {self._folder}."
        )
        figures = {"share": drift.share, "usual_share": drift.usual_share}
        return GateResult("drift", not drift.is_clear, message, figures)

    def _validation_gate(self, gate: str, option: str, outcome: Outcome, found: str) -> GateResult:
        message = (
            f"{option} {outcome.level:g} cannot be promised with {self._folder}: only {outcome.achieved:.1%} "
            f"{found}."
        )
        figures = {
            "level": outcome.level,
            "score": outcome.achieved,
            "interval": outcome.interval,
            "rows": outcome.rows,
        }
        return GateResult(gate, not outcome.is_broken, message, figures)

    @property
    def _held_out(self) -> HeldOutScores:
        assert self._evidence.held_out is not None  # `ScoreOptions.check` has refused a model without them
        return self._evidence.held_out

    def _set_rule(self, coverage: float) -> SetRule:
        scores = self._held_out
        rule = scores.set_rule(coverage)
        rows = int(scores.is_in_scope.sum())
        if math.isinf(rule.margin):
            max_coverage = math.floor(1000 * rows / (rows + 1)) / 1000
            which = "" if rows == len(scores) else " with a label that it can predict"
            cause = (
                f"{self._folder} has {counted(rows, self._row)}{which}, which can support a coverage of "
                f"at most {max_coverage:g}. A coverage of {coverage:g} needs {rows_needed(coverage):,} rows. "
                "Ask for less, or add rows."
            )
            if not self._has_classes:  # an infinite interval is of no use
                raise InputError(cause)
            self._reporter.warn(Code.UNREACHABLE, f"Every prediction set contains every label. {cause}")
        elif not (rule.counts_out_of_scope or self._has_classes):
            self._reporter.warn(
                Code.UNREACHABLE,
                f"{1 - rows / len(scores):.0%} of the {counted(len(scores), self._row)} of {self._folder} "
                f"have a label of 0 or less, but its intervals are positive. The coverage of {coverage:g} "
                "holds only for positive labels. Train it with some of those rows.",
            )
        elif not rule.counts_out_of_scope:
            self._reporter.warn(
                Code.UNREACHABLE,
                f"{1 - rows / len(scores):.0%} of the {counted(len(scores), self._row)} of {self._folder} "
                f"are out of scope, and no set can contain their label. The coverage of {coverage:g} holds "
                "only for rows that belong to a class.",
            )
        return rule

    def _review_rule(self, accuracy: float) -> ReviewRule:
        scores = self._held_out
        rule = scores.review_rule(accuracy, self._options.scope)
        if not rule.is_reachable:
            needed = rows_needed_for_accuracy(accuracy)
            rows = counted(len(scores), self._row)
            if len(scores) < needed:
                cause = f"It needs at least {needed:,} rows, and {self._folder} has {rows}."
            else:
                cause = (
                    f"Not even the most confident of the {rows} of {self._folder} reached it. At least "
                    f"{needed:,} of them must."
                )
            self._reporter.warn(
                Code.UNREACHABLE,
                f"An accuracy of {accuracy:g} cannot be reached, so every row needs review. {cause} Ask for "
                "less, or add rows.",
            )
        return rule

    def _check_scope(self, scope: float) -> None:
        assert self._evidence.novelty is not None
        rows = self._evidence.novelty.ordinary_rows
        if rows < rows_needed(scope):
            self._reporter.warn(
                Code.UNREACHABLE,
                f"--scope {scope:g} needs at least {rows_needed(scope):,} held-out rows with a known class, "
                f"and {self._folder} has {rows:,}. About {1 / (rows + 1):.1%} of ordinary rows will count as "
                "out of scope. Ask for less, or add rows.",
            )
