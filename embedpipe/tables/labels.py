"""From label cells to classes or to a numeric target."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import InputError, listing, suggest
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.numbers import UNIT, is_number, parse_numbers, without_unit
from embedpipe.tables.table import name_key

MAX_CLASSES = 2_000
_MOST_NUMERIC_CLASSES = 20
YES = {"1", "true", "yes", "y", "positive", "pos"}
_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+|,00?)")


def _spelling(label: str) -> str:
    whole = _WHOLE_NUMBER.fullmatch(label := label.strip())
    return whole[1] if whole else label


def label_key(label: str) -> str:
    """Labels are the same if they differ only in case or spacing, or as 1 and 1.0 do."""
    return name_key(_spelling(label))


def relabel(labels: Sequence[str], names: Mapping[str, str]) -> list[str]:
    renamed = {label_key(old): new.strip() for old, new in names.items()}
    distinct = {label: renamed.get(label_key(label), label) for label in set(labels)}
    return [distinct[label] for label in labels]


def check_relabelled(labels: Sequence[str], names: Mapping[str, str], place: str) -> None:
    known = {label_key(label): label for label in dict.fromkeys(labels) if label}
    for old in names:
        if label_key(old) not in known:
            raise InputError(f"{place} has no label {old!r} to relabel. {suggest(old, known.values())}")


def infer_kind(labels: Sequence[str], place: str) -> str:
    distinct = list(dict.fromkeys(labels))
    words = [label for label in distinct if not is_number(label)]
    if len(words) > _MOST_NUMERIC_CLASSES and all(is_number(without_unit(word)) for word in words):
        raise InputError(
            f"{place} holds amounts such as {words[0]!r}. Pass --kind regress to predict their number, "
            "or --kind classify if every value is a class."
        )
    if len(words) > 3:
        return "classify"
    numbers = set(parse_numbers(distinct, place).values())
    are_whole, are_many = all(number.is_integer() for number in numbers), len(numbers) > _MOST_NUMERIC_CLASSES
    if not words:
        return "classify" if are_whole and not are_many else "regress"
    if are_many and (not are_whole or len(numbers) > len(labels) / 5):
        raise InputError(
            f"{place} holds numbers, but also {listing(words)}. Drop those rows with "
            f"--relabel {words[0] + '='!r}, or pass --kind classify if every value is a class."
        )
    return "classify"


def numeric_targets(labels: Sequence[str], rows: Sequence[int], place: str) -> NDArray[np.float64]:
    if len({unit.strip() for label in set(labels) for unit in UNIT.findall(label)}) == 1:
        labels = list(map(without_unit, labels))
    values = parse_numbers(labels, place)
    for label, row in zip(labels, rows, strict=True):
        if label not in values or abs(values[label]) > 1e30:  # LightGBM keeps targets in float32
            raise InputError(
                f"{place}, data row {row:,}: {label[:40]!r} is not a number within ±1e30. "
                f"Correct it, drop such rows with --relabel {label[:40] + '='!r}, or pass --kind classify."
            )
    return np.array([values[label] for label in labels], np.float64)


def class_names(labels: Sequence[str], place: str, reporter: Reporter) -> dict[str, str]:
    """The name of each class by its key, in sorted order. The most common spelling names a class."""
    spellings: dict[str, Counter[str]] = defaultdict(Counter)
    for label, count in Counter(labels).items():
        spellings[label_key(label)][_spelling(label)] += count
    if len(spellings) > MAX_CLASSES:
        raise InputError(
            f"{place} has {len(spellings):,} different labels, and the limit is {MAX_CLASSES:,} classes. "
            "Check that it is the label column, or pass --kind regress or --kind multilabel."
        )
    if merged := [" = ".join(sorted(counts)) for counts in spellings.values() if len(counts) > 1]:
        reporter.warn(
            Code.MERGED_LABELS, f"{place}: these spellings were read as one class: {listing(merged)}."
        )

    def order(key: str) -> tuple[float, str]:
        return float(key) if re.fullmatch(r"-?\d+(\.\d+)?", key) else np.inf, key

    return {
        key: max(sorted(spellings[key]), key=spellings[key].__getitem__)
        for key in sorted(spellings, key=order)
    }


def positive_class(classes: Sequence[str], counts: Sequence[int]) -> int:
    """Of two classes, the one that `f1` is about: a yes if one is, else the rarer."""
    keys = list(map(label_key, classes))
    return next((place for place, key in enumerate(keys) if key in YES), int(counts[1] <= counts[0]))


def numbered(labels: Sequence[str], keys: Sequence[str]) -> NDArray[np.int64]:
    """Each label's place among the classes with these `keys`. Other labels get the numbers after them."""
    places = {key: place for place, key in enumerate(keys)}
    numbers = {label: places.setdefault(label_key(label), len(places)) for label in dict.fromkeys(labels)}
    return np.array([numbers[label] for label in labels], np.int64)
