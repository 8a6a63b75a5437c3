"""Reading a column of numbers that share one unit and one decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from pydantic import Field

from embedpipe.errors import InputError
from embedpipe.tables.conventions import (
    ColumnEvidence,
    ColumnSource,
    Convention,
    Stored,
    choose_convention,
    gather_evidence,
)
from embedpipe.tables.gaps import is_gap
from embedpipe.tables.numbers import Amount, changes_the_value, is_currency, plain, read_amount, unit_key
from embedpipe.tables.table import Table

_SYMBOL = re.compile(r"\s*[$€£¥₹%]\s*")
_MAX_NUMBERS_IN_PHRASE = 3  # as in "4 out of 5 (12 votes)"
_SAMPLE_SIZE = 500  # the cells that decide a column's unit
_MAX_UNITS_COUNTED = 50


class NumberReader(Stored):
    """Reads a column of numbers, which may have a currency, a unit or a fixed phrase around them."""

    unit: str = ""  # as `unit_key` returns it
    shown_unit: str = Field(default="", exclude=True)  # as the file spells it, for messages
    requires_unit: bool = False  # the unit changes the value, as the k of 5k does
    position: int = 0  # which of a phrase's numbers is the one that varies
    decimal: Convention = Convention()
    ignores_symbols: bool = False  # a model of format 3 or earlier did not record its currency

    @classmethod
    def with_most_common_unit(cls, cells: Sequence[str]) -> Self:
        """Return the reader that can read the most cells. Its decimal mark is not yet chosen."""
        sample = cells[:: len(cells) // _SAMPLE_SIZE + 1]
        readers = []
        for position in range(_MAX_NUMBERS_IN_PHRASE):
            unit = _most_common_unit(sample, position)
            is_required = changes_the_value(unit)
            readers.append(
                cls(unit=unit_key(unit), shown_unit=unit, requires_unit=is_required, position=position)
            )
        return max(readers, key=lambda reader: sum(map(reader.can_read, sample)))

    def amount(self, cell: str) -> Amount | None:
        """Return the amount in a cell, whatever its unit."""
        if self.ignores_symbols:
            cell = _SYMBOL.sub("", cell)
        return read_amount(cell, self.position)

    def can_read(self, cell: str) -> bool:
        return self.accepts(self.amount(cell))

    def accepts(self, amount: Amount | None) -> bool:
        """Return whether an amount has this reader's unit, or has none and is clear without it."""
        if amount is None:
            return False
        if amount.unit:
            return unit_key(amount.unit) == self.unit
        may_be_fraction = self.unit == "%" and all(0 < abs(value) < 1 for value in amount.readings.values())
        return not (self.requires_unit or may_be_fraction)

    def values(self, cells: Iterable[str]) -> dict[str, float]:
        """Map each cell that this reader can read to its value."""
        values = {}
        for cell in dict.fromkeys(cells):
            amount = self.amount(cell)
            if amount and self.accepts(amount):
                first_reading = next(iter(amount.readings.values()))
                values[cell] = amount.readings.get(self.decimal.value, first_reading)
        return values

    def evidence(self, source: ColumnSource) -> "NumberEvidence":
        return NumberEvidence(source, reader=self)

    def for_column(self, table: Table, column: str, decimal: str, used: Sequence[str]) -> Self:
        """Return the reader for a table's column.

        The whole column decides the decimal mark, but only the `used` cells must have the right unit.
        """
        files = gather_evidence(table, {column: self.evidence})[column]
        if len(used) == table.rows:
            return self.with_evidence(files, decimal)
        in_use = self.evidence(ColumnSource(table.place(column)))
        in_use.add(used)
        return self._check_units(in_use)._with_decimal(files, decimal)

    def with_evidence(self, files: Sequence["NumberEvidence"], decimal: str) -> Self:
        """Check the files' units, and return a reader with the decimal mark that their evidence shows."""
        reader = self
        for file in files:
            reader = reader._check_units(file)
        return reader._with_decimal(files, decimal)

    def _with_decimal(self, files: Sequence["NumberEvidence"], decimal: str) -> Self:
        return self.model_copy(update={"decimal": choose_convention(files, decimal, self.decimal)})

    def _check_units(self, file: "NumberEvidence") -> Self:
        """Refuse a file that is mostly in another unit. A reader with no unit adopts the file's currency."""
        place = file.source.place
        if not file.other_units:
            return self
        key, _ = file.other_units.most_common(1)[0]
        if not self.unit and is_currency(key):
            return self.model_copy(update={"unit": key})
        if file.other_units.total() <= file.readable_cells:
            return self
        if self.unit == "%" and not key:
            raise InputError(
                f"{place}: {file.examples[key]!r} has no % sign, though other rows have one. It could be a "
                "percentage or a fraction. Write the sign, as Excel does when it saves a sheet as CSV."
            )
        expected = f"are{self.in_unit}" if self.unit else "have no unit"
        raise InputError(
            f"{place}: {file.examples[key]!r} has another unit or phrase than the training rows, which "
            f"{expected}. Convert the column."
        )

    @property
    def in_unit(self) -> str:
        """The words that follow "numbers" in a message, such as " in '$'"."""
        if self.unit == "%" or is_currency(self.unit) or self.shown_unit:
            return f" in {self.shown_unit or self.unit!r}"
        return " in a fixed phrase" if self.unit else ""

    def __str__(self) -> str:
        description = f"numbers{self.in_unit}"
        if self.decimal.value:
            description += f", with a decimal {self.decimal.value}"
        return description


def _most_common_unit(cells: Sequence[str], position: int) -> str:
    """Return the most common spelling of the most common unit, or an empty string."""
    amounts = (read_amount(cell, position) for cell in cells)
    spellings = Counter(amount.unit for amount in amounts if amount and amount.unit)
    keys = Counter(map(unit_key, spellings.elements()))
    # One 5k among plain numbers is a typo, but one $5 shows the column's currency.
    max_typos = max(1, len(cells) / 10) if len(cells) > 1 else 0
    candidates = [unit for unit in spellings if is_currency(unit) or keys[unit_key(unit)] > max_typos]
    return max(candidates, key=lambda unit: (keys[unit_key(unit)], spellings[unit]), default="")


@dataclass
class NumberEvidence(ColumnEvidence):
    """What one file's column shows about its unit and its decimal mark."""

    option = "--decimal point or --decimal comma"
    reader: NumberReader = field(default_factory=NumberReader)
    readable_cells: int = 0
    cells_with_unit: int = 0
    other_units: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # a cell for each other unit
    _marks: set[str] = field(default_factory=set)  # "point" and "comma", as seen in ambiguous cells
    _integer_lengths: set[int] = field(default_factory=set)  # the digit counts of numbers with no mark
    _currencies: set[str] = field(default_factory=set)

    def add(self, cells: Sequence[str]) -> None:
        for cell, count in Counter(cells).items():
            amount = None if is_gap(cell) else self.reader.amount(cell)
            if not amount:
                continue
            if self.reader.accepts(amount):
                self.readable_cells += count
                if amount.unit:
                    self.cells_with_unit += count
                self._add_amount(cell, amount)
                continue
            key = unit_key(amount.unit)
            if key in self.examples or len(self.examples) < _MAX_UNITS_COUNTED:
                self.other_units[key] += count
                self.examples.setdefault(key, cell)
                if not self.reader.unit and is_currency(key):  # the reader will adopt this currency
                    self._add_amount(cell, amount)

    def _add_amount(self, cell: str, amount: Amount) -> None:
        """Note what one amount shows about the decimal mark."""
        first, *others = amount.readings.values()
        if self.source.has_stored_fractions:
            self.proofs.setdefault("point", cell)
        elif not others:
            self.proofs.setdefault(next(iter(amount.readings)), cell)
        if others and others[0] != first:
            self.ambiguous = self.ambiguous or cell
            self._marks.add("comma" if "," in amount.digits else "point")
            if is_currency(amount.unit):
                self._currencies.add(unit_key(amount.unit))
        else:
            digits = amount.digits.lstrip("+-")
            if digits.isdigit():
                self._integer_lengths.add(len(digits))

    @property
    def is_continental(self) -> bool:
        """Excel separates cells with semicolons only in locales that use a decimal comma."""
        return self.source.has_semicolons or "€" in self._currencies

    @property
    def _looks_grouped(self) -> bool:
        """Whether numbers with no mark stop at 999, which suggests that the mark separates thousands."""
        return max(self._integer_lengths, default=0) == 3

    @property
    def likely(self) -> str:
        if len(self._marks) != 1:
            return ""
        local_mark = "comma" if self.is_continental else "point"
        if local_mark in self._marks:
            return "comma" if self.is_continental and not self._looks_grouped else ""
        # The cells have the mark that the file's locale uses for thousands.
        are_counts = self.cells_with_unit and self._integer_lengths and self.reader.unit != "%"
        return local_mark if self._looks_grouped or self._currencies or are_counts else ""

    @property
    def default(self) -> str:
        is_plain = self._marks == {"point"} and not (self.is_continental or self._looks_grouped)
        return "point" if is_plain else ""

    def describe_ambiguity(self) -> str:
        amount = self.reader.amount(self.ambiguous)
        assert amount
        return " or ".join(map(plain, amount.readings.values()))
