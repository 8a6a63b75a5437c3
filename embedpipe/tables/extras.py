"""Extra columns as features: numbers, dates and categories, with gaps and unseen values."""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from hashlib import blake2b
from itertools import compress
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import InputError, counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables import gaps
from embedpipe.tables.conventions import Origin, Stored, gather
from embedpipe.tables.dates import LIKE_A_DATE, DateReader
from embedpipe.tables.labels import label_key
from embedpipe.tables.number_reader import NumberReader
from embedpipe.tables.numbers import is_currency, plain, unit_key
from embedpipe.tables.selections import may_be_several_codes
from embedpipe.tables.table import Conventions, Table

_MOST_CATEGORIES, _MOST_NUMBERED_CATEGORIES, _QUANTILES = 200, 12, 21
_LEAST_READABLE, _CELLS_JUDGED = 0.9, 500
_LEAST_IDENTIFIER = 1e6
_DAY = 86_400
_CYCLES = _DAY, 7 * _DAY, 365.2425 * _DAY

Features = NDArray[np.float32]


class ExtraColumn(Stored):
    """How one column is read, and how it becomes features."""

    name: str
    kind: Literal["number", "date", "category"]
    numbers: NumberReader = NumberReader()
    dates: DateReader = DateReader()
    categories: list[str] = []  # hashes, as a value may be a name or an address
    quantiles: list[float] = []
    codes_by_spelling: bool = False  # in a model of format 3 or earlier, $5 and 5 were two categories

    @classmethod
    def settle(cls, table: Table, name: str, cells: Sequence[str], given: Conventions) -> Self:
        """The reading of a training file's column. `cells` are those of the rows in use."""
        filled = [cell for cell in cells if not gaps.is_gap(cell)]
        sample = filled[:: len(filled) // _CELLS_JUDGED + 1]
        enough = _LEAST_READABLE * max(len(sample), 1)
        if table.name_of(name) in table.class_names:
            return cls(name=name, kind="category")
        if _count_dates(sample, enough) >= enough:
            return cls(name=name, kind="date").for_table(table, cells, given)
        numbers = NumberReader.with_commonest_unit(sample)
        if sum(map(numbers.fits, sample)) < enough:
            _refuse_mixed_units(numbers, sample, table.place(name))
            return cls(name=name, kind="category")
        if given.decimal != "comma" and may_be_several_codes(filled, table.has_semicolons):
            return cls(name=name, kind="category")
        return cls(name=name, kind="number", numbers=numbers).for_table(table, cells, given)

    def for_table(self, table: Table, cells: Sequence[str], given: Conventions) -> Self:
        """As it reads that table, of which `cells` are in use."""
        if self.kind == "category":
            return self
        if self.kind == "date":
            return self.model_copy(
                update={"dates": self.dates.for_column(table, self.name, given.date_order)}
            )
        return self.model_copy(
            update={"numbers": self.numbers.for_column(table, self.name, given.decimal, cells)}
        )

    def fit(self, cells: Sequence[str], place: str, reporter: Reporter) -> Self:
        """With what the features need to know of the training rows."""
        values = self._values(cells)
        counts = Counter(self._keys(cells, values))
        for mark in [key for key in counts if key and gaps.is_gap(key) and key not in gaps.WORDS]:
            counts[""] += counts.pop(mark)
        commonest = sorted((key for key in counts if counts[key] > 1), key=lambda key: (-counts[key], key))
        kept = commonest[:_MOST_CATEGORIES]
        if self.kind == "category":
            if sum(counts[key] for key in kept if key) < (len(cells) - counts[""]) / 2:
                reporter.warn(
                    Code.UNREADABLE_EXTRAS,
                    f"{place} is read as categories, and most of its values are too rare to learn from "
                    f"({listing([*filter(None, cells)][:3])}). Write numbers plainly, or pass a text with "
                    "--text.",
                )
            return self.model_copy(update={"categories": list(map(category_hash, kept))})
        known = values[~np.isnan(values)]
        quantiles = np.quantile(known if len(known) else [0.0], np.linspace(0, 1, _QUANTILES)).tolist()
        if self.kind == "date":
            return self.model_copy(update={"quantiles": quantiles})
        amounts = filter(None, map(self.numbers.amount, cells[:_CELLS_JUDGED]))
        may_be_codes = len(counts) <= _MOST_NUMBERED_CATEGORIES or (
            any(amount.is_after_words for amount in amounts) and not (known % 1).any()
        )
        categories = list(map(category_hash, kept)) if may_be_codes else []
        return self.model_copy(
            update={"quantiles": _without_identifiers(quantiles), "categories": categories}
        )

    def features(self, cells: Sequence[str]) -> Features:
        values = self._values(cells)
        flags = self._flags(cells, values)
        if self.kind == "category":
            return flags
        lowest, *_, highest = self.quantiles
        is_gap = np.isnan(values)
        known = np.where(is_gap, self.quantiles[_QUANTILES // 2], values)
        # The rank is safe from outliers, and the value keeps a straight line straight.
        rank = np.interp(known, self.quantiles, np.linspace(0, 2, _QUANTILES))
        value = np.clip(2 * (known - lowest) / (highest - lowest or 1), -2, 4)
        turns = [2 * np.pi * known / cycle for cycle in _CYCLES if self.kind == "date"]
        waves = [wave(turn) * ~is_gap / 2 for turn in turns for wave in (np.sin, np.cos)]
        return np.column_stack([flags[:, :-1], rank, value, is_gap, *waves]).astype(np.float32)

    def unreadable(self, cells: Sequence[str]) -> list[str]:
        """The cells that are taken as gaps though they hold something."""
        if self.kind == "category":
            return []
        return [cell for cell in compress(cells, np.isnan(self._values(cells))) if not gaps.is_gap(cell)]

    def _flags(self, cells: Sequence[str], values: NDArray[np.float64]) -> Features:
        """One for each category. The last is for rare and unseen values."""
        if not self.categories:
            return np.ones((len(cells), 1), np.float32)
        places, keys = {key: place for place, key in enumerate(self.categories)}, self._keys(cells, values)

        def place_of(key: str) -> int:
            is_a_gap_here = gaps.is_gap(key) and category_hash(key) not in places
            return places.get(category_hash("" if is_a_gap_here else key), len(places))

        found = {key: place_of(key) for key in set(keys)}
        return np.eye(len(places) + 1, dtype=np.float32)[np.array([found[key] for key in keys], np.int64)]

    def _keys(self, cells: Sequence[str], values: NDArray[np.float64]) -> list[str]:
        if self.kind != "category" and not self.codes_by_spelling:
            return ["" if math.isnan(value) else plain(value) for value in values.tolist()]
        keys = {cell: label_key(cell) for cell in set(cells)}
        return [keys[cell] for cell in cells]

    def _values(self, cells: Sequence[str]) -> NDArray[np.float64]:
        values = {} if self.kind == "category" else self.reader.values(cells)
        return np.array([values.get(cell, np.nan) for cell in cells], np.float64)

    @property
    def reader(self) -> NumberReader | DateReader:
        return self.dates if self.kind == "date" else self.numbers

    @property
    def reading(self) -> str:
        return "categories" if self.kind == "category" else str(self.reader)


def for_stream(columns: Sequence[ExtraColumn], table: Table, given: Conventions) -> list[ExtraColumn]:
    """The columns as they read that table, which is passed over once and not held."""
    evidence: dict[str, Callable[[Origin], Any]] = {
        column.name: column.reader.evidence for column in columns if column.kind != "category"
    }
    files = gather(table, evidence)

    def settled(column: ExtraColumn) -> dict[str, Any]:
        if column.kind == "number":
            return {"numbers": column.numbers.settled(files[column.name], given.decimal)}
        if column.kind == "date":
            return {"dates": column.dates.settled(files[column.name], given.date_order)}
        return {}

    return [column.model_copy(update=settled(column)) for column in columns]


def _count_dates(cells: Sequence[str], enough: float) -> int:
    likely = [cell for cell in cells if LIKE_A_DATE.search(cell[:40])]
    if len(likely) < enough:  # pandas takes a while to import
        return 0
    dates = DateReader().values(likely)
    return sum(cell in dates for cell in likely)


def _refuse_mixed_units(numbers: NumberReader, cells: Sequence[str], place: str) -> None:
    """A few distinct amounts make sound categories. Many would make neither those nor one scale."""
    amounts = {cell: amount for cell in cells if (amount := numbers.amount(cell))}
    examples = {unit_key(amount.unit): cell for cell, amount in amounts.items() if amount.unit}
    examples = {unit: cell for unit, cell in examples.items() if unit == "%" or is_currency(unit)}
    are_amounts = sum(cell in amounts for cell in cells) >= _LEAST_READABLE * len(cells)
    if are_amounts and len(examples) > 1 and len(amounts) > _MOST_NUMBERED_CATEGORIES:
        raise InputError(
            f"{place} holds amounts in several units, such as {listing(examples.values(), most=3)}. Convert "
            "them to one, or put the unit in a column of its own."
        )


def _without_identifiers(quantiles: list[float]) -> list[float]:
    """A long number may be a phone's or an account's, so it keeps only the digits that set it apart."""

    def rounded(value: float) -> float:
        gap = min((abs(value - other) for other in quantiles if other != value), default=abs(value) / 100)
        return round(value, 1 - math.floor(math.log10(gap)))

    return [rounded(value) if abs(value) >= _LEAST_IDENTIFIER else value for value in quantiles]


def category_hash(key: str) -> str:
    """Stored models depend on this hash."""
    return blake2b(key.encode(), digest_size=8).hexdigest()


def extra_features(columns: Sequence[ExtraColumn], cells: Sequence[Sequence[str]]) -> Features | None:
    features = [column.features(some) for column, some in zip(columns, cells, strict=True)]
    return np.hstack(features) if features else None


class UnreadableCells:
    """Those of one file's extra columns that hold something, and yet are read as gaps."""

    def __init__(self, columns: Sequence[ExtraColumn]) -> None:
        self._columns = columns
        self._unreadable: list[Counter[str]] = [Counter() for _ in columns]

    def count(self, cells: Sequence[Sequence[str]]) -> Self:
        for column, some, counts in zip(self._columns, cells, self._unreadable, strict=True):
            counts.update(
                cell if cell in counts or len(counts) < 3 else "..." for cell in column.unreadable(some)
            )
        return self

    def warn(self, file: str, reporter: Reporter) -> None:
        for column, counts in zip(self._columns, self._unreadable, strict=True):
            if counts:
                reporter.warn(
                    Code.UNREADABLE_EXTRAS,
                    f"{file}, column {column.name!r} is read as {column.reading}, but not "
                    f"{counted(counts.total(), 'cell')} ({listing(counts)}). Each is read as a gap.",
                )
