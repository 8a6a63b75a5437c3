"""The one reader of a label column. Training settles it, the model stores it, and later files start from it.

It turns each cell into a class's name, a number as `float` reads it, or several labels with one on each line.
"""

import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Literal, Self

import pyarrow as pa

from embedpipe.errors import InputError, listing
from embedpipe.reporting import Reporter
from embedpipe.tables import multilabel
from embedpipe.tables.conventions import Origin, Stored
from embedpipe.tables.gaps import MISSING_VALUES, is_gap
from embedpipe.tables.label_cells import Cell, UnknownStructureError, parse
from embedpipe.tables.label_kinds import infer_kind
from embedpipe.tables.label_layout import SEPARATORS, LabelLayout
from embedpipe.tables.labelled import LabelledRows, warn_of_skipped
from embedpipe.tables.labels import label_key
from embedpipe.tables.number_reader import NumberReader
from embedpipe.tables.numbers import is_ambiguous, is_number, plain
from embedpipe.tables.table import Table, name_key

Kind = Literal["classify", "regress", "multilabel"]
Labels = dict[str, list[str] | None]  # by cell; None where nobody has labelled the row

_LARGEST_TARGET = 1e30  # LightGBM keeps targets in float32
_INTERVAL = re.compile(r"([\[(])[-+\w. ]+,[-+\w. ]+([\])])")


class LabelReader(Stored):
    kind: Kind
    layout: LabelLayout = LabelLayout()
    names: list[str] = []  # of the codes, or of a vector's positions, from 0
    stored_names: list[str] = []  # those in the training file's metadata, which --classes may replace
    has_codes: bool = False  # a later file may have the names in their place
    relabel: dict[str, str] = {}
    numbers: NumberReader = NumberReader()

    @classmethod
    def settle(
        cls,
        rows: LabelledRows,
        table: Table,
        kind: Kind | Literal["auto"],
        names: Sequence[str],
        relabel: Mapping[str, str],
        decimal: str,
    ) -> Self:
        """From a training file: first what the file says of the column, and then all its cells."""
        cells, stored_names = _parsed(rows, ()), table.class_names.get(rows.label_column, ())
        reader = cls(
            kind="multilabel" if kind == "multilabel" else "classify",
            layout=LabelLayout.settle(cells, splits=kind == "multilabel"),
            names=list(names or stored_names),
            stored_names=list(stored_names),
            relabel=dict(relabel),
        )
        reader._check_names(rows, cells, are_given=bool(names))
        reader = reader._for_codes(cells, are_stored=bool(stored_names))
        labels = reader._labels(rows, cells, ())
        if kind == "auto" and reader._holds_several(rows, cells, labels):
            return reader.model_copy(update={"kind": "multilabel"})
        if kind in ("classify", "multilabel"):
            return reader
        singles = [label for cell in rows.labels for label in labels[cell] or ()]

        @cache
        def numbers() -> NumberReader:
            fresh = NumberReader.with_commonest_unit([label for label in singles if not is_gap(label)])
            return reader.model_copy(update={"numbers": fresh})._numbers_for(rows, table, labels, decimal)

        if kind == "auto":
            if reader.names or reader.layout.form in ("vectors", "objects") or _is_categorical(rows, table):
                return reader
            kind = infer_kind(  # type: ignore[assignment]
                singles, table, rows.label_column, decimal, lambda: numbers().values(singles)
            )
        if kind == "regress" or all(map(is_number, set(singles))):
            return reader.model_copy(update={"kind": kind, "numbers": numbers()})
        return reader

    def for_file(self, rows: LabelledRows, table: Table, classes: Collection[str], decimal: str) -> Self:
        """As it reads a later file. `classes` are those that training found."""
        known = set(map(label_key, classes))
        cells, names = _parsed(rows, known), table.class_names.get(rows.label_column, self.names)
        if list(names) == self.stored_names:
            names = self.names
        renamed = set(map(label_key, self.relabel))
        if not self.names and known and not (known | renamed) & set(map(label_key, names)):
            names = []  # the model knows its classes only by their codes
        codes = map(str, range(len(names)))
        spellings = known | renamed | {*codes, *map(label_key, names)}
        layout = self.layout.for_file(cells, self.kind == "multilabel", spellings)
        reader = self.model_copy(update={"layout": layout, "names": list(names)})
        reader._check_width(rows, len(names) or self.layout.width)
        reader = reader._for_codes(cells, are_stored=rows.label_column in table.class_names)
        if self.kind != "regress":
            return reader
        numbers = reader._numbers_for(rows, table, reader._labels(rows, cells, known), decimal)
        return reader.model_copy(update={"numbers": numbers})

    def labels_by_cell(self, rows: LabelledRows, classes: Collection[str]) -> dict[str, str]:
        """A cell with no label is left out, and one whose label `relabel` drops gets an empty one."""
        known = set(map(label_key, classes))
        cells = _parsed(rows, known)
        labels = self._labels(rows, cells, known)
        if self.kind == "multilabel":
            return {text: multilabel.joined(found) for text, found in labels.items() if found is not None}
        dropped = [text for text in labels if labels[text] == [] and self.layout.labels(text, cells[text])]
        return self._single_labels(rows, labels) | dict.fromkeys(dropped, "")

    def read(self, rows: LabelledRows, classes: Collection[str], reporter: Reporter) -> LabelledRows:
        """The rows with their labels, without those that have none."""
        read = self.labels_by_cell(rows, classes)
        unlabelled = [
            number for number, cell in zip(rows.numbers, rows.labels, strict=True) if cell not in read
        ]
        kept = rows.where(bool(read.get(cell)) for cell in rows.labels)
        if not kept:
            raise InputError(
                f"{rows.file} has no row with both a text and a label. Check the columns and --relabel."
            )
        kept = replace(
            kept, labels=[read[cell] for cell in kept.labels], skipped=[*rows.skipped, *unlabelled]
        )
        warn_of_skipped(kept, reporter)
        return kept

    def spellings(self, rows: LabelledRows) -> list[str]:
        """All that `relabel` could name in these rows: each label as it is written, and its name."""
        written = [label for _, found in self._written(rows, _parsed(rows, ())) for label in found or ()]
        return [*written, *map(self._named, written)]

    def _written(
        self, rows: LabelledRows, cells: Mapping[str, Cell]
    ) -> Iterator[tuple[str, list[str] | None]]:
        """Each cell with its labels, before they are named or relabelled."""
        for text, cell in cells.items():
            try:
                yield text, self.layout.labels(text, cell)
            except UnknownStructureError:
                raise _not_labels(rows, text) from None

    def _named(self, label: str) -> str:
        code = label_key(label)
        is_code = self.has_codes and code.isdecimal() and len(code) < 10 and int(code) < len(self.names)
        return self.names[int(code)] if is_code else label

    def _labels(self, rows: LabelledRows, cells: Mapping[str, Cell], known: Collection[str]) -> Labels:
        renamed = {label_key(old): new.strip() for old, new in self.relabel.items()}

        @cache
        def final(label: str) -> str:
            name = self._named(label)
            return renamed.get(label_key(name), renamed.get(label_key(label), name))

        labels: Labels = {}
        missing = _missing_values(cells, known)
        for text, found in self._written(rows, cells):
            if self.kind == "multilabel" and found and name_key(text) in known and cells[text] == text:
                found = found if self.layout.form == "vectors" else [text]
            if self.names and found and set(map(label_key, found)) == {"-1"} and "-1" not in self.names:
                found = None
            if text in missing and self.kind != "multilabel" and label_key(text) not in renamed:
                found = None
            if found and (self.relabel or self.has_codes or len(found) > 1):
                found = list(dict.fromkeys(filter(None, map(final, found))))
            labels[text] = found
        if self.kind == "multilabel" and self.layout.form == "plain":
            return _split_further(labels, self.layout.separator, known)
        return labels

    def _for_codes(self, cells: Mapping[str, Cell], are_stored: bool) -> Self:
        """A column of nothing but names has no codes, though names such as 1 to 5 look like them."""
        if not self.names:
            return self
        keys = {label_key(item) for text, cell in cells.items() for item in self.layout.items(text, cell)}
        are_names = keys <= {"", *map(label_key, self.names)}
        if are_names and keys <= {"", *map(str, range(len(self.names)))}:  # they could be either
            are_names = not self.has_codes
        return self.model_copy(
            update={"has_codes": are_stored or self.layout.form == "vectors" or not are_names}
        )

    def _check_names(self, rows: LabelledRows, cells: Mapping[str, Cell], are_given: bool) -> None:
        self._check_width(rows, len(self.names))
        if not are_given or self.layout.form == "vectors":
            return
        fitting = {"", "-1", *map(str, range(len(self.names))), *map(label_key, [*self.names, *self.relabel])}
        for text, found in self._written(rows, cells):
            for label in found or ():
                if label_key(label) not in fitting:
                    raise InputError(
                        f"{rows.place_of(text)}: {label[:40]!r} is none of --classes, and no code from 0 to "
                        f"{len(self.names) - 1}. Name every class, in the order of their codes."
                    )

    def _check_width(self, rows: LabelledRows, expected: int) -> None:
        if self.layout.width and expected and self.layout.width != expected:
            raise InputError(
                f"{rows.place} holds vectors of {self.layout.width} flags, but there are {expected} labels. "
                "Give a flag for each label, and in --classes a name for each flag."
            )

    def _holds_several(self, rows: LabelledRows, cells: Mapping[str, Cell], labels: Labels) -> bool:
        if any(found and len(found) > 1 for found in labels.values()):
            return True
        if self.layout.form not in ("vectors", "objects"):
            return False
        if bare := [text for text, found in self._written(rows, cells) if found == []]:
            raise InputError(
                f"{rows.place_of(bare[0])} has no label, and no row has several. Pass --kind multilabel to "
                "learn from such rows, or --kind classify to skip them."
            )
        return False

    def _numbers_for(self, rows: LabelledRows, table: Table, labels: Labels, decimal: str) -> NumberReader:
        used = [label for cell in rows.labels for label in labels[cell] or ()]
        if self.layout.form == "plain" and not self.names:
            return self.numbers.for_column(table, rows.label_column, decimal, used)
        evidence = self.numbers.evidence(Origin(rows.place, has_stored_fractions=True))
        evidence.add(used)
        return self.numbers.settled([evidence], decimal)

    def _single_labels(self, rows: LabelledRows, labels: Labels) -> dict[str, str]:
        for text, found in labels.items():
            if found and len(found) > 1:
                raise InputError(
                    f"{rows.place_of(text)} has several labels, {listing(found)}, and this task takes one. "
                    "Keep one, or train with --kind multilabel."
                )
        singles = {text: found[0] for text, found in labels.items() if found}
        if self.kind == "classify" and not self.numbers.decimal.value:
            return singles
        values = self.numbers.values(singles.values())
        if self.kind == "classify":  # 1.000 may be the class 1000
            return {
                text: plain(values[label]) if is_ambiguous(label) else label
                for text, label in singles.items()
            }
        for text, label in singles.items():
            if not is_gap(label) and abs(values.get(label, 2 * _LARGEST_TARGET)) > _LARGEST_TARGET:
                unit, limit = self.numbers.in_unit, " within ±1e30" if label in values else ""
                raise InputError(
                    f"{rows.place_of(text)}: {label[:40]!r} is not a number{unit}{limit}. Correct it, "
                    f"drop such rows with --relabel {label[:40] + '='!r}, or pass --kind classify."
                )
        return {text: plain(values[label]) for text, label in singles.items() if label in values}

    @property
    def reading(self) -> str:
        if self.kind == "regress":
            return str(self.numbers)
        names = f", named {listing(self.names)} from 0 on" if self.names else ""
        return f"{'classes' if self.kind == 'classify' else 'labels'}, {self.layout}{names}"


def _parsed(rows: LabelledRows, known: Collection[str]) -> dict[str, Cell]:
    """Each distinct cell. One that is a known class is that, whatever it looks like."""
    texts = dict.fromkeys(rows.labels)
    intervals = {text: found[1] + found[2] for text in texts if (found := _INTERVAL.fullmatch(text))}
    has_intervals = bool({"(]", "[)"} & set(intervals.values()))  # then [0, 10] is one too
    cells: dict[str, Cell] = {}
    for text in texts:
        try:
            is_plain = (has_intervals and text in intervals) or (known and label_key(text) in known)
            cells[text] = text if is_plain else parse(text)
        except UnknownStructureError:
            raise _not_labels(rows, text) from None
    return cells


def _missing_values(texts: Collection[str], known: Collection[str]) -> set[str]:
    """Among words, NA may be a class. Among numbers or booleans, it is what a program wrote for no value."""
    marks = {text for text in MISSING_VALUES if text in texts and label_key(text) not in known}
    others = (text for text in texts if text and text not in marks)
    return (
        marks
        if marks and all(is_number(text) or text.casefold() in ("true", "false") for text in others)
        else set()
    )


def _not_labels(rows: LabelledRows, text: str) -> InputError:
    return InputError(
        f"{rows.place_of(text)}: {text[:60]!r} is a list or an object, but not one of labels. Give a label, "
        "a list of them, a vector of 0 and 1 of one length, or an object with 0 or 1 for each label."
    )


def _split_further(labels: Labels, separator: str, known: Collection[str]) -> Labels:
    """Where people used several separators, "a, b" is two labels if a and b both occur apart from it."""
    every, whole = set(known), set(known)
    for text, found in labels.items():
        every.update(map(label_key, found or ()))
        if separator and separator in text:
            whole.update(map(label_key, found or ()))

    @cache
    def parts_of(label: str) -> list[str]:
        parts = list(filter(None, map(str.strip, re.split(f"[{SEPARATORS}]", label))))
        is_several = len(parts) > 1 and set(map(label_key, parts)) <= every
        return parts if is_several and label_key(label) not in whole else [label]

    return {
        text: found and list(dict.fromkeys(part for label in found for part in parts_of(label)))
        for text, found in labels.items()
    }


def _is_categorical(rows: LabelledRows, table: Table) -> bool:
    """As pandas stores a category in Parquet, and R a factor."""
    return pa.types.is_dictionary(table.schema.field(table.find(rows.label_column)).type)
