"""The kind of an extra column: stated as `COL:KIND`, or inferred from its cells."""

import re
from collections.abc import Sequence
from statistics import median
from typing import Literal, NamedTuple, get_args

from embedpipe.errors import InputError, listing
from embedpipe.tables import gaps
from embedpipe.tables.dates import LOOKS_LIKE_DATE, DateReader
from embedpipe.tables.number_reader import NumberReader
from embedpipe.tables.numbers import Amount, is_currency, unit_key
from embedpipe.tables.selections import find_several_codes
from embedpipe.tables.table import Conventions, Table, name_key

ExtraKind = Literal["number", "date", "category", "text"]
KINDS: tuple[ExtraKind, ...] = get_args(ExtraKind)

MAX_NUMERIC_CATEGORIES = 12  # a column with no more distinct numbers than this is also one-hot encoded
_SAMPLE_SIZE = 500  # the cells that decide a column's kind
_MIN_READABLE_SHARE = 0.9  # of those cells, for the column to be read as numbers or dates
_MIN_TEXT_WORDS = 3  # in the median cell; a name or a code is shorter
_MIN_DISTINCT_TEXTS = 10
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese
_WORD = re.compile(rf"[{UNSPACED}]{{1,3}}|[^\s{UNSPACED}]+")


class NamedExtra(NamedTuple):
    """One value of --extra."""

    name: str
    kind: ExtraKind | None  # None if it is not stated

    @classmethod
    def parse(cls, value: str, columns: Sequence[str]) -> "NamedExtra":
        """A value that is the whole name of one of the table's `columns` states no kind."""
        keys = set(map(name_key, columns))
        name, colon, suffix = value.rpartition(":")
        if not colon or name_key(value) in keys:
            return cls(value, None)
        for kind in KINDS:
            if name_key(suffix) == kind:
                return cls(name, kind)
        if name_key(name) in keys:
            raise InputError(
                f"--extra {value}: {suffix!r} is not a kind of column. Choose from {listing(KINDS)}."
            )
        return cls(value, None)


def sample_of(cells: Sequence[str]) -> list[str]:
    """Return evenly spaced cells that are not gaps."""
    filled = [cell for cell in cells if not gaps.is_gap(cell)]
    return filled[:: len(filled) // _SAMPLE_SIZE + 1]


def infer_kind(table: Table, name: str, cells: Sequence[str], conventions: Conventions) -> ExtraKind:
    if table.name_of(name) in table.class_names:
        return "category"
    filled = [cell for cell in cells if not gaps.is_gap(cell)]
    sample = sample_of(filled)
    min_readable = _MIN_READABLE_SHARE * max(len(sample), 1)
    if has_dates(sample, min_readable):
        return "date"
    numbers = NumberReader.with_most_common_unit(sample)
    if sum(map(numbers.can_read, sample)) < min_readable:
        _refuse_mixed_units(numbers, sample, table.place(name))
        return "text" if _is_free_text(filled, sample) else "category"
    if conventions.decimal != "comma" and find_several_codes(filled, table.has_semicolons):
        return "category"
    return "number"


def check_kind(table: Table, name: str, kind: ExtraKind, cells: Sequence[str]) -> None:
    """Refuse a stated kind if more than a few of the cells cannot be read as that."""
    if kind in ("category", "text"):
        return
    place = table.place(name)
    sample = sample_of(cells)
    if not sample:
        raise InputError(f"{place} is given as a {kind}, but it has no values. Take it out of --extra.")
    if kind == "date":
        dates = DateReader().values(sample)
        unreadable = [cell for cell in sample if cell not in dates]
    else:
        numbers = NumberReader.with_most_common_unit(sample)
        _refuse_mixed_units(numbers, sample, place)
        unreadable = [cell for cell in sample if not numbers.can_read(cell)]
    if len(sample) - len(unreadable) < _MIN_READABLE_SHARE * len(sample):
        examples = dict.fromkeys(cell[:40] for cell in unreadable)
        raise InputError(
            f"{place} is given as a {kind}, but {len(unreadable) / len(sample):.0%} of its cells are not "
            f"{kind}s ({listing(examples, limit=3)}). Correct them, or write '{name}:category' or "
            f"'{name}:text'."
        )


def count_words(cell: str) -> int:
    """In a script without spaces, a few characters count as a word."""
    return len(_WORD.findall(cell))


def _is_free_text(filled: Sequence[str], sample: Sequence[str]) -> bool:
    """Return whether the cells have several words, and seldom repeat."""
    distinct = len(set(filled))
    if distinct < _MIN_DISTINCT_TEXTS or distinct <= len(filled) / 2:
        return False
    return median(map(count_words, sample)) >= _MIN_TEXT_WORDS


def has_dates(cells: Sequence[str], min_count: float) -> bool:
    candidates = [cell for cell in cells if LOOKS_LIKE_DATE.search(cell[:40])]
    if len(candidates) < min_count:  # this check saves importing pandas, which is slow
        return False
    dates = DateReader().values(candidates)
    return sum(cell in dates for cell in candidates) >= min_count


def _refuse_mixed_units(numbers: NumberReader, cells: Sequence[str], place: str) -> None:
    """Refuse many amounts in several currencies: they are too many for categories, and share no scale."""
    amounts: dict[str, Amount] = {}
    for cell in cells:
        if amount := numbers.amount(cell):
            amounts[cell] = amount
    examples = {unit_key(amount.unit): cell for cell, amount in amounts.items() if amount.unit}
    examples = {unit: cell for unit, cell in examples.items() if unit == "%" or is_currency(unit)}
    are_amounts = sum(cell in amounts for cell in cells) >= _MIN_READABLE_SHARE * len(cells)
    if are_amounts and len(examples) > 1 and len(amounts) > MAX_NUMERIC_CATEGORIES:
        raise InputError(
            f"{place} holds amounts in several units, such as {listing(examples.values(), limit=3)}. Convert "
            "them to one, or put the unit in a column of its own."
        )
