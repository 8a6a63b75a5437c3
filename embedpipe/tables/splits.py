"""Which rows fit, which tune and which are only reported."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.labels import numbered
from embedpipe.tables.table import name_key

RARE_CLASS_ROWS = 5  # a class with fewer rows than this needs them all to learn from
_MOST_SHARE_OF_JOINED_GROUPS = 0.25
_ROWS_OF_A_STOCK_TEXT = 20


@dataclass(frozen=True)
class Splitter:
    seed: int
    time_column: str  # without one, rows are split by a hash of their group or text
    by_class: bool

    def with_originals(self, rows: LabelledRows) -> LabelledRows:
        """Find the near copies, which every other method needs."""
        rows = replace(rows, originals=original_rows(rows.sides, links_edits=True))
        if (classes := self._classes(rows)) is None:
            return rows
        distinct_texts = _units_by_class([unit_of(texts) for texts in zip(*rows.sides, strict=True)], classes)
        is_collapsed = (_units_by_class(rows.originals, classes) == 1) & (distinct_texts > 1)
        # A large class, or most classes, may each follow one template. Their fresh rows will follow it too.
        is_template = is_collapsed & ((distinct_texts >= RARE_CLASS_ROWS) | (is_collapsed.mean() > 0.5))
        if not is_template.any():
            return rows
        strict = original_rows(rows.sides, links_edits=False)
        choices = zip(strict, rows.originals, is_template[classes], strict=True)
        return replace(rows, originals=[first if is_first else second for first, second, is_first in choices])

    def of_stock_texts(self, rows: LabelledRows) -> NDArray[np.bool_]:
        """Mark the classes that are one text many times over, such as "STOP". They are no sign of errors."""
        if (classes := self._classes(rows)) is None:
            return np.zeros(len(rows), np.bool_)
        is_one_text = _units_by_class(rows.originals, classes) == 1
        return (is_one_text & (np.bincount(classes) >= _ROWS_OF_A_STOCK_TEXT))[classes]

    def always_trained(self, rows: LabelledRows) -> NDArray[np.bool_]:
        """Mark the rows that never become validation rows, as their class cannot spare them."""
        if self.time_column or (classes := self._classes(rows)) is None:
            return np.zeros(len(rows), np.bool_)
        return of_rare_classes(_units(rows), classes)

    def validation(self, rows: LabelledRows, share: float, is_kept: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return self._hold_out(rows, share, "valid", is_kept)

    def tuning(self, rows: LabelledRows, share: float) -> NDArray[np.bool_]:
        """Rare classes take part. The heads still fit on these rows, and without folds only they measure."""
        return self._hold_out(rows, share, "tuning", np.zeros(len(rows), np.bool_))

    def _hold_out(
        self, rows: LabelledRows, share: float, purpose: str, is_kept: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        if self.time_column:
            return hold_out_latest(self._times(rows), share)
        return hold_out_by_hash(_units(rows), self._classes(rows), share, f"{purpose} {self.seed}", is_kept)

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
        return np.array(rows.split_cells, np.float64)

    def _classes(self, rows: LabelledRows) -> NDArray[np.int64] | None:
        return numbered(rows.labels, []) if self.by_class else None


def original_rows(sides: Sequence[Sequence[str]], links_edits: bool) -> list[str]:
    """A key for each row, which its near copies share."""
    from embedpipe.tables.near_copies import originals  # a run that is all cached never needs SciPy

    found = originals([text for side in sides for text in side], links_edits)
    return [unit_of([found[text] for text in texts]) for texts in zip(*sides, strict=True)]


def _units(rows: LabelledRows) -> list[str]:
    """What must stay on one side of a split: near copies, a group, or groups that share a near copy."""
    if not any(rows.split_cells):
        return rows.originals
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    groups = [
        f"group\0{name_key(cell)}" if cell else original
        for cell, original in zip(rows.split_cells, rows.originals, strict=True)
    ]
    names = sorted({*groups, *rows.originals})  # groups come first
    number_of = {name: number for number, name in enumerate(names)}
    edges = np.array([[number_of[name] for name in ends] for ends in (groups, rows.originals)])
    graph = csr_array((np.ones(len(rows), np.bool_), tuple(edges)), shape=(len(names), len(names)))
    components = connected_components(graph, directed=False)[1]
    first_names, joined = np.unique(components, return_index=True)[1], components[edges[0]]
    # A text such as "Thanks" can join nearly all groups, which would leave nothing to split.
    is_too_large = np.bincount(joined)[joined] > _MOST_SHARE_OF_JOINED_GROUPS * len(rows)
    return [names[number] for number in np.where(is_too_large, edges[0], first_names[joined])]


def unit_of(texts: Sequence[str]) -> str:
    """The same for the repeats of a text, or of a pair in any order."""
    return "\0".join(["text", *sorted(map(name_key, texts))])


def cluster_numbers(units: Sequence[str]) -> NDArray[np.int64]:
    """From 0, in the order in which they first appear."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(unit, len(numbers)) for unit in units], np.int64)


def one_of_each(units: Sequence[str]) -> NDArray[np.int64]:
    """A random row of each unit."""
    order = np.random.default_rng(0).permutation(len(units))
    return np.sort(order[np.unique(cluster_numbers(units)[order], return_index=True)[1]])


def _units_by_class(units: Sequence[str], classes: NDArray[np.int64]) -> NDArray[np.int64]:
    return _count_distinct(cluster_numbers(units), by=classes)


def _count_distinct(values: NDArray[np.int64], by: NDArray[np.int64]) -> NDArray[np.int64]:
    """How many different values each number in `by` has."""
    return np.bincount(np.unique([by, values], axis=1)[0])


def of_rare_classes(units: Sequence[str], classes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mark the units that hold a class of a few rows, or all the rows of a class."""
    is_rare = (np.bincount(classes) < RARE_CLASS_ROWS) | (_units_by_class(units, classes) == 1)
    numbers = cluster_numbers(units)
    return np.isin(numbers, numbers[is_rare[classes]])


def has_copy_in_another(parts: NDArray[np.int64], rows: LabelledRows) -> NDArray[np.bool_]:
    """Mark the rows whose near copies a split by time or by group has put in several parts."""
    clusters = cluster_numbers(rows.originals)
    return _count_distinct(parts, by=clusters)[clusters] > 1


def _draws(units: Sequence[str], salt: str) -> NDArray[np.float64]:
    hashes = b"".join(blake2b(f"{salt}\0{unit}".encode(), digest_size=8).digest() for unit in units)
    return np.frombuffer(hashes, "<u8") / 2.0**64


def hold_out_by_hash(
    units: Sequence[str],
    classes: NDArray[np.int64] | None,
    share: float,
    salt: str,
    is_kept: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Mark about `share` of the rows. A row's draw depends on its unit alone, so it lasts as a file grows."""
    draws = _draws(units, salt)
    draws[is_kept] = np.inf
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
    folds_of_class = _count_distinct(folds, by=classes)
    folds = np.where(folds_of_class[classes] > 1, folds, -1)
    return np.unique([-1, *folds], return_inverse=True)[1][1:] - 1
