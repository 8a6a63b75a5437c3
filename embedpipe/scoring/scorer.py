"""What `score` does with each chunk of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from embedpipe.embedding import CachedEmbedder, truncation_message
from embedpipe.errors import InputError, counted
from embedpipe.features.terms import MAX_CHARACTERS
from embedpipe.gate_results import GateResult, enforce
from embedpipe.model.base import BasePredictor
from embedpipe.model.cascade import CascadeRows
from embedpipe.model.key_words import key_words
from embedpipe.model.manifest import StoredTask
from embedpipe.reporting import Advance, Code, Reporter
from embedpipe.scoring.columns import PredictionColumns, explanation_columns
from embedpipe.scoring.options import ScoreOptions
from embedpipe.scoring.processor import ChunkProcessor, Columns, InputBatch, Values
from embedpipe.scoring.promises import CALIBRATE, Promises
from embedpipe.scoring.tally import Tally
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.extras import ExtraCells, unreadable_cells, warn_of_unreadable
from embedpipe.tables.table import FLAG, ReadOptions
from embedpipe.trust.drift import Drift, NoveltyCounts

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
    """Any number of scorers may share a predictor."""

    label = "Scoring"
    empty_row_result = "an empty prediction"

    def __init__(
        self, predictor: BasePredictor, options: ScoreOptions, reporter: Reporter, is_gated: bool = False
    ) -> None:
        """If `is_gated`, a promise that has no basis raises a `GateError`. Otherwise it gives a warning."""
        self.predictor = predictor
        self.extras = predictor.task.extras
        self._is_gated = is_gated
        self._promises = Promises(options, predictor, reporter)
        self.validation_gates = list(self._promises.validation_gates())
        if is_gated:
            enforce(self.validation_gates, {}, CALIBRATE)
        for gate in self.validation_gates:
            if not gate.holds:
                reporter.warn(Code.UNREACHABLE, f"{gate.message} {CALIBRATE}")
        margin = self._promises.sets.margin if self._promises.sets else None
        self._predictions = PredictionColumns(
            predictor.target, predictor.decision, options.top_k, margin, options.scope, self._promises.review
        )
        self._explains = options.explain
        self._neighbours = predictor.neighbours(reporter) if options.explain and options.quotes_rows else None
        self._escalated_share = options.escalated_share(predictor.task)
        self.prepares_with_blas = self._escalated_share is not None
        if self._escalated_share == 0:
            self.max_quick_rows = 500_000

    @property
    def embedders(self) -> Sequence[CachedEmbedder]:
        return list(self.predictor.embedders.values())

    @property
    def chunks_at_once(self) -> int:
        return self.predictor.chunks_at_once

    @property
    def identity(self) -> object:
        saved = self.predictor.saved
        precisions = [embedder.spec.precision for embedder in self.embedders]
        extras = [column.model_dump() for column in self.extras]
        explanation = [self._explains, bool(self._neighbours)]
        return [saved.manifest.digest, saved.name, precisions, extras, explanation, self._escalated_share]

    def fields(self) -> list[pa.Field]:
        sides = 2 if self.predictor.task.columns.is_pair else 1
        empty_row = InputBatch([[""]] * sides, [[""]] * len(self.extras))
        values = self.finish(self.prepare(empty_row), lambda rows: None)
        return [
            pa.field(name, column.type, metadata=FLAG if column.type == pa.bool_() else None)
            for name, column in self.columns(values).items()
        ]

    def prepare(self, cells: InputBatch) -> _Chunk:
        extras = ExtraCells(self.extras, cells.extras)
        return _Chunk(cells.sides, extras, self.predictor.prepare(cells.sides, extras))

    def finish(self, pending: _Chunk, advance: Advance) -> Values:
        predictor = self.predictor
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
        max_tokens = self.predictor.saved.max_tokens
        if self._escalated_share is None:
            return truncation_message(truncated_rows, rows, max_tokens)
        limits = f"the student's limit of {MAX_CHARACTERS:,} characters"
        if self._escalated_share:
            limits += f", or the encoder's of {max_tokens} tokens"
        share = f"{truncated_rows:,} of {counted(rows, 'row')}"
        return f"{share} had a text over {limits}. Such a text is truncated."

    def tally(self, cells: InputBatch, values: Values) -> Tally:
        tally = super().tally(cells, values)
        outputs, novelty = values["outputs"], values["novelty"]
        tally.counts = self._predictions.counts(outputs, novelty)
        if "escalated" in values:
            tally.counts["escalated"] = int(values["escalated"].sum())
        has_text = ~np.isnan(outputs[:, 0])
        counts = NoveltyCounts.of(novelty[has_text], outputs.argmax(axis=1)[has_text], outputs.shape[1])
        tally.novelty = [counts.rows.tolist(), counts.novel.tolist(), counts.borderline.tolist()]
        tally.unreadable = unreadable_cells(self.extras, cells.extras)
        return tally

    def counts(self, tally: Tally) -> dict[str, int]:
        """The number of rows that each flag marks, even of a table with no rows."""
        no_outputs = np.empty((0, self.predictor.target.output_shape.size))
        zeros = self._predictions.counts(no_outputs, np.empty(0))
        if self._escalated_share is not None:
            zeros["escalated"] = 0
        return zeros | tally.counts

    def conclude(self, tally: Tally, name: str, reporter: Reporter) -> None:
        super().conclude(tally, name, reporter)
        warn_of_unreadable(self.extras, tally.unreadable, name, reporter)
        for flag, state in _COUNTED_STATES.items():
            if flag in tally.counts:
                reporter.note(f"{tally.counts[flag]:,} of {counted(tally.rows, 'row')} {state}")
        drift = self._drift(tally)
        if drift and drift.is_clear:
            finding = "are unlike those that the model knows"
            if drift.is_borderline:
                finding = "that are in scope are only barely like those that the model knows"
            reporter.warn(
                Code.DRIFT,
                f"{name}: {drift.share:.0%} of the texts {finding}, where about {drift.usual_share:.0%} is "
                "usual. Its scores and probabilities may not hold here. Label a sample, and check with "
                "`embedpipe test`.",
            )
        if self._is_gated:
            enforce(self.gates(tally, name), {"rows": tally.rows, "counts": self.counts(tally)}, CALIBRATE)

    def gates(self, tally: Tally, name: str) -> list[GateResult]:
        """Whether the promises have a basis, in the validation rows and in the table with this tally."""
        if self._promises.given and (drift := self._drift(tally)):
            return [*self.validation_gates, self._promises.drift_gate(drift, name)]
        return self.validation_gates

    def _drift(self, tally: Tally) -> Drift | None:
        check = self.predictor.evidence.novelty
        if not check:
            return None
        counts = np.add(tally.novelty or 0, np.zeros((3, self.predictor.target.output_shape.size), np.int64))
        return check.drift_test(NoveltyCounts(*counts))
