"""Prepare: read a task's files, settle its labels, and split its rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.config.settings import Reading, Task
from embedpipe.errors import InputError, counted, listing
from embedpipe.files import write_json
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, save_texts
from embedpipe.reporting import Code, Reporter
from embedpipe.tables import labels, splits
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.labelled import LabelledRows, read_labelled, usable
from embedpipe.tables.numbers import parse_times
from embedpipe.tables.reading import open_table
from embedpipe.tables.table import ReadOptions, Table


def build(job: Job) -> None:
    task = Task.model_validate(job.settings["task"])
    prepare(task, open_tables(task, job.inputs, job.findings), job.settings["split_seed"], job.findings).save(
        job.out
    )


def open_tables(task: Task, paths: Mapping[str, Path], reporter: Reporter) -> dict[str, Table]:
    options = ReadOptions(**task.model_dump(include=set(Reading.model_fields)))
    wanted = [*task.text, *task.pair, task.label]
    return {role: open_table(path, path.name, options, wanted, reporter) for role, path in paths.items()}


@dataclass(frozen=True)
class Prepared:
    train: LabelledRows
    valid: LabelledRows
    train_labels: Labels
    valid_labels: Labels
    summary: dict[str, Any]

    def save(self, folder: Path) -> None:
        for name, rows, targets in (
            ("train", self.train, self.train_labels),
            ("valid", self.valid, self.valid_labels),
        ):
            save_texts(rows.sides, folder / f"{name}-texts.parquet")
            targets.save(folder / f"{name}-labels.parquet")
        write_json(folder / "target.json", {"classes": len(self.summary["classes"])})
        write_json(folder / "summary.json", self.summary)


def prepare(task: Task, tables: Mapping[str, Table], seed: int, reporter: Reporter) -> Prepared:
    """`tables` holds "train" and perhaps "valid", from files or from anywhere else."""
    read = _read(task, tables, reporter)
    rows = read["train"]
    kind = labels.infer_kind(rows.labels, rows.place) if task.kind == "auto" else task.kind
    is_valid = _hold_out(rows, task, kind, 0 if "valid" in read else task.valid_share, f"valid {seed}")
    if task.max_rows != "all":
        spare = np.random.default_rng(seed).permutation(np.flatnonzero(~is_valid))[task.max_rows :]
        rows, is_valid = (
            rows.take(np.delete(np.arange(len(rows)), spare).tolist()),
            np.delete(is_valid, spare),
        )
    train = rows.take(np.flatnonzero(~is_valid).tolist())
    valid = read.get("valid") or rows.take(np.flatnonzero(is_valid).tolist())
    if kind == "classify":
        classes, train_targets, valid_targets = _class_targets(rows, train, valid, reporter)
    else:
        classes, train_targets, valid_targets = [], *_numeric_targets(rows, is_valid, read.get("valid"))
    is_tuning = _hold_out(train, task, kind, task.tuning_share, f"tuning {seed}")
    if classes:  # a class that only the latest rows have must still be fitted
        is_tuning &= np.isin(train_targets, train_targets[~is_tuning])
    if not valid:
        reporter.warn(
            Code.NO_VALID_ROWS,
            f"{rows.file}: no rows were set aside, so the model is not measured. Add rows, or pass --valid.",
        )
    counts = np.bincount(train_targets.astype(int)).tolist() if classes else []
    skipped = sum(part.skipped for part in read.values())
    sizes = {"train": len(train), "valid": len(valid), "skipped": skipped}
    what = f"classify, {counted(len(classes), 'class')}" if classes else "regress, a numeric target"
    summary = {
        "kind": kind,
        "description": f"{what}{' (--kind overrides this)' * (task.kind == 'auto')}; "
        f"{len(train):,} training and {counted(len(valid), 'valid row')}",
        "rows": sizes,
        "tuning_rows": int(is_tuning.sum()),
        "classes": classes,
        "class_rows": counts,
        "range": [train_targets.min(), train_targets.max()],
        "baseline": int(np.argmax(counts)) if classes else train_targets.mean(),
    }
    weights = np.ones(len(train))
    if classes and task.class_weights == "balanced":  # their mean stays 1
        weights = (len(train) / len(classes) / np.array(counts))[train_targets.astype(int)]
    valid_labels = Labels(valid_targets, np.zeros(len(valid), np.bool_), np.ones(len(valid)))
    return Prepared(train, valid, Labels(train_targets, is_tuning, weights), valid_labels, summary)


def _read(task: Task, tables: Mapping[str, Table], reporter: Reporter) -> dict[str, LabelledRows]:
    texts = TextColumns(task.pair or task.text, is_pair=bool(task.pair))
    read = {
        role: read_labelled(
            table, texts, task.label, (task.group or task.time) * (role == "train"), task.where
        )
        for role, table in tables.items()
    }
    every_label = [label for rows in read.values() for label in rows.labels]
    labels.check_relabelled(every_label, task.relabel, read["train"].place)
    return {role: usable(rows, texts, task.relabel, reporter) for role, rows in read.items()}


def _hold_out(rows: LabelledRows, task: Task, kind: str, share: float, salt: str) -> NDArray[np.bool_]:
    if task.time:
        return splits.hold_out_latest(
            parse_times(rows.split_cells, f"{rows.file}, column {task.time!r}"), share
        )
    units = [
        splits.unit_of(texts, group) for group, *texts in zip(rows.split_cells, *rows.sides, strict=True)
    ]
    return splits.hold_out_by_hash(
        units, labels.numbered(rows.labels, []) if kind == "classify" else None, share, salt
    )


def _class_targets(
    whole: LabelledRows, train: LabelledRows, valid: LabelledRows, reporter: Reporter
) -> tuple[list[str], NDArray[np.float64], NDArray[np.float64]]:
    """A label that only valid rows have is numbered after the classes, so it counts as an error."""
    trained = set(map(labels.label_key, set(train.labels)))
    names = {
        key: name
        for key, name in labels.class_names(whole.labels, whole.place, reporter).items()
        if key in trained
    }
    classes = list(names.values())
    if len(classes) < 2:
        raise InputError(
            f"{train.place}: the training rows have only one class, {classes[0]!r}. "
            "A classifier needs rows of two classes or more."
        )
    train_targets, valid_targets = (labels.numbered(rows.labels, list(names)) for rows in (train, valid))
    sizes = np.bincount(labels.numbered(whole.labels, list(names)))
    if rare := [name for name, size in zip(classes, sizes, strict=False) if size < splits.RARE_CLASS_ROWS]:
        reporter.warn(
            Code.RARE_CLASSES,
            f"{train.place}: {counted(len(rare), 'class')} with fewer than {splits.RARE_CLASS_ROWS} rows "
            f"({listing(rare)}). The model learns little of such a class: add rows, or merge with --relabel.",
        )
    if unseen := [
        label for label, target in zip(valid.labels, valid_targets, strict=True) if target >= len(classes)
    ]:
        reporter.warn(
            Code.UNSEEN_LABELS,
            f"{valid.place}: {counted(len(unseen), 'valid row')} with a label that no training row has "
            f"({listing(dict.fromkeys(unseen))}). Each counts as an error.",
        )
    return classes, train_targets.astype(np.float64), valid_targets.astype(np.float64)


def _numeric_targets(
    rows: LabelledRows, is_valid: NDArray[np.bool_], valid: LabelledRows | None
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    targets = labels.numeric_targets(rows.labels, rows.numbers, rows.place)
    if not np.ptp(targets[~is_valid]):
        raise InputError(
            f"{rows.place}: every training row has the value {targets[~is_valid][0]:g}. "
            "A regression needs values that differ."
        )
    return targets[~is_valid], labels.numeric_targets(
        valid.labels, valid.numbers, valid.place
    ) if valid else targets[is_valid]
