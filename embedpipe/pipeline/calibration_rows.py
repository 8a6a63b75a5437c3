"""The rows of `calibrate_on` that set a model's thresholds."""

import numpy as np

from embedpipe.errors import InputError, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.class_names import find_typos
from embedpipe.tables.labelled import LabelledRows, warn_of_unlabelled_traffic
from embedpipe.tables.repeats import is_mostly_among, row_hashes
from embedpipe.targets import Categorical, Target


def calibration_rows(
    rows: LabelledRows, train: LabelledRows, valid: LabelledRows | None, target: Target, reporter: Reporter
) -> LabelledRows:
    """Return those of the file's `rows` that repeat no training row. The model does too well on the others.

    `valid` holds the rows of a validation file, if there is one.
    """
    fresh = rows.where(~np.isin(row_hashes(rows.sides), row_hashes(train.sides)))
    if not fresh:
        raise InputError(
            f"--calibrate-on {rows.file}: every row repeats a training row. Give other labelled rows."
        )
    with_unseen, y = target.encode(fresh)
    if with_unseen.unseen and not any(target.class_counts(y)):
        raise InputError(
            f"--calibrate-on {rows.place} holds {listing(with_unseen.unseen)}, and the classes are "
            f"{listing(target.classes)}. Check the label column, and include rows that have a class."
        )

    _warn_of_typos(with_unseen, rows.place, reporter)
    if isinstance(target, Categorical):
        warn_of_unlabelled_traffic(rows, reporter)
    if valid and is_mostly_among(valid, row_hashes(fresh.sides)):
        reporter.warn(
            Code.SHARED_TEXTS,
            f"{valid.file}: most validation rows are calibration rows too, so they are no independent check "
            "of the thresholds. Give --valid and --calibrate-on different rows.",
        )
    return fresh


def _warn_of_typos(target: Target, place: str, reporter: Reporter) -> None:
    """Any unknown label means "out of scope" here, so a mistyped class would pass in silence."""
    if typos := find_typos(target.unseen, target.classes):
        reporter.warn(
            Code.UNSEEN_LABELS,
            f"{place}: rows labelled {listing(typos)} count as out of scope. If you meant "
            f"{listing(typos.values())}, correct them, or pass --relabel.",
        )
