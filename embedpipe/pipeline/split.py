"""Splitting a task's rows so that the validation scores are those that new rows would give."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from embedpipe.config.task import Task
from embedpipe.reporting import Reporter
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.repeats import warn_of_near_copies, without_repeats
from embedpipe.tables.splits import Splitter, has_copy_in_another, unit_indices


@dataclass(frozen=True)
class TrainValidSplit:
    rows: LabelledRows  # those of the training file that are used
    is_valid: NDArray[np.bool_]
    given: LabelledRows | None  # those of the validation file
    seen: int  # validation rows that were left out, as they repeat a training row
    rare_rows: NDArray[np.int64]  # training rows that count in the scores, through out-of-fold predictions
    rare_weight: float  # of each of those, where a validation row has 1

    @property
    def train(self) -> LabelledRows:
        return self.rows.where(~self.is_valid)

    @property
    def valid(self) -> LabelledRows:
        return self.given or self.rows.where(self.is_valid)

    @property
    def clusters(self) -> NDArray[np.int64]:
        """For the validation rows and then the rare rows, a number that near copies share."""
        if self.given:
            return np.arange(len(self.given))
        return unit_indices([*self.valid.originals, *self.train.take(self.rare_rows.tolist()).originals])


def split_rows(
    task: Task, rows: LabelledRows, given: LabelledRows | None, splitter: Splitter, reporter: Reporter
) -> TrainValidSplit:
    rows = splitter.with_near_copies(rows)
    share = 0 if given else task.valid_share
    is_always_trained = splitter.always_trained(rows) if share else np.zeros(len(rows), np.bool_)
    is_valid = splitter.validation(rows, share if rows.is_representative.any() else 0, is_always_trained)
    # An informative row in a held-out group or period can neither measure nor train.
    is_used = rows.is_representative | ~is_valid
    rows, is_valid, is_always_trained = rows.where(is_used), is_valid[is_used], is_always_trained[is_used]
    is_rare = is_always_trained & ~splitter.in_single_text_class(rows)
    is_seen = is_valid & has_copy_in_another(is_valid.astype(np.int64), rows)
    rows = rows.where(~is_seen)
    is_valid = is_valid[~is_seen]
    is_rare = is_rare[~is_seen]
    seen = int(is_seen.sum())
    if given:
        fresh = without_repeats(given, rows, reporter)
        seen = len(given) - len(fresh)
        warn_of_near_copies(fresh, rows, reporter)
        given = fresh.where(~splitter.surplus(fresh, np.ones(len(fresh), np.bool_), task.max_valid_rows))

    is_kept = ~splitter.surplus(rows, ~is_valid, task.max_rows)
    is_kept &= ~splitter.surplus(rows, is_valid, task.max_valid_rows)
    rare_rows = np.flatnonzero(is_rare[is_kept & ~is_valid])
    valid_rows = int((is_valid & is_kept).sum())
    rare_weight = 1.0
    if valid_rows and len(rare_rows):  # their share of the scores is their share of the file
        rare_weight = float(valid_rows * is_rare.sum() / (~is_rare).sum() / len(rare_rows))
    elif not is_rare.all():  # alone, they would not represent the file
        rare_rows = rare_rows[:0]
    return TrainValidSplit(rows.where(is_kept), is_valid[is_kept], given, seen, rare_rows, rare_weight)
