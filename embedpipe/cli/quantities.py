"""Reading durations, sizes and counts from options, and showing them."""

import re
from contextlib import suppress

from embedpipe.errors import InputError

# Both libraries accept more than this, and misread it: to pandas, 10 is ten nanoseconds and 1,5h is 15 hours,
# and to pydantic, 1,5GB is one byte.
_AMOUNT = r"\d{1,15}(?:\.\d+)?\s*[a-z]+\s*"
# Spellings that pandas rejects or has deprecated, with the ones that it accepts.
_PANDAS_UNITS = {"secs": "s", "mins": "min", "d": "D", "w": "W", "week": "W", "weeks": "W"}
_MAGNITUDES = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}


def parse_duration(option: str, value: str | None, example: str) -> float | None:
    """Return the seconds in a value such as 90s, 10m or 1h30m, or None if the option was not given."""
    if value is None:
        return None
    from pandas import Timedelta

    text = value.strip().lower()
    if re.fullmatch(f"0|(?:{_AMOUNT})+", text):
        text = re.sub("[a-z]+", lambda unit: _PANDAS_UNITS.get(unit[0], unit[0]), text)
        with suppress(ValueError, OverflowError):
            return Timedelta(text).total_seconds()
    raise InputError(f"{option} {value} is not a duration with a unit. Write it like {example}.")


def parse_size(option: str, value: str | None, example: str) -> int | None:
    """Return the bytes in a value such as 10GB or 512MiB, or None if the option was not given."""
    if value is None:
        return None
    from pydantic import ByteSize, TypeAdapter

    text = value.strip().lower()
    if re.fullmatch(f"0|{_AMOUNT}", text):
        with suppress(ValueError):
            return int(TypeAdapter(ByteSize).validate_python(text))
    raise InputError(f"{option} {value} is not a size with a unit. Write it like {example}.")


def parse_count(option: str, value: str) -> float:
    """Return the number in a value such as 7e10, 70B or 70,000,000,000."""
    text = re.sub(r"[_ ]|,(?=\d{3})", "", value).upper()
    if match := re.fullmatch(r"(\d*\.?\d+(?:E[+-]?\d{1,3})?)([KMBT]?)", text, re.ASCII):
        number = float(match[1]) * _MAGNITUDES.get(match[2], 1)
        if 1e-9 <= number <= 1e40:
            return number
    raise InputError(f"{option} {value} is not a number above 0 and at most 1e40. Write it like 70e9 or 70B.")


def in_words(number: float) -> str:
    """Show a count to three significant digits, such as 32.5B."""
    suffix = ""
    for letter, magnitude in reversed(_MAGNITUDES.items()):
        if number >= magnitude:
            suffix = letter
            number /= magnitude
            break
    return f"{float(f'{number:.3g}'):,g}{suffix}"


def in_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def in_seconds(seconds: float) -> str:
    if seconds >= 6000:
        return f"{seconds / 3600:,.1f} h"
    if seconds >= 100:
        return f"{seconds / 60:.1f} min"
    return f"{seconds:.1f} s"
