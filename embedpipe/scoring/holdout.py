"""Evaluating saved models on labelled rows that none of them trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.config.section import as_list
from embedpipe.errors import InputError, listing
from embedpipe.evaluation.evaluation import Evaluation
from embedpipe.evaluation.holdout import Holdout, evaluate
from embedpipe.model import PIPELINE
from embedpipe.model.base import BasePredictor
from embedpipe.model.manifest import SavedTask
from embedpipe.model.predictor import Predictor
from embedpipe.model.upgrades import recover_row_hashes
from embedpipe.reporting import Code, Reporter
from embedpipe.runtime import Runtime
from embedpipe.s3 import Location
from embedpipe.scoring.scorer import how_to_read
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.folder import in_memory
from embedpipe.tables.labelled import LabelledRows, read_labelled, with_texts
from embedpipe.tables.labels import label_key
from embedpipe.tables.none_rows import without_spare_none_label
from embedpipe.tables.picks import LABEL, PICKED, SUGGESTION, random_rows
from embedpipe.tables.reading import open_table, rereadable_file
from embedpipe.tables.repeats import is_mostly_among, load_hashes, row_hashes
from embedpipe.tables.table import Conventions, ReadOptions
from embedpipe.targets import Metric, Target


@dataclass(frozen=True)
class Candidate(SavedTask):
    """A saved task that is to be evaluated."""

    @classmethod
    def open(cls, folder: Path, name: str | None) -> Self:
        candidate = super().open(folder, name)
        candidate.manifest.verify(folder)  # its row hashes are read before it is loaded
        return candidate

    def has_seen(self, rows: LabelledRows, reporter: Reporter) -> NDArray[np.bool_]:
        """Which of these rows it was trained on."""
        if path := self.task.evidence.row_hashes:
            return np.isin(row_hashes(rows.sides), load_hashes(self.folder / path))
        try:
            return np.isin(row_hashes(rows.sides), recover_row_hashes(self.folder, self.name))
        except (InputError, OSError):
            reporter.warn(
                Code.OLD_MODEL,
                f"{self.folder} is from an earlier embedpipe, and the training file that its {PIPELINE} "
                "names cannot be read. If this test has any of its training rows, its scores are too high.",
            )
            return np.zeros(len(rows), np.bool_)

    def warn_if_calibrated_on(self, rows: LabelledRows, reporter: Reporter) -> None:
        path = self.task.evidence.calibration_hashes
        if path and is_mostly_among(rows, load_hashes(self.folder / path)):
            reporter.warn(
                Code.SHARED_TEXTS,
                f"{rows.file}: most of these rows set the thresholds of {self.folder}, so they are no "
                "independent check of --target-accuracy or --scope. Test on other rows.",
            )

    def holdout(
        self, rows: LabelledRows, reporter: Reporter, needs_known_label: bool = True
    ) -> Holdout[LabelledRows]:
        none_label = self.task.none_label
        if none_label and self.task.labels.is_multilabel:
            rows = without_spare_none_label(rows, none_label)
        target, y = self.task.target.encode(rows)
        unexpected = [name for name in target.unseen if label_key(name) != label_key(none_label)]
        if unexpected and needs_known_label and not any(target.class_counts(y)):
            raise InputError(
                f"{rows.place} holds {listing(target.unseen)}, and {self.folder} knows only "
                f"{listing(target.classes)}. Check the label column."
            )
        if unexpected:
            reporter.warn(
                Code.UNSEEN_LABELS,
                f"{rows.place}: {self.folder} does not know {listing(unexpected)}. "
                "Such rows count as errors.",
            )
        return Holdout(rows, target, y)

    def evaluate(self, rows: LabelledRows, metric: Metric, reference: Target, runtime: Runtime) -> Evaluation:
        holdout = self.holdout(rows, runtime.reporter)
        return evaluate_like(Predictor(self, runtime), holdout, metric, reference)


def evaluate_like(
    predictor: BasePredictor, holdout: Holdout[LabelledRows], metric: Metric, reference: Target
) -> Evaluation:
    """So that models can be compared, `metric` is the primary one, and F1 is for `reference`'s class."""
    evaluation = evaluate(predictor, holdout)
    return replace(evaluation, metric=metric, target=_with_positive_class(holdout.target, reference))


def _with_positive_class(target: Target, reference: Target) -> Target:
    for index, name in enumerate(target.classes):
        if label_key(name) == label_key(reference.classes[reference.positive]):
            return replace(target, positive=index)
    return replace(target, positive=1)


@dataclass(frozen=True)
class HoldoutFile:
    """A labelled file, and how to read it. Whatever is left empty is as in training."""

    file: Location
    options: ReadOptions
    texts: TextColumns | None
    label: Sequence[str]
    where: Mapping[str, Sequence[str]]
    conventions: Conventions
    by: str = ""  # the column to slice the results by


def read_rows(candidates: Sequence[Candidate], file: HoldoutFile, reporter: Reporter) -> list[LabelledRows]:
    """Each model reads its own columns, of the rows that all can read. The first one reads the labels."""
    first = candidates[0].task
    readings = [how_to_read(model.task, file.texts, file.options, model.place) for model in candidates]
    first_texts, options = readings[0]
    label = file.label or as_list(first.columns.label or LABEL)
    needed = [column for texts, _ in readings for column in texts.names]
    needed += [column for model in candidates for column in model.extra_columns]
    with rereadable_file(file.file) as (path, name):
        table = open_table(path, name, options, [*first_texts.names, *label], reporter)
        needed += filter(table.has, [PICKED, SUGGESTION])
        table = in_memory(table, [*needed, *label, *file.where, *filter(None, [file.by])])

    classes = [name for model in candidates for name in model.task.classes]
    rows_by_model = []
    for model, (texts, _) in zip(candidates, readings, strict=True):
        rows = with_texts(read_labelled(table, texts, label, file.by, file.where, model.extra_columns), texts)
        rows = random_rows(rows, table, reporter)
        reader = first.labels.for_file(rows, table, first.classes, file.conventions.decimal)
        rows = reader.read(rows, classes, reporter)
        rows_by_model.append(rows.with_extra_columns(model.task.extras, table, file.conventions))
    shared = set.intersection(*(set(rows.numbers) for rows in rows_by_model))
    return [rows.where(number in shared for number in rows.numbers) for rows in rows_by_model]
