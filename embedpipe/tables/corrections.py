"""A file of suspect labels, after a person has edited it."""

import math
import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from embedpipe.errors import InputError, suggest
from embedpipe.reporting import Code, Reporter
from embedpipe.tables import labels, multilabel
from embedpipe.tables.formulas import unguarded
from embedpipe.tables.label_layout import LabelLayout
from embedpipe.tables.label_reader import LabelReader
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.numbers import is_ambiguous, is_number, plain, readings
from embedpipe.tables.reading import open_table
from embedpipe.tables.table import ReadOptions, Table, cells, chunked, name_key, text_schema

DROP = "(drop)"
AS_LISTED = "label_as_listed"  # it tells an edit of `label` from a change to the data since
_CHARACTERS_COMPARED = 200


@dataclass(frozen=True)
class Edit:
    row: int
    label: str
    listed: str  # the label that the list gave it
    texts: list[str]  # as the file of corrections has them, if it does
    is_explicit: bool  # it stands in `correct_label`, so it counts even if it confirms the label


def open_corrections(path: Path, reporter: Reporter) -> Table:
    """The options that say how to read the data are not about this file."""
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
) -> tuple[LabelledRows, list[dict[str, Any]]]:
    """The corrected rows, and a line for each row that a person has settled."""
    places = {number: place for place, number in enumerate(rows.numbers)}
    read = _Numbers(rows, reader, decimal) if reader.kind == "regress" else _Classes(rows, reader)
    edits, settled = list(_edits(table, task, file_rows)), dict[int, str]()
    # These rows are not in use now, but may be again.
    lines = {
        edit.row: _line(edit.row, edit.listed, edit.label, edit.texts)
        for edit in edits
        if edit.row not in places
    }
    edits = [edit for edit in edits if edit.row in places]
    written = read.written([edit for edit in edits if name_key(edit.label) != DROP], table)
    for edit in edits:
        place, label = places[edit.row], written.get(edit.label, DROP)
        if not edit.is_explicit and label != DROP and read.is_same(place, label):
            continue
        _check_text(edit, texts := [side[place] for side in rows.sides], table.name, rows.file)
        if settled.setdefault(edit.row, label) != label:
            raise InputError(f"{table.name} gives data row {edit.row:,} two labels. Keep one.")
        shown = label if label == DROP else read.shown(label)
        lines[edit.row] = _line(edit.row, read.shown(read.labels[place]), shown, texts)
    if not settled:
        reporter.warn(
            Code.NO_CORRECTIONS, f"{table.name} changes no label. Write the right ones in correct_label."
        )
    if len(settled) == len(rows) and set(settled.values()) == {DROP}:
        raise InputError(f"{table.name} drops every row of {rows.file}. Keep some.")
    corrected = [settled.get(number, label) for number, label in zip(rows.numbers, read.labels, strict=True)]
    kept = replace(rows, labels=corrected).where(settled.get(row) != DROP for row in rows.numbers)
    return kept, [lines[row] for row in sorted(lines)]


def _line(row: int, label: str, correct_label: str, texts: list[str]) -> dict[str, Any]:
    return {"row": row, "label": label, "correct_label": correct_label, "texts": texts}


def _edits(table: Table, task: str, file_rows: int) -> Iterator[Edit]:
    names = [re.sub("[ -]", "_", name_key(name)) for name in table.schema.names]
    for needed in ["row"], ["correct_label", "label"]:
        if not set(needed) & set(names):
            raise InputError(
                f"{table.name} has no column {needed[0]!r}. Keep the header of suspect-labels.csv."
            )
    for chunk in table.chunks():
        for values in zip(*map(cells, chunk.columns), strict=True):
            # A list that was saved as a workbook still has the apostrophes of the CSV.
            line = {name: unguarded(cell.strip()) for name, cell in zip(names, values, strict=True)}
            explicit, listed = line.get("correct_label"), line.get(AS_LISTED, "")
            label = explicit or line.get("label")
            if label and (explicit or label != listed) and line.get("task", task) in (task, ""):
                texts = [line[name] for name in ("text", "text_2") if name in line]
                yield Edit(_row(line, table.name, file_rows), label, listed, texts, bool(explicit))


def _row(line: Mapping[str, str], file: str, file_rows: int) -> int:
    digits = labels.label_key(re.sub(r"[ ,.'\xa0\u202f](?=\d{3}\b)", "", line["row"]))
    if not (digits.isdecimal() and len(digits) < 20 and 1 <= int(digits) <= file_rows):
        raise InputError(
            f"{file}, column 'row': {line['row'][:40]!r} is not a data row from 1 to {file_rows:,}. "
            "Check that these corrections are for this file."
        )
    return int(digits)


def _check_text(edit: Edit, texts: list[str], file: str, data_file: str) -> None:
    """By letters and digits, which a spreadsheet leaves as they are."""

    def gist(text: str) -> str:
        return re.sub(r"\W", "", name_key(text))[:_CHARACTERS_COMPARED]

    if any(given and gist(given) != gist(text) for given, text in zip(edit.texts, texts, strict=False)):
        raise InputError(
            f"{file}: data row {edit.row:,} of {data_file} is no longer {edit.texts[0][:60]!r}. Use the data "
            "file that these corrections were made for, or clear the text cell to correct that row anyway."
        )


def _read(
    edits: list[Edit], table: Table, reader: LabelReader, classes: Collection[str], decimal: str = "auto"
) -> dict[str, str]:
    """The label that each edit stands for. They are read as a later file is."""
    if not edits:
        return {}
    column, typed = "correct_label", [edit.label for edit in edits]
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
    rows = LabelledRows(table.name, column, [edit.row for edit in edits], [], typed, [""] * len(edits), [])
    read = reader.for_file(rows, edited, classes, decimal).labels_by_cell(rows, classes)
    if gap := next((edit for edit in edits if edit.label not in read), None):
        raise InputError(
            f"{table.name}: data row {gap.row:,} gets {gap.label[:40]!r}, which is no label. "
            f"Give one, or {DROP}."
        )
    return read


class _Classes:
    """A correction must name classes that the data has, or a slip of the pen would make a new one."""

    def __init__(self, rows: LabelledRows, reader: LabelReader) -> None:
        self.labels, self._reader, self._is_multilabel = rows.labels, reader, reader.kind == "multilabel"
        known = dict.fromkeys(label for cell in dict.fromkeys(rows.labels) for label in self._split(cell))
        # A spreadsheet saves 007 as 7.
        self._known = {labels.label_key(label.lstrip("0")): label for label in known if label.isdigit()}
        self._known |= {labels.label_key(label): label for label in known}

    def written(self, edits: list[Edit], table: Table) -> dict[str, str]:
        width = self._reader.layout.width
        vectors = [edit for edit in edits if width and re.fullmatch(r"\[[01][\d\s.,]+\]", edit.label)]
        typed = {edit.label for edit in vectors}
        # The list shows labels, whatever form the data has. A person may type in either.
        shown = LabelReader(
            kind=self._reader.kind,
            layout=LabelLayout(separator="|" if self._is_multilabel else ""),
            names=[] if any(map(is_number, self._reader.names)) else self._reader.names,
            numbers=self._reader.numbers,
        )
        read = _read([edit for edit in edits if edit.label not in typed], table, shown, self._known)
        read |= _read(vectors, table, self._reader, self._known)
        return {edit.label: self._written(read[edit.label], edit.row, table.name) for edit in edits}

    def is_same(self, place: int, label: str) -> bool:
        old, new = (set(map(labels.label_key, self._split(each))) for each in (self.labels[place], label))
        return old == new

    def shown(self, label: str) -> str:
        return multilabel.as_cell(self._split(label)) if self._is_multilabel else label

    def _written(self, label: str, row: int, file: str) -> str:
        names = self._split(label)
        for name in names:
            if labels.label_key(name) not in self._known:
                raise InputError(
                    f"{file}: data row {row:,} gets the label {name[:40]!r}, which no row of the data "
                    f"has. {suggest(name, dict.fromkeys(self._known.values()))} Or add it to the data."
                )
        return "\n".join(self._known[labels.label_key(name)] for name in names) or multilabel.NO_LABELS

    def _split(self, cell: str) -> list[str]:
        return multilabel.every_label([cell]) if self._is_multilabel else [cell]


class _Numbers:
    def __init__(self, rows: LabelledRows, reader: LabelReader, decimal: str) -> None:
        numbers = reader.numbers
        if numbers.unit == "%" or numbers.requires_unit:  # the list shows bare numbers
            numbers = numbers.model_copy(update={"unit": "", "requires_unit": False, "ignores_symbols": True})
        self.labels, self._decimal = rows.labels, decimal
        self._reader = LabelReader(kind="regress", numbers=numbers)

    def written(self, edits: list[Edit], table: Table) -> dict[str, str]:
        has_points = table.has(AS_LISTED) and not (table.has_semicolons or table.stored_fractions)
        if not has_points or self._reader.numbers.decimal.value != "comma":
            return _read(edits, table, self._reader, (), self._decimal)
        # The list shows decimal points, and the data has commas. A person may have typed in either way.
        unclear = [edit.label for edit in edits if is_ambiguous(edit.label)]
        if unclear and self._decimal == "auto":
            row = next(edit.row for edit in edits if edit.label == unclear[0])
            raise InputError(
                f"{table.name}: {unclear[0]!r}, for data row {row:,}, could be "
                f"{' or '.join(map(plain, readings(unclear[0]).values()))}. "
                "Write it with no thousands separator, or with a fourth decimal."
            )
        clear = _read([edit for edit in edits if not is_ambiguous(edit.label)], table, self._reader, ())
        return clear | {label: plain(readings(label)[self._decimal]) for label in unclear}

    def is_same(self, place: int, label: str) -> bool:
        return math.isclose(float(self.labels[place]), float(label), rel_tol=1e-6, abs_tol=1e-9)

    def shown(self, label: str) -> str:
        """The next training reads it back. Where the data has decimal commas, 1.785 would then be 1785."""
        text = f"{float(label):.12g}"
        return f"{text}0" if self._reader.numbers.decimal.value == "comma" and is_ambiguous(text) else text
