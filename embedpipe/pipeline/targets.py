"""From the label cells of a task's training and valid rows to what its heads learn."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import InputError, counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables import labels, multilabel
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.splits import RARE_CLASS_ROWS


@dataclass(frozen=True)
class Targets:
    """A label that only valid rows have is numbered after the classes, so it counts as an error."""

    train: NDArray[Any]
    valid: NDArray[Any]
    classes: list[str] = field(default_factory=list)
    unseen: list[str] = field(default_factory=list)

    def shown(self, targets: NDArray[Any]) -> list[str]:
        return shown_labels(targets, self.classes + self.unseen)

    def rows_by_class(self, targets: NDArray[Any]) -> list[int]:
        if not self.classes:
            return []
        size = len(self.classes)
        counts = (
            targets.sum(axis=0) if targets.ndim == 2 else np.bincount(targets.astype(int), minlength=size)
        )
        return counts[:size].tolist()


def shown_labels(targets: NDArray[Any], classes: Sequence[str], digits: int = 12) -> list[str]:
    """Targets or predictions as a person would type them."""
    if targets.ndim == 2:
        return [multilabel.as_cell(list(compress(classes, flags))) for flags in targets]
    if not classes:
        return [f"{float(f'{value:.{digits}g}'):.12g}" for value in targets]
    return [classes[int(place)] for place in targets]


def balanced_weights(targets: NDArray[Any], weights: NDArray[np.float64]) -> NDArray[np.float64]:
    """Every class weighs the same in all, and the mean stays 1."""
    totals = np.bincount(classes := targets.astype(np.int64), weights)
    return weights * (len(classes) / len(totals) / totals)[classes]


def class_targets(
    whole: LabelledRows, train: LabelledRows, valid: LabelledRows, reporter: Reporter
) -> Targets:
    names = _classes(whole.labels, train.labels, valid.labels, whole.place, valid.place, reporter)
    numbers = (labels.numbered(rows.labels, list(names)).astype(np.float64) for rows in (train, valid))
    return Targets(next(numbers), next(numbers), list(names.values()), _unseen(valid.labels, names))


def label_targets(
    whole: LabelledRows, train: LabelledRows, valid: LabelledRows, reporter: Reporter
) -> Targets:
    every, trained, measured = (multilabel.every_label(rows.labels) for rows in (whole, train, valid))
    names = _classes(every, trained, measured, whole.place, valid.place, reporter)
    if bare := whole.labels.count(multilabel.NO_LABELS):
        reporter.warn(
            Code.NO_LABELS,
            f"{whole.place}: {counted(bare, 'row')} with no label. Each is an example to which no label "
            "applies. Remove any that are only waiting for their labels.",
        )
    flags = (multilabel.flags(rows.labels, list(names)) for rows in (train, valid))
    return Targets(next(flags), next(flags), list(names.values()), _unseen(measured, names))


def _unseen(valid: list[str], names: Mapping[str, str]) -> list[str]:
    """In the order in which they are numbered."""
    spellings = {labels.label_key(label): label for label in dict.fromkeys(valid)}
    return [label for key, label in spellings.items() if key not in names]


def _classes(
    whole: list[str], train: list[str], valid: list[str], place: str, valid_place: str, reporter: Reporter
) -> dict[str, str]:
    """The name of each class that has a training row, by its key."""
    trained = set(map(labels.label_key, set(train)))
    names = {key: name for key, name in labels.class_names(whole, place, reporter).items() if key in trained}
    if len(names) < 2:
        found = f"only one class, {listing(names.values())}" if names else "no label"
        raise InputError(
            f"{place}: the training rows have {found}. A classifier needs rows of two classes or more."
        )
    sizes = np.bincount(labels.numbered(whole, list(names)))
    if rare := [name for name, size in zip(names.values(), sizes, strict=False) if size < RARE_CLASS_ROWS]:
        reporter.warn(
            Code.RARE_CLASSES,
            f"{place}: {counted(len(rare), 'class')} with fewer than {RARE_CLASS_ROWS} rows "
            f"({listing(rare)}). The model learns little of such a class: add rows, or merge with --relabel.",
        )
    numbers = labels.numbered(valid, list(names))
    if unseen := [label for label, number in zip(valid, numbers, strict=True) if number >= len(names)]:
        reporter.warn(
            Code.UNSEEN_LABELS,
            f"{valid_place}: {counted(len(unseen), 'valid row')} with a label that no training row has "
            f"({listing(dict.fromkeys(unseen))}). Each counts as an error.",
        )
    return names


def numeric_targets(train: LabelledRows, valid: LabelledRows) -> Targets:
    targets = Targets(np.array(train.labels, np.float64), np.array(valid.labels, np.float64))
    if not np.ptp(targets.train):
        raise InputError(
            f"{train.place}: every training row has the value {targets.train[0]:g}. "
            "A regression needs values that differ."
        )
    return targets
