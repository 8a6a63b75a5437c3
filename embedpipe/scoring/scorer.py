"""What `score` does with each chunk of a table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from embedpipe.errors import InputError, counted
from embedpipe.model.key_words import key_words
from embedpipe.model.manifest import StoredTask
from embedpipe.model.predictor import PendingRows, Predictor
from embedpipe.reporting import Advance, Code, Reporter
from embedpipe.scoring.columns import PredictionColumns, ScoreOptions, explanation_columns
from embedpipe.scoring.processor import ChunkProcessor, Columns, InputBatch, Values
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.extras import ExtraColumn, FeatureMatrix, UnreadableCells, extra_features
from embedpipe.tables.table import FLAG, ReadOptions, Table
from embedpipe.trust.novelty import FALSE_ALARM_RATE, has_drifted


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
    extras: FeatureMatrix | None
    pending: PendingRows


class Scorer(ChunkProcessor):
    """It scores one table. Any number of scorers may share a predictor."""

    label = "Scoring"
    empty_row_result = "an empty prediction"

    def __init__(
        self, predictor: Predictor, extras: Sequence[ExtraColumn], options: ScoreOptions, reporter: Reporter
    ) -> None:
        """`extras` are the model's extra columns, as they read this table."""
        self._predictor = predictor
        self._reporter = reporter
        self._predictions = PredictionColumns.for_options(options, predictor, reporter)
        self.embedders = list(predictor.embedders.values())
        self._explains = options.explain
        self._neighbours = predictor.neighbours(reporter) if options.explain else None
        self._extras = extras
        self._unreadable = UnreadableCells(extras)
        self._rows = 0
        self._novel_rows = 0
        self._rows_for_review = 0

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
        extras = extra_features(self._extras, cells.extras)
        return _Chunk(cells.sides, extras, self._predictor.prepare(cells.sides, extras))

    def finish(self, pending: _Chunk, advance: Advance) -> Values:
        predictor = self._predictor
        predicted = predictor.finish(pending.pending, (lambda rows: None) if self._explains else advance)
        is_novel = np.zeros_like(predicted.has_text)
        for encoder, detector in predictor.novelty_detectors.items():
            if encoder in predicted.vectors:
                is_novel[predicted.has_text] = detector.is_novel(predicted.vectors[encoder])
        values: Values = {
            "outputs": predicted.outputs,
            "truncated": predicted.is_truncated,
            "novel": is_novel,
        }
        if self._neighbours:
            values["nearest"], values["cosines"] = self._neighbours.find(
                predicted.vectors, predicted.has_text
            )
        if self._explains:
            words = key_words(predictor, pending.sides, pending.extras, predicted.outputs, advance)
            values["key_words"] = np.array(words, str)
        return values

    def columns(self, values: Values) -> Columns:
        columns = self._predictions.columns(values["outputs"])
        if self._explains:
            columns |= explanation_columns(values, self._neighbours.examples if self._neighbours else None)
        return columns

    def observe(self, cells: InputBatch, values: Values) -> None:
        self._unreadable.count(cells.extras)
        self._rows += int((~np.isnan(values["outputs"][:, 0])).sum())
        self._novel_rows += int(values["novel"].sum())
        if self._predictions.confidence_threshold is not None:
            self._rows_for_review += int(self._predictions.needs_review(values["outputs"]).sum())

    def finalize(self, table: Table) -> None:
        self._unreadable.warn(table.name, self._reporter)
        if self._predictions.confidence_threshold is not None:
            self._reporter.note(f"{self._rows_for_review:,} of {counted(table.rows, 'row')} need review")
        if has_drifted(self._novel_rows, self._rows):
            self._reporter.warn(
                Code.DRIFT,
                f"{table.name}: {self._novel_rows / self._rows:.0%} of the texts are unlike those of "
                f"training, where about {FALSE_ALARM_RATE:.0%} is usual. The model's scores and "
                "probabilities may not hold here. Label a sample, and check with `embedpipe test`.",
            )
