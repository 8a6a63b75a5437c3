"""Dates as people write them, with one order of day and month for a column."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from embedpipe.errors import InputError
from embedpipe.tables.conventions import Convention, Evidence, Origin, Stored, gather, settle
from embedpipe.tables.numbers import AS_ASCII
from embedpipe.tables.table import Table

_DAY_AND_MONTH = re.compile(
    r"^(?:\D*|\d\d?:[\d:]+\D+)"  # a weekday or a time may come first
    r"(\d\d?)([./-]| (?=\d\d? \d{4})) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d/])"
)
_NAMED_MONTH = re.compile(r"(\d\d?)([ /-])([A-Za-z]{3,9})\2(\d\d)\b(?!:)")
_MONTH_AND_YEAR = re.compile(r"(0?[1-9](?=/)|0[1-9]|1[0-2])[./]((?:19|20)\d\d)")
_SERIAL = re.compile(r"[2-7]\d{4}(\.\d+)?")  # Excel's days since 1899, where a cell has lost its format
_ZONE = re.compile(r"(?<=[\dM]) (?!UTC|GMT)[A-Z]{2,4}T$")  # pandas refuses a name such as EST
_HAS_A_YEAR = re.compile(r"(?<!\d)(1[6-9]|[2-9]\d)\d\d(?!\d)|^\d{8}(?!\d)|^\d{4}-")
LIKE_A_DATE = re.compile(
    r"\d{1,4}([/-])\d{1,2}\1\d|\d{4}-\d\d\b|[A-Za-z]{3}.*\d{4}|\d+[ /-][A-Za-z]{3}[ /-]\d\d"
    r"|\d\d?\. ?\d\d?\. ?\d{4}|\d{4}\.\d\d?\.\d|\d\d\.\d\d\.\d\d\b"  # but not a version, such as 1.2.3
    rf"|^{_MONTH_AND_YEAR.pattern}$"
)
_LAST_YEAR_OF_TWO_DIGITS = 68  # as strptime has it
_SERIAL_OF_1970, _DAY = 25_569, 86_400


def _full_year(digits: str) -> int:
    if len(digits) > 2:
        return int(digits)
    return int(digits) + (2000 if int(digits) <= _LAST_YEAR_OF_TWO_DIGITS else 1900)


class DateReader(Stored):
    order: Convention = Convention()

    def evidence(self, origin: Origin) -> "DateEvidence":
        return DateEvidence(origin)

    def for_column(self, table: Table, column: str, date_order: str) -> Self:
        return self.settled(gather(table, {column: self.evidence})[column], date_order)

    def settled(self, files: Sequence["DateEvidence"], date_order: str) -> Self:
        if date_order == "auto":
            for file in files:
                file.refuse_years_first()
        return self.model_copy(update={"order": settle(files, date_order, self.order)})

    def values(self, cells: Iterable[str]) -> dict[str, float]:
        """The seconds since 1970 of each cell that is a date."""
        import pandas as pd

        distinct = dict.fromkeys(cells)
        seconds = {
            cell: (float(cell) - _SERIAL_OF_1970) * _DAY for cell in distinct if _SERIAL.fullmatch(cell)
        }
        texts = {cell: self._unambiguous(cell) for cell in distinct if cell not in seconds}
        left = {cell: text for cell, text in texts.items() if _HAS_A_YEAR.search(text)}
        # "mixed" is slow, and gets only the likes of "5 March 2024", which have one reading.
        for date_format in "ISO8601", "mixed":
            moments = pd.to_datetime(list(left.values()), format=date_format, utc=True, errors="coerce")
            found = zip(left, moments.as_unit("us").asi8.tolist(), moments.isna(), strict=True)  # type: ignore[attr-defined]
            seconds |= {cell: micros / 1e6 for cell, micros, is_missing in found if not is_missing}
            left = {cell: text for cell, text in left.items() if cell not in seconds}
        return seconds

    def _unambiguous(self, cell: str) -> str:
        """With a year of four digits, and that first if the month is a number."""
        cell = _ZONE.sub("", cell if cell.isascii() else cell.translate(AS_ASCII))
        if date := _MONTH_AND_YEAR.fullmatch(cell):
            return f"{date[2]}-{int(date[1]):02}-01"
        if date := _NAMED_MONTH.match(cell):
            return f"{date[1]} {date[3]} {_full_year(date[4])}{cell[date.end() :]}"
        if not (date := _DAY_AND_MONTH.search(cell)):
            return cell
        month, day = int(date[1]), int(date[3])
        if month > 12 or (day <= 12 and self.order.value == "dmy"):
            month, day = day, month
        return f"{cell[: date.start(1)]}{_full_year(date[4]):04}-{month:02}-{day:02}{cell[date.end() :]}"

    def __str__(self) -> str:
        return {"dmy": "dates, day first", "mdy": "dates, month first"}.get(self.order.value, "dates")


@dataclass
class DateEvidence(Evidence):
    option = "--date-order dmy or --date-order mdy"
    _has_dots: bool = False
    _firsts: set[int] = field(default_factory=set)
    _lasts: set[int] = field(default_factory=set)

    def add(self, cells: Sequence[str]) -> None:
        for date in filter(None, map(_DAY_AND_MONTH.search, dict.fromkeys(cells))):
            first, second = int(date[1]), int(date[3])
            if not 1 <= min(first, second) <= 12 or max(first, second) > 31:
                continue
            self._firsts.add(first)
            self._lasts.add(int(date[4]))
            self._has_dots |= date[2] == "."
            if max(first, second) > 12:
                self.proofs.setdefault("dmy" if first > 12 else "mdy", date.string)
            if len(self.proofs) > 1 or (first != second and max(first, second) <= 12):
                self.ambiguous = self.ambiguous or date.string

    def refuse_years_first(self) -> None:
        """In 24-03-25, the first number is the year if it hardly varies while the last runs like a day."""
        are_days = len(self._lasts) > 10 and max(self._lasts) <= 31
        if are_days and min(self._firsts) > 5 and max(self._firsts) - min(self._firsts) < 5:
            raise InputError(
                f"{self.origin.place}: these dates seem to start with a year of two digits. Write them as "
                f"YYYY-MM-DD or, if the year comes last, pass {self.option}."
            )

    def speaks_against(self, earlier: Convention) -> bool:
        """Dates with dots are no guide to those with slashes."""
        return self.is_continental != earlier.is_continental and self.likely != earlier.value

    @property
    def is_continental(self) -> bool:
        return self._has_dots

    @property
    def likely(self) -> str:
        return "dmy" if self._has_dots else ""

    def readings(self) -> str:
        return "day first or month first"
