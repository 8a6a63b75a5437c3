"""Deciding whether plain labels are classes or a quantity to predict. In doubt, the user must say."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from embedpipe.errors import InputError, listing
from embedpipe.tables.gaps import is_gap
from embedpipe.tables.number_reader import NumberReader
from embedpipe.tables.numbers import is_number
from embedpipe.tables.selections import find_several_codes, find_several_names
from embedpipe.tables.table import Table

_MAX_NUMERIC_CLASSES = 20
_NAME_OF_A_QUANTITY = re.compile(
    r"\b(age|amount|cost|count|days|duration|hours|minutes|percent|points|price|quantity|score|seconds|year)s?\b"
)
_NAME_OF_A_CODE = re.compile(r"\b(category|class|code|id|intent|topic|type)\b")


def holds_quantity(
    labels: Sequence[str],
    table: Table,
    column: str,
    decimal: str,
    read_values: Callable[[], Mapping[str, float]],
) -> bool:
    """Return whether the labels are a quantity rather than classes, and raise an error if that is unclear.

    `read_values` maps each numeric label to its value. It is called only when most labels are numbers,
    because it raises an error if the decimal mark is unclear.
    """
    counts = Counter(labels)
    place = table.place(column)
    if decimal != "comma":
        _refuse_several_codes(counts, table.has_semicolons, place)
    numbers = set(filter(is_number, counts))
    words = [label for label in counts if not (label in numbers or is_gap(label))]
    _refuse_amounts(words, counts, place)
    _refuse_several_names(counts, numbers, place)
    numeric_rows = sum(counts[label] for label in numbers)
    if not numeric_rows or numeric_rows < sum(counts[word] for word in words):
        return False

    values = read_values()
    rows_by_value = Counter[float]()
    for label, value in values.items():
        rows_by_value[value] += counts[label]
    are_whole = all(value.is_integer() for value in rows_by_value)
    if are_whole and len(rows_by_value) <= _MAX_NUMERIC_CLASSES:
        return False
    if are_whole and any(re.match(r"0\d", label) for label in values):  # only codes have leading zeros
        return False
    if words:
        raise InputError(
            f"{place} holds numbers, but also {listing(words)}. Drop those rows with "
            f"--relabel {words[0] + '='!r}, or pass --kind classify if every value is a class."
        )
    if are_whole and _may_be_codes(rows_by_value, column):
        raise InputError(
            f"{place} holds {len(rows_by_value):,} different whole numbers, such as "
            f"{listing(list(values)[:3])}. Pass --kind classify if they are the codes of classes, or "
            "--kind regress if they are a quantity."
        )
    return True


def _refuse_several_codes(counts: Counter[str], has_semicolons: bool, place: str) -> None:
    if example := find_several_codes(counts, has_semicolons):
        otherwise = "--decimal comma if it is a number" if is_number(example) else "--kind classify if not"
        raise InputError(
            f"{place}: {example!r} may be several codes. Pass --kind multilabel if it is, or {otherwise}."
        )


def _refuse_amounts(words: Sequence[str], counts: Counter[str], place: str) -> None:
    """Refuse a column with many labels such as `$5` or `5 kg`, which could be classes or a quantity."""
    if len(words) <= _MAX_NUMERIC_CLASSES:
        return
    reader = NumberReader.with_most_common_unit(words)

    def is_quantity(word: str) -> bool:
        amount = reader.amount(word)
        if not amount:
            return False
        is_named_code = amount.is_after_words and amount.digits.isdigit()  # such as "store 17"
        if is_named_code or re.fullmatch(r"\d+[^\W\d]", word):  # such as "12b"
            return False
        return reader.accepts(amount) or len(amount.unit) == 1

    quantities = list(filter(is_quantity, words))
    other_rows = sum(counts[word] for word in words) - sum(counts[word] for word in quantities)
    if len(quantities) > _MAX_NUMERIC_CLASSES and other_rows < counts.total() / 2:
        raise InputError(
            f"{place} holds amounts such as {quantities[0]!r}. Pass --kind regress to predict their number, "
            "or --kind classify if every value is a class."
        )


def _refuse_several_names(counts: Counter[str], numbers: Collection[str], place: str) -> None:
    """Refuse a column whose cells may hold several labels.

    A comma inside a number is not a separator, but a number may be a label, as in `2` and `2|3`.
    """
    cells = {cell: rows for cell, rows in counts.items() if not ("," in cell and cell in numbers)}
    if example := find_several_names(cells):
        raise InputError(
            f"{place}: {example[:60]!r} may be several labels. Pass --kind multilabel if it is, or "
            "--kind classify if it is one class."
        )


def _may_be_codes(rows_by_value: Mapping[float, int], column: str) -> bool:
    """Return whether whole numbers may be the codes of classes.

    Codes repeat and leave few numbers out, while a quantity has a tail of values that occur once.
    """
    name = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", column).casefold()
    if _NAME_OF_A_CODE.search(name):
        return True
    lowest, highest = min(rows_by_value), max(rows_by_value)
    if _NAME_OF_A_QUANTITY.search(name) or lowest < -1:
        return False
    distinct = len(rows_by_value)
    rows = sum(rows_by_value.values())
    density = distinct / (highest - lowest + 1)
    may_be_a_percentage = 90 < highest <= 100
    is_named_label = name in ("label", "labels", "target", "y")
    if is_named_label and distinct >= highest / 2 and not may_be_a_percentage:
        return True
    if density >= 0.9 and rows >= 1.5 * distinct:
        return True
    repeated = sum(count > 1 for count in rows_by_value.values())
    return rows >= 3 * distinct and (repeated >= 0.8 * distinct or (lowest <= 1 and density >= 0.7))
