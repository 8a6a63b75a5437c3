"""Numbers as people write them: with either decimal mark, a currency, a unit or a fixed phrase."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple, Self

from pydantic import Field

from embedpipe.errors import InputError
from embedpipe.tables.conventions import Convention, Evidence, Origin, Stored, gather, settle
from embedpipe.tables.gaps import is_gap
from embedpipe.tables.table import Table

_SPACES = " \u00a0\u202f"


def _style(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}'\u2019]\d{{3}})+"
    in_lakhs = r"[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else "(?!)"
    return re.compile(
        rf"([+\u2212-]?)(?=[{decimal}]?\d)(\d+|{grouped}|{in_lakhs})?(?:[{decimal}](\d*))?([eE][+-]?\d+)?",
        re.ASCII,
    )


_STYLES = {"point": _style(".", ","), "comma": _style(",", ".")}
# Most numbers are whole, or can only have a decimal point. They take a short cut.
_PLAIN = re.compile(r"-?(?:\d{1,18}|[1-9]\d{0,2}(?:,\d{3}){1,5}(?=\.))(\.(?:\d\d?|\d{4,30}))?", re.ASCII)
_IN_TEXT = re.compile(
    rf"(?:\d+(?:[.,'\u2019]\d+|[{_SPACES}]\d{{3}}(?!\d))*|(?<!\w)[.,]\d+)(?:[eE][+-]?\d+\b)?", re.ASCII
)
_SYMBOL = re.compile(r"\s*[$€£¥₹%]\s*")
_CURRENCY = re.compile(r"[A-Za-z]{0,2}[$€£¥₹₩₽₺₪₫฿₱₦]")
_ACCOUNTANTS_ZERO = re.compile(rf"({_CURRENCY.pattern})\s*-|-\s*({_CURRENCY.pattern})")
_CHANGES_THE_VALUE = re.compile(
    r"(?i)[<>≤≥+]|(?<![^\W\d])(k|m|mn|mio|b|bn|cr|dr|lakh|crore|thousand|[mb]illion)s?\b"
)
# Full-width digits and signs, as East Asian keyboards type them, and the dashes that stand for a minus.
AS_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {0xFFE5: 0xA5, 0x2212: 0x2D, 0x2013: 0x2D}
_CURRENCY_CODES = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
_LONGEST_AMOUNT, _NUMBERS_IN_A_PHRASE, _CELLS_JUDGED, _MOST_UNITS_COUNTED = 80, 3, 500, 50


def readings(text: str) -> dict[str, float]:
    """The text's value under each decimal mark that fits it."""
    if plain := _PLAIN.fullmatch(text):
        return {"point": float(text.replace(",", ""))} if plain[1] else dict.fromkeys(_STYLES, float(text))
    values = {}
    for mark, style in _STYLES.items():
        if match := style.fullmatch(text):
            sign, whole, fraction, exponent = match.groups("")
            value = float(f"0{re.sub(r'[^0-9]', '', whole)}.{fraction}{exponent}")
            if math.isfinite(value):
                values[mark] = -value if sign in ("-", "\u2212") else value
    return values


def is_number(text: str) -> bool:
    return bool(readings(text))


def is_ambiguous(text: str) -> bool:
    return len(set(readings(text).values())) > 1


def plain(value: float) -> str:
    """As `float` reads it back, to the last digit."""
    return repr(float(value)).removesuffix(".0")


class Amount(NamedTuple):
    digits: str
    readings: dict[str, float]
    unit: str = ""  # all that the cell holds besides the number
    is_after_words: bool = False  # as a code often is: store 17


def _amount(cell: str, position: int) -> Amount | None:
    """`position` says which of a phrase's numbers counts."""
    if cell[:1] in ("$", "£", "€") and not position and (found := readings(cell[1:])):
        return Amount(cell[1:], found, cell[0])
    if len(cell) > _LONGEST_AMOUNT:
        return None
    cell = cell if cell.isascii() else cell.translate(AS_ASCII)
    if found := readings(cell):
        return Amount(cell, found)
    if zero := _ACCOUNTANTS_ZERO.fullmatch(cell):
        return Amount("0", readings("0"), zero[1] or zero[2])
    numbers = list(_IN_TEXT.finditer(cell))
    if position >= len(numbers):
        return None
    number = numbers[position]
    before, after = cell[: number.start()], cell[number.end() :]
    if re.search(r"[^\W\d][-_]?$", before):  # a name, such as SKU-12 or v2
        return None
    is_negative, before, after = _sign(before, after)
    if not (found := readings(f"{'-' if is_negative else ''}{number[0]}")):
        return None
    is_after_words = bool(before.strip()) and not after and not is_currency(before.strip())
    return Amount(number[0], found, " ".join(f"{before} {after}".split()), is_after_words)


def _sign(before: str, after: str) -> tuple[bool, str, str]:
    """Whether the text around a number makes it negative, and the rest of that text."""
    if re.fullmatch(r"\W*\(\W*", before) and re.fullmatch(r"\W*\)\W*", after):  # as accountants write it
        return True, before.replace("(", ""), after.replace(")", "")
    if sign := re.search(r"^[+-]|(?<!\w)[+-](?=\S{0,3}$)", before):
        return sign[0] == "-", before[: sign.start()] + before[sign.end() :], after
    if re.fullmatch(r"-\W*|\W+-", after) and not after.startswith((",", ".")):  # as SAP does
        return True, before, after.replace("-", "")
    return False, before, re.sub(r"^[,.]-+", "", after)  # 12,- is a round price


@lru_cache(1000)
def unit_key(unit: str) -> str:
    """`1 review` has the unit of `5 reviews`, and `USD 5` that of `$5`.

    Words become a hash, as a model holds none of the data's. Stored models depend on it.
    """
    key = re.sub(r"(?<=[^\W\d]{2})s\b|\s", "", unit.casefold())
    key = _CURRENCY_CODES.get(key, key)
    return (
        key
        if key in ("", "%") or _CURRENCY.fullmatch(key)
        else blake2b(key.encode(), digest_size=8).hexdigest()
    )


def is_currency(unit: str) -> bool:
    return bool(_CURRENCY.fullmatch(unit_key(unit)))


class NumberReader(Stored):
    unit: str = ""  # as `unit_key` gives it
    shown_unit: str = Field(default="", exclude=True)
    requires_unit: bool = False  # 5k is not 5, though 5 kg may be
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
                found.unit for cell in sample if (found := _amount(cell, position)) and found.unit
            )
            keys = Counter(map(unit_key, units.elements()))
            # One 5k among plain numbers is a slip, and one $5 is not.
            fitting = [
                unit for unit in units if is_currency(unit) or keys[unit_key(unit)] > max(1, len(sample) / 10)
            ] or list(units)[: len(sample) == 1]
            unit = max(fitting, key=lambda unit: (keys[unit_key(unit)], units[unit]), default="")
            is_required = bool(_CHANGES_THE_VALUE.search(unit))
            readers.append(
                cls(unit=unit_key(unit), shown_unit=unit, requires_unit=is_required, position=position)
            )
        return max(readers, key=lambda reader: sum(map(reader.fits, sample)))

    def amount(self, cell: str) -> Amount | None:
        """In whatever unit."""
        return _amount(_SYMBOL.sub("", cell) if self.ignores_symbols else cell, self.position)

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
