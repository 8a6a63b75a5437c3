"""What `score` does with each chunk of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from embedpipe.errors import InputError, counted
from embedpipe.features.terms import MAX_CHARACTERS
from embedpipe.gate_results import GateJson, GateResult, enforce
from embedpipe.model.base import BasePredictor
from embedpipe.model.cascade import CascadeRows
from embedpipe.model.key_words import key_words
from embedpipe.model.manifest import StoredTask
from embedpipe.reporting import Advance, Code, Reporter
from embedpipe.scoring.columns import PredictionColumns, explanation_columns
from embedpipe.scoring.options import ScoreOptions
from embedpipe.scoring.processor import ChunkProcessor, Columns, InputBatch, Values
from embedpipe.scoring.promises import CALIBRATE, Promises
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.extras import ExtraCells, ExtraColumn, UnreadableCells
from embedpipe.tables.table import FLAG, ReadOptions, Table
from embedpipe.trust.drift import NoveltyCounts

_COUNTED_STATES = {
    "escalated": "went on to the full model",
    "out_of_scope": "are out of scope",
    "needs_review": "need review",
}


def how_to_read(
    task: StoredTask, texts: TextColumns | None, options: ReadOptions, place: str
) -> tuple[TextColumns, ReadOptions]:
    """The text columns and the reading options for a file. By default they are those of training."""
    trained = TextColumns(task.columns.names, task.columns.is_pair)
    if texts and texts.is_pair != trained.is_pair:
        wanted = "pairs: name two columns with --pair" if trained.is_pair else "single texts: use --text"
        raise InputError(f"{place} reads {wanted}.")
    if task.columns.no_header and not texts:  # the model knows its columns only by position
        options = replace(options, no_header=True)
    return texts or trained, options


@dataclass(frozen=True)
class _Chunk:
    sides: list[list[str]]
    extras: ExtraCells
    pending: object


class Scorer(ChunkProcessor):
    """It scores one table. Any number of scorers may share a predictor."""

    label = "Scoring"
    empty_row_result = "an empty prediction"

    def __init__(
        self,
        predictor: BasePredictor,
        extras: Sequence[ExtraColumn],
        options: ScoreOptions,
        reporter: Reporter,
        is_gated: bool = False,
    ) -> None:
        """`extras` are the model's extra columns, as they read this table.

        If `is_gated`, a promise that has no basis raises a `GateError`. Otherwise it gives a warning.
        """
        self._predictor = predictor
        self._reporter = reporter
        self._is_gated = is_gated
        self._gates: list[GateResult] = []
        self._promises = Promises(options, predictor, reporter)
        self._check_validation()
        margin = self._promises.sets.margin if self._promises.sets else None
        self._predictions = PredictionColumns(
            predictor.target, predictor.decision, options.top_k, margin, options.scope, self._promises.review
        )
        self.embedders = list(predictor.embedders.values())
        self._explains = options.explain
        self._neighbours = predictor.neighbours(reporter) if options.explain else None
        self._extras = extras
        self._unreadable = UnreadableCells(extras)
        outputs = predictor.target.output_shape.size
        self._novelty_counts = NoveltyCounts.of(np.empty(0), np.empty(0, np.int64), outputs)
        self.counts = self._predictions.counts(np.empty((0, outputs)), np.empty(0))
        self._escalated_share = options.escalated_share(predictor.task)
        if self._escalated_share is not None:
            self.counts["escalated"] = 0
            self.prepares_with_blas = True

    def _check_validation(self) -> None:
        results = list(self._promises.validation_gates())
        if self._is_gated:
            self._enforce(results, {})
        for result in results:
            if not result.holds:
                self._reporter.warn(Code.UNREACHABLE, f"{result.message} {CALIBRATE}")

    @property
    def gates(self) -> list[GateJson]:
        """The gates that it has passed so far."""
        return [result.as_json() for result in self._gates]

    @property
    def chunks_at_once(self) -> int:
        return self._predictor.chunks_at_once

    @property
    def identity(self) -> object:
        saved = self._predictor.saved
        precisions = [embedder.spec.precision for embedder in self.embedders]
        extras = [column.model_dump() for column in self._extras]
        return [
            saved.manifest.model_dump(),
            saved.name,
            precisions,
            extras,
            self._explains,
            bool(self._neighbours),
            self._escalated_share,
        ]

    def fields(self) -> list[pa.Field]:
        task = self._predictor.task
        sides = 2 if task.columns.is_pair else 1
        empty_row = InputBatch([[""]] * sides, [[""]] * len(task.extras))
        columns = self.columns(self.finish(self.prepare(empty_row), lambda rows: None))
        return [
            pa.field(name, column.type, metadata=FLAG if column.type == pa.bool_() else None)
            for name, column in columns.items()
        ]

    def prepare(self, cells: InputBatch) -> _Chunk:
        extras = ExtraCells(self._extras, cells.extras)
        return _Chunk(cells.sides, extras, self._predictor.prepare(cells.sides, extras))

    def finish(self, pending: _Chunk, advance: Advance) -> Values:
        predictor = self._predictor
        predicted = predictor.finish(pending.pending, (lambda rows: None) if self._explains else advance)
        values: Values = {
            "outputs": predicted.outputs,
            "truncated": predicted.is_truncated,
            "novelty": predictor.novelty(predicted),
        }
        if isinstance(predicted, CascadeRows):
            values["escalated"] = predicted.is_escalated
        if self._neighbours:
            values["nearest"], values["cosines"] = self._neighbours.find(
                predicted.vectors, predicted.has_text
            )
        if self._explains:
            words = key_words(predictor, pending.sides, pending.extras, predicted.outputs, advance)
            values["key_words"] = np.array(words, str)
        return values

    def columns(self, values: Values) -> Columns:
        columns = self._predictions.columns(values["outputs"], values["novelty"])
        if self._explains:
            columns |= explanation_columns(values, self._neighbours.examples if self._neighbours else None)
        return columns

    def truncation_message(self, truncated_rows: int, rows: int) -> str:
        if self._escalated_share is None:
            return super().truncation_message(truncated_rows, rows)
        limits = [f"the student's limit of {MAX_CHARACTERS:,} characters"]
        if self.embedders:
            limits.append(f"the encoder's of {min(each.spec.tokens_read for each in self.embedders)} tokens")
        return (
            f"{truncated_rows:,} of {counted(rows, 'row')} had a text over {' or '.join(limits)}. Such "
            "a text is truncated."
        )

    def observe(self, cells: InputBatch, values: Values) -> None:
        self._unreadable.count(cells.extras)
        outputs, novelty = values["outputs"], values["novelty"]
        for name, count in self._predictions.counts(outputs, novelty).items():
            self.counts[name] += count
        if "escalated" in values:
            self.counts["escalated"] += int(values["escalated"].sum())
        has_text = ~np.isnan(outputs[:, 0])
        top_classes = outputs[has_text].argmax(axis=1)
        self._novelty_counts += NoveltyCounts.of(novelty[has_text], top_classes, outputs.shape[1])

    def finalize(self, table: Table) -> None:
        self._unreadable.warn(table.name, self._reporter)
        for name, state in _COUNTED_STATES.items():
            if name in self.counts:
                self._reporter.note(f"{self.counts[name]:,} of {counted(table.rows, 'row')} {state}")
        check = self._predictor.evidence.novelty
        if not check:
            return
        drift = check.drift_test(self._novelty_counts)
        if drift.is_clear:
            finding = "are unlike those that the model knows"
            if drift.is_borderline:
                finding = "that are in scope are only barely like those that the model knows"
            self._reporter.warn(
                Code.DRIFT,
                f"{table.name}: {drift.share:.0%} of the texts {finding}, where about "
                f"{drift.usual_share:.0%} is usual. Its scores and probabilities may not hold here. "
                "Label a sample, and check with `embedpipe test`.",
            )
        if self._is_gated and self._promises.given:
            self._enforce(
                [self._promises.drift_gate(drift, table.name)], {"rows": table.rows, "counts": self.counts}
            )

    def _enforce(self, results: Sequence[GateResult], data: GateJson) -> None:
        self._gates += results
        enforce(self._gates, data, CALIBRATE)
