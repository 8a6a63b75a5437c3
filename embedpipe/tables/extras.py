"""Reading extra columns of numbers, dates, categories or texts, allowing for gaps and new values."""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import compress
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables import gaps
from embedpipe.tables.conventions import ColumnSource, Stored, gather_evidence
from embedpipe.tables.dates import SECONDS_PER_DAY, DateReader
from embedpipe.tables.extra_kinds import (
    MAX_NUMERIC_CATEGORIES,
    ExtraKind,
    NamedExtra,
    check_kind,
    count_words,
    infer_kind,
    sample_of,
)
from embedpipe.tables.fields import FieldKind, code_key, date_key, infer_field_kind, words_key
from embedpipe.tables.labels import label_key
from embedpipe.tables.number_reader import NumberReader
from embedpipe.tables.numbers import plain
from embedpipe.tables.table import Conventions, Table

_BOOLEANS = {"1": "true", "0": "false"}  # as a database may export a column that was trained as the words
_MAX_EXAMPLES = 3  # of unreadable cells, in a warning
_MAX_DENSE_CATEGORIES = 20  # the most frequent ones; a column with more also gets sparse features
_QUANTILE_COUNT = 21
_CELLS_FOR_CODES = 500
_MIN_REPEATED_SHARE = 0.1  # of the rows; with fewer in a repeated category, the column is like an identifier
_MIN_IDENTIFIER = 1e6  # a number this large may identify a person
_PERIODS = SECONDS_PER_DAY, 7 * SECONDS_PER_DAY, 365.2425 * SECONDS_PER_DAY  # a day, a week and a year

FeatureMatrix = NDArray[np.float32]


class ExtraColumn(Stored):
    """How one extra column is read, and how it becomes features."""

    name: str
    kind: ExtraKind
    numbers: NumberReader = NumberReader()
    dates: DateReader = DateReader()
    categories: list[str] = []  # hashed, because a value may be a name or an address
    has_many_values: bool = False  # it has more categories than those, which `ExtraFeatures` holds
    has_words: bool = False  # its cells' words are features
    quantiles: list[float] = []
    codes_by_spelling: bool = False  # in a model of format 3 or earlier, $5 and 5 were two categories
    # Set for the two columns of a field, which follow one another. Only their comparison gives features.
    compared_as: FieldKind | None = None

    @classmethod
    def infer(cls, table: Table, extra: NamedExtra, cells: Sequence[str], conventions: Conventions) -> Self:
        """Infer how to read a column of a training file. `cells` come from the rows in use."""
        if extra.kind:
            check_kind(table, extra.name, extra.kind, cells)
        kind = extra.kind or infer_kind(table, extra.name, cells, conventions)
        numbers = NumberReader.with_most_common_unit(sample_of(cells)) if kind == "number" else NumberReader()
        return cls(name=extra.name, kind=kind, numbers=numbers).for_table(table, cells, conventions)

    @classmethod
    def compared(
        cls, table: Table, name: str, kind: FieldKind, cells: Sequence[str], conventions: Conventions
    ) -> Self:
        """Infer how to read one of the two columns of a field."""
        cells = [cell for cell in cells if not gaps.is_placeholder(cell)]
        numbers = NumberReader.with_most_common_unit(sample_of(cells)) if kind == "number" else NumberReader()
        read_as = kind if kind in ("number", "date") else "category"
        column = cls(name=name, kind=read_as, numbers=numbers, compared_as=kind)
        return column.for_table(table, cells, conventions)

    def for_table(self, table: Table, cells: Sequence[str], conventions: Conventions) -> Self:
        """Return a copy with the decimal mark or date order of `table`. `cells` come from the rows in use."""
        if not self.is_parsed:
            return self
        if self.kind == "date":
            dates = self.dates.for_column(table, self.name, conventions.date_order)
            return self.model_copy(update={"dates": dates})
        numbers = self.numbers.for_column(table, self.name, conventions.decimal, cells)
        return self.model_copy(update={"numbers": numbers})

    def fit(self, cells: Sequence[str], place: str, reporter: Reporter) -> Self:
        """Return a copy with the categories and quantiles of the training rows."""
        if self.compared_as:
            return self
        if self.kind == "text":
            return self.model_copy(update={"has_words": True})
        values = self._values(cells)
        counts = Counter(self._keys(cells, values))
        for key in list(counts):
            if key and gaps.is_gap(key) and key not in gaps.AMBIGUOUS_WORDS:
                counts[""] += counts.pop(key)
        repeated = [key for key in counts if counts[key] > 1]
        frequent = sorted(repeated, key=lambda key: (-counts[key], key))[:_MAX_DENSE_CATEGORIES]
        categories = {
            "categories": [category_hash(key) for key in frequent],
            "has_many_values": len(repeated) > len(frequent),
        }

        if self.kind == "category":
            filled_rows = len(cells) - counts[""]
            if sum(counts[key] for key in repeated if key) < _MIN_REPEATED_SHARE * filled_rows:
                examples = [cell for cell in cells if cell][:3]
                reporter.warn(
                    Code.UNREADABLE_EXTRAS,
                    f"{place} is read as categories, and nearly all of its values occur only once "
                    f"({listing(examples)}). If it holds identifiers, leave it out. Otherwise state its "
                    f"kind, as in '{self.name}:text' or '{self.name}:number'.",
                )
            # Rare values such as "Hardcover, 2016" still share their words with others.
            has_words = len(counts) > _MAX_DENSE_CATEGORIES and any(count_words(key) > 1 for key in counts)
            return self.model_copy(update=categories | {"has_words": has_words})

        present = values[~np.isnan(values)]
        levels = np.linspace(0, 1, _QUANTILE_COUNT)
        quantiles = np.quantile(present if len(present) else [0.0], levels).tolist()
        if self.kind == "date":
            return self.model_copy(update={"quantiles": quantiles})
        may_be_codes = len(counts) <= MAX_NUMERIC_CATEGORIES or self._has_named_codes(cells, present)
        column = self.model_copy(update={"quantiles": _round_identifiers(quantiles)})
        return column.model_copy(update=categories) if may_be_codes else column

    def features(self, cells: Sequence[str]) -> FeatureMatrix:
        """Return one row of dense features for each cell. A column of text has none."""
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

    def hashes(self, cells: Sequence[str]) -> NDArray[np.uint64]:
        """Return the hash of each cell's category. All gaps are one category."""
        keys = self._keys(cells, self._values(cells))
        hashes = {
            key: int(category_hash("" if gaps.is_gap(key) and key not in gaps.AMBIGUOUS_WORDS else key), 16)
            for key in set(keys)
        }
        return np.array([hashes[key] for key in keys], np.uint64)

    def field_values(self, cells: Sequence[str]) -> list[str]:
        """Return each cell of a field in the form in which it is compared. A gap is an empty string."""
        filled = [cell for cell in dict.fromkeys(cells) if not gaps.is_placeholder(cell)]
        if self.kind == "date":
            values = {cell: date_key(seconds) for cell, seconds in self.dates.values(filled).items()}
        elif self.kind == "number":  # adding 0 turns -0.0 into 0.0
            values = {cell: repr(value + 0.0) for cell, value in self.reader.values(filled).items()}
        else:
            key_of = code_key if self.compared_as == "code" else words_key
            values = {cell: key_of(cell) for cell in filled}
        return [values.get(cell, "") for cell in cells]

    def unreadable(self, cells: Sequence[str]) -> list[str]:
        """Return the cells that hold something, but are treated as missing because they cannot be read."""
        if not self.is_parsed:
            return []
        is_gap = gaps.is_placeholder if self.compared_as else gaps.is_gap
        return [cell for cell in compress(cells, np.isnan(self._values(cells))) if not is_gap(cell)]

    def _has_named_codes(self, cells: Sequence[str], values: NDArray[np.float64]) -> bool:
        """Return whether the numbers are whole and follow words, as in "store 17"."""
        amounts = filter(None, map(self.numbers.amount, cells[:_CELLS_FOR_CODES]))
        return any(amount.is_after_words for amount in amounts) and not (values % 1).any()

    def _one_hot(self, cells: Sequence[str], values: NDArray[np.float64]) -> FeatureMatrix:
        """Return a column for each category, and a last one for rare and unseen values."""
        if not self.categories:
            return np.ones((len(cells), 1), np.float32)
        index_by_hash = {category: index for index, category in enumerate(self.categories)}
        is_boolean = set(self.categories) <= set(map(category_hash, ["", *_BOOLEANS.values()]))
        other_index = len(index_by_hash)

        def index_of(key: str) -> int:
            if gaps.is_gap(key) and category_hash(key) not in index_by_hash:
                key = ""
            if is_boolean:
                key = _BOOLEANS.get(key, key)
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
        values = self.reader.values(cells) if self.is_parsed else {}
        return np.array([values.get(cell, np.nan) for cell in cells], np.float64)

    @property
    def is_parsed(self) -> bool:
        """Whether it holds numbers or dates, which `reader` reads."""
        return self.kind in ("number", "date")

    @property
    def reader(self) -> NumberReader | DateReader:
        return self.dates if self.kind == "date" else self.numbers

    @property
    def reading(self) -> str:
        """How the column is read, in words."""
        if self.is_parsed:
            return str(self.reader)
        if self.compared_as:
            return "text" if self.compared_as == "text" else f"{self.compared_as}s"
        return "text" if self.kind == "text" else "categories"


@dataclass(frozen=True)
class ExtraCells:
    """The extra columns of some rows."""

    columns: Sequence[ExtraColumn] = ()  # as they read the rows' file
    cells: Sequence[Sequence[str]] = ()  # one list for each column

    def __iter__(self) -> Iterator[tuple[ExtraColumn, Sequence[str]]]:
        return zip(self.columns, self.cells, strict=True)

    def take(self, rows: Sequence[int]) -> "ExtraCells":
        return ExtraCells(self.columns, [[cells[row] for row in rows] for cells in self.cells])

    @property
    def texts(self) -> list[Sequence[str]]:
        """The cells of each column of text."""
        return [cells for column, cells in self if column.kind == "text"]


NO_EXTRAS = ExtraCells()


class FieldSide(NamedTuple):
    """One of the two columns of a field."""

    table: Table
    name: str
    cells: Sequence[str]


def field_columns(
    left: FieldSide,
    right: FieldSide,
    stated_kind: FieldKind | None,
    conventions: Conventions,
    reporter: Reporter,
) -> tuple[ExtraColumn, ExtraColumn]:
    """Infer how to read the two columns of a field. Warn if their comparison can tell no pairs apart."""
    kind = stated_kind or infer_field_kind(left.cells, right.cells)
    columns = [
        ExtraColumn.compared(side.table, side.name, kind, side.cells, conventions) for side in (left, right)
    ]
    values: set[str] = set()
    for side, column in zip((left, right), columns, strict=True):
        own_values = set(column.field_values(side.cells)) - {""}
        if not own_values:
            reporter.warn(
                Code.UNUSED_FIELD,
                f"{side.table.place(side.name)} is empty, or has no value that can be compared as a {kind}, "
                "so that --field does nothing. Leave it out.",
            )
            return columns[0], columns[1]
        values |= own_values
    if len(values) == 1 and len(left.cells) + len(right.cells) > 2:
        reporter.warn(
            Code.UNUSED_FIELD,
            f"{left.table.place(left.name)} has the same value on both sides of every pair, so --field "
            "cannot tell matches by it. Leave it out.",
        )
    return columns[0], columns[1]


def field_positions(columns: Sequence[ExtraColumn]) -> list[int]:
    """Return the position of each field's left column. Its right column is the next."""
    return [position for position, column in enumerate(columns) if column.compared_as][::2]


def adapt_columns(
    columns: Sequence[ExtraColumn], table: Table, conventions: Conventions
) -> list[ExtraColumn]:
    """Adapt the columns to `table` as `ExtraColumn.for_table` does, in one pass and in bounded memory."""
    return with_evidence(columns, column_evidence(columns, table), conventions)


def column_evidence(columns: Sequence[ExtraColumn], table: Table) -> dict[str, list[Any]]:
    """What each file of the table shows about the conventions of each column of numbers or dates."""
    factories: dict[str, Callable[[ColumnSource], Any]] = {
        column.name: column.reader.evidence for column in columns if column.is_parsed
    }
    return gather_evidence(table, factories)


def with_evidence(
    columns: Sequence[ExtraColumn], evidence: Mapping[str, list[Any]], conventions: Conventions
) -> list[ExtraColumn]:
    def adapt(column: ExtraColumn) -> ExtraColumn:
        if column.kind == "number":
            numbers = column.numbers.with_evidence(evidence[column.name], conventions.decimal)
            return column.model_copy(update={"numbers": numbers})
        if column.kind == "date":
            dates = column.dates.with_evidence(evidence[column.name], conventions.date_order)
            return column.model_copy(update={"dates": dates})
        return column

    return [adapt(column) for column in columns]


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


def unreadable_cells(
    columns: Sequence[ExtraColumn], cells: Sequence[Sequence[str]]
) -> dict[str, dict[str, int]]:
    """Count the cells that cannot be read, by column. `cells` has one list for each column."""
    found: dict[str, dict[str, int]] = {}
    for column, column_cells in zip(columns, cells, strict=True):
        if counts := Counter(column.unreadable(column_cells)):
            add_examples(found.setdefault(column.name, {}), counts)
    return found


def add_examples(counts: dict[str, int], more: Mapping[str, int]) -> None:
    """Add to counts of cells. Only the first few cells are kept apart, and "..." stands for the others."""
    for cell, count in more.items():
        key = cell if cell in counts or len(counts) < _MAX_EXAMPLES else "..."
        counts[key] = counts.get(key, 0) + count


def check_readable(
    columns: Sequence[ExtraColumn], cells: Sequence[Sequence[str]], file: str, reporter: Reporter
) -> None:
    warn_of_unreadable(columns, unreadable_cells(columns, cells), file, reporter)


def warn_of_unreadable(
    columns: Sequence[ExtraColumn], found: Mapping[str, Mapping[str, int]], file: str, reporter: Reporter
) -> None:
    for column in columns:
        if counts := found.get(column.name):
            reporter.warn(
                Code.UNREADABLE_EXTRAS,
                f"{file}, column {column.name!r} is read as {column.reading}, but "
                f"{counted(sum(counts.values()), 'cell')} ({listing(counts)}) could not be read. Each is "
                "treated as missing.",
            )
