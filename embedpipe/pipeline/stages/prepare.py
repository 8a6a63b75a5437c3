"""Prepare: read a task's files, settle its labels, and split its rows."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.config.task import Task
from embedpipe.evaluation.metrics import Aim
from embedpipe.features.blocks import EXTRAS, Sources
from embedpipe.files import write_json
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, ShownRows, save_blocks, save_texts
from embedpipe.pipeline.split import Split, split_rows
from embedpipe.pipeline.summary import aim_of, summarise
from embedpipe.pipeline.targets import (
    balanced_weights,
    class_targets,
    label_targets,
    numeric_targets,
)
from embedpipe.pipeline.task_files import open_task_tables, read_task
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.corrections import correct
from embedpipe.tables.extras import ExtraColumn, UnreadableCells
from embedpipe.tables.label_reader import LabelReader
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.repeats import row_hashes, save_hashes, warn_of_conflicts
from embedpipe.tables.splits import Splitter, has_copy_in_another, one_of_each
from embedpipe.tables.table import Table

_ROWS_FOR_FEWER_FOLDS = 2000


def build(job: Job) -> None:
    task = Task.model_validate(job.settings["task"])
    tables = open_task_tables(task, job.inputs, job.findings)
    prepared = prepare(
        job.name, task, tables, job.settings["split_seed"], job.settings["folds"], job.findings
    )
    prepared.save(job.out)
    job.describe(f"{job.name}: {prepared.summary['description']}")


@dataclass(frozen=True)
class Portion:
    rows: LabelledRows
    labels: Labels
    blocks: Sources
    shown_labels: list[str]

    @property
    def shown(self) -> ShownRows:
        return ShownRows(self.rows.numbers, self.shown_labels, self.rows.sides)


@dataclass(frozen=True)
class Prepared:
    train: Portion
    valid: Portion
    folds: NDArray[np.int64]
    audit_folds: NDArray[np.int64]  # several, even where the heads have only the tuning rows
    is_judged: NDArray[np.bool_]  # held out by a fold, with no near copy outside that fold
    rare_rows: NDArray[np.int64]
    lone_rows: NDArray[np.int64]  # of classes that no fold can hold out
    clusters: NDArray[np.int64]
    hashes: NDArray[np.uint64]  # of the training rows
    corrections: list[dict[str, Any]]
    reader: LabelReader
    extras: list[ExtraColumn]
    aim: Aim
    summary: dict[str, Any]

    def save(self, folder: Path) -> None:
        """In many files, so that a change to one leaves the readers of the others cached."""
        for name, portion in ("train", self.train), ("valid", self.valid):
            save_texts(portion.rows.sides, folder / f"{name}-texts.parquet")
            portion.labels.save(folder / f"{name}-labels.safetensors")
            save_blocks(portion.blocks, folder / f"{name}-blocks.safetensors")
            portion.shown.save(folder / f"{name}-rows.parquet")
        self.valid.shown.then(self.train.shown.take(self.rare_rows)).save(folder / "measured-rows.parquet")
        tuning = self.train.rows.where(self.train.labels.is_tuning)
        save_texts(tuning.sides, folder / "tuning-texts.parquet")
        for name, rows in ("train", self.train.rows), ("tuning", tuning):
            np.save(folder / f"{name}-distinct.npy", one_of_each(rows.originals))
        np.save(folder / "folds.npy", self.folds)
        np.save(folder / "judged.npy", self.is_judged)
        np.save(folder / "rare.npy", self.rare_rows)
        np.save(folder / "lone.npy", self.lone_rows)
        np.save(folder / "clusters.npy", self.clusters)
        np.save(folder / "audit-folds.npy", self.audit_folds)
        save_hashes(self.hashes, folder / "seen.safetensors")
        write_json(folder / "corrections.json", self.corrections)
        write_json(folder / "target.json", {"classes": len(self.summary["classes"])})
        write_json(folder / "labels.json", self.reader.model_dump())
        write_json(folder / "extras.json", [column.model_dump() for column in self.extras])
        write_json(folder / "aim.json", asdict(self.aim))
        write_json(folder / "summary.json", self.summary)


def prepare(
    name: str, task: Task, tables: Mapping[str, Table], seed: int, folds: int | str, reporter: Reporter
) -> Prepared:
    """`tables` holds "train", and perhaps "valid" and "corrections", from files or from anywhere else."""
    read = read_task(task, tables, reporter)
    rows, kind = read.train, read.reader.kind
    corrections: list[dict[str, Any]] = []
    if "corrections" in tables:
        rows, corrections = correct(
            rows, tables["train"].rows, tables["corrections"], name, read.reader, task.decimal, reporter
        )
    if kind != "regress":
        warn_of_conflicts(rows, reporter)
    splitter = Splitter(seed, task.time, by_class=kind == "classify")
    split = split_rows(task, rows, read.valid, splitter, reporter)
    rows, train, valid = split.rows, split.train, split.valid
    if kind == "regress":
        targets = numeric_targets(train, valid)
    else:
        targets = (class_targets if kind == "classify" else label_targets)(rows, train, valid, reporter)
    weights = np.divide(train.weights, np.mean(train.weights)) if task.weight else np.ones(len(train))
    is_tuning = splitter.tuning(train, task.tuning_share)
    if kind == "classify":
        is_tuning &= np.isin(targets.train, targets.train[~is_tuning])  # the latest rows may bring a class
        if task.class_weights == "balanced":
            weights = balanced_weights(targets.train, weights)
    usual_folds = 3 if len(train) >= _ROWS_FOR_FEWER_FOLDS else 5
    dealt = splitter.folds(train, folds if isinstance(folds, int) else usual_folds)
    held = np.where(is_tuning, 0, -1) if folds == "tuning" else dealt
    is_judged = (held >= 0) & ~has_copy_in_another(held, train)
    if not (valid or is_judged[split.rare_rows].any()):
        split = replace(split, rare_rows=split.rare_rows[:0])
        cause = "every valid row is a copy of a training row" if split.seen else "no rows were set aside"
        reporter.warn(
            Code.NO_VALID_ROWS,
            f"{rows.file}: {cause}, so the model is not measured. Add other rows, or pass --valid with some.",
        )
    may_be_lone = kind == "classify" and not task.time  # a class of one period need not come again
    train, valid = _with_fitted_extras(split, reporter)
    extras = list(train.extra_columns)
    valid_labels = Labels(targets.valid, np.zeros(len(valid), np.bool_), np.ones(len(valid)))
    skipped = len(read.train.skipped) + (len(read.valid.skipped) if read.valid else 0)

    def portion(rows: LabelledRows, labels: Labels) -> Portion:
        return Portion(rows, labels, _extra_blocks(rows, reporter), targets.shown(labels.targets))

    aim = aim_of(task, kind, targets, rows.place)
    summary = summarise(task, aim, targets, split, extras, skipped, corrections)
    return Prepared(
        train=portion(train, Labels(targets.train, is_tuning, weights)),
        valid=portion(valid, valid_labels),
        folds=held,
        audit_folds=dealt,
        is_judged=is_judged,
        rare_rows=split.rare_rows,
        lone_rows=np.flatnonzero((dealt < 0) & ~splitter.of_stock_texts(train) & may_be_lone),
        clusters=split.clusters,
        hashes=row_hashes(train.sides),
        corrections=corrections,
        reader=read.reader,
        extras=extras,
        aim=aim,
        summary=summary | {"tuning_rows": int(is_tuning.sum()), "folds": int(held.max()) + 1},
    )


def _with_fitted_extras(split: Split, reporter: Reporter) -> tuple[LabelledRows, LabelledRows]:
    """The training rows alone decide the features. Each file keeps its own reading of the cells."""
    train, valid = split.train, split.valid
    fitted = [
        column.fit(cells, f"{train.file}, column {column.name!r}", reporter)
        for column, cells in zip(train.extra_columns, train.extras, strict=True)
    ]
    for_valid = [
        column.model_copy(update={"numbers": own.numbers, "dates": own.dates})
        for column, own in zip(fitted, valid.extra_columns, strict=True)
    ]
    return replace(train, extra_columns=fitted), replace(valid, extra_columns=for_valid)


def _extra_blocks(rows: LabelledRows, reporter: Reporter) -> Sources:
    UnreadableCells(rows.extra_columns).count(rows.extras).warn(rows.file, reporter)
    features = rows.extra_features()
    return {} if features is None else {EXTRAS: features}
