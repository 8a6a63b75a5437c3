"""Several labels for a row. Once read, they are one text with a label on each line."""

import json
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from embedpipe.tables.labels import numbered

NO_LABELS = "\n"  # an empty text would be a row to skip


def joined(labels: Sequence[str]) -> str:
    return "\n".join(" ".join(label.split()) for label in labels) or NO_LABELS


def as_cell(labels: Sequence[str]) -> str:
    """As a person would type them."""
    is_plain = labels and not any("|" in label for label in labels)
    return "|".join(labels) if is_plain else json.dumps(list(labels), ensure_ascii=False)


def from_cell(cell: str) -> str:
    """Of a cell that `as_cell` wrote."""
    with suppress(ValueError):
        if cell == "[]" or cell.startswith('["'):
            return joined(json.loads(cell))
    return joined(cell.split("|"))


def every_label(tidied: Sequence[str]) -> list[str]:
    return [label for cell in tidied for label in cell.split("\n") if label]


def flags(tidied: Sequence[str], keys: Sequence[str]) -> NDArray[np.bool_]:
    """A row for each cell. The columns are the classes with these `keys`, then any other labels."""
    columns = numbered(every_label(tidied), keys)
    matrix = np.zeros((len(tidied), max(len(keys), columns.max(initial=0) + 1)), np.bool_)
    matrix[np.repeat(np.arange(len(tidied)), [len(every_label([cell])) for cell in tidied]), columns] = True
    return matrix
