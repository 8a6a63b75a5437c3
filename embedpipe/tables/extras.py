"""Extra columns as features: numbers, dates and categories, with gaps and unseen values."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from hashlib import blake2b
from itertools import compress
from typing import Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

from embedpipe.errors import InputError, counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables import numbers
from embedpipe.tables.labels import label_key

_GAPS = {"", "na", "n/a", "#n/a", "<na>", "nan", "nat", "null", "none", "unknown", "missing", "-", "--", "?"}
_MOST_CATEGORIES, _MOST_NUMBERED_CATEGORIES, _QUANTILES = 200, 12, 21
_LEAST_READABLE, _CELLS_JUDGED = 0.9, 500
_UNIT_WORD = re.compile(r"^[A-Z]{3} (?=[-\d])|(?<=\d) ?[^\W\d]{1,12}$")  # as in USD 12 and 12 kg
_LIKE_A_DATE = re.compile(
    r"\d{1,4}([/-])\d{1,2}\1\d|\d{4}-\d\d\b|[A-Za-z]{3}.*\d{4}|\d+[ -][A-Za-z]{3}[ -]\d\d"
    r"|\d\d?\.\d\d?\.\d{4}|\d{4}\.\d\d?\.\d|\d\d\.\d\d\.\d\d\b"  # but not a version, such as 1.2.3
)
_LEAST_IDENTIFIER = 1e6
_DAY = 86_400
_CYCLES = _DAY, 7 * _DAY, 365.2425 * _DAY


class ExtraColumn(BaseModel):
    """How one column becomes features. All of it comes from the training rows."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    name: str
    kind: Literal["number", "date", "category"]
    categories: list[str] = []  # hashes, as a value may be a name or an address
    quantiles: list[float] = []
    unit: str = ""
    decimal_mark: str = "."
    day_first: bool | None = None

    @classmethod
    def fit(cls, name: str, cells: Sequence[str], place: str, reporter: Reporter) -> "ExtraColumn":
        filled = [cell for cell in cells if cell.casefold() not in _GAPS]
        sample = filled[:: len(filled) // _CELLS_JUDGED + 1]
        units = Counter(found[0].strip() for found in map(_UNIT_WORD.search, sample) if found)
        unit = max(units, key=units.__getitem__, default="")
        column = cls(name=name, kind=_kind(sample, unit), unit=unit)._with_style(filled, place, reporter)
        counts = Counter(_categories(cells))
        commonest = sorted((key for key in counts if counts[key] > 1), key=lambda key: (-counts[key], key))
        if column.kind == "category":
            kept = commonest[:_MOST_CATEGORIES]
            if sum(counts[key] for key in kept if key) < len(filled) / 2:
                reporter.warn(
                    Code.UNREADABLE_EXTRAS,
                    f"{place} is read as categories, and most of its values are too rare to learn from "
                    f"({listing(sample[:3])}). Write numbers plainly, or pass a text with --text.",
                )
            return column.model_copy(update={"categories": list(map(category_hash, kept)), "unit": ""})
        quantiles = np.nanquantile(column._values(cells), np.linspace(0, 1, _QUANTILES)).tolist()
        if column.kind == "number":
            quantiles = _without_identifiers(quantiles)
        may_be_codes = column.kind == "number" and len(counts) <= _MOST_NUMBERED_CATEGORIES
        categories = list(map(category_hash, commonest)) if may_be_codes else []
        return column.model_copy(update={"quantiles": quantiles, "categories": categories})

    def _with_style(self, filled: Sequence[str], place: str, reporter: Reporter) -> "ExtraColumn":
        """A wrong guess costs little here, as scoring makes the same one."""
        try:
            if self.kind == "date":
                return self.model_copy(update={"day_first": numbers.is_day_first(filled, place)})
            amounts = (_amount(cell, self.unit) for cell in filled if self.kind == "number")
            return self.model_copy(update={"decimal_mark": numbers.decimal_mark(amounts, place)})
        except InputError as doubt:
            guess = "the month comes first" if self.kind == "date" else "a comma separates thousands"
            reporter.warn(Code.UNREADABLE_EXTRAS, f"{doubt} Until then, {guess}.")
            return self.model_copy(update={"day_first": False})

    def read(self, cells: Sequence[str]) -> tuple[NDArray[np.float32], list[str]]:
        """The features, and the cells that were taken as gaps though they hold something."""
        places = {key: place for place, key in enumerate(self.categories)}
        keys = _categories(cells)
        place_of_key = {key: places.get(category_hash(key), len(places)) for key in set(keys)}
        found = np.array([place_of_key[key] for key in keys], np.int64)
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
            values = {cell: numbers.value_of(_amount(cell, self.unit), self.decimal_mark) for cell in filled}
        return np.array([values.get(cell, np.nan) for cell in cells], np.float64)


def _without_identifiers(quantiles: list[float]) -> list[float]:
    """A long number may be a phone's or an account's, so it keeps only the digits that set it apart."""

    def rounded(value: float) -> float:
        gap = min((abs(value - other) for other in quantiles if other != value), default=abs(value) / 100)
        return round(value, 1 - math.floor(math.log10(gap)))

    return [rounded(value) if abs(value) >= _LEAST_IDENTIFIER else value for value in quantiles]


def category_hash(key: str) -> str:
    """Stored models depend on this hash."""
    return blake2b(key.encode(), digest_size=8).hexdigest()


def _categories(cells: Sequence[str]) -> list[str]:
    keys = {cell: "" if cell.casefold() in _GAPS else label_key(cell) for cell in set(cells)}
    return [keys[cell] for cell in cells]


def _amount(cell: str, unit: str) -> str:
    return numbers.without_unit(cell).removeprefix(unit).removesuffix(unit).strip()


def _kind(cells: Sequence[str], unit: str) -> Literal["number", "date", "category"]:
    enough = _LEAST_READABLE * max(len(cells), 1)
    if sum(numbers.is_number(_amount(cell, unit)) for cell in cells) >= enough:
        return "number"
    if len(likely := [cell for cell in cells if _LIKE_A_DATE.search(cell[:40])]) < enough:
        return "category"
    dates = numbers.parse_dates(likely, day_first=True)
    return "date" if sum(cell in dates for cell in likely) >= enough else "category"


def extra_features(columns: Sequence[ExtraColumn], cells: Sequence[Sequence[str]]) -> NDArray[np.float32]:
    return np.hstack([column.read(some)[0] for column, some in zip(columns, cells, strict=True)])


class UnreadableCells:
    """Those of one file's extra columns that hold something, and yet are read as gaps."""

    def __init__(self, columns: Sequence[ExtraColumn]) -> None:
        self._columns = columns
        self._unreadable: list[Counter[str]] = [Counter() for _ in columns]

    def count(self, cells: Sequence[Sequence[str]]) -> Self:
        for column, some, counts in zip(self._columns, cells, self._unreadable, strict=True):
            counts.update(
                cell if cell in counts or len(counts) < 3 else "..." for cell in column.read(some)[1]
            )
        return self

    def warn(self, file: str, reporter: Reporter) -> None:
        for column, counts in zip(self._columns, self._unreadable, strict=True):
            if counts:
                reporter.warn(
                    Code.UNREADABLE_EXTRAS,
                    f"{file}, column {column.name!r}: {counted(counts.total(), 'cell')} with no clear "
                    f"{column.kind} ({listing(counts)}). Each is read as a gap.",
                )
