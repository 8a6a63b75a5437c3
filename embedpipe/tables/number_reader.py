"""The reader of a column of numbers: its one unit, and its one decimal mark."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from pydantic import Field

from embedpipe.errors import InputError
from embedpipe.tables.conventions import Convention, Evidence, Origin, Stored, gather, settle
from embedpipe.tables.gaps import is_gap
from embedpipe.tables.numbers import Amount, changes_the_value, is_currency, plain, read_amount, unit_key
from embedpipe.tables.table import Table

_SYMBOL = re.compile(r"\s*[$€£¥₹%]\s*")
_NUMBERS_IN_A_PHRASE, _CELLS_JUDGED, _MOST_UNITS_COUNTED = 3, 500, 50


class NumberReader(Stored):
    unit: str = ""  # as `unit_key` gives it
    shown_unit: str = Field(default="", exclude=True)
    requires_unit: bool = False  # it changes the value
    position: int = 0  # of the number that varies, among those of a phrase
    decimal: Convention = Convention()
    ignores_symbols: bool = False  # a model of format 3 or earlier did not record its currency

    @classmethod
    def with_commonest_unit(cls, cells: Sequence[str]) -> Self:
        """Its decimal mark is not yet settled."""
        sample = cells[:: len(cells) // _CELLS_JUDGED + 1]
        readers = []
        for position in range(_NUMBERS_IN_A_PHRASE):
            units = Counter(
                found.unit for cell in sample if (found := read_amount(cell, position)) and found.unit
            )
            keys = Counter(map(unit_key, units.elements()))
            # One 5k among plain numbers is a slip, and one $5 is not.
            most_slips = max(1, len(sample) / 10) if len(sample) > 1 else 0
            fitting = [unit for unit in units if is_currency(unit) or keys[unit_key(unit)] > most_slips]
            unit = max(fitting, key=lambda unit: (keys[unit_key(unit)], units[unit]), default="")
            is_required = changes_the_value(unit)
            readers.append(
                cls(unit=unit_key(unit), shown_unit=unit, requires_unit=is_required, position=position)
            )
        return max(readers, key=lambda reader: sum(map(reader.fits, sample)))

    def amount(self, cell: str) -> Amount | None:
        """In whatever unit."""
        return read_amount(_SYMBOL.sub("", cell) if self.ignores_symbols else cell, self.position)

    def fits(self, cell: str) -> bool:
        return self.has_unit(self.amount(cell))

    def has_unit(self, amount: Amount | None) -> bool:
        if amount is None:
            return False
        if amount.unit:
            return unit_key(amount.unit) == self.unit
        may_be_a_share = self.unit == "%" and all(0 < abs(value) < 1 for value in amount.readings.values())
        return not (self.requires_unit or may_be_a_share)

    def values(self, cells: Iterable[str]) -> dict[str, float]:
        """Of each cell that is a number in this unit, or in none."""
        values = {}
        for cell in dict.fromkeys(cells):
            if (amount := self.amount(cell)) and self.has_unit(amount):
                values[cell] = amount.readings.get(self.decimal.value, next(iter(amount.readings.values())))
        return values

    def evidence(self, origin: Origin) -> "NumberEvidence":
        return NumberEvidence(origin, reader=self)

    def for_column(self, table: Table, column: str, decimal: str, used: Sequence[str]) -> Self:
        """The whole column settles the decimal mark, and the cells in use must have the unit."""
        files = gather(table, {column: self.evidence})[column]
        if len(used) == table.rows:
            return self.settled(files, decimal)
        in_use = self.evidence(Origin(table.place(column)))
        in_use.add(used)
        return self._for_units(in_use)._with_decimal(files, decimal)

    def settled(self, files: Sequence["NumberEvidence"], decimal: str) -> Self:
        reader = self
        for file in files:
            reader = reader._for_units(file)
        return reader._with_decimal(files, decimal)

    def _with_decimal(self, files: Sequence["NumberEvidence"], decimal: str) -> Self:
        return self.model_copy(update={"decimal": settle(files, decimal, self.decimal)})

    def _for_units(self, file: "NumberEvidence") -> Self:
        place = file.origin.place
        if not file.other_units:
            return self
        ((key, _),) = file.other_units.most_common(1)
        if not self.unit and is_currency(key):
            return self.model_copy(update={"unit": key})
        if file.other_units.total() <= file.fitting:
            return self
        if self.unit == "%" and not key:
            raise InputError(
                f"{place}: {file.examples[key]!r} has no % sign, though other rows have one. It could be a "
                "percentage or a share. Write the sign, as Excel does when it saves a sheet as CSV."
            )
        expected = f"are{self.in_unit}" if self.unit else "have no unit"
        raise InputError(
            f"{place}: {file.examples[key]!r} has another unit or phrase than the training rows, which "
            f"{expected}. Convert the column."
        )

    @property
    def in_unit(self) -> str:
        """Words to follow "numbers"."""
        if self.unit == "%" or is_currency(self.unit) or self.shown_unit:
            return f" in {self.shown_unit or self.unit!r}"
        return " in a fixed phrase" if self.unit else ""

    def __str__(self) -> str:
        return f"numbers{self.in_unit}" + (
            f", with a decimal {self.decimal.value}" if self.decimal.value else ""
        )


@dataclass
class NumberEvidence(Evidence):
    option = "--decimal point or --decimal comma"
    reader: NumberReader = field(default_factory=NumberReader)
    fitting: int = 0
    with_unit: int = 0
    other_units: Counter[str] = field(default_factory=Counter)
    examples: dict[str, str] = field(default_factory=dict)  # of each other unit
    _marks: set[str] = field(default_factory=set)  # in the ambiguous cells
    _whole_lengths: set[int] = field(default_factory=set)  # in digits, of the numbers with no mark
    _currencies: set[str] = field(default_factory=set)

    def add(self, cells: Sequence[str]) -> None:
        for cell, count in Counter(cells).items():
            if is_gap(cell) or not (amount := self.reader.amount(cell)):
                continue
            if self.reader.has_unit(amount):
                self.fitting += count
                self.with_unit += count if amount.unit else 0
            elif (key := unit_key(amount.unit)) in self.examples or len(self.examples) < _MOST_UNITS_COUNTED:
                self.other_units[key] += count
                self.examples.setdefault(key, cell)
                if self.reader.unit or not is_currency(key):
                    continue
            else:
                continue
            self._add(cell, amount)

    def _add(self, cell: str, amount: Amount) -> None:
        first, *others = amount.readings.values()
        if self.origin.has_stored_fractions:
            self.proofs.setdefault("point", cell)
        elif not others:
            self.proofs.setdefault(next(iter(amount.readings)), cell)
        if others and others[0] != first:
            self.ambiguous = self.ambiguous or cell
            self._marks.add("comma" if "," in amount.digits else "point")
            if is_currency(amount.unit):
                self._currencies.add(unit_key(amount.unit))
        elif (digits := amount.digits.lstrip("+-")).isdigit():
            self._whole_lengths.add(len(digits))

    @property
    def is_continental(self) -> bool:
        """Excel separates cells with semicolons just where the comma is the decimal mark."""
        return self.origin.has_semicolons or "€" in self._currencies

    @property
    def _looks_grouped(self) -> bool:
        """Whole numbers run up to 999, and from there on every number has a mark and three digits."""
        return max(self._whole_lengths, default=0) == 3

    @property
    def likely(self) -> str:
        if len(self._marks) != 1:
            return ""
        local = "comma" if self.is_continental else "point"
        if local in self._marks:
            return "comma" if self.is_continental and not self._looks_grouped else ""
        are_counted = self.with_unit and self._whole_lengths and self.reader.unit != "%"
        return local if self._looks_grouped or self._currencies or are_counted else ""

    @property
    def usual(self) -> str:
        is_plain = self._marks == {"point"} and not (self.is_continental or self._looks_grouped)
        return "point" if is_plain else ""

    def readings(self) -> str:
        amount = self.reader.amount(self.ambiguous)
        assert amount
        return " or ".join(map(plain, amount.readings.values()))
