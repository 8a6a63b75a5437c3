"""Reading a label column. Training infers the reader, the model stores it, and later files start from it.

A cell becomes the name of a class, a number that `float` can read, or several labels with one on each line.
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
from embedpipe.tables.conventions import ColumnSource, Stored
from embedpipe.tables.gaps import MISSING_VALUES, is_gap
from embedpipe.tables.label_cells import ParsedCell, UnknownStructureError, parse
from embedpipe.tables.label_kinds import holds_quantity
from embedpipe.tables.label_layout import SEPARATORS, UNLABELLED_CODE, LabelLayout
from embedpipe.tables.labelled import LabelledRows, warn_of_skipped
from embedpipe.tables.labels import label_key
from embedpipe.tables.number_reader import NumberReader
from embedpipe.tables.numbers import is_ambiguous, is_number, plain
from embedpipe.tables.table import Table, name_key

LabelKind = Literal["classify", "regress", "multilabel"]
LabelsByCell = dict[str, list[str] | None]  # None for a cell that is unlabelled

_MAX_TARGET = 1e30  # LightGBM keeps targets in float32
_INTERVAL = re.compile(r"([\[(])[-+\w. ]+,[-+\w. ]+([\])])")


class LabelReader(Stored):
    """Turns the cells of a label column into labels.

    `kind` says what a cell holds: one class, a number or several labels. Other modules of this package ask
    `is_numeric` and `is_multilabel`.
    """

    kind: LabelKind
    layout: LabelLayout = LabelLayout()
    names: list[str] = []  # the class names for the codes, or for a vector's positions, from 0
    stored_names: list[str] = []  # the names in the training file's metadata, which --classes may replace
    has_codes: bool = False  # the cells hold codes; a later file may hold the names instead
    relabel: dict[str, str] = {}
    numbers: NumberReader = NumberReader()

    @property
    def is_numeric(self) -> bool:
        """Whether a cell holds a quantity, rather than one class or several."""
        return self.kind == "regress"

    @property
    def is_multilabel(self) -> bool:
        """Whether a cell may hold several labels."""
        return self.kind == "multilabel"

    @property
    def reading(self) -> str:
        """How the column is read, in words."""
        if self.is_numeric:
            return str(self.numbers)
        description = f"{'labels' if self.is_multilabel else 'classes'}, {self.layout}"
        if self.names:
            description += f", named {listing(self.names)} in order from 0"
        return description

    @classmethod
    def infer(
        cls,
        rows: LabelledRows,
        table: Table,
        kind: LabelKind | Literal["auto"],
        names: Sequence[str],
        relabel: Mapping[str, str],
        decimal: str,
        is_ordered: bool = False,
    ) -> Self:
        """Infer the reader from a training file: first from the column's metadata, then from its cells."""
        cells = _parse_cells(rows, known=())
        stored_names = table.class_names.get(rows.label_column, ())
        reader = cls(
            kind="classify" if kind == "auto" else kind,
            names=list(names or stored_names),
            stored_names=list(stored_names),
            relabel=dict(relabel),
        )
        reader = reader.model_copy(update={"layout": LabelLayout.infer(cells, reader.is_multilabel)})
        reader._check_width(rows, len(reader.names))
        if not rows.has_picks:  # there, people type names, and add classes as they go
            reader = reader._detect_codes(cells, has_stored_names=bool(stored_names))
            if names:
                reader._check_all_named(rows, cells)
        labels = reader._labels(rows, cells, known=())
        if kind == "auto":
            return reader._infer_kind(rows, table, cells, labels, decimal)
        if reader.is_multilabel or (reader.names and not reader.is_numeric):
            return reader
        used = _used_labels(rows, labels)
        # Unordered classes such as 1.100 may be codes, so they need no decimal mark unless one is given.
        needs_decimal_mark = (is_ordered or decimal != "auto") and all(map(is_number, set(used)))
        if reader.is_numeric or needs_decimal_mark:
            return reader.model_copy(update={"numbers": reader._infer_numbers(rows, table, used, decimal)})
        return reader

    def for_file(self, rows: LabelledRows, table: Table, classes: Collection[str], decimal: str) -> Self:
        """Return the reader adapted to a later file. `classes` are those that training found."""
        known = set(map(label_key, classes))
        cells = _parse_cells(rows, known)
        renamed = set(map(label_key, self.relabel))
        names = table.class_names.get(rows.label_column, self.names)
        if list(names) == self.stored_names:
            names = self.names
        if not self.names and known and (known | renamed).isdisjoint(map(label_key, names)):
            names = []  # the model knows its classes only by their codes

        spellings = known | renamed | _codes(names) | set(map(label_key, names))
        layout = self.layout.for_file(cells, self.is_multilabel, spellings)
        reader = self.model_copy(update={"layout": layout, "names": list(names)})
        reader._check_width(rows, len(names) or self.layout.width)
        if rows.has_picks:
            reader = reader.model_copy(update={"has_codes": False})
        else:
            reader = reader._detect_codes(cells, has_stored_names=rows.label_column in table.class_names)
        if not self.is_numeric:
            return reader
        used = _used_labels(rows, reader._labels(rows, cells, known))
        numbers = reader._adapt_numbers(self.numbers, rows, table, used, decimal)
        return reader.model_copy(update={"numbers": numbers})

    def for_corrections(self) -> "LabelReader":
        """Return a reader for labels as the list of suspect labels shows them, whatever form the data has."""
        if not self.is_numeric:
            return LabelReader(
                kind=self.kind,
                layout=LabelLayout(separator="|" if self.is_multilabel else ""),
                names=[] if any(map(is_number, self.names)) else self.names,
                numbers=self.numbers,
            )
        numbers = self.numbers
        if numbers.unit == "%" or numbers.requires_unit:  # the list shows numbers without their unit
            numbers = numbers.model_copy(update={"unit": "", "requires_unit": False, "ignores_symbols": True})
        return LabelReader(kind=self.kind, numbers=numbers)

    def labels_by_cell(self, rows: LabelledRows, classes: Collection[str]) -> dict[str, str]:
        """Map each distinct cell to its label.

        An unlabelled cell is left out. A cell whose label `relabel` drops maps to an empty string.
        """
        known = set(map(label_key, classes))
        cells = _parse_cells(rows, known)
        labels_by_cell = self._labels(rows, cells, known)
        if self.is_multilabel:
            return {
                text: multilabel.joined(labels)
                for text, labels in labels_by_cell.items()
                if labels is not None
            }
        dropped = [
            text
            for text, labels in labels_by_cell.items()
            if labels == [] and self.layout.labels(text, cells[text])
        ]
        return self._single_labels(rows, labels_by_cell) | dict.fromkeys(dropped, "")

    def read(self, rows: LabelledRows, classes: Collection[str], reporter: Reporter) -> LabelledRows:
        """Return the rows with labels in place of their label cells. Rows with no label are skipped."""
        labels = self.labels_by_cell(rows, classes)
        unlabelled = [
            number for number, cell in zip(rows.numbers, rows.labels, strict=True) if cell not in labels
        ]
        kept = rows.where(bool(labels.get(cell)) for cell in rows.labels)
        if not kept:
            advice = "Fill in some labels first." if rows.has_picks else "Check the columns and --relabel."
            raise InputError(f"{rows.file} has no row with both a text and a label. {advice}")
        if rows.has_picks:  # the others are only waiting for their labels
            unlabelled = []
        kept = replace(
            kept,
            labels=[labels[cell] for cell in kept.labels],
            skipped=[*rows.skipped, *unlabelled],
            unlabelled=len(unlabelled),
        )
        warn_of_skipped(kept, reporter)
        return kept

    def spellings(self, rows: LabelledRows) -> list[str]:
        """Return everything that `relabel` could refer to: each label as it is written, and its name."""
        written = []
        for _, labels in self._raw_labels(rows, _parse_cells(rows, known=())):
            written += labels or []
        return [*written, *map(self._name_of, written)]

    def _infer_kind(
        self,
        rows: LabelledRows,
        table: Table,
        cells: Mapping[str, ParsedCell],
        labels: LabelsByCell,
        decimal: str,
    ) -> Self:
        """Return this reader of classes, or one of several labels or of numbers if the cells hold those."""
        if self._holds_several(rows, cells, labels):
            return self.model_copy(update={"kind": "multilabel"})
        if self.names or self.layout.form in ("vectors", "objects") or _is_categorical(rows, table):
            return self
        used = _used_labels(rows, labels)

        @cache
        def numbers() -> NumberReader:
            return self._infer_numbers(rows, table, used, decimal)

        if holds_quantity(used, table, rows.label_column, decimal, lambda: numbers().values(used)):
            return self.model_copy(update={"kind": "regress", "numbers": numbers()})
        if all(map(is_number, set(used))):  # numbered classes need the decimal mark too
            return self.model_copy(update={"numbers": numbers()})
        return self

    def _raw_labels(
        self, rows: LabelledRows, cells: Mapping[str, ParsedCell]
    ) -> Iterator[tuple[str, list[str] | None]]:
        """Yield each cell with its labels as written, before codes are named or `relabel` is applied."""
        for text, cell in cells.items():
            try:
                yield text, self.layout.labels(text, cell)
            except UnknownStructureError:
                raise _not_labels_error(rows, text) from None

    def _name_of(self, label: str) -> str:
        """Return the class name for a code. Any other label is returned unchanged."""
        code = label_key(label)
        is_code = self.has_codes and code.isdecimal() and len(code) < 10 and int(code) < len(self.names)
        return self.names[int(code)] if is_code else label

    def _labels(
        self, rows: LabelledRows, cells: Mapping[str, ParsedCell], known: Collection[str]
    ) -> LabelsByCell:
        """Return each cell's labels, with codes named and `relabel` applied. `known` holds class keys."""
        renamed = {label_key(old): new.strip() for old, new in self.relabel.items()}
        missing = _missing_values(cells, known)
        is_multilabel = self.is_multilabel

        @cache
        def final_label(label: str) -> str:
            name = self._name_of(label)
            return renamed.get(label_key(name), renamed.get(label_key(label), name))

        labels_by_cell: LabelsByCell = {}
        for text, labels in self._raw_labels(rows, cells):
            is_known_class = is_multilabel and labels and name_key(text) in known and cells[text] == text
            if is_known_class and self.layout.form != "vectors":
                labels = [text]  # its name may contain the separator
            if labels and self._is_unlabelled_code(labels):
                labels = None
            if text in missing and not is_multilabel and label_key(text) not in renamed:
                labels = None
            if labels and (self.relabel or self.has_codes or len(labels) > 1):
                labels = list(dict.fromkeys(filter(None, map(final_label, labels))))
            labels_by_cell[text] = labels
        if is_multilabel and self.layout.form == "plain":
            return _split_further(labels_by_cell, self.layout.separator, known)
        return labels_by_cell

    def _is_unlabelled_code(self, labels: Sequence[str]) -> bool:
        if not self.names or UNLABELLED_CODE in self.relabel:
            return False
        return set(map(label_key, labels)) == {UNLABELLED_CODE} and UNLABELLED_CODE not in self.names

    def _detect_codes(self, cells: Mapping[str, ParsedCell], has_stored_names: bool) -> Self:
        """Set `has_codes`. With names such as 1 to 5, most cells could be a name or a code.

        The cells that can be only one of the two decide. Gaps and other stray cells say nothing.
        """
        if not self.names:
            return self
        keys = {label_key(item) for text, cell in cells.items() for item in self.layout.items(text, cell)}
        names = set(map(label_key, self.names))
        codes = _codes(self.names)
        if has_stored_names or self.layout.form == "vectors":
            has_codes = True
        elif names.isdisjoint(codes):
            has_codes = not keys <= {"", *names}
        elif keys & (names - codes):
            has_codes = False
        else:
            has_codes = self.has_codes or bool(keys & (codes - names))
        return self.model_copy(update={"has_codes": has_codes})

    def _check_all_named(self, rows: LabelledRows, cells: Mapping[str, ParsedCell]) -> None:
        """Refuse a label that --classes does not cover."""
        if self.layout.form == "vectors":
            return
        allowed = {"", UNLABELLED_CODE, *map(label_key, [*self.names, *self.relabel])}
        advice = "Name every class."
        if self.has_codes:
            allowed |= _codes(self.names)
            last = len(self.names) - 1
            advice = f"Nor is it a code from 0 to {last}. Name every class, in the order of their codes."
        missing = _missing_values(cells, known=allowed)
        for text, labels in self._raw_labels(rows, cells):
            for label in labels or ():
                if label_key(label) not in allowed and text not in missing:
                    raise InputError(f"{rows.place_of(text)}: {label[:40]!r} is not in --classes. {advice}")

    def _check_width(self, rows: LabelledRows, expected: int) -> None:
        if self.layout.width and expected and self.layout.width != expected:
            raise InputError(
                f"{rows.place} holds vectors of {self.layout.width} flags, but there are {expected} labels. "
                "Give a flag for each label, and in --classes a name for each flag."
            )

    def _holds_several(
        self, rows: LabelledRows, cells: Mapping[str, ParsedCell], labels_by_cell: LabelsByCell
    ) -> bool:
        """Return whether any cell has several labels. If none has, a vector of only zeros is refused."""
        if any(labels and len(labels) > 1 for labels in labels_by_cell.values()):
            return True
        if self.layout.form not in ("vectors", "objects"):
            return False
        for text, labels in self._raw_labels(rows, cells):
            if labels == []:
                raise InputError(
                    f"{rows.place_of(text)} has no label, and no row has several. Pass --kind multilabel to "
                    "learn from such rows, or --kind classify to skip them."
                )
        return False

    def _infer_numbers(
        self, rows: LabelledRows, table: Table, used: Sequence[str], decimal: str
    ) -> NumberReader:
        """Return a number reader with the unit and the decimal mark of a training file's labels."""
        numbers = NumberReader.with_most_common_unit([label for label in used if not is_gap(label)])
        return self._adapt_numbers(numbers, rows, table, used, decimal)

    def _adapt_numbers(
        self, numbers: NumberReader, rows: LabelledRows, table: Table, used: Sequence[str], decimal: str
    ) -> NumberReader:
        """Return `numbers` with the decimal mark of this file's labels."""
        if self.layout.form == "plain" and not self.names:
            return numbers.for_column(table, rows.label_column, decimal, used)
        # A program wrote the numbers in lists and in metadata, so they have decimal points.
        evidence = numbers.evidence(ColumnSource(rows.place, has_stored_fractions=True))
        evidence.add(used)
        return numbers.with_evidence([evidence], decimal)

    def _single_labels(self, rows: LabelledRows, labels_by_cell: LabelsByCell) -> dict[str, str]:
        """Map each labelled cell to its one class or number."""
        for text, labels in labels_by_cell.items():
            if labels and len(labels) > 1:
                raise InputError(
                    f"{rows.place_of(text)} has several labels, {listing(labels)}, and this task takes one. "
                    "Keep one, or train with --kind multilabel."
                )
        singles = {text: labels[0] for text, labels in labels_by_cell.items() if labels}
        if self.is_numeric:
            return self._numeric_labels(rows, singles)
        if not self.numbers.decimal.value:
            return singles
        values = self.numbers.values(singles.values())  # 1.000 may be the class 1000
        return {
            text: plain(values[label]) if is_ambiguous(label) else label for text, label in singles.items()
        }

    def _numeric_labels(self, rows: LabelledRows, labels: Mapping[str, str]) -> dict[str, str]:
        """Map each cell to its number. Gaps are left out, and anything else is refused."""
        values = self.numbers.values(labels.values())
        for text, label in labels.items():
            if is_gap(label) or (label in values and abs(values[label]) <= _MAX_TARGET):
                continue
            limit = " within ±1e30" if label in values else ""
            raise InputError(
                f"{rows.place_of(text)}: {label[:40]!r} is not a number{self.numbers.in_unit}{limit}. "
                f"Correct it, drop such rows with --relabel {label[:40] + '='!r}, or pass --kind classify."
            )
        return {text: plain(values[label]) for text, label in labels.items() if label in values}


def _codes(names: Sequence[str]) -> set[str]:
    return set(map(str, range(len(names))))


def _used_labels(rows: LabelledRows, labels: LabelsByCell) -> list[str]:
    """Return the labels of all the rows, with repeats."""
    return [label for cell in rows.labels for label in labels[cell] or ()]


def _parse_cells(rows: LabelledRows, known: Collection[str]) -> dict[str, ParsedCell]:
    """Parse each distinct cell. A cell that names a known class stays plain, whatever it looks like."""
    texts = dict.fromkeys(rows.labels)
    brackets: dict[str, str] = {}
    for text in texts:
        if interval := _INTERVAL.fullmatch(text):
            brackets[text] = interval[1] + interval[2]
    # Beside a half-open interval such as (10, 20], the cell [0, 10] is an interval too, and not a list.
    has_intervals = bool({"(]", "[)"} & set(brackets.values()))
    cells: dict[str, ParsedCell] = {}
    for text in texts:
        is_plain = (has_intervals and text in brackets) or (known and label_key(text) in known)
        try:
            cells[text] = text if is_plain else parse(text)
        except UnknownStructureError:
            raise _not_labels_error(rows, text) from None
    return cells


def _missing_values(texts: Collection[str], known: Collection[str]) -> set[str]:
    """Return the cells such as NA that mean "no value". Among words, NA may be a class, so there are none."""
    missing = {text for text in MISSING_VALUES if text in texts and label_key(text) not in known}
    others = (text for text in texts if text and text not in missing)
    if missing and all(is_number(text) or text.casefold() in ("true", "false") for text in others):
        return missing
    return set()


def _not_labels_error(rows: LabelledRows, text: str) -> InputError:
    return InputError(
        f"{rows.place_of(text)}: {text[:60]!r} is a list or an object, but not one of labels. Give a label, "
        "a list of them, a vector of 0 and 1 of one length, or an object with 0 or 1 for each label."
    )


def _split_further(labels_by_cell: LabelsByCell, separator: str, known: Collection[str]) -> LabelsByCell:
    """Split labels at a column's other separators: "a, b" is two labels if both a and b occur elsewhere."""
    all_keys = set(known)
    indivisible_keys = set(known)  # a label that stands beside the main separator is complete as it is
    for text, labels in labels_by_cell.items():
        all_keys.update(map(label_key, labels or ()))
        if separator and separator in text:
            indivisible_keys.update(map(label_key, labels or ()))

    @cache
    def parts_of(label: str) -> list[str]:
        parts = list(filter(None, map(str.strip, re.split(f"[{SEPARATORS}]", label))))
        is_several = len(parts) > 1 and set(map(label_key, parts)) <= all_keys
        return parts if is_several and label_key(label) not in indivisible_keys else [label]

    split_labels: LabelsByCell = {}
    for text, labels in labels_by_cell.items():
        if labels:
            labels = list(dict.fromkeys(part for label in labels for part in parts_of(label)))
        split_labels[text] = labels
    return split_labels


def _is_categorical(rows: LabelledRows, table: Table) -> bool:
    """Return whether the file stores the column as a pandas category or an R factor."""
    return pa.types.is_dictionary(table.schema.field(table.find(rows.label_column)).type)
