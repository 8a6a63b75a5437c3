"""Reading labels that people have typed by hand. `label` and `train` share this."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

from embedpipe.errors import InputError, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.class_names import find_typos
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.labels import label_key

_MAX_TYPO_ROWS = 2  # a spelling that people keep using is a class


def class_key(label: str) -> str:
    """Return a key that is equal for `Card Arrival` and `card_arrival`."""
    return label_key(label.replace("_", " ")) or label


@dataclass(frozen=True)
class TypedLabels:
    classes: dict[str, str]  # by key: the named ones, and then the others in their most common spelling
    typos: dict[str, str]  # each rare label that looks like a typo, with the class that it resembles

    @classmethod
    def read(cls, labels: Sequence[str], named: Sequence[str]) -> Self:
        """A typo resembles one of the `named` classes, or a label with more rows."""
        spellings = {class_key(name): name for name in named if name}
        named_keys = set(spellings)
        rows = Counter[str]()
        for label, count in sorted(Counter(labels).items(), key=lambda item: (-item[1], item[0])):
            spellings.setdefault(class_key(label), label)
            rows[class_key(label)] += count
        typos: dict[str, str] = {}
        for key, count in rows.items():
            if count <= _MAX_TYPO_ROWS and key not in named_keys:
                others = [
                    name for other, name in spellings.items() if other in named_keys or rows[other] > count
                ]
                typos |= find_typos([spellings[key]], others, allows_slips=True)
        return cls({key: name for key, name in spellings.items() if name not in typos}, typos)

    def class_of(self, label: str) -> str | None:
        """None for a typo."""
        return self.classes.get(class_key(label))

    def warn_of_typos(self, place: str, reporter: Reporter) -> None:
        if self.typos:
            reporter.warn(
                Code.MISTYPED_LABELS,
                f"{place}: {listing(self.typos)} may be mistyped. Did you mean "
                f"{listing(self.typos.values())}? Such a row is not used until you correct it. If it is a "
                "class of its own, add it to --classes.",
            )


def with_typed_classes(rows: LabelledRows, named: Sequence[str], reporter: Reporter) -> LabelledRows:
    """Return the rows with one spelling for each class, and without those whose label looks mistyped."""
    typed = TypedLabels.read(rows.labels, named)
    typed.warn_of_typos(rows.place, reporter)
    labels = [typed.class_of(label) or "" for label in rows.labels]
    if not any(labels):
        raise InputError(f"{rows.place}: every label looks mistyped. Correct them.")
    return replace(rows, labels=labels).where(map(bool, labels))
