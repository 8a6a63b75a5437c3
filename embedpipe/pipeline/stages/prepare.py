"""Prepare: read a task's files, find its target, and split its rows."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.config.task import Task
from embedpipe.errors import InputError, counted, listing
from embedpipe.evaluation.quoted_rows import QuotedRows
from embedpipe.evaluation.report.content import RowCounts
from embedpipe.features.categories import narrow_labels
from embedpipe.heads.prototypes import has_few_labels
from embedpipe.model.extra_features import ExtraFeatures
from embedpipe.pipeline import results
from embedpipe.pipeline.arrays import HeldOutRows, Labels
from embedpipe.pipeline.calibration_rows import calibration_rows
from embedpipe.pipeline.class_examples import is_named, name_rows
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.label_scale import choose_scale
from embedpipe.pipeline.prepared import Prepared, Split
from embedpipe.pipeline.results import CALIBRATION, NONE, TRAIN, TUNING, UNLABELLED, VALID, DataSummary, Goal
from embedpipe.pipeline.split import TrainValidSplit, split_rows
from embedpipe.pipeline.task_files import open_task_tables, read_task
from embedpipe.pipeline.unlabelled import prepare_unlabelled, sample_texts
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.corrections import Correction, correct
from embedpipe.tables.extras import check_readable
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.labels import label_key
from embedpipe.tables.none_rows import separate_none_rows, warn_of_few_none_rows
from embedpipe.tables.repeats import row_hashes, warn_of_conflicts
from embedpipe.tables.splits import Splitter, folds_by_hash, has_copy_in_another, one_row_per_unit
from embedpipe.tables.table import Table
from embedpipe.targets import Categorical, Target
from embedpipe.targets.classification import F1, Classification

_ROWS_FOR_FEWER_FOLDS = 2000
# For novelty and target encoding. With fewer, a fold would know clearly less than the final model.
_INNER_FOLDS = 10


def prepare(job: Job, *, task: Task, split_seed: int, folds: int | str) -> None:
    tables = open_task_tables(task, job.inputs.paths, job.findings)
    prepared = prepare_task(job.name, task, tables, split_seed, folds, job.findings)
    _save(prepared, job)
    job.describe(f"{job.name}: {_description(task, prepared)}")


def prepare_task(
    name: str, task: Task, tables: Mapping[str, Table], seed: int, folds: int | str, reporter: Reporter
) -> Prepared:
    """`tables` has the task's files, by their keys. `folds` is a count, "auto" or "tuning"."""
    if not task.label_columns:
        return prepare_unlabelled(task, tables["train"], seed, reporter)
    read = read_task(task, tables, reporter)
    rows = read.train
    corrections: list[Correction] = []
    if "corrections" in tables:
        rows, corrections = correct(
            rows, tables["train"].rows, tables["corrections"], name, read.reader, task.decimal, reporter
        )
    if issubclass(read.kind, Categorical):
        warn_of_conflicts(rows, reporter)
    splitter = Splitter(seed, by_time=bool(task.time), by_class=read.kind.one_class_per_row)
    rows, none_rows = separate_none_rows(rows, task.none_label, read.reader.is_multilabel)
    none_splitter = Splitter(seed, by_time=False, by_class=False)
    if none_rows:
        none_rows = none_splitter.with_near_copies(none_rows)
        warn_of_few_none_rows(none_rows, reporter)
    split = split_rows(task, rows, read.valid, splitter, reporter)
    train, valid = split.train, split.valid

    train = _with_fitted_extras(train, reporter)
    learns_names = read.kind is Classification and not task.pair
    names = name_rows(task, rows, train) if learns_names else train.take([])
    examples = train.concat(names)

    target = read.kind.fit(split.rows, examples, read.declared, reporter)
    metric = target.metric(task.metric, rows.place)
    train_labels = _training_labels(task, target, train, names, splitter)
    calibration = train.take([])
    if read.calibration:
        calibration = calibration_rows(read.calibration, train, split.given, target, reporter)
    calibration_y = target.encode(calibration)[1]
    none_y = target.encode(none_rows)[1]
    target, valid_y = target.encode(valid)
    if split.given or not rows.has_picks:  # otherwise the model that ships learns from those rows too
        _warn_of_unseen(target, valid, task.none_label, reporter)

    auto_folds = 3 if len(train) >= _ROWS_FOR_FEWER_FOLDS else 5
    has_name = is_named(train, names)
    audit_folds = splitter.folds(train, folds if isinstance(folds, int) else auto_folds, has_name)
    inner_folds = splitter.folds(train, _INNER_FOLDS, has_name)
    head_folds = np.where(train_labels.is_tuning[: len(train)], 0, -1) if folds == "tuning" else audit_folds
    is_usable = (head_folds >= 0) & ~has_copy_in_another(head_folds, train)
    if not (valid or is_usable[split.rare_rows].any()):
        split = replace(split, rare_rows=split.rare_rows[:0])
        _warn_of_no_validation(split, reporter)
    is_unfoldable = (audit_folds < 0) & ~splitter.in_single_text_class(train) & train.is_representative
    if task.time or not target.one_class_per_row:  # a class of one period need not come again
        is_unfoldable[:] = False
    held_out = HeldOutRows(is_usable, train.is_representative, split.rare_rows, np.flatnonzero(is_unfoldable))

    def with_names(folds: NDArray[np.int64]) -> NDArray[np.int64]:
        return np.pad(folds, (0, len(names)), constant_values=-1)  # they are never held out

    skipped = sum(len(file.skipped) for file in (read.train, read.valid, read.calibration) if file)
    y = train_labels.y
    features = _extra_features(examples, target, y)
    check_readable(train.extra_columns, train.extras, train.file, reporter)
    train_extras = features.blocks(examples.extra_cells)
    if not isinstance(target, Categorical):
        target = replace(target, scale=choose_scale(train, y, train_extras, audit_folds, metric))
        features = _extra_features(train, target, y)  # the target encoding is on that scale
    train_extras |= features.cross_fitted(
        examples.extra_cells,
        _labels_to_encode(examples, target, y),
        with_names(inner_folds),
        with_names(head_folds),
    )
    unlabelled = []
    if task.names_classes and has_few_labels(len(train), len(target.classes)):
        unlabelled = sample_texts(read.unlabelled, task, seed)
    summary = DataSummary(
        rows=RowCounts(
            train=len(train),
            valid=len(valid),
            skipped=skipped,
            seen=split.seen,
            out_of_fold=len(split.rare_rows),
            calibration=len(calibration),
            none=len(none_rows),
            names=len(names),
        ),
        tuning_rows=int(train_labels.is_tuning.sum()),
        none_ratio=int(none_rows.is_representative.sum()) / max(int(rows.is_representative.sum()), 1),
        rare_weight=split.rare_weight,
        train_class_rows=target.class_counts(y[: len(train)]),
        valid_class_rows=target.class_counts(valid_y),
        label_range=None if isinstance(target, Categorical) else [float(y.min()), float(y.max())],
        prior=target.prior(y),
        has_picks=rows.has_picks,
    )
    return Prepared(
        target=target,
        metric=metric,
        reader=read.reader,
        train=Split(examples, train_labels, train_extras),
        valid=_held_out_split(valid, valid_y, train, features, reporter),
        calibration=_held_out_split(calibration, calibration_y, train, features, reporter),
        none=_held_out_split(none_rows, none_y, train, features, reporter),
        extra_features=features,
        folds=with_names(head_folds),
        audit_folds=with_names(audit_folds),
        novelty_folds=inner_folds,
        none_folds=folds_by_hash(none_rows.originals, None, _INNER_FOLDS, f"folds {seed}"),
        held_out=held_out.with_added_rows(len(names)),
        clusters=split.clusters,
        corrections=corrections,
        summary=summary,
        unlabelled=unlabelled,
    )


def _training_labels(
    task: Task, target: Target, train: LabelledRows, names: LabelledRows, splitter: Splitter
) -> Labels:
    _, y = target.encode(train.concat(names))
    weights = np.ones(len(y))
    if task.weight:
        weights[: len(train)] = np.divide(train.weights, np.mean(train.weights))
    is_tuning = np.pad(splitter.tuning(train, task.tuning_share), (0, len(names)))
    if target.one_class_per_row:
        is_tuning &= np.isin(y, y[~is_tuning])  # in a split by time, the latest rows may bring a new class
        if task.class_weights == "balanced":
            weights[: len(train)] = balanced_weights(y[: len(train)], weights[: len(train)])
    elif task.class_weights != "none" and isinstance(target, Categorical):
        raise InputError(
            f"{train.place} has several labels per row, so class_weights cannot apply. "
            'Set metric = "macro_f1" instead.'
        )
    return Labels(y, is_tuning, weights)


def balanced_weights(y: NDArray[Any], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Scale the weights so that every class has the same total, and their mean is 1."""
    totals = np.bincount(y, weights)
    return weights * (len(y) / np.count_nonzero(totals) / totals[y])


def _warn_of_unseen(target: Target, valid: LabelledRows, none_label: str, reporter: Reporter) -> None:
    if unexpected := [name for name in target.unseen if label_key(name) != label_key(none_label)]:
        keys = set(map(label_key, unexpected))
        rows = sum(
            not keys.isdisjoint(map(label_key, target.class_names_in([cell]))) for cell in valid.labels
        )
        reporter.warn(
            Code.UNSEEN_LABELS,
            f"{valid.place}: {counted(rows, 'validation row')} with a label that no training row has "
            f"({listing(unexpected)}). Each counts as an error.",
        )


def _warn_of_no_validation(split: TrainValidSplit, reporter: Reporter) -> None:
    cause = "every validation row is a copy of a training row" if split.seen else "no rows were set aside"
    if not split.rows.is_representative.any():
        cause = "none of the rows that were picked at random has a label"
    reporter.warn(
        Code.NO_VALID_ROWS,
        f"{split.rows.file}: {cause}, so the model is not measured. Add other rows, or pass a validation "
        "file with --valid.",
    )


def _with_fitted_extras(train: LabelledRows, reporter: Reporter) -> LabelledRows:
    fitted = [
        column.fit(cells, f"{train.file}, column {column.name!r}", reporter)
        for column, cells in zip(train.extra_columns, train.extras, strict=True)
    ]
    return replace(train, extra_columns=fitted)


def _extra_features(train: LabelledRows, target: Target, y: NDArray[Any]) -> ExtraFeatures:
    return ExtraFeatures.fit(train.extra_cells, _labels_to_encode(train, target, y), target.output_shape.size)


def _labels_to_encode(train: LabelledRows, target: Target, y: NDArray[Any]) -> NDArray[np.float32]:
    """The labels that target encoding averages. With many classes they are costly, so only if it does."""
    if not any(column.has_many_values for column in train.extra_columns):
        return np.empty((len(y), 0), np.float32)
    return narrow_labels(target.output_shape.as_matrix(target.scale.apply(y)))


def _held_out_split(
    rows: LabelledRows, y: NDArray[Any], train: LabelledRows, features: ExtraFeatures, reporter: Reporter
) -> Split:
    """The training rows alone decide the features. Each file keeps its own way of reading the cells."""
    columns = [
        column.model_copy(update={"numbers": own.numbers, "dates": own.dates})
        for column, own in zip(train.extra_columns, rows.extra_columns, strict=True)
    ]
    rows = replace(rows, extra_columns=columns)
    labels = Labels(y, np.zeros(len(rows), np.bool_), np.ones(len(rows)))
    check_readable(rows.extra_columns, rows.extras, rows.file, reporter)
    return Split(rows, labels, features.blocks(rows.extra_cells))


def _description(task: Task, prepared: Prepared) -> str:
    target = prepared.target
    rows = prepared.summary.rows
    if rows.unlabelled:
        return f"{target.description}, from their names and {counted(rows.unlabelled, 'unlabelled text')}"
    parts = [
        f"{target.description} (--kind overrides this)" if task.kind == "auto" else target.description,
        f"{rows.train:,} training and {counted(rows.valid, 'validation row')}",
    ]
    if prepared.summary.has_picks:
        parts.append("only rows that were picked at random measure and calibrate the model")
    if rows.none:
        parts.append(f"{counted(rows.none, 'row')} with the none label")
    if rows.calibration:
        part = counted(rows.calibration, "calibration row")
        with_unseen, y = target.encode(prepared.calibration.rows)
        if isinstance(target, Categorical) and with_unseen.unseen:
            part += (
                f", {int(target.has_unseen(y).sum()):,} of them out of scope ({listing(with_unseen.unseen)})"
            )
        parts.append(part)
    if prepared.corrections:
        parts.append(f"{counted(len(prepared.corrections), 'correction')} applied")
    if target.scale.is_log:
        parts.append("the target is skewed, and is learnt on a log scale, which erred less out of fold")
    if prepared.metric == F1:
        parts.append(f"f1 is computed for {target.classes[target.positive]!r}")
    parts += [f"{column.name!r} holds {column.reading}" for column in prepared.train.rows.extra_columns]
    return "; ".join(parts)


def _save(prepared: Prepared, job: Job) -> None:
    target = prepared.target
    splits = {
        TRAIN: prepared.train,
        VALID: prepared.valid,
        CALIBRATION: prepared.calibration,
        NONE: prepared.none,
    }
    for files, split in splits.items():
        job.save(files.texts, split.rows.sides)
        job.save(files.labels, split.labels)
        job.save(files.extras, split.extras)
        if texts := split.rows.extra_cells.texts:
            job.save(files.extra_texts, list(map(list, texts)))
    if len(prepared.train.rows.sides) == 1:
        job.save(UNLABELLED.texts, [list(prepared.unlabelled)])
    train = prepared.file_rows
    quoted = {}
    for files, rows in (TRAIN, train), (VALID, prepared.valid.rows):
        labels = target.decode(splits[files].labels.y[: len(rows)])
        quoted[files] = QuotedRows(rows.numbers, labels, rows.sides)
        job.save(files.rows, quoted[files])
    tuning = train.where(prepared.train.labels.is_tuning)
    job.save(TUNING.texts, tuning.sides)
    job.save(TRAIN.distinct, one_row_per_unit(train.originals))
    job.save(TUNING.distinct, one_row_per_unit(tuning.originals))
    job.save(NONE.distinct, one_row_per_unit(prepared.none.rows.originals))
    job.save(TRAIN.novelty_folds, prepared.novelty_folds)
    job.save(results.REPRESENTATIVE_NONE_ROWS, np.flatnonzero(prepared.none.rows.is_representative))
    job.save(NONE.novelty_folds, prepared.none_folds)

    job.save(results.GOAL, Goal.of(replace(target, unseen=[]), prepared.metric))
    job.save(results.VALID_GOAL, Goal.of(target, prepared.metric))
    job.save(results.OUTPUT_SHAPE, target.output_shape)
    job.save(results.SUMMARY, prepared.summary)
    job.save(results.FOLDS, prepared.folds)
    job.save(results.AUDIT_FOLDS, prepared.audit_folds)
    job.save(results.HELD_OUT_ROWS, prepared.held_out)
    job.save(results.MEASURABLE_ROWS, quoted[VALID].concat(quoted[TRAIN].take(prepared.held_out.rare)))
    job.save(results.CLUSTERS, prepared.clusters)
    job.save(
        results.ROW_HASHES, np.concatenate([row_hashes(train.sides), row_hashes(prepared.none.rows.sides)])
    )
    job.save(results.CALIBRATION_HASHES, row_hashes(prepared.calibration.rows.sides))
    job.save(results.LABEL_READER, prepared.reader)
    job.save(results.EXTRA_COLUMNS, list(train.extra_columns))
    if prepared.extra_features:
        prepared.extra_features.save(job.out / results.EXTRA_FEATURES)
    job.save(results.CORRECTIONS, prepared.corrections)
