"""Several labels for a row. Once read, they are held as one string with a label on each line."""

import json
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from embedpipe.tables.labels import class_indices

NO_LABELS = "\n"  # not an empty string, which would mark a row to skip


def joined(labels: Sequence[str]) -> str:
    """Join a row's labels into one string."""
    return "\n".join(" ".join(label.split()) for label in labels) or NO_LABELS


def as_cell(labels: Sequence[str]) -> str:
    """Format labels as a person would type them: between | signs, or else as a JSON list."""
    is_plain = labels and not any("|" in label for label in labels)
    return "|".join(labels) if is_plain else json.dumps(list(labels), ensure_ascii=False)


def from_cell(cell: str) -> str:
    """Return the joined labels of a cell that `as_cell` wrote."""
    with suppress(ValueError):
        if cell == "[]" or cell.startswith('["'):
            return joined(json.loads(cell))
    return joined(cell.split("|"))


def split_labels(rows: Sequence[str]) -> list[str]:
    """Return the single labels of rows of joined labels, with repeats."""
    return [label for row in rows for label in row.split("\n") if label]


def flags(rows: Sequence[str], keys: Sequence[str]) -> NDArray[np.bool_]:
    """Return the multi-hot matrix of rows of joined labels.

    Its columns are the classes with these `keys`, followed by any other labels.
    """
    column_indices = class_indices(split_labels(rows), keys)
    row_indices = np.repeat(np.arange(len(rows)), [len(split_labels([row])) for row in rows])
    width = max(len(keys), column_indices.max(initial=0) + 1)
    matrix = np.zeros((len(rows), width), np.bool_)
    matrix[row_indices, column_indices] = True
    return matrix
