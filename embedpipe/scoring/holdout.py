"""Saved models on labelled rows that none of them trained on."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.config import pipeline_file
from embedpipe.config.section import as_list
from embedpipe.errors import InputError, counted, listing
from embedpipe.evaluation.answers import Answers
from embedpipe.evaluation.metrics import BY_KIND, Aim, metrics_of
from embedpipe.model.manifest import PIPELINE, SavedTask
from embedpipe.model.predictor import Predictor
from embedpipe.reporting import Code, Reporter
from embedpipe.runtime import Runtime
from embedpipe.scoring.scorer import how_to_read
from embedpipe.tables import labels, multilabel
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.extras import UnreadableCells
from embedpipe.tables.folder import in_memory
from embedpipe.tables.labelled import LabelledRows, read_labelled, with_texts
from embedpipe.tables.reading import open_table, rereadable_file
from embedpipe.tables.repeats import load_hashes, row_hashes
from embedpipe.tables.splits import hold_out_by_hash, unit_of
from embedpipe.tables.table import Conventions, ReadOptions


@dataclass(frozen=True)
class Candidate(SavedTask):
    @classmethod
    def open(cls, folder: Path, name: str | None) -> Self:
        candidate = super().open(folder, name)
        candidate.manifest.verify(folder)  # its hashes are read before it is loaded
        return candidate

    def has_seen(self, rows: LabelledRows, reporter: Reporter) -> NDArray[np.bool_]:
        if self.task.evidence.seen:
            return np.isin(row_hashes(rows.sides), load_hashes(self.folder / self.task.evidence.seen))
        try:
            return np.isin(row_hashes(rows.sides), self._hashes_from_training_file())
        except (InputError, OSError):
            reporter.warn(
                Code.OLD_MODEL,
                f"{self.folder} is from an earlier embedpipe, and the training file that its {PIPELINE} "
                "names cannot be read. Any of its rows that are in this test flatter it.",
            )
            return np.zeros(len(rows), np.bool_)

    def _hashes_from_training_file(self) -> NDArray[np.uint64]:
        """A model of format 1 keeps none. It split its file by a hash of each text."""
        pipeline = pipeline_file.load(self.folder / PIPELINE)
        task, texts = (
            pipeline.tasks[self.name],
            TextColumns(self.task.columns.names, self.task.columns.is_pair),
        )
        path = Path(pipeline.data_dir, task.train_files[0])
        table = open_table(path, path.name, ReadOptions.of(task), texts.names, Reporter())
        sides = read_labelled(table, texts, task.label_columns, "", task.where).sides
        share = 0 if task.valid or task.group or task.time else task.valid_share
        units = [unit_of(row) for row in zip(*sides, strict=True)]
        is_valid = hold_out_by_hash(
            units, None, share, f"valid {pipeline.split_seed}", np.zeros(len(units), np.bool_)
        )
        return row_hashes(sides)[~is_valid]

    def answer(self, rows: LabelledRows, metric: str, positive: str, runtime: Runtime) -> Answers:
        """`positive` is the class that f1 is about."""
        task, keys = self.task, list(map(labels.label_key, self.task.classes))
        truths = self._truths(rows, keys, runtime.reporter)
        predictor = Predictor(self, runtime)
        with runtime.reporter.progress(f"Scoring with {self.folder}", len(rows)) as advance:
            outputs = predictor.predict(rows.sides, rows.extra_features(), advance)
        UnreadableCells(rows.extra_columns).count(rows.extras).warn(rows.file, runtime.reporter)
        aim = Aim(task.kind, metric, keys.index(key) if (key := labels.label_key(positive)) in keys else 1)
        return task.decision.answers(aim, truths, outputs)

    def _truths(self, rows: LabelledRows, keys: list[str], reporter: Reporter) -> NDArray[np.generic]:
        if self.task.kind == "regress":
            return np.array(rows.labels, np.float64)
        is_multilabel = self.task.kind == "multilabel"
        given = dict.fromkeys(multilabel.every_label(rows.labels) if is_multilabel else rows.labels)
        unknown = [label for label in given if labels.label_key(label) not in keys]
        if unknown and len(unknown) == len(given):
            raise InputError(
                f"{rows.place} holds {listing(unknown)}, and {self.folder} knows only "
                f"{listing(self.task.classes)}. Check the label column."
            )
        if unknown:
            reporter.warn(
                Code.UNSEEN_LABELS,
                f"{rows.place}: {self.folder} does not know {listing(unknown)}. Such rows count as errors.",
            )
        return (multilabel.flags if is_multilabel else labels.numbered)(rows.labels, keys)


@dataclass(frozen=True)
class Paper:
    """A labelled file, and how to read it. What is left empty is as in training."""

    file: Path
    options: ReadOptions
    texts: TextColumns | None
    label: Sequence[str]
    where: Mapping[str, Sequence[str]]
    conventions: Conventions


def examine(
    candidates: Sequence[Candidate], paper: Paper, metric: str, runtime: Runtime
) -> tuple[list[Answers], int]:
    """Each one's answers to the same rows, and how many rows were left out as seen."""
    first, reporter = candidates[0].task, runtime.reporter
    metric = metric or first.metric or BY_KIND[first.kind][0]
    for candidate in candidates:
        if candidate.task.kind != first.kind:
            raise InputError(
                f"{candidate.folder} has a task to {candidate.task.kind}, and {candidates[0].folder} one to "
                f"{first.kind}. Test each alone."
            )
        if metric not in (known := metrics_of(first.kind, len(candidate.task.classes))):
            raise InputError(
                f"{candidate.place} has no metric {metric}. Choose from {listing(known, most=10)}."
            )
    read = _read(candidates, paper, reporter)
    is_seen = np.any(
        [each.has_seen(rows, reporter) for each, rows in zip(candidates, read, strict=True)], axis=0
    )
    if is_seen.all():
        raise InputError(
            f"{read[0].file}: a model trained on every one of its {counted(len(is_seen), 'row')}, so none "
            "can test it. Give a file of other rows."
        )
    positive = first.classes[first.positive] if first.classes else ""
    pairs = zip(candidates, read, strict=True)
    return [each.answer(rows.where(~is_seen), metric, positive, runtime) for each, rows in pairs], int(
        is_seen.sum()
    )


def _read(candidates: Sequence[Candidate], paper: Paper, reporter: Reporter) -> list[LabelledRows]:
    """Each reads its own columns, of the rows that all can read. The first says what the labels are."""
    first = candidates[0].task
    readings = [how_to_read(each.task, paper.texts, paper.options, each.place) for each in candidates]
    label, (texts, options), read = paper.label or as_list(first.columns.label), readings[0], []
    classes = [name for each in candidates for name in each.task.classes]
    with rereadable_file(paper.file) as (path, name):
        table = open_table(path, name, options, [*texts.names, *label], reporter)
        needed = [column for texts, _ in readings for column in texts.names]
        needed += [column for each in candidates for column in each.extra_columns]
        table = in_memory(table, [*needed, *label, *paper.where])
    for candidate, (texts, _) in zip(candidates, readings, strict=True):
        rows = with_texts(read_labelled(table, texts, label, "", paper.where, candidate.extra_columns), texts)
        reader = first.labels.for_file(rows, table, first.classes, paper.conventions.decimal)
        rows = reader.read(rows, classes, reporter)
        read.append(rows.with_extra_columns(candidate.task.extras, table, paper.conventions))
    shared = set.intersection(*(set(rows.numbers) for rows in read))
    return [rows.where(number in shared for number in rows.numbers) for rows in read]
