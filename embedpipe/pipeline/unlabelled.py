"""Preparing a task that has texts and the names of classes, but no labels."""

import numpy as np

from embedpipe.config.task import Task
from embedpipe.errors import InputError, listing
from embedpipe.evaluation.report.content import RowCounts
from embedpipe.heads.prototypes import MAX_TEXTS
from embedpipe.model.extra_features import ExtraFeatures
from embedpipe.pipeline.arrays import HeldOutRows, Labels
from embedpipe.pipeline.class_examples import name_rows
from embedpipe.pipeline.prepared import Prepared, Split
from embedpipe.pipeline.results import DataSummary
from embedpipe.pipeline.task_files import read_unlabelled
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.label_reader import LabelReader
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.labels import class_names
from embedpipe.tables.picks import LABEL, has_picks
from embedpipe.tables.table import Table
from embedpipe.targets.classification import Classification


def sample_texts(rows: LabelledRows, task: Task, seed: int) -> list[str]:
    """The distinct texts to self-train on."""
    distinct = sorted(set(rows.sides[0]))
    size = MAX_TEXTS if task.max_rows == "all" else min(task.max_rows, MAX_TEXTS)
    return [distinct[index] for index in np.random.default_rng(seed).permutation(len(distinct))[:size]]


def prepare_unlabelled(task: Task, table: Table, seed: int, reporter: Reporter) -> Prepared:
    """The names are the only training rows, and there are no rows to hold out."""
    if has_picks(table):
        raise InputError(f"{table.name} is a file of labels. To train on them, add --label {LABEL}.")
    rows = read_unlabelled(task, table)
    if not rows:
        raise InputError(f"{table.name} has no text in {listing(task.text)}. Check --text.")
    names = name_rows(task, rows, rows)
    if unnamed := [name for name in task.classes if name not in names.labels]:
        raise InputError(
            f"With no labels, the model knows a class only by its name, and {listing(unnamed)} has no words. "
            "Give --classes a file with lines such as `B: a question about a bill`, or pass --label."
        )
    reporter.warn(
        Code.NO_VALID_ROWS,
        f"{table.name}: with no labels, the model is not measured. It may be wrong on many texts, and its "
        "confidence is only a guess. To measure and improve it, label some rows with `embedpipe label`.",
    )

    texts = sample_texts(rows, task, seed)
    classes = list(class_names(task.classes, "--classes", reporter).values())
    target = Classification(classes, declared=task.classes)

    def split(some: LabelledRows) -> Split:
        return Split(
            some, Labels(target.encode(some)[1], np.zeros(len(some), np.bool_), np.ones(len(some))), {}
        )

    no_rows = split(names.take([]))
    no_indices = np.empty(0, np.int64)
    no_flags = np.empty(0, np.bool_)
    never_held_out = np.full(len(names), -1)
    summary = DataSummary(
        rows=RowCounts(0, 0, len(rows.skipped), names=len(names), unlabelled=len(texts)),
        tuning_rows=0,
        none_ratio=0,
        rare_weight=1,
        train_class_rows=[0] * len(classes),
        valid_class_rows=[0] * len(classes),
        label_range=None,
        prior=[1 / len(classes)] * len(classes),
    )
    return Prepared(
        target=target,
        metric=target.metric(task.metric, table.name),
        reader=LabelReader(kind="classify", names=task.classes),
        train=split(names),
        valid=no_rows,
        calibration=no_rows,
        none=no_rows,
        extra_features=ExtraFeatures(),
        folds=never_held_out,
        audit_folds=never_held_out,
        novelty_folds=no_indices,
        none_folds=no_indices,
        held_out=HeldOutRows(no_flags, no_flags, no_indices, no_indices).with_added_rows(len(names)),
        clusters=no_indices,
        corrections=[],
        summary=summary,
        unlabelled=texts,
    )
