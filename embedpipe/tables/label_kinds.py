"""Whether plain labels are classes or a number to predict. Where the kind is in doubt, the user is asked."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence

from embedpipe.errors import InputError, listing
from embedpipe.tables.gaps import is_gap
from embedpipe.tables.number_reader import NumberReader
from embedpipe.tables.numbers import is_number
from embedpipe.tables.selections import may_be_several_codes, may_be_several_names
from embedpipe.tables.table import Table

_MOST_NUMERIC_CLASSES = 20
_NAME_OF_A_QUANTITY = re.compile(
    r"\b(age|amount|cost|count|days|duration|hours|minutes|percent|points|price|quantity|score|seconds|year)s?\b"
)
_NAME_OF_A_CODE = re.compile(r"\b(category|class|code|id|intent|topic|type)\b")


def infer_kind(
    labels: Sequence[str], table: Table, column: str, decimal: str, read: Callable[[], Mapping[str, float]]
) -> str:
    """`read` gives the value of each label that is a number. It may have to ask for the decimal mark."""
    counts, place = Counter(labels), table.place(column)
    if decimal != "comma" and (example := may_be_several_codes(counts, table.has_semicolons)):
        as_number = "--decimal comma if it is a number" if is_number(example) else "--kind classify if not"
        raise InputError(
            f"{place}: {example!r} may be several codes. Pass --kind multilabel if it is, or {as_number}."
        )
    numbers = set(filter(is_number, counts))
    words = [label for label in counts if not (label in numbers or is_gap(label))]
    _refuse_amounts(words, counts, place)
    _refuse_several_names(counts, numbers, place)
    numeric_rows = sum(counts[label] for label in numbers)
    if not numeric_rows or numeric_rows < sum(counts[word] for word in words):
        return "classify"
    values = read()
    rows_by_value = Counter[float]()
    for label, value in values.items():
        rows_by_value[value] += counts[label]
    are_whole = all(value.is_integer() for value in rows_by_value)
    if are_whole and len(rows_by_value) <= _MOST_NUMERIC_CLASSES:
        return "classify"
    if are_whole and any(re.match(r"0\d", label) for label in values):
        return "classify"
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
    return "regress"


def _refuse_amounts(words: Sequence[str], counts: Counter[str], place: str) -> None:
    if len(words) <= _MOST_NUMERIC_CLASSES:
        return
    reader = NumberReader.with_commonest_unit(words)
    amounts = {word: amount for word in words if (amount := reader.amount(word))}
    quantities = [
        word
        for word, amount in amounts.items()
        if (reader.has_unit(amount) or len(amount.unit) == 1)
        and not (amount.is_after_words and amount.digits.isdigit())
        and not re.fullmatch(r"\d+[^\W\d]", word)
    ]
    others = sum(counts[word] for word in words) - sum(counts[word] for word in quantities)
    if len(quantities) > _MOST_NUMERIC_CLASSES and others < counts.total() / 2:
        raise InputError(
            f"{place} holds amounts such as {quantities[0]!r}. Pass --kind regress to predict their number, "
            "or --kind classify if every value is a class."
        )


def _refuse_several_names(counts: Counter[str], numbers: Collection[str], place: str) -> None:
    """The comma of a number is no separator, but a number may be one of the labels, as in `2` and `2|3`."""
    cells = {cell: rows for cell, rows in counts.items() if not ("," in cell and cell in numbers)}
    if example := may_be_several_names(cells):
        raise InputError(
            f"{place}: {example[:60]!r} may be several labels. Pass --kind multilabel if it is, or "
            "--kind classify if it is one class."
        )


def _may_be_codes(rows_by_value: Mapping[float, int], column: str) -> bool:
    """Codes repeat, and leave few numbers out. A quantity has a tail of values that occur once."""
    name = re.sub(r"[\W_]+|(?<=[a-z])(?=[A-Z])", " ", column).casefold()
    if _NAME_OF_A_CODE.search(name):
        return True
    lowest, highest = min(rows_by_value), max(rows_by_value)
    if _NAME_OF_A_QUANTITY.search(name) or lowest < -1:
        return False
    distinct, rows = len(rows_by_value), sum(rows_by_value.values())
    density = distinct / (highest - lowest + 1)
    may_be_a_percentage = 90 < highest <= 100
    is_named_label = name in ("label", "labels", "target", "y")
    if is_named_label and distinct >= highest / 2 and not may_be_a_percentage:
        return True
    if density >= 0.9 and rows >= 1.5 * distinct:
        return True
    repeated = sum(count > 1 for count in rows_by_value.values())
    return rows >= 3 * distinct and (repeated >= 0.8 * distinct or (lowest <= 1 and density >= 0.7))
