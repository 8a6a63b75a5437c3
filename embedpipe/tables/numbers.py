"""Numbers and dates as people write them."""

import math
import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import InputError


def _style(decimal: str, thousands: str) -> re.Pattern[str]:
    whole = rf"\d+|[1-9]\d{{0,2}}(?:[{thousands} \u00a0\u202f'\u2019]\d{{3}})+"
    return re.compile(
        rf"([+\u2212-]?)(?=[{decimal}]?\d)({whole})?(?:[{decimal}](\d*))?([eE][+-]?\d+)?", re.ASCII
    )


_STYLES = {".": _style(".", ","), ",": _style(",", ".")}
UNIT = re.compile(r"\s*[$€£¥₹%]\s*")
_DAY_AND_MONTH = re.compile(r"(\d{1,2})([./-])(\d{1,2})\2(?=\d{2,4}\b)")


def _readings(text: str) -> dict[str, float]:
    """The text's value under each decimal mark that fits it."""
    values = {}
    for mark, style in _STYLES.items():
        if match := style.fullmatch(text):
            sign, whole, fraction, exponent = match.groups("")
            value = float(f"0{re.sub(r'[^0-9]', '', whole)}.{fraction}{exponent}")
            if math.isfinite(value):
                values[mark] = -value if sign in ("-", "\u2212") else value
    return values


def is_number(text: str) -> bool:
    return bool(_readings(text))


def without_unit(text: str) -> str:
    return UNIT.sub("", text)


def parse_numbers(texts: Iterable[str], place: str) -> dict[str, float]:
    """The value of each text that is a number."""
    numbers = list(filter(is_number, dict.fromkeys(texts)))
    mark = decimal_mark(numbers, place)
    return {text: value_of(text, mark) for text in numbers}


def decimal_mark(texts: Iterable[str], place: str) -> str:
    """The mark that settles a value like 1,234, as the column's other values show it."""
    readings = {text: found for text in dict.fromkeys(texts) if (found := _readings(text))}
    proven = {mark for found in readings.values() if len(found) == 1 for mark in found}
    if len(proven) == 1:
        return proven.pop()
    for text, found in readings.items():
        if len(set(found.values())) > 1 and ("," in text or proven):
            raise InputError(
                f"{place}: {text!r} could be {found['.']:g} or {found[',']:g}. "
                "Write the column with decimal points and no thousands separators."
            )
    return "."


def value_of(text: str, mark: str) -> float:
    """NaN, if the text is no number."""
    found = _readings(text)
    return found.get(mark, next(iter(found.values()), math.nan))


def parse_times(texts: Sequence[str], place: str) -> NDArray[np.float64]:
    """Numbers that sort as the dates or numbers in `texts` do. An empty cell is the earliest."""
    distinct = [text for text in dict.fromkeys(texts) if text]
    if all(map(is_number, distinct)):
        times = parse_numbers(distinct, place)
    else:
        times = parse_dates(distinct, is_day_first(distinct, place))
    if wrong := next((text for text in distinct if text not in times), None):
        raise InputError(f"{place}: {wrong!r} is not a date. Write it as YYYY-MM-DD, or leave it empty.")
    return np.array([times.get(text, -math.inf) for text in texts])


def is_day_first(texts: Sequence[str], place: str) -> bool | None:
    """None, if no date is written in a way that needs the answer."""
    dates = [match for text in texts if (match := _DAY_AND_MONTH.match(text))]
    day_first = any(int(date[1]) > 12 or date[2] == "." for date in dates)
    if dates and day_first == any(int(date[3]) > 12 for date in dates):
        raise InputError(
            f"{place}: nothing shows whether {dates[0].string!r} has the day or the month first. "
            "Write the dates as YYYY-MM-DD."
        )
    return day_first if dates else None


def parse_dates(texts: Sequence[str], day_first: bool | None) -> dict[str, float]:
    """The seconds since 1970 of each text that is a date, and a clear one."""
    import pandas as pd

    def month_first(text: str) -> str:
        if not (date := _DAY_AND_MONTH.match(text)):
            return text
        first, second = int(date[1]), int(date[3])
        if first > 12 or (second <= 12 and (day_first or date[2] == ".")):
            first, second = second, first
        elif day_first is None and second <= 12 and first != second:
            return ""
        return f"{first}/{second}/{text[date.end() :]}"

    moments = pd.to_datetime(list(map(month_first, texts)), format="mixed", utc=True, errors="coerce")
    return {text: when.timestamp() for text, when in zip(texts, moments, strict=True) if not pd.isna(when)}
