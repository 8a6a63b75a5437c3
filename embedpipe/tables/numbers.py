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


def parse_numbers(texts: Iterable[str], place: str) -> dict[str, float]:
    """The value of each text that is a number. The column's other values settle one like 1,234."""
    readings = {text: found for text in dict.fromkeys(texts) if (found := _readings(text))}
    proven = {mark for found in readings.values() if len(found) == 1 for mark in found}
    values = {}
    for text, found in readings.items():
        if len(set(found.values())) == 1:
            values[text] = next(iter(found.values()))
        elif len(proven) == 1:
            values[text] = found[next(iter(proven))]
        elif "," not in text and not proven:
            values[text] = found["."]
        else:
            raise InputError(
                f"{place}: {text!r} could be {found['.']:g} or {found[',']:g}. "
                "Write the column with decimal points and no thousands separators."
            )
    return values


def parse_times(texts: Sequence[str], place: str) -> NDArray[np.float64]:
    """Numbers that sort as the dates or numbers in `texts` do. An empty cell is the earliest."""
    distinct = [text for text in dict.fromkeys(texts) if text]
    times = parse_numbers(distinct, place) if all(map(is_number, distinct)) else _parse_dates(distinct, place)
    return np.array([times.get(text, -math.inf) for text in texts])


def _parse_dates(texts: list[str], place: str) -> dict[str, float]:
    import pandas as pd

    dates = [match for text in texts if (match := _DAY_AND_MONTH.match(text))]
    day_first = any(int(date[1]) > 12 or date[2] == "." for date in dates)
    month_first = any(int(date[3]) > 12 for date in dates)
    if dates and day_first == month_first:
        raise InputError(
            f"{place}: nothing shows whether {dates[0].string!r} has the day or the month first. "
            "Write the dates as YYYY-MM-DD."
        )
    order = r"\3/\1/" if day_first else r"\1/\3/"
    american = [
        _DAY_AND_MONTH.sub(order, text, count=1) if _DAY_AND_MONTH.match(text) else text for text in texts
    ]
    times = {}
    for text, moment in zip(
        texts, pd.to_datetime(american, format="mixed", utc=True, errors="coerce"), strict=True
    ):
        if pd.isna(moment):
            raise InputError(f"{place}: {text!r} is not a date. Write it as YYYY-MM-DD, or leave it empty.")
        times[text] = moment.timestamp()
    return times
