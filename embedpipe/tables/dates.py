"""Reading dates as people write them, with one order of day and month for a whole column."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

from embedpipe.errors import InputError
from embedpipe.tables.conventions import (
    ColumnEvidence,
    ColumnSource,
    Convention,
    Stored,
    choose_convention,
    gather_evidence,
)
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
LOOKS_LIKE_DATE = re.compile(
    r"\d{1,4}([/-])\d{1,2}\1\d|\d{4}-\d\d\b|[A-Za-z]{3}.*\d{4}|\d+[ /-][A-Za-z]{3}[ /-]\d\d"
    r"|\d\d?\. ?\d\d?\. ?\d{4}|\d{4}\.\d\d?\.\d|\d\d\.\d\d\.\d\d\b"  # but not a version, such as 1.2.3
    rf"|^{_MONTH_AND_YEAR.pattern}$"
)
_MAX_TWO_DIGIT_YEAR = 68  # as in strptime, 68 is 2068 and 69 is 1969
_SERIAL_OF_1970 = 25_569  # Excel's number for 1 January 1970
SECONDS_PER_DAY = 86_400


def _full_year(digits: str) -> int:
    year = int(digits)
    if len(digits) > 2:
        return year
    return year + (2000 if year <= _MAX_TWO_DIGIT_YEAR else 1900)


class DateReader(Stored):
    """Reads a column of dates."""

    order: Convention = Convention()

    def evidence(self, source: ColumnSource) -> "DateEvidence":
        return DateEvidence(source)

    def for_column(self, table: Table, column: str, date_order: str) -> Self:
        """Return a reader with the order of day and month that a table's column uses."""
        return self.with_evidence(gather_evidence(table, {column: self.evidence})[column], date_order)

    def with_evidence(self, files: Sequence["DateEvidence"], date_order: str) -> Self:
        """Return a reader with the order of day and month that the files' evidence shows."""
        if date_order == "auto":
            for file in files:
                file.refuse_years_first()
        return self.model_copy(update={"order": choose_convention(files, date_order, self.order)})

    def values(self, cells: Iterable[str]) -> dict[str, float]:
        """Map each cell that is a date to its seconds since 1970."""
        import pandas as pd

        seconds: dict[str, float] = {}
        unparsed: dict[str, str] = {}
        for cell in dict.fromkeys(cells):
            if _SERIAL.fullmatch(cell):
                seconds[cell] = (float(cell) - _SERIAL_OF_1970) * SECONDS_PER_DAY
                continue
            text = self._normalise(cell)
            if _HAS_A_YEAR.search(text):
                unparsed[cell] = text
        # "mixed" is slow, so it gets only what is left: unambiguous dates such as "5 March 2024".
        for date_format in "ISO8601", "mixed":
            times = pd.to_datetime(list(unparsed.values()), format=date_format, utc=True, errors="coerce")
            microseconds = times.as_unit("us").asi8.tolist()  # type: ignore[attr-defined]
            for cell, value, is_missing in zip(unparsed, microseconds, times.isna(), strict=True):
                if not is_missing:
                    seconds[cell] = value / 1e6
            unparsed = {cell: text for cell, text in unparsed.items() if cell not in seconds}
        return seconds

    def _normalise(self, cell: str) -> str:
        """Rewrite a date with a four-digit year, and as YYYY-MM-DD if its month is a number."""
        cell = _ZONE.sub("", cell if cell.isascii() else cell.translate(AS_ASCII))
        if date := _MONTH_AND_YEAR.fullmatch(cell):
            return f"{date[2]}-{int(date[1]):02}-01"
        if date := _NAMED_MONTH.match(cell):
            return f"{date[1]} {date[3]} {_full_year(date[4])}{cell[date.end() :]}"
        date = _DAY_AND_MONTH.search(cell)
        if not date:
            return cell
        month, day = int(date[1]), int(date[3])
        if month > 12 or (day <= 12 and self.order.value == "dmy"):
            month, day = day, month
        return f"{cell[: date.start(1)]}{_full_year(date[4]):04}-{month:02}-{day:02}{cell[date.end() :]}"

    def __str__(self) -> str:
        return {"dmy": "dates, day first", "mdy": "dates, month first"}.get(self.order.value, "dates")


@dataclass
class DateEvidence(ColumnEvidence):
    """What one file's column shows about its order of day and month."""

    option = "--date-order dmy or --date-order mdy"
    _has_dots: bool = False
    _first_numbers: set[int] = field(default_factory=set)
    _last_numbers: set[int] = field(default_factory=set)

    def add(self, cells: Sequence[str]) -> None:
        for date in filter(None, map(_DAY_AND_MONTH.search, dict.fromkeys(cells))):
            first, second = int(date[1]), int(date[3])
            if not 1 <= min(first, second) <= 12 or max(first, second) > 31:
                continue
            self._first_numbers.add(first)
            self._last_numbers.add(int(date[4]))
            self._has_dots |= date[2] == "."
            if max(first, second) > 12:
                self.proofs.setdefault("dmy" if first > 12 else "mdy", date.string)
            if len(self.proofs) > 1 or (first != second and max(first, second) <= 12):
                self.ambiguous = self.ambiguous or date.string

    def refuse_years_first(self) -> None:
        """Refuse dates such as 24-03-25 if the first number hardly varies and the last varies like a day."""
        are_days = len(self._last_numbers) > 10 and max(self._last_numbers) <= 31
        if not are_days:
            return
        lowest, highest = min(self._first_numbers), max(self._first_numbers)
        if lowest > 5 and highest - lowest < 5:
            raise InputError(
                f"{self.source.place}: these dates seem to start with a year of two digits. Write them as "
                f"YYYY-MM-DD or, if the year comes last, pass {self.option}."
            )

    def contradicts(self, earlier: Convention) -> bool:
        """Dates with dots say nothing about dates with slashes, so a change of style needs new evidence."""
        return self.is_continental != earlier.is_continental and self.likely != earlier.value

    @property
    def is_continental(self) -> bool:
        return self._has_dots

    @property
    def likely(self) -> str:
        return "dmy" if self._has_dots else ""

    def describe_ambiguity(self) -> str:
        return "day first or month first"
