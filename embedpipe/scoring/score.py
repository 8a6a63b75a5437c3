"""Scoring a file with a saved model."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from embedpipe.errors import InputError, counted
from embedpipe.model.ensemble import load_stored
from embedpipe.model.key_words import key_words
from embedpipe.model.manifest import StoredTask, read_manifest
from embedpipe.model.neighbours import Neighbours
from embedpipe.model.predictor import PendingRows, Predictor
from embedpipe.reporting import Advance, Code, Reporter
from embedpipe.runtime import Runtime
from embedpipe.scoring.columns import Asked, Columns, Predictions, explanations
from embedpipe.scoring.files import Target, open_source
from embedpipe.scoring.journal import Values
from embedpipe.scoring.stream import Streamed, Work, stream
from embedpipe.tables.documents import TextColumns, read_cells
from embedpipe.tables.table import FLAG, ReadOptions, Table
from embedpipe.trust.drift import UNUSUAL_SHARE, UsualTexts, has_drifted


def score_file(
    model: Path,
    task_name: str | None,
    file: Path,
    options: ReadOptions,
    texts: TextColumns | None,
    target: Target,
    asked: Asked,
    runtime: Runtime,
) -> Streamed:
    manifest = read_manifest(model)
    task_name = manifest.choose_task(task_name, model)
    task, place = manifest.tasks[task_name], f"The task {task_name!r} of {model}"
    asked.check(task, place)
    texts, options = how_to_read(task, texts, options, place)
    with open_source(file, options, texts, target, runtime.reporter) as source:
        extras = [source.table.find(column.name) for column in task.extras]
        predictor = Predictor(model, manifest, task_name, runtime)
        scorer, embedders = _Scorer(predictor, asked, runtime.reporter), list(predictor.embedders.values())
        precisions = [embedder.spec.precision for embedder in embedders]
        work = Work(
            label="Scoring",
            identity=[manifest.model_dump(), task_name, precisions, asked.explain],
            embedders=embedders,
            prepare=lambda sides, chunk: scorer.prepare(sides, read_cells(chunk, extras)),
            finish=scorer.finish,
            fields=scorer.fields(),
            columns=lambda values: list(scorer.columns(values).values()),
            empty_rows_get="an empty prediction",
            conclude=lambda: scorer.conclude(source.table),
        )
        return stream(source, target, work, runtime.reporter)


def how_to_read(
    task: StoredTask, texts: TextColumns | None, options: ReadOptions, place: str
) -> tuple[TextColumns, ReadOptions]:
    """The columns default to those of training."""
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
    extras: list[list[str]]
    pending: PendingRows


class _Scorer:
    def __init__(self, predictor: Predictor, asked: Asked, reporter: Reporter) -> None:
        self._predictor, self._reporter, folder = predictor, reporter, predictor.folder
        self._predictions = Predictions.plan(asked, predictor.task, folder, reporter)
        self._usual = {
            encoder: load_stored(UsualTexts.load, folder / path)
            for encoder, path in predictor.task.evidence.usual.items()
        }
        self._neighbours = Neighbours(predictor, reporter) if asked.explain else None
        self._rows = self._unusual_rows = self._rows_for_review = 0

    def prepare(self, sides: list[list[str]], extras: list[list[str]]) -> _Chunk:
        return _Chunk(sides, extras, self._predictor.prepare(sides, extras))

    def finish(self, chunk: _Chunk, advance: Advance) -> Values:
        predicted = self._predictor.finish(
            chunk.pending, (lambda rows: None) if self._neighbours else advance
        )
        values = {"outputs": predicted.outputs, "cut": predicted.cut, "unusual": np.zeros_like(predicted.cut)}
        for encoder, usual in self._usual.items():
            values["unusual"][predicted.has_text] = usual.are_unusual(predicted.vectors[encoder])
        if self._neighbours:
            values["nearest"], values["cosines"] = self._neighbours.find(predicted)
            words = key_words(self._predictor, chunk.sides, chunk.extras, predicted.outputs, advance)
            values["key_words"] = np.array(words, str)
        return values

    def fields(self) -> list[pa.Field]:
        """Those of an empty row."""
        task = self._predictor.task
        empty = self.prepare([[""]] * (1 + task.columns.is_pair), [[""]] * len(task.extras))
        columns = self._columns(self.finish(empty, lambda rows: None))
        return [
            pa.field(name, each.type, metadata=FLAG if each.type == pa.bool_() else None)
            for name, each in columns.items()
        ]

    def columns(self, values: Values) -> Columns:
        """Rows are counted here, which the chunks of an interrupted run pass too."""
        columns = self._columns(values)
        self._rows += int((~np.isnan(values["outputs"][:, 0])).sum())
        self._unusual_rows += int(values["unusual"].sum())
        self._rows_for_review += columns["needs_review"].true_count if "needs_review" in columns else 0
        return columns

    def _columns(self, values: Values) -> Columns:
        columns = self._predictions.columns(values["outputs"])
        return columns | (explanations(values, self._neighbours.examples) if self._neighbours else {})

    def conclude(self, table: Table) -> None:
        self._predictor.extras.warn(table.name, self._reporter)
        if self._predictions.least_confidence is not None:
            self._reporter.note(f"{self._rows_for_review:,} of {counted(table.rows, 'row')} need review")
        if has_drifted(self._unusual_rows, self._rows):
            self._reporter.warn(
                Code.DRIFT,
                f"{table.name}: {self._unusual_rows / self._rows:.0%} of the texts are unlike those of "
                f"training, where about {UNUSUAL_SHARE:.0%} is usual. The model's scores and probabilities "
                "may not hold here. Label a sample, and check with `embedpipe test`.",
            )
