"""The estimators' `text` and `extra`, which name columns of a frame."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from embedpipe.api.base import ArgumentError, value_errors
from embedpipe.api.context import as_names
from embedpipe.reporting import Reporter
from embedpipe.tables.extra_kinds import NamedExtra
from embedpipe.tables.extras import ExtraCells, ExtraColumn, adapt_columns, check_readable
from embedpipe.tables.frames import as_frame, as_texts, column_of, frame_table, has_columns
from embedpipe.tables.table import Conventions, find_column

Names = str | Sequence[str] | None


@dataclass(frozen=True)
class NamedColumns:
    texts: list[str]
    extras: dict[str, list[str]]  # the cells of each extra column, by name
    task_extra: list[str]  # the task's key `extra`

    @classmethod
    def find(cls, X: Any, text: Names, extra: Names) -> Self | None:
        """Return None if neither names a column."""
        text, extra = as_names(text), as_names(extra)
        if not (text or extra):
            return None
        if not has_columns(X):
            raise ArgumentError("text and extra name columns, but X has none. Give a frame.")
        frame = as_frame(X)
        names = list(map(str, frame.columns))
        extras = {}
        task_extra = []
        for value in extra:
            stated = NamedExtra.parse(value, names)
            position = find_column(names, stated.name, "X")
            name, column = names[position], frame.iloc[:, position]
            kind = stated.kind or ("category" if isinstance(column.dtype, pd.CategoricalDtype) else None)
            extras[name] = as_texts(column)
            task_extra.append(f"{name}:{kind}" if kind else name)
        texts = text or [name for name in names if name not in extras]
        if not texts:
            raise ArgumentError("extra names every column of X. Name the column of texts with text.")
        return cls(texts, extras, task_extra)


@value_errors()
def read_extras(X: Any, columns: Sequence[ExtraColumn], reporter: Reporter) -> ExtraCells:
    """Return the cells of a fitted model's extra columns."""
    if not columns:
        return ExtraCells()
    frame = as_frame(X)
    table = frame_table(frame, "X", [column.name for column in columns])
    adapted = adapt_columns(columns, table, Conventions(decimal="point"))  # as in `fit`
    cells = [list(map(str.strip, as_texts(column_of(frame, column.name)))) for column in columns]
    check_readable(adapted, cells, table.name, reporter)
    return ExtraCells(adapted, cells)
