"""Applying corrections: the list of suspect labels, after a person has edited it."""

import math
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from embedpipe.errors import InputError, suggest
from embedpipe.reporting import Code, Reporter
from embedpipe.tables import multilabel
from embedpipe.tables.formulas import unescape_formula
from embedpipe.tables.label_reader import LabelReader
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.labels import label_key
from embedpipe.tables.numbers import is_ambiguous, plain, readings
from embedpipe.tables.reading import open_table
from embedpipe.tables.table import ReadOptions, Table, cells, chunked, name_key, text_schema

DROP = "(drop)"  # the correction that removes a row
AS_LISTED = "label_as_listed"  # this column tells an edit of `label` from a later change to the data
_CHARACTERS_COMPARED = 200


@dataclass(frozen=True)
class Correction:
    """A row whose label a person has changed or confirmed. Labels are spelt as the list shows them."""

    row: int  # the data row, from 1
    label: str
    correct_label: str  # or DROP
    texts: list[str]


@dataclass(frozen=True)
class _Edit:
    """A line of the corrections file, before its label is read and checked."""

    row: int
    label: str  # as the person typed it
    listed_label: str  # the label that the list showed
    texts: list[str]  # from the corrections file, if it has them
    is_explicit: bool  # it was typed in `correct_label`, so it counts even if it confirms the label


def open_corrections(path: Path, reporter: Reporter) -> Table:
    """Open a corrections file. The options for reading the data do not apply to it."""
    try:
        return open_table(path, path.name, ReadOptions(), ["row"], reporter)
    except InputError as error:
        cause = str(error).split(". ")[0].rstrip(".")
        raise InputError(
            f"{cause}. Save the corrections as CSV UTF-8 or as .xlsx, with their header."
        ) from None


def correct(
    rows: LabelledRows,
    file_rows: int,
    table: Table,
    task: str,
    reader: LabelReader,
    decimal: str,
    reporter: Reporter,
) -> tuple[LabelledRows, list[Correction]]:
    """Apply the corrections in `table`, and return the corrected rows and the corrections in row order.

    `file_rows` is the number of rows in the data file, of which `rows` are in use.
    """
    index_by_row = {number: index for index, number in enumerate(rows.numbers)}
    editor = _NumberEditor(reader, decimal) if reader.is_numeric else _ClassEditor(reader, rows.labels)
    corrections: dict[int, Correction] = {}
    edits = []
    for edit in _read_edits(table, task, file_rows):
        if edit.row in index_by_row:
            edits.append(edit)
        else:  # the row is not in use now, but may be again, so its correction is passed on
            corrections[edit.row] = Correction(edit.row, edit.listed_label, edit.label, edit.texts)

    label_by_typed = editor.read([edit for edit in edits if name_key(edit.label) != DROP], table)
    new_labels: dict[int, str] = {}
    for edit in edits:
        index = index_by_row[edit.row]
        old, new = rows.labels[index], label_by_typed.get(edit.label, DROP)
        if not edit.is_explicit and new != DROP and editor.is_same(old, new):
            continue
        texts = [side[index] for side in rows.sides]
        _check_text(edit, texts, table.name, rows.file)
        if new_labels.setdefault(edit.row, new) != new:
            raise InputError(f"{table.name} gives data row {edit.row:,} two labels. Keep one.")
        correct_label = DROP if new == DROP else editor.format(new)
        corrections[edit.row] = Correction(edit.row, editor.format(old), correct_label, texts)

    if not new_labels:
        reporter.warn(
            Code.NO_CORRECTIONS, f"{table.name} changes no label. Write the right ones in correct_label."
        )
    if len(new_labels) == len(rows) and set(new_labels.values()) == {DROP}:
        raise InputError(f"{table.name} drops every row of {rows.file}. Keep some.")
    corrected = [new_labels.get(row, label) for row, label in zip(rows.numbers, rows.labels, strict=True)]
    kept = replace(rows, labels=corrected).where(new_labels.get(row) != DROP for row in rows.numbers)
    return kept, [corrections[row] for row in sorted(corrections)]


def _read_edits(table: Table, task: str, file_rows: int) -> Iterator[_Edit]:
    """Yield the lines for this task that a person has edited."""
    names = [re.sub("[ -]", "_", name_key(name)) for name in table.schema.names]
    for alternatives in ["row"], ["correct_label", "label"]:
        if set(alternatives).isdisjoint(names):
            raise InputError(
                f"{table.name} has no column {alternatives[0]!r}. Keep the header of suspect-labels.csv."
            )
    for chunk in table.chunks():
        for values in zip(*map(cells, chunk.columns), strict=True):
            # A list that was saved as a workbook still has the apostrophes that escaped formulas in the CSV.
            line = {name: unescape_formula(cell.strip()) for name, cell in zip(names, values, strict=True)}
            is_explicit = bool(line.get("correct_label"))
            label = line.get("correct_label") or line.get("label")
            listed_label = line.get(AS_LISTED, "")
            is_for_this_task = line.get("task", task) in (task, "")
            if label and is_for_this_task and (is_explicit or label != listed_label):
                row = _row_number(line["row"], table.name, file_rows)
                texts = [line[name] for name in ("text", "text_2") if name in line]
                yield _Edit(row, label, listed_label, texts, is_explicit)


def _row_number(cell: str, file: str, file_rows: int) -> int:
    """Read a row number, to which a spreadsheet may have added thousands separators."""
    digits = label_key(re.sub(r"[ ,.'\xa0\u202f](?=\d{3}\b)", "", cell))
    if not (digits.isdecimal() and len(digits) < 20 and 1 <= int(digits) <= file_rows):
        raise InputError(
            f"{file}, column 'row': {cell[:40]!r} is not a data row from 1 to {file_rows:,}. "
            "Check that these corrections are for this file."
        )
    return int(digits)


def _check_text(edit: _Edit, texts: list[str], file: str, data_file: str) -> None:
    """Check that the row still has the listed text. Only letters and digits survive a spreadsheet intact."""

    def key(text: str) -> str:
        return re.sub(r"\W", "", name_key(text))[:_CHARACTERS_COMPARED]

    if any(listed and key(listed) != key(text) for listed, text in zip(edit.texts, texts, strict=False)):
        raise InputError(
            f"{file}: data row {edit.row:,} of {data_file} is no longer {edit.texts[0][:60]!r}. Use the data "
            "file that these corrections were made for, or clear the text cell to correct that row anyway."
        )


def _read_labels(
    edits: list[_Edit], table: Table, reader: LabelReader, classes: Collection[str], decimal: str = "auto"
) -> dict[str, str]:
    """Map what was typed in each edit to a label, by reading the edits as the label column of a file."""
    if not edits:
        return {}
    column = "correct_label"
    typed = [edit.label for edit in edits]
    schema = text_schema([column])
    has_fractions = any("label" in name_key(name) for name in table.stored_fractions)
    edited = replace(
        table,
        schema=schema,
        rows=len(edits),
        chunks=lambda: chunked(zip(typed), schema),
        stored_fractions=[column] if has_fractions else [],
        class_names={},
    )
    rows = LabelledRows(
        file=table.name,
        label_column=column,
        numbers=[edit.row for edit in edits],
        sides=[],
        labels=typed,
        split_cells=[""] * len(edits),
        extras=[],
    )
    labels = reader.for_file(rows, edited, classes, decimal).labels_by_cell(rows, classes)
    for edit in edits:
        if edit.label not in labels:
            raise InputError(
                f"{table.name}: data row {edit.row:,} gets {edit.label[:40]!r}, which is not a label. "
                f"Give one, or {DROP}."
            )
    return labels


class _ClassEditor:
    """Reads, compares and formats corrections of classes.

    A correction must name classes of the data or of --classes, or a typo would create a new class.
    """

    def __init__(self, reader: LabelReader, labels: Sequence[str]) -> None:
        self._reader = reader
        classes = dict.fromkeys(name for label in dict.fromkeys(labels) for name in self._split(label))
        known = set(map(label_key, [*classes, *reader.relabel]))
        classes |= dict.fromkeys(name for name in reader.names if label_key(name) not in known)
        # A spreadsheet saves 007 as 7.
        self._class_by_key = {label_key(name.lstrip("0")): name for name in classes if name.isdigit()}
        self._class_by_key |= {label_key(name): name for name in classes}

    def read(self, edits: list[_Edit], table: Table) -> dict[str, str]:
        """Map what was typed in each edit to a label. It may be typed as in the list, or as a vector."""
        names, vectors = [], []
        for edit in edits:
            if self._reader.layout.width and re.fullmatch(r"\[[01][\d\s.,]+\]", edit.label):
                vectors.append(edit)
            else:
                names.append(edit)
        labels = _read_labels(names, table, self._reader.for_corrections(), self._class_by_key)
        labels |= _read_labels(vectors, table, self._reader, self._class_by_key)
        return {edit.label: self._match_classes(labels[edit.label], edit.row, table.name) for edit in edits}

    def is_same(self, old: str, new: str) -> bool:
        return set(map(label_key, self._split(old))) == set(map(label_key, self._split(new)))

    def format(self, label: str) -> str:
        """Return a label as the list shows it."""
        return multilabel.as_cell(self._split(label)) if self._reader.is_multilabel else label

    def _match_classes(self, label: str, row: int, file: str) -> str:
        """Return a label with each class spelt as the data spells it."""
        classes = []
        for name in self._split(label):
            if label_key(name) not in self._class_by_key:
                hint = suggest(name, dict.fromkeys(self._class_by_key.values()))
                raise InputError(
                    f"{file}: data row {row:,} gets the label {name[:40]!r}, which no row of the data "
                    f"has. {hint} Or add it to the data."
                )
            classes.append(self._class_by_key[label_key(name)])
        return "\n".join(classes) or multilabel.NO_LABELS

    def _split(self, label: str) -> list[str]:
        return multilabel.split_labels([label]) if self._reader.is_multilabel else [label]


class _NumberEditor:
    """Reads, compares and formats corrections of numbers."""

    def __init__(self, reader: LabelReader, decimal: str) -> None:
        self._reader = reader.for_corrections()
        self._decimal = decimal
        self._data_has_commas = reader.numbers.decimal.value == "comma"

    def read(self, edits: list[_Edit], table: Table) -> dict[str, str]:
        """Map what was typed in each edit to a number."""
        list_has_points = table.has(AS_LISTED) and not (table.has_semicolons or table.stored_fractions)
        if not (list_has_points and self._data_has_commas):
            return _read_labels(edits, table, self._reader, (), self._decimal)
        # The list shows decimal points and the data has commas, so a person may have typed either.
        ambiguous = [edit for edit in edits if is_ambiguous(edit.label)]
        if ambiguous and self._decimal == "auto":
            edit = ambiguous[0]
            values = " or ".join(map(plain, readings(edit.label).values()))
            raise InputError(
                f"{table.name}: {edit.label!r}, for data row {edit.row:,}, could be {values}. "
                "Write it with no thousands separator, or with a fourth decimal."
            )
        labels = _read_labels(
            [edit for edit in edits if not is_ambiguous(edit.label)], table, self._reader, ()
        )
        return labels | {edit.label: plain(readings(edit.label)[self._decimal]) for edit in ambiguous}

    def is_same(self, old: str, new: str) -> bool:
        return math.isclose(float(old), float(new), rel_tol=1e-6, abs_tol=1e-9)

    def format(self, label: str) -> str:
        """Return a number as the list shows it, in a form that the next training run reads back the same."""
        text = f"{float(label):.12g}"
        if self._data_has_commas and is_ambiguous(text):
            return f"{text}0"  # 1.785 would be read as 1785, but 1.7850 is not
        return text
