"""Turning extra columns of numbers, dates or categories into features, allowing for gaps and new values."""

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
from embedpipe.tables.conventions import ColumnSource, Stored, gather_evidence
from embedpipe.tables.dates import LOOKS_LIKE_DATE, SECONDS_PER_DAY, DateReader
from embedpipe.tables.labels import label_key
from embedpipe.tables.number_reader import NumberReader
from embedpipe.tables.numbers import Amount, is_currency, plain, unit_key
from embedpipe.tables.selections import find_several_codes
from embedpipe.tables.table import Conventions, Table

_MAX_CATEGORIES = 200
_MAX_NUMERIC_CATEGORIES = 12  # a column with no more distinct numbers than this is also one-hot encoded
_QUANTILE_COUNT = 21
_SAMPLE_SIZE = 500  # the cells that decide a column's kind
_MIN_READABLE_SHARE = 0.9  # of those cells, for the column to be read as numbers or dates
_MIN_IDENTIFIER = 1e6  # a number this large may identify a person
_PERIODS = SECONDS_PER_DAY, 7 * SECONDS_PER_DAY, 365.2425 * SECONDS_PER_DAY  # a day, a week and a year

FeatureMatrix = NDArray[np.float32]


class ExtraColumn(Stored):
    """How one extra column is read, and how it becomes features."""

    name: str
    kind: Literal["number", "date", "category"]
    numbers: NumberReader = NumberReader()
    dates: DateReader = DateReader()
    categories: list[str] = []  # hashed, because a value may be a name or an address
    quantiles: list[float] = []
    codes_by_spelling: bool = False  # in a model of format 3 or earlier, $5 and 5 were two categories

    @classmethod
    def infer(cls, table: Table, name: str, cells: Sequence[str], conventions: Conventions) -> Self:
        """Infer how to read a column of a training file. `cells` come from the rows in use."""
        if table.name_of(name) in table.class_names:
            return cls(name=name, kind="category")
        filled = [cell for cell in cells if not gaps.is_gap(cell)]
        sample = filled[:: len(filled) // _SAMPLE_SIZE + 1]
        min_readable = _MIN_READABLE_SHARE * max(len(sample), 1)
        if _has_dates(sample, min_readable):
            return cls(name=name, kind="date").for_table(table, cells, conventions)
        numbers = NumberReader.with_most_common_unit(sample)
        if sum(map(numbers.can_read, sample)) < min_readable:
            _refuse_mixed_units(numbers, sample, table.place(name))
            return cls(name=name, kind="category")
        if conventions.decimal != "comma" and find_several_codes(filled, table.has_semicolons):
            return cls(name=name, kind="category")
        return cls(name=name, kind="number", numbers=numbers).for_table(table, cells, conventions)

    def for_table(self, table: Table, cells: Sequence[str], conventions: Conventions) -> Self:
        """Return a copy with the decimal mark or date order of `table`. `cells` come from the rows in use."""
        if self.kind == "category":
            return self
        if self.kind == "date":
            dates = self.dates.for_column(table, self.name, conventions.date_order)
            return self.model_copy(update={"dates": dates})
        numbers = self.numbers.for_column(table, self.name, conventions.decimal, cells)
        return self.model_copy(update={"numbers": numbers})

    def fit(self, cells: Sequence[str], place: str, reporter: Reporter) -> Self:
        """Return a copy with the categories and quantiles of the training rows."""
        values = self._values(cells)
        counts = Counter(self._keys(cells, values))
        for key in list(counts):
            if key and gaps.is_gap(key) and key not in gaps.AMBIGUOUS_WORDS:
                counts[""] += counts.pop(key)
        repeated = [key for key in counts if counts[key] > 1]
        frequent = sorted(repeated, key=lambda key: (-counts[key], key))[:_MAX_CATEGORIES]
        categories = [category_hash(key) for key in frequent]

        if self.kind == "category":
            covered_rows = sum(counts[key] for key in frequent if key)
            if covered_rows < (len(cells) - counts[""]) / 2:
                examples = [cell for cell in cells if cell][:3]
                reporter.warn(
                    Code.UNREADABLE_EXTRAS,
                    f"{place} is read as categories, and most of its values are too rare to learn from "
                    f"({listing(examples)}). Write numbers plainly, or pass a text with --text.",
                )
            return self.model_copy(update={"categories": categories})

        present = values[~np.isnan(values)]
        levels = np.linspace(0, 1, _QUANTILE_COUNT)
        quantiles = np.quantile(present if len(present) else [0.0], levels).tolist()
        if self.kind == "date":
            return self.model_copy(update={"quantiles": quantiles})
        may_be_codes = len(counts) <= _MAX_NUMERIC_CATEGORIES or self._has_named_codes(cells, present)
        return self.model_copy(
            update={
                "quantiles": _round_identifiers(quantiles),
                "categories": categories if may_be_codes else [],
            }
        )

    def features(self, cells: Sequence[str]) -> FeatureMatrix:
        """Return one row of features for each cell."""
        values = self._values(cells)
        one_hot = self._one_hot(cells, values)
        if self.kind == "category":
            return one_hot
        lowest, highest = self.quantiles[0], self.quantiles[-1]
        median = self.quantiles[_QUANTILE_COUNT // 2]
        is_gap = np.isnan(values)
        imputed = np.where(is_gap, median, values)
        # The rank is robust to outliers, and the scaled value keeps a linear relation linear.
        rank = np.interp(imputed, self.quantiles, np.linspace(0, 2, _QUANTILE_COUNT))
        scaled = np.clip(2 * (imputed - lowest) / (highest - lowest or 1), -2, 4)
        columns: list[NDArray[Any]] = [one_hot[:, :-1], rank, scaled, is_gap]
        if self.kind == "date":
            for period in _PERIODS:
                angle = 2 * np.pi * imputed / period
                columns += [np.sin(angle) * ~is_gap / 2, np.cos(angle) * ~is_gap / 2]
        return np.column_stack(columns).astype(np.float32)

    def unreadable(self, cells: Sequence[str]) -> list[str]:
        """Return the cells that hold something, but are treated as missing because they cannot be read."""
        if self.kind == "category":
            return []
        return [cell for cell in compress(cells, np.isnan(self._values(cells))) if not gaps.is_gap(cell)]

    def _has_named_codes(self, cells: Sequence[str], values: NDArray[np.float64]) -> bool:
        """Return whether the numbers are whole and follow words, as in "store 17"."""
        amounts = filter(None, map(self.numbers.amount, cells[:_SAMPLE_SIZE]))
        return any(amount.is_after_words for amount in amounts) and not (values % 1).any()

    def _one_hot(self, cells: Sequence[str], values: NDArray[np.float64]) -> FeatureMatrix:
        """Return a column for each category, and a last one for rare and unseen values."""
        if not self.categories:
            return np.ones((len(cells), 1), np.float32)
        index_by_hash = {category: index for index, category in enumerate(self.categories)}
        other_index = len(index_by_hash)

        def index_of(key: str) -> int:
            if gaps.is_gap(key) and category_hash(key) not in index_by_hash:
                key = ""
            return index_by_hash.get(category_hash(key), other_index)

        keys = self._keys(cells, values)
        index_by_key = {key: index_of(key) for key in set(keys)}
        indices = np.array([index_by_key[key] for key in keys], np.int64)
        return np.eye(other_index + 1, dtype=np.float32)[indices]

    def _keys(self, cells: Sequence[str], values: NDArray[np.float64]) -> list[str]:
        """Return each cell's category, before it is hashed."""
        if self.kind != "category" and not self.codes_by_spelling:
            return ["" if math.isnan(value) else plain(value) for value in values.tolist()]
        keys = {cell: label_key(cell) for cell in set(cells)}
        return [keys[cell] for cell in cells]

    def _values(self, cells: Sequence[str]) -> NDArray[np.float64]:
        """Return each cell's numeric value, or NaN if it has none."""
        values = {} if self.kind == "category" else self.reader.values(cells)
        return np.array([values.get(cell, np.nan) for cell in cells], np.float64)

    @property
    def reader(self) -> NumberReader | DateReader:
        return self.dates if self.kind == "date" else self.numbers

    @property
    def reading(self) -> str:
        """How the column is read, in words."""
        return "categories" if self.kind == "category" else str(self.reader)


def adapt_columns(
    columns: Sequence[ExtraColumn], table: Table, conventions: Conventions
) -> list[ExtraColumn]:
    """Adapt the columns to `table` as `ExtraColumn.for_table` does, in one pass and in bounded memory."""
    factories: dict[str, Callable[[ColumnSource], Any]] = {
        column.name: column.reader.evidence for column in columns if column.kind != "category"
    }
    evidence = gather_evidence(table, factories)

    def adapt(column: ExtraColumn) -> ExtraColumn:
        if column.kind == "number":
            numbers = column.numbers.with_evidence(evidence[column.name], conventions.decimal)
            return column.model_copy(update={"numbers": numbers})
        if column.kind == "date":
            dates = column.dates.with_evidence(evidence[column.name], conventions.date_order)
            return column.model_copy(update={"dates": dates})
        return column

    return [adapt(column) for column in columns]


def _has_dates(cells: Sequence[str], min_count: float) -> bool:
    candidates = [cell for cell in cells if LOOKS_LIKE_DATE.search(cell[:40])]
    if len(candidates) < min_count:  # this check saves importing pandas, which is slow
        return False
    dates = DateReader().values(candidates)
    return sum(cell in dates for cell in candidates) >= min_count


def _refuse_mixed_units(numbers: NumberReader, cells: Sequence[str], place: str) -> None:
    """Refuse many amounts in several currencies: they are too many for categories, and share no scale."""
    amounts: dict[str, Amount] = {}
    for cell in cells:
        if amount := numbers.amount(cell):
            amounts[cell] = amount
    examples = {unit_key(amount.unit): cell for cell, amount in amounts.items() if amount.unit}
    examples = {unit: cell for unit, cell in examples.items() if unit == "%" or is_currency(unit)}
    are_amounts = sum(cell in amounts for cell in cells) >= _MIN_READABLE_SHARE * len(cells)
    if are_amounts and len(examples) > 1 and len(amounts) > _MAX_NUMERIC_CATEGORIES:
        raise InputError(
            f"{place} holds amounts in several units, such as {listing(examples.values(), limit=3)}. Convert "
            "them to one, or put the unit in a column of its own."
        )


def _round_identifiers(quantiles: list[float]) -> list[float]:
    """Round each large quantile to the digits that set it apart, as it may be a phone or account number."""

    def rounded(value: float) -> float:
        distances = (abs(value - other) for other in quantiles if other != value)
        nearest = min(distances, default=abs(value) / 100)
        return round(value, 1 - math.floor(math.log10(nearest)))

    return [rounded(value) if abs(value) >= _MIN_IDENTIFIER else value for value in quantiles]


def category_hash(key: str) -> str:
    """Return the form in which a model stores a category. Stored models depend on this hash."""
    return blake2b(key.encode(), digest_size=8).hexdigest()


def extra_features(columns: Sequence[ExtraColumn], cells: Sequence[Sequence[str]]) -> FeatureMatrix | None:
    """Return the features of all the columns side by side, or None if there are no columns."""
    features = [column.features(column_cells) for column, column_cells in zip(columns, cells, strict=True)]
    return np.hstack(features) if features else None


class UnreadableCells:
    """Counts the cells of one file's extra columns that cannot be read, in order to warn about them."""

    _MAX_EXAMPLES = 3

    def __init__(self, columns: Sequence[ExtraColumn]) -> None:
        self._columns = columns
        self._counts: list[Counter[str]] = [Counter() for _ in columns]

    def count(self, cells: Sequence[Sequence[str]]) -> Self:
        """Add a batch of rows, given as one list of cells for each column."""
        for column, column_cells, counts in zip(self._columns, cells, self._counts, strict=True):
            for cell in column.unreadable(column_cells):
                is_example = cell in counts or len(counts) < self._MAX_EXAMPLES
                counts[cell if is_example else "..."] += 1
        return self

    def warn(self, file: str, reporter: Reporter) -> None:
        for column, counts in zip(self._columns, self._counts, strict=True):
            if counts:
                reporter.warn(
                    Code.UNREADABLE_EXTRAS,
                    f"{file}, column {column.name!r} is read as {column.reading}, but "
                    f"{counted(counts.total(), 'cell')} ({listing(counts)}) could not be read. Each is "
                    "treated as missing.",
                )
