"""From labels to classes."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import InputError, listing, suggest
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.table import name_key

MAX_CLASSES = 2_000
YES = {"1", "true", "yes", "y", "positive", "pos"}
_WHOLE_NUMBER = re.compile(r"(-?\d+)(\.0+|,00?)")


def _spelling(label: str) -> str:
    whole = _WHOLE_NUMBER.fullmatch(label := label.strip())
    return whole[1] if whole else label


def label_key(label: str) -> str:
    """Labels are the same if they differ only in case or spacing, or as 1 and 1.0 do."""
    return name_key(_spelling(label))


def check_relabelled(labels: Sequence[str], names: Mapping[str, str], place: str) -> None:
    known = {label_key(label): label for label in dict.fromkeys(labels) if label}
    for old in names:
        if label_key(old) not in known:
            raise InputError(f"{place} has no label {old!r} to relabel. {suggest(old, known.values())}")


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
