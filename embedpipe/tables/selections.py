"""Telling a survey's "select all that apply", where `2,3` is two codes, from numbers with a comma."""

import re
from collections.abc import Iterable

from embedpipe.tables.gaps import is_gap
from embedpipe.tables.numbers import is_number

_CODE = re.compile(r"0|[1-9]\d{0,2}")
_MOST_CODES_NEVER_FIRST = 5


def may_be_selections(cells: Iterable[str], has_semicolons: bool) -> str:
    """A cell with several codes, if the column may hold such. A file with semicolons needs more signs."""
    rows: dict[str, list[int]] = {}
    for cell in dict.fromkeys(cells):
        if not is_gap(cell):
            codes = re.split(r"\s*,\s*", cell)
            if not all(map(_CODE.fullmatch, codes)):
                return ""
            rows[cell] = list(map(int, codes))
    several = {cell: codes for cell, codes in rows.items() if len(codes) > 1}
    if not_numbers := [cell for cell in several if not is_number(cell)]:
        return not_numbers[0]
    first, later = {codes[0] for codes in rows.values()}, {codes[1] for codes in several.values()}
    are_halves = later <= {0, 5}
    if are_halves or any(len(set(codes)) < len(codes) for codes in several.values()):
        return ""
    are_ascending = all(codes == sorted(codes) for codes in several.values())
    are_shared = len(later & first) >= len(later) / 2
    are_near = max(later) <= max(first) + _MOST_CODES_NEVER_FIRST
    if max(later) >= 100:  # they may be thousands
        fits = are_ascending and are_near and min(first) >= 100
    elif has_semicolons:
        fits = are_ascending and are_shared
    else:
        fits = are_shared or are_near
    return next(iter(several)) if fits else ""
