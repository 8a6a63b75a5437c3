"""Durations and sizes, as they are typed in an option."""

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
