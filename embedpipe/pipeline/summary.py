"""What a prepared task aims for, and what is said of it."""

from typing import Any

from embedpipe.config.task import Task
from embedpipe.errors import InputError, counted, listing
from embedpipe.evaluation.metrics import Aim, metrics_of
from embedpipe.pipeline.split import Split
from embedpipe.pipeline.targets import Targets
from embedpipe.tables import labels
from embedpipe.tables.extras import ExtraColumn


def aim_of(task: Task, kind: str, targets: Targets, place: str) -> Aim:
    known = metrics_of(kind, len(targets.classes))
    if task.metric not in ("auto", *known):
        raise InputError(
            f"{place} makes a task to {_what(kind, targets)}, which has no metric {task.metric}. "
            f"Choose from {listing(known, most=10)}."
        )
    counts = targets.rows_by_class(targets.train)
    positive = labels.positive_class(targets.classes, counts) if "f1" in known else 1
    is_free = task.metric == "auto" and task.class_weights == "none"
    return Aim(kind, known[0] if task.metric == "auto" else task.metric, positive, is_chosen=not is_free)


def _what(kind: str, targets: Targets) -> str:
    if kind == "regress":
        return "regress, a numeric target"
    return f"{kind}, {counted(len(targets.classes), 'class' if kind == 'classify' else 'label')}"


def summarise(
    task: Task,
    aim: Aim,
    targets: Targets,
    split: Split,
    extras: list[ExtraColumn],
    skipped: int,
    corrections: list[Any],
) -> dict[str, Any]:
    train, valid = targets.train, targets.valid
    said = [
        _what(aim.kind, targets) + " (--kind overrides this)" * (task.kind == "auto"),
        f"{len(train):,} training and {counted(len(valid), 'valid row')}",
        *([f"{counted(len(corrections), 'correction')} applied"] if corrections else []),
        *([f"f1 is that of {targets.classes[aim.positive]!r}"] if aim.metric == "f1" else []),
        *(f"{column.name!r} holds {column.reading}" for column in extras),
    ]
    counts = targets.rows_by_class(train)
    rows = {"train": len(train), "valid": len(valid), "skipped": skipped}
    if split.seen:
        rows["seen"] = split.seen
    if len(split.rare_rows):
        rows["out_of_fold"] = len(split.rare_rows)
    return {
        "kind": aim.kind,
        "description": "; ".join(said),
        "rows": rows,
        "rare_weight": split.rare_weight,
        "classes": targets.classes,
        "class_rows": {"train": counts, "valid": targets.rows_by_class(valid)},
        "range": None if counts else [train.min(), train.max()],
        "mean": [count / len(train) for count in counts] or [train.mean()],
    }
