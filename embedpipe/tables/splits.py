"""Which rows fit, which tune and which are only reported."""

from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.labels import numbered
from embedpipe.tables.numbers import parse_times
from embedpipe.tables.table import name_key

RARE_CLASS_ROWS = 5  # a class with fewer rows than this needs them all to learn from


@dataclass(frozen=True)
class Splitter:
    seed: int
    time_column: str  # without one, rows are split by a hash of their group or text
    by_class: bool

    def hold_out(self, rows: LabelledRows, share: float, purpose: str) -> NDArray[np.bool_]:
        if self.time_column:
            return hold_out_latest(self._times(rows), share)
        return hold_out_by_hash(_units(rows), self._classes(rows), share, f"{purpose} {self.seed}")

    def folds(self, rows: LabelledRows, count: int) -> NDArray[np.int64]:
        classes = self._classes(rows)
        if self.time_column:
            return fittable(folds_by_time(self._times(rows), count), classes)
        return fittable(folds_by_hash(_units(rows), classes, count, f"folds {self.seed}"), classes)

    def spare(self, rows: LabelledRows, is_drawn: NDArray[np.bool_], size: int | str) -> NDArray[np.bool_]:
        """Mark the rows that a sample of those in `is_drawn` leaves over. It keeps a few of every class."""
        is_spare = np.zeros(len(rows), np.bool_)
        if isinstance(size, str) or size >= is_drawn.sum():
            return is_spare
        order = np.random.default_rng(self.seed).permutation(np.flatnonzero(is_drawn))
        if (classes := self._classes(rows)) is not None:
            classes, few = classes[order], min(RARE_CLASS_ROWS, max(1, size // (classes.max() + 1)))
            first = [np.flatnonzero(classes == each)[:few] for each in np.unique(classes)]
            order = order[np.argsort(~np.isin(np.arange(len(order)), np.concatenate(first)), kind="stable")]
        is_spare[order[size:]] = True
        return is_spare

    def _times(self, rows: LabelledRows) -> NDArray[np.float64]:
        return parse_times(rows.split_cells, f"{rows.file}, column {self.time_column!r}")

    def _classes(self, rows: LabelledRows) -> NDArray[np.int64] | None:
        return numbered(rows.labels, []) if self.by_class else None


def _units(rows: LabelledRows) -> list[str]:
    return [unit_of(texts, group) for group, *texts in zip(rows.split_cells, *rows.sides, strict=True)]


def unit_of(texts: Sequence[str], group: str = "") -> str:
    """What must stay on one side of a split: a group, or the repeats of a text or of a pair in any order."""
    return (
        f"group\0{name_key(group)}" if group.strip() else "\0".join(["text", *sorted(map(name_key, texts))])
    )


def _draws(units: Sequence[str], salt: str) -> NDArray[np.float64]:
    hashes = b"".join(blake2b(f"{salt}\0{unit}".encode(), digest_size=8).digest() for unit in units)
    return np.frombuffer(hashes, "<u8") / 2.0**64


def hold_out_by_hash(
    units: Sequence[str], classes: NDArray[np.int64] | None, share: float, salt: str
) -> NDArray[np.bool_]:
    """Mark about `share` of the rows. A row's draw depends on its unit alone, so it lasts as a file grows."""
    draws = _draws(units, salt)
    if classes is not None:
        is_rare = np.bincount(classes)[classes] < RARE_CLASS_ROWS
        draws[np.isin(draws, draws[is_rare])] = np.inf
    candidates = np.unique(draws[np.isfinite(draws)])
    if not share or not len(candidates):
        return np.zeros(len(units), np.bool_)
    held = (draws < share) | (draws == candidates[0])  # a small file gives up one unit at least
    # Every class keeps a unit to learn from: the one that was nearest to staying.
    classes = np.zeros(len(units), np.int64) if classes is None else classes
    for lost in np.setdiff1d(classes, classes[~held]):
        if held[classes == lost].all():
            held[draws == draws[classes == lost].max()] = False
    return held


def hold_out_latest(times: NDArray[np.float64], share: float) -> NDArray[np.bool_]:
    """Mark the latest rows, as near to `share` of them as can be without dividing one moment."""
    moments, counts = np.unique(times, return_counts=True)
    if not share or len(moments) < 2:
        return np.zeros(len(times), np.bool_)
    rows_from = len(times) - np.cumsum(counts)[:-1]
    return times >= moments[1:][np.abs(rows_from - share * len(times)).argmin()]


def folds_by_hash(
    units: Sequence[str], classes: NDArray[np.int64] | None, count: int, salt: str
) -> NDArray[np.int64]:
    """Deal the units to the folds like cards, class by class, so that each fold gets its share of each."""
    draws, first_rows, unit_of_row = np.unique(_draws(units, salt), return_index=True, return_inverse=True)
    order = np.argsort(draws if classes is None else classes[first_rows], kind="stable")
    return (np.argsort(order) % count)[unit_of_row]


def folds_by_time(times: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    """Each fold is one stretch of time."""
    return np.searchsorted(np.sort(times), times) * count // len(times)


def fittable(folds: NDArray[np.int64], classes: NDArray[np.int64] | None) -> NDArray[np.int64]:
    """The folds, numbered from 0. A class that lies all in one is never held out, which -1 marks."""
    classes = np.zeros(len(folds), np.int64) if classes is None else classes
    folds_of_class = np.bincount(np.unique([classes, folds], axis=1)[0])
    folds = np.where(folds_of_class[classes] > 1, folds, -1)
    return np.unique([-1, *folds], return_inverse=True)[1][1:] - 1
