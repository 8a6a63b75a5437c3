"""Telling "select all that apply", as in `2,3` or `bug|ui`, from a number or a name with such a mark."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from embedpipe.tables.gaps import is_gap
from embedpipe.tables.label_layout import SEPARATORS
from embedpipe.tables.labels import label_key
from embedpipe.tables.numbers import is_number

_CODE = re.compile(r"0|[1-9]\d{0,2}")
_MOST_CODES_NEVER_FIRST = 5


def may_be_several_codes(cells: Iterable[str], has_semicolons: bool) -> str:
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


def may_be_several_names(rows_by_cell: Mapping[str, int]) -> str:
    """A cell with several labels, if most rows that have one of the separators look like that.

    Labels also occur in other cells, and in the first place. The lower level of `Audio|Cables` never comes
    first, and the parts of `Crime, Thriller & Mystery` occur nowhere else.
    """
    for mark in SEPARATORS:
        if not any(mark in cell for cell in rows_by_cell):
            continue
        parts = {cell: _parts(cell, mark) for cell in rows_by_cell}
        first = {found[0] for found in parts.values() if found}
        cells_by_part = Counter(part for found in parts.values() for part in found)
        marked = [cell for cell, found in parts.items() if len(found) > 1]
        several = [
            cell for cell in marked if cells_by_part[parts[cell][0]] > 1 and first.issuperset(parts[cell][1:])
        ]
        if sum(rows_by_cell[cell] for cell in several) > sum(rows_by_cell[cell] for cell in marked) / 2:
            return several[0]
    return ""


def _parts(cell: str, separator: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(label_key, cell.split(separator)))))
