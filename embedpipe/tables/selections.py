"""Telling "select all that apply" answers, such as `2,3` or `bug|ui`, from single numbers and names."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping

from embedpipe.tables.gaps import is_gap
from embedpipe.tables.label_layout import SEPARATORS
from embedpipe.tables.labels import label_key
from embedpipe.tables.numbers import is_number

_CODE = re.compile(r"0|[1-9]\d{0,2}")
_MAX_CODES_NEVER_FIRST = 5  # in a sorted answer, the highest few codes may never come first


def find_several_codes(cells: Iterable[str], has_semicolons: bool) -> str:
    """Return an example cell if the column may hold several codes in a cell, or else an empty string.

    A file with semicolons probably has decimal commas, so it needs stronger evidence.
    """
    codes_by_cell: dict[str, list[int]] = {}
    for cell in dict.fromkeys(cells):
        if not is_gap(cell):
            parts = re.split(r"\s*,\s*", cell)
            if not all(map(_CODE.fullmatch, parts)):
                return ""
            codes_by_cell[cell] = list(map(int, parts))
    several = {cell: codes for cell, codes in codes_by_cell.items() if len(codes) > 1}
    for cell in several:
        if not is_number(cell):
            return cell

    first_codes = {codes[0] for codes in codes_by_cell.values()}
    second_codes = {codes[1] for codes in several.values()}
    are_halves = second_codes <= {0, 5}
    if are_halves or any(len(set(codes)) < len(codes) for codes in several.values()):
        return ""
    are_ascending = all(codes == sorted(codes) for codes in several.values())
    are_shared = len(second_codes & first_codes) >= len(second_codes) / 2
    are_near = max(second_codes) <= max(first_codes) + _MAX_CODES_NEVER_FIRST
    if max(second_codes) >= 100:  # the comma may separate thousands
        are_codes = are_ascending and are_near and min(first_codes) >= 100
    elif has_semicolons:
        are_codes = are_ascending and are_shared
    else:
        are_codes = are_shared or are_near
    return next(iter(several)) if are_codes else ""


def find_several_names(row_counts: Mapping[str, int]) -> str:
    """Return an example cell if most rows with a separator seem to hold several labels, or an empty string.

    A real label also occurs in other cells, and sometimes comes first. By contrast, the lower level of
    `Audio|Cables` never comes first, and the parts of `Crime, Thriller & Mystery` occur nowhere else.
    """
    for separator in SEPARATORS:
        if not any(separator in cell for cell in row_counts):
            continue
        parts_by_cell = {cell: _parts(cell, separator) for cell in row_counts}
        first_parts = {parts[0] for parts in parts_by_cell.values() if parts}
        part_counts = Counter(part for parts in parts_by_cell.values() for part in parts)
        separated = {cell: parts for cell, parts in parts_by_cell.items() if len(parts) > 1}
        several = [
            cell
            for cell, parts in separated.items()
            if part_counts[parts[0]] > 1 and first_parts.issuperset(parts[1:])
        ]
        if sum(row_counts[cell] for cell in several) > sum(row_counts[cell] for cell in separated) / 2:
            return several[0]
    return ""


def _parts(cell: str, separator: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(label_key, cell.split(separator)))))
