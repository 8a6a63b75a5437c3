"""Cells that hold several labels. Once tidied, a cell has a label on each line."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from embedpipe.tables.labels import numbered, relabel

_SEPARATORS = "|;\n,"  # a comma comes last, as a label may hold one
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
NO_LABELS = "\n"  # an empty cell would be a row to skip


def tidy(cells: Sequence[str], names: Mapping[str, str], separators: str = _SEPARATORS) -> list[str]:
    """The cells, whether they were lists or had separators, after each label is renamed."""
    distinct = dict.fromkeys(cells)
    separator = next((mark for mark in separators if any(mark in cell for cell in distinct)), separators[-1])
    lines = {
        cell: "\n".join(filter(None, relabel([" ".join(x.split()) for x in _split(cell, separator)], names)))
        for cell in distinct
    }
    return [lines[cell] or NO_LABELS for cell in cells]


def _split(cell: str, separator: str) -> list[str]:
    if cell[:1] + cell[-1:] not in ("[]", "()", "{}"):
        return cell.split(separator)
    with suppress(ValueError, RecursionError):
        return [str(label) for label in json.loads(cell) if label is not None]
    if quoted := _QUOTED.findall(cell):  # as Python and NumPy print a list
        return [single or double for single, double in quoted]
    return cell[1:-1].split(None if re.fullmatch(r"[\d\s]*", cell[1:-1]) else separator)


def as_cell(labels: Sequence[str]) -> str:
    """As a person would type them, and `tidy` reads them."""
    is_plain = labels and not any("|" in label for label in labels)
    return "|".join(labels) if is_plain else json.dumps(list(labels), ensure_ascii=False)


def every_label(tidied: Sequence[str]) -> list[str]:
    return [label for cell in tidied for label in cell.split("\n") if label]


def flags(tidied: Sequence[str], keys: Sequence[str]) -> NDArray[np.bool_]:
    """A row for each cell. The columns are the classes with these `keys`, then any other labels."""
    columns = numbered(every_label(tidied), keys)
    matrix = np.zeros((len(tidied), max(len(keys), columns.max(initial=0) + 1)), np.bool_)
    matrix[np.repeat(np.arange(len(tidied)), [len(every_label([cell])) for cell in tidied]), columns] = True
    return matrix


def joined_classes(classes: Sequence[str]) -> list[str]:
    """The classes that look like several others in one cell."""
    known = set(classes)
    parts = {name: {part.strip(" []'\"") for part in re.split("[|;,]", name)} for name in classes}
    alone = known | {part for found in parts.values() if len(found) == 1 for part in found}
    return [name for name, found in parts.items() if len(found) > 1 and found <= alone]
