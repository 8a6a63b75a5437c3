"""Extra columns as features: numbers, dates and categories, with gaps and unseen values."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import compress
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from embedpipe.errors import counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables import numbers
from embedpipe.tables.labels import label_key

_GAPS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "-", "?"}
_MOST_CATEGORIES, _MOST_NUMBERED_CATEGORIES, _QUANTILES = 200, 12, 21
_LEAST_READABLE, _CELLS_JUDGED = 0.9, 500
_LIKE_A_DATE = re.compile(
    r"\d{1,4}([./-])\d{1,2}\1\d|\d{4}-\d\d\b|[A-Za-z]{3}.*\d{4}|\d+[ -][A-Za-z]{3}[ -]\d\d"
)
_DAY = 86_400
_CYCLES = _DAY, 7 * _DAY, 365.2425 * _DAY


class ExtraColumn(BaseModel):
    """How one column becomes features. All of it comes from the training rows."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    kind: Literal["number", "date", "category"]
    categories: list[str] = []
    quantiles: list[float] = []
    decimal_mark: str = "."
    day_first: bool | None = None

    @classmethod
    def fit(cls, name: str, cells: Sequence[str], place: str) -> "ExtraColumn":
        filled = [cell for cell in cells if cell.casefold() not in _GAPS]
        column = cls(name=name, kind=_kind(filled[:: len(filled) // _CELLS_JUDGED + 1]))
        if column.kind == "number":
            mark = numbers.decimal_mark(map(numbers.without_unit, filled), place)
            column = column.model_copy(update={"decimal_mark": mark})
        elif column.kind == "date":
            column = column.model_copy(update={"day_first": numbers.is_day_first(filled, place)})
        counts = Counter(_categories(cells))
        commonest = sorted((key for key in counts if counts[key] > 1), key=lambda key: (-counts[key], key))
        if column.kind == "category":
            return column.model_copy(update={"categories": commonest[:_MOST_CATEGORIES]})
        quantiles = np.nanquantile(column._values(cells), np.linspace(0, 1, _QUANTILES)).tolist()
        may_be_codes = column.kind == "number" and len(counts) <= _MOST_NUMBERED_CATEGORIES
        return column.model_copy(update={"quantiles": quantiles, "categories": commonest * may_be_codes})

    def read(self, cells: Sequence[str]) -> tuple[NDArray[np.float32], list[str]]:
        """The features, and the cells that were taken as gaps though they hold something."""
        places = {key: place for place, key in enumerate(self.categories)}
        found = np.array([places.get(key, len(places)) for key in _categories(cells)], np.int64)
        flags = np.eye(len(places) + 1, dtype=np.float32)[found]  # the last is for rare and unseen values
        if self.kind == "category":
            return flags, []
        values, (lowest, *_, highest) = self._values(cells), self.quantiles
        is_gap = np.isnan(values)
        known = np.where(is_gap, self.quantiles[_QUANTILES // 2], values)
        # The rank is safe from outliers, and the value keeps a straight line straight.
        rank = np.interp(known, self.quantiles, np.linspace(0, 2, _QUANTILES))
        value = np.clip(2 * (known - lowest) / (highest - lowest or 1), -2, 4)
        turns = [2 * np.pi * known / cycle for cycle in _CYCLES if self.kind == "date"]
        waves = [wave(turn) * ~is_gap / 2 for turn in turns for wave in (np.sin, np.cos)]
        unreadable = [cell for cell in compress(cells, is_gap) if cell.casefold() not in _GAPS]
        return np.column_stack([flags[:, :-1], rank, value, is_gap, *waves]).astype(np.float32), unreadable

    def _values(self, cells: Sequence[str]) -> NDArray[np.float64]:
        filled = [cell for cell in dict.fromkeys(cells) if cell.casefold() not in _GAPS]
        if self.kind == "date":
            values = numbers.parse_dates(filled, self.day_first)
        else:
            values = {
                cell: numbers.value_of(numbers.without_unit(cell), self.decimal_mark) for cell in filled
            }
        return np.array([values.get(cell, np.nan) for cell in cells], np.float64)


def _categories(cells: Sequence[str]) -> list[str]:
    keys = {cell: "" if cell.casefold() in _GAPS else label_key(cell) for cell in set(cells)}
    return [keys[cell] for cell in cells]


def _kind(cells: Sequence[str]) -> Literal["number", "date", "category"]:
    enough = _LEAST_READABLE * max(len(cells), 1)
    if sum(numbers.is_number(numbers.without_unit(cell)) for cell in cells) >= enough:
        return "number"
    if len(likely := [cell for cell in cells if _LIKE_A_DATE.search(cell[:40])]) < enough:
        return "category"
    dates = numbers.parse_dates(likely, day_first=True)
    return "date" if sum(cell in dates for cell in likely) >= enough else "category"


class ExtraReader:
    """Reads the rows of one file, and keeps count of the cells that it could not read."""

    def __init__(self, columns: Sequence[ExtraColumn]) -> None:
        self._columns = columns
        self._unreadable: list[Counter[str]] = [Counter() for _ in columns]

    def __call__(self, cells: Sequence[Sequence[str]]) -> NDArray[np.float32]:
        features = []
        for column, some, counts in zip(self._columns, cells, self._unreadable, strict=True):
            matrix, unreadable = column.read(some)
            features.append(matrix)
            counts.update(cell if cell in counts or len(counts) < 3 else "..." for cell in unreadable)
        return np.hstack(features)

    def warn(self, file: str, reporter: Reporter) -> None:
        for column, counts in zip(self._columns, self._unreadable, strict=True):
            if counts:
                reporter.warn(
                    Code.UNREADABLE_EXTRAS,
                    f"{file}, column {column.name!r}: {counted(counts.total(), 'cell')} with no clear "
                    f"{column.kind} ({listing(counts)}). Each is read as a gap.",
                )
