"""Splitting rows into training, tuning and validation sets, and into folds.

A unit is a set of rows that must stay on one side of every split, such as near copies or a group.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.labels import class_indices
from embedpipe.tables.table import name_key

RARE_CLASS_ROWS = 5  # a class with fewer rows than this needs them all for training
_MAX_MERGED_GROUP_SHARE = 0.25  # groups are not merged into a unit with more than this share of the rows
_MIN_STOCK_TEXT_ROWS = 20
_MAX_RANDOM_SHARE = 0.5  # of the rows that `label` picked at random is held out; the others calibrate


@dataclass(frozen=True)
class Splitter:
    """Splits a task's rows. Methods that select rows return a boolean mask."""

    seed: int
    by_time: bool  # hold out the latest rows; otherwise a hash of its unit decides for each row
    by_class: bool  # stratify by label, and protect rare classes

    def with_near_copies(self, rows: LabelledRows) -> LabelledRows:
        """Return the rows with their near copies identified. Every other method needs this first."""
        rows = replace(rows, originals=near_copy_keys(rows.sides, link_edits=True))
        classes = self._classes(rows)
        if classes is None:
            return rows
        exact_keys = [text_key(texts) for texts in zip(*rows.sides, strict=True)]
        distinct_texts = _units_by_class(exact_keys, classes)
        is_collapsed = (_units_by_class(rows.originals, classes) == 1) & (distinct_texts > 1)
        # A large class, or most classes, may each follow one template, and new rows will follow it too.
        # In such a class, texts that differ by an edit do not count as copies.
        is_template = is_collapsed & ((distinct_texts >= RARE_CLASS_ROWS) | (is_collapsed.mean() > 0.5))
        if not is_template.any():
            return rows
        strict_keys = near_copy_keys(rows.sides, link_edits=False)
        originals = [
            strict_key if is_strict else key
            for strict_key, key, is_strict in zip(
                strict_keys, rows.originals, is_template[classes], strict=True
            )
        ]
        return replace(rows, originals=originals)

    def in_single_text_class(self, rows: LabelledRows) -> NDArray[np.bool_]:
        """Select the classes that repeat one text many times, such as "STOP". They do not suggest errors."""
        classes = self._classes(rows)
        if classes is None:
            return np.zeros(len(rows), np.bool_)
        is_one_text = _units_by_class(rows.originals, classes) == 1
        return (is_one_text & (np.bincount(classes) >= _MIN_STOCK_TEXT_ROWS))[classes]

    def always_trained(self, rows: LabelledRows) -> NDArray[np.bool_]:
        """Select the rows that never go to the validation set, because their class is too small."""
        classes = None if self.by_time or rows.has_picks else self._classes(rows)
        if classes is None:
            return np.zeros(len(rows), np.bool_)
        return in_rare_class(_units(rows), classes)

    def validation(self, rows: LabelledRows, share: float, is_kept: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Select the validation set: about `share` of the rows, and none of those in `is_kept`."""
        # Of few random rows, many are of a class that no other row has. Sparing them would flatter the model.
        splitter = replace(self, by_class=False) if rows.has_picks else self
        return splitter._hold_out(rows, share, "valid", is_kept)

    def tuning(self, rows: LabelledRows, share: float) -> NDArray[np.bool_]:
        """Select the tuning rows.

        Rare classes are included, because the heads are still fitted on these rows, and without folds they
        are the only held-out rows.
        """
        return self._hold_out(rows, share, "tuning", np.zeros(len(rows), np.bool_))

    def folds(self, rows: LabelledRows, count: int, is_named: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Return each row's fold, or -1 for a row that is never held out.

        `is_named` marks the rows of the classes that stay known, by their names, even if all are held out.
        """
        classes = self._classes(rows)
        if self.by_time:
            folds = folds_by_time(_times(rows), count)
        else:
            folds = folds_by_hash(_units(rows), classes, count, f"folds {self.seed}")
        return renumber_folds(folds, classes, is_named)

    def surplus(self, rows: LabelledRows, is_drawn: NDArray[np.bool_], size: int | str) -> NDArray[np.bool_]:
        """Select the rows to drop so that only `size` of those in `is_drawn` remain.

        A few rows of each class always remain. A `size` that is a string means no limit.
        """
        is_spare = np.zeros(len(rows), np.bool_)
        if isinstance(size, str) or size >= is_drawn.sum():
            return is_spare
        order = np.random.default_rng(self.seed).permutation(np.flatnonzero(is_drawn))
        classes = self._classes(rows)
        if classes is not None:
            min_per_class = min(RARE_CLASS_ROWS, max(1, size // (classes.max() + 1)))
            shuffled = classes[order]
            is_reserved = np.zeros(len(order), np.bool_)
            for label in np.unique(shuffled):
                is_reserved[np.flatnonzero(shuffled == label)[:min_per_class]] = True
            order = np.concatenate([order[is_reserved], order[~is_reserved]])
        is_spare[order[size:]] = True
        return is_spare

    def _hold_out(
        self, rows: LabelledRows, share: float, purpose: str, is_kept: NDArray[np.bool_]
    ) -> NDArray[np.bool_]:
        if self.by_time:
            return hold_out_latest(_times(rows), share)
        units = _units(rows)
        if any(rows.is_random):  # only the units with a random row are drawn, and so more of them
            numbers = unit_indices(units)
            is_kept = is_kept | ~np.isin(numbers, numbers[rows.is_representative])
            share = min(share / np.mean(~is_kept), max(share, _MAX_RANDOM_SHARE))
        return hold_out_by_hash(units, self._classes(rows), share, f"{purpose} {self.seed}", is_kept)

    def _classes(self, rows: LabelledRows) -> NDArray[np.int64] | None:
        return class_indices(rows.labels, []) if self.by_class else None


def _times(rows: LabelledRows) -> NDArray[np.float64]:
    return np.array(rows.split_cells, np.float64)


def near_copy_keys(sides: Sequence[Sequence[str]], link_edits: bool) -> list[str]:
    """Return a key for each row, which its near copies share."""
    from embedpipe.tables.near_copies import originals  # imported late, so that a cached run skips SciPy

    original_of = originals([text for side in sides for text in side], link_edits)
    return [text_key([original_of[text] for text in texts]) for texts in zip(*sides, strict=True)]


def _units(rows: LabelledRows) -> list[str]:
    """Return each row's unit: its near copies, its group, or all the groups that near copies connect."""
    if not any(rows.split_cells):
        return rows.originals
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import connected_components

    groups = [
        f"group\0{name_key(cell)}" if cell else original
        for cell, original in zip(rows.split_cells, rows.originals, strict=True)
    ]
    # The nodes are groups and texts, and each row is an edge from its group to its text.
    names = sorted({*groups, *rows.originals})  # groups sort first
    node_by_name = {name: node for node, name in enumerate(names)}
    group_nodes = np.array([node_by_name[name] for name in groups])
    text_nodes = np.array([node_by_name[name] for name in rows.originals])
    graph = csr_array((np.ones(len(rows)), (group_nodes, text_nodes)), shape=(len(names), len(names)))
    _, components = connected_components(graph, directed=False)
    _, first_nodes = np.unique(components, return_index=True)
    row_components = components[group_nodes]
    # A text such as "Thanks" can connect nearly all groups, which would leave nothing to split.
    is_too_large = np.bincount(row_components)[row_components] > _MAX_MERGED_GROUP_SHARE * len(rows)
    return [names[node] for node in np.where(is_too_large, group_nodes, first_nodes[row_components])]


def text_key(texts: Sequence[str]) -> str:
    """Return a key that is equal for the repeats of a text, or of a pair in either order."""
    return "\0".join(["text", *sorted(map(name_key, texts))])


def unit_indices(units: Sequence[str]) -> NDArray[np.int64]:
    """Number the units from 0 in order of first appearance, and return each row's number."""
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(unit, len(numbers)) for unit in units], np.int64)


def one_row_per_unit(units: Sequence[str]) -> NDArray[np.int64]:
    """Return the index of one random row of each unit."""
    order = np.random.default_rng(0).permutation(len(units))
    _, first_of_unit = np.unique(unit_indices(units)[order], return_index=True)
    return np.sort(order[first_of_unit])


def _units_by_class(units: Sequence[str], classes: NDArray[np.int64]) -> NDArray[np.int64]:
    return _count_distinct(unit_indices(units), by=classes)


def _count_distinct(values: NDArray[np.int64], by: NDArray[np.int64]) -> NDArray[np.int64]:
    """Count the distinct values for each number in `by`."""
    return np.bincount(np.unique([by, values], axis=1)[0])


def in_rare_class(units: Sequence[str], classes: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Select the rows of each unit that holds a row of a rare class, or all the rows of a class."""
    is_rare = (np.bincount(classes) < RARE_CLASS_ROWS) | (_units_by_class(units, classes) == 1)
    numbers = unit_indices(units)
    return np.isin(numbers, numbers[is_rare[classes]])


def has_copy_in_another(parts: NDArray[np.int64], rows: LabelledRows) -> NDArray[np.bool_]:
    """Select the rows whose near copies are in several `parts`, as a split by time or by group allows."""
    clusters = unit_indices(rows.originals)
    return _count_distinct(parts, by=clusters)[clusters] > 1


def _uniform_hashes(units: Sequence[str], salt: str) -> NDArray[np.float64]:
    """Return a pseudo-random number from 0 to 1 for each row, which depends only on its unit and the salt."""
    hashes = b"".join(blake2b(f"{salt}\0{unit}".encode(), digest_size=8).digest() for unit in units)
    return np.frombuffer(hashes, "<u8") / 2.0**64


def hold_out_by_hash(
    units: Sequence[str],
    classes: NDArray[np.int64] | None,
    share: float,
    salt: str,
    is_kept: NDArray[np.bool_],
) -> NDArray[np.bool_]:
    """Select about `share` of the rows, and none of those in `is_kept`.

    A row's draw depends only on its unit, so it stays on the same side as the file grows.
    """
    draws = _uniform_hashes(units, salt)
    draws[is_kept] = np.inf
    candidates = np.unique(draws[np.isfinite(draws)])
    if not share or not len(candidates):
        return np.zeros(len(units), np.bool_)
    is_held_out = (draws < share) | (draws == candidates[0])  # even a small file holds out one unit
    if classes is None:
        classes = np.zeros(len(units), np.int64)
    # A class that would be held out entirely keeps its unit with the highest draw for training.
    for label in np.setdiff1d(classes, classes[~is_held_out]):
        in_class = classes == label
        if is_held_out[in_class].all():
            is_held_out[draws == draws[in_class].max()] = False
    return is_held_out


def hold_out_latest(times: NDArray[np.float64], share: float) -> NDArray[np.bool_]:
    """Select the latest rows: as near to `share` of them as possible, keeping equal times together."""
    distinct_times, counts = np.unique(times, return_counts=True)
    if not share or len(distinct_times) < 2:
        return np.zeros(len(times), np.bool_)
    cutoffs = distinct_times[1:]
    holdout_sizes = len(times) - np.cumsum(counts)[:-1]  # for each cutoff
    return times >= cutoffs[np.abs(holdout_sizes - share * len(times)).argmin()]


def folds_by_hash(
    units: Sequence[str], classes: NDArray[np.int64] | None, count: int, salt: str
) -> NDArray[np.int64]:
    """Assign the units to folds in turn, class by class, so that the folds are stratified."""
    draws, first_rows, unit_of_row = np.unique(
        _uniform_hashes(units, salt), return_index=True, return_inverse=True
    )
    order = np.argsort(draws if classes is None else classes[first_rows], kind="stable")
    fold_of_unit = np.argsort(order) % count
    return fold_of_unit[unit_of_row]


def folds_by_time(times: NDArray[np.float64], count: int) -> NDArray[np.int64]:
    """Assign the rows to folds so that each fold is one period of time."""
    return np.searchsorted(np.sort(times), times) * count // len(times)


def renumber_folds(
    folds: NDArray[np.int64], classes: NDArray[np.int64] | None, is_named: NDArray[np.bool_] | bool = False
) -> NDArray[np.int64]:
    """Renumber the folds from 0. A class that lies entirely in one fold gets -1, unless it is named."""
    if classes is None:
        classes = np.zeros(len(folds), np.int64)
    folds_per_class = _count_distinct(folds, by=classes)
    folds = np.where((folds_per_class[classes] > 1) | is_named, folds, -1)
    _, ranks = np.unique([-1, *folds], return_inverse=True)  # the added -1 always takes rank 0
    return ranks[1:] - 1
