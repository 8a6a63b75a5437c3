"""Durations, sizes and counts, as they are typed in an option and shown."""

import re
from collections.abc import Mapping

from embedpipe.errors import InputError

_SPELLINGS = {
    1: "s sec secs second seconds",
    60: "m min mins minute minutes",
    3600: "h hr hour hours",
    86400: "d day days",
    7 * 86400: "w week weeks",
}
SECONDS = {unit: seconds for seconds, units in _SPELLINGS.items() for unit in units.split()}
BYTES = {"b": 1} | {
    f"{letter}{ending}": base**power
    for power, letter in enumerate("kmgt", 1)
    for ending, base in {"": 1000, "b": 1000, "ib": 1024}.items()
}
_MAGNITUDES = {"K": 1e3, "M": 1e6, "B": 1e9, "T": 1e12}


def quantity(option: str, given: str | None, units: Mapping[str, int], example: str) -> float | None:
    """Several amounts add up, as in 1h30m."""
    if given is None:
        return None
    if given.strip() == "0":
        return 0
    typed = given.strip().lower()
    amounts = re.findall(pattern := r"(\d{1,15}(?:\.\d+)?)\s*([a-z]+)\s*", typed)
    if not re.fullmatch(f"(?:{pattern})+", typed) or any(unit not in units for _, unit in amounts):
        raise InputError(f"{option} {given} is not an amount with a unit. Write it like {example}.")
    return sum(float(number) * units[unit] for number, unit in amounts)


def count(option: str, given: str) -> float:
    """As in 7e10, 70B or 70,000,000,000."""
    typed = re.sub(r"[_ ]|,(?=\d{3})", "", given).upper()
    found = re.fullmatch(r"(\d*\.?\d+(?:E[+-]?\d{1,3})?)([KMBT]?)", typed, re.ASCII)
    if not (found and 1e-9 <= (value := float(found[1]) * _MAGNITUDES.get(found[2], 1)) <= 1e40):
        raise InputError(f"{option} {given} is not a number above 0, up to 1e40. Write it like 70e9 or 70B.")
    return value


def in_words(number: float) -> str:
    letter, size = max(
        (each for each in _MAGNITUDES.items() if each[1] <= number), key=lambda each: each[1], default=("", 1)
    )
    return f"{float(f'{number / size:.3g}'):,g}{letter}"


def in_bytes(size: float) -> str:
    return f"{size / 1e9:,.1f} GB" if size >= 1e9 else f"{size / 1e6:.1f} MB"


def in_seconds(seconds: float) -> str:
    return (
        f"{seconds / 3600:,.1f} h"
        if seconds >= 6000
        else f"{seconds / 60:.1f} min"
        if seconds >= 100
        else f"{seconds:.1f} s"
    )
