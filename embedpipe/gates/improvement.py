"""`--only-if-better`: the new model beside the old one, on the same rows."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from embedpipe.errors import InputError, counted, listing
from embedpipe.evaluation.answers import Answers
from embedpipe.gates.result import GateResult
from embedpipe.model.manifest import read_manifest
from embedpipe.pipeline.rows import ShownRows
from embedpipe.pipeline.runner import Run
from embedpipe.pipeline.task_files import conventions_of, open_task_tables
from embedpipe.reporting import Reporter
from embedpipe.runtime import Runtime
from embedpipe.scoring.holdout import Candidate
from embedpipe.tables import multilabel
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.folder import in_memory
from embedpipe.tables.labelled import LabelledRows, read_labelled
from embedpipe.tables.labels import label_key
from embedpipe.tables.splits import RARE_CLASS_ROWS
from embedpipe.tables.table import name_key
from embedpipe.trust.record import as_flags

_GATE = "only_if_better"
_ROUNDING = 1e-6  # the same model, trained again, is no better


def against_old(run: Run, name: str, out: Path, reporter: Reporter) -> GateResult:
    try:
        old = Candidate.open(out, name if name in read_manifest(out).tasks else None)
        ours, theirs, rows = _answers(run, name, old, replace(run.runtime, reporter=reporter))
    except InputError as error:
        return GateResult(
            _GATE, False, f"--only-if-better: the two models cannot be compared. {error}", {"task": name}
        )
    comparison = ours.against(theirs)
    holds = comparison.gain > _ROUNDING
    message = (
        f"--only-if-better{' holds' if holds else ''}: on {rows}, the new model's {ours.aim.metric} is "
        f"{ours.score or 0:.4f} and the old one's {theirs.score or 0:.4f}, a gain of {comparison}."
    )
    if holds:
        reporter.note(message)
    scores = {"rows": len(ours.truths), "score": ours.score, "old_score": theirs.score}
    return GateResult(_GATE, holds, message, {"task": name, **asdict(comparison), **scores})


def _answers(run: Run, name: str, old: Candidate, runtime: Runtime) -> tuple[Answers, Answers, str]:
    """The new model's, the old one's, and their rows in words."""
    new, ours = Candidate.open(run.model, name), run.answers(name)
    rows, metric = _measured_rows(run, name, old, new), ours.aim.metric
    assert ours.clusters is not None
    is_fair = ~np.isin(ours.clusters, ours.clusters[old.has_seen(rows, runtime.reporter)])
    is_fair &= [all(texts) for texts in zip(*rows.sides, strict=True)]
    if not is_fair.any():
        raise InputError("One of them trained on every valid row. Pass a --valid file of other rows.")
    positive = new.task.classes[ours.aim.positive] if new.task.classes else ""
    ours, rows = ours.take(is_fair), rows.where(is_fair)
    old_rows, lost_share, lost = _lost_rows(old, new, rows, _rare_classes(run, name))
    both = rows.then(old_rows)
    theirs = old.answer(both, metric, positive, runtime)
    described = f"{counted(len(rows), 'valid row')} that neither trained on"
    if not lost:
        return ours, replace(theirs, weights=ours.weights, clusters=ours.clusters), described

    ours = _with_lost_rows(ours, both, lost_share, new, replace(runtime, reporter=Reporter()))
    theirs = replace(theirs, weights=ours.weights, clusters=ours.clusters)
    # The rows have no such label, so they cannot show that the old model is wrong to predict one.
    is_lost = np.isin(old.task.classes, lost)
    is_counted = as_flags(theirs.predictions, len(is_lost))[:, is_lost].sum(axis=1) == 0
    is_counted[len(rows) :] = True
    described += f", and {counted(len(old_rows), 'old row')} of {listing(lost)}, which the new file has lost"
    return ours.take(is_counted), theirs.take(is_counted), described


def _measured_rows(run: Run, name: str, old: Candidate, new: Candidate) -> LabelledRows:
    """With the new model's labels, in the columns that the old one trained on if the file has them."""
    if (old.task.kind, old.task.columns.is_pair) != (new.task.kind, new.task.columns.is_pair):
        raise InputError(
            "The old one has another kind of task. Train without --only-if-better to replace it."
        )
    task, prepared = run.pipeline.tasks[name], run.graph.read[name]
    order, role = run.order(prepared, download=False), "valid" if task.valid else "train"
    assert order
    paths = {name: path for name, path in order.paths.items() if name.startswith(role)}
    table = open_task_tables(task, paths, Reporter())[role]
    has_columns = {*map(name_key, old.task.columns.names)} <= {*map(name_key, table.schema.names)}
    texts = TextColumns((old if has_columns else new).task.columns.names, new.task.columns.is_pair)
    shown = ShownRows.load(run.folder(prepared) / "measured-rows.parquet")
    shown = shown.take(np.load(run.folder(run.graph.evaluated[name]) / "measured.npy"))
    label = task.label_columns[:1]
    table = in_memory(table, [*texts.names, *label, *old.extra_columns])
    rows = read_labelled(table, texts, label, "", {}, old.extra_columns)
    rows = replace(rows.take([number - 1 for number in shown.numbers]), labels=_as_read(shown.labels, new))
    return rows.with_extra_columns(old.task.extras, table, conventions_of(task))


def _as_read(labels: list[str], model: Candidate) -> list[str]:
    return list(map(multilabel.from_cell, labels)) if model.task.kind == "multilabel" else labels


def _keys_of(label: str, model: Candidate) -> set[str]:
    return set(
        map(label_key, multilabel.every_label([label]) if model.task.kind == "multilabel" else [label])
    )


def _rare_classes(run: Run, name: str) -> list[str]:
    summary = run.read(run.graph.prepared[name], "summary.json")
    counts = zip(summary["classes"], summary["class_rows"]["train"], strict=True)
    return [label for label, rows in counts if rows < RARE_CLASS_ROWS]


def _lost_rows(
    old: Candidate, new: Candidate, measured: LabelledRows, rare: list[str]
) -> tuple[LabelledRows, float, list[str]]:
    """The old model's training rows of classes that the new file has lost, their share, and the classes.

    A class that is down to a few rows is lost too. One that the measured rows have counts there already.
    """
    counted_already = {key for label in set(measured.labels) for key in _keys_of(label, new)}
    names = {label_key(name): name for name in old.task.classes if label_key(name) not in counted_already}
    unknown = names.keys() - map(label_key, new.task.classes)
    shrunk = names.keys() & map(label_key, rare)
    if not (unknown or shrunk) or not (path := old.training_rows()):
        if unknown:
            raise InputError(
                f"The new one has lost {listing(names[key] for key in sorted(unknown))}, and no review "
                "folder beside the old one has rows of those to count. Pass a --valid file that has some, or "
                "train without --only-if-better."
            )
        return measured.take([]), 0.0, []
    shown = ShownRows.load(path)
    gaps, labels = [""] * len(shown.numbers), _as_read(shown.labels, old)
    every = LabelledRows(
        path.name, "label", shown.numbers, shown.sides, labels, gaps, [gaps] * len(old.task.extras)
    )
    lost_keys = [
        _keys_of(label, old) & (unknown if is_seen else unknown | shrunk)
        for label, is_seen in zip(labels, new.has_seen(every, Reporter()), strict=True)
    ]
    rows = every.where(map(bool, lost_keys))
    return rows, len(rows) / len(every), [names[key] for key in sorted(set().union(*lost_keys))]


def _with_lost_rows(
    measured: Answers, rows: LabelledRows, lost_share: float, new: Candidate, runtime: Runtime
) -> Answers:
    """`rows` are the measured ones and then the lost ones, which get the share that they had in training."""
    assert measured.clusters is not None
    count = len(measured.truths)
    lost = len(rows) - count
    with_gaps = replace(rows, extras=[[""] * len(rows)] * len(new.task.extras), extra_columns=new.task.extras)
    answers = new.answer(with_gaps, measured.aim.metric, new.task.classes[measured.aim.positive], runtime)
    outputs = np.vstack([measured.outputs, answers.outputs[count:]])
    weights = np.ones(count) if measured.weights is None else measured.weights
    kept_share = max(1 - lost_share, 1 / len(rows))
    return replace(
        new.task.decision.instead(answers, outputs),
        weights=np.concatenate([weights * kept_share / weights.sum(), np.full(lost, lost_share / lost)]),
        clusters=np.concatenate([measured.clusters, measured.clusters.max() + 1 + np.arange(lost)]),
    )
