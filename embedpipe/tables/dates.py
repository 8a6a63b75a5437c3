"""Dates as people write them, with one order of day and month for a column."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from embedpipe.tables.conventions import Convention, Evidence, Origin, Stored, settle

_DAY_AND_MONTH = re.compile(r"(?<![\d./:-])(\d\d?)([./-]) ?(\d\d?)\2 ?(\d{4}|\d\d)(?![\d/])")
LIKE_A_DATE = re.compile(
    r"\d{1,4}([/-])\d{1,2}\1\d|\d{4}-\d\d\b|[A-Za-z]{3}.*\d{4}|\d+[ -][A-Za-z]{3}[ -]\d\d"
    r"|\d\d?\. ?\d\d?\. ?\d{4}|\d{4}\.\d\d?\.\d|\d\d\.\d\d\.\d\d\b"  # but not a version, such as 1.2.3
)
_LAST_YEAR_OF_TWO_DIGITS = 68  # as strptime has it


class DateReader(Stored):
    order: Convention = Convention()

    def evidence(self, origin: Origin) -> "DateEvidence":
        return DateEvidence(origin)

    def settled(self, files: Sequence[Evidence], date_order: str) -> Self:
        return self.model_copy(update={"order": settle(files, date_order, self.order)})

    def values(self, cells: Iterable[str]) -> dict[str, float]:
        """The seconds since 1970 of each cell that is a date."""
        import pandas as pd

        left = {cell: self._year_first(cell) for cell in dict.fromkeys(cells) if re.search(r"\d\d", cell)}
        seconds: dict[str, float] = {}
        # The second is slow, and only meets the likes of "5 March 2024", which can be read in one way alone.
        for date_format in "ISO8601", "mixed":
            moments = pd.to_datetime(list(left.values()), format=date_format, utc=True, errors="coerce")
            found = zip(left, moments.as_unit("us").asi8.tolist(), moments.isna(), strict=True)  # type: ignore[attr-defined]
            seconds |= {cell: micros / 1e6 for cell, micros, is_missing in found if not is_missing}
            left = {cell: text for cell, text in left.items() if cell not in seconds}
        return seconds

    def _year_first(self, cell: str) -> str:
        if not (date := _DAY_AND_MONTH.search(cell)):
            return cell
        month, day, year = int(date[1]), int(date[3]), int(date[4])
        if month > 12 or (day <= 12 and self.order.value == "dmy"):
            month, day = day, month
        if len(date[4]) == 2:
            year += 2000 if year <= _LAST_YEAR_OF_TWO_DIGITS else 1900
        return f"{cell[: date.start()]}{year:04}-{month:02}-{day:02}{cell[date.end() :]}"

    def __str__(self) -> str:
        return {"dmy": "dates, day first", "mdy": "dates, month first"}.get(self.order.value, "dates")


@dataclass
class DateEvidence(Evidence):
    option = "--date-order dmy or --date-order mdy"
    _has_dots: bool = False

    def add(self, cells: Sequence[str]) -> None:
        for date in filter(None, map(_DAY_AND_MONTH.search, dict.fromkeys(cells))):
            first, second = int(date[1]), int(date[3])
            if not 1 <= min(first, second) <= 12 or max(first, second) > 31:
                continue
            self._has_dots |= date[2] == "."
            if max(first, second) > 12:
                self.proofs.setdefault("dmy" if first > 12 else "mdy", date.string)
            if len(self.proofs) > 1 or first != second <= 12 >= first:
                self.ambiguous = self.ambiguous or date.string

    @property
    def is_continental(self) -> bool:
        return self._has_dots

    @property
    def likely(self) -> str:
        return "dmy" if self._has_dots else ""

    def readings(self) -> str:
        return "day first or month first"
