"""The rows of a table that a task can learn from."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import InputError, counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.dates import LOOKS_LIKE_DATE, DateReader
from embedpipe.tables.documents import TextColumns, read_cells, read_sides
from embedpipe.tables.extras import ExtraCells, ExtraColumn
from embedpipe.tables.gaps import is_gap
from embedpipe.tables.label_cells import as_flag
from embedpipe.tables.label_layout import UNLABELLED_CODE
from embedpipe.tables.labels import label_key
from embedpipe.tables.number_reader import NumberReader
from embedpipe.tables.numbers import is_number, plain
from embedpipe.tables.table import Conventions, Table, cells, name_key


@dataclass(frozen=True)
class LabelledRows:
    """The columns that a task needs, held in memory as parallel lists."""

    file: str
    label_column: str
    numbers: list[int]  # each row's number among the file's data rows, from 1
    sides: list[list[str]]  # one list of texts, or two for pairs
    labels: list[str]
    split_cells: list[str]  # the cells of the group or time column
    extras: list[list[str]]  # the cells of each extra column
    weights: list[float] = field(default_factory=list)  # empty if all rows count equally
    is_random: list[bool] = field(default_factory=list)  # how `label` picked each; empty for any other file
    originals: list[str] = field(default_factory=list)  # a key that near copies share, set by `Splitter`
    skipped: list[int] = field(default_factory=list)  # the numbers of the rows with no text or no label
    unlabelled: int = 0  # how many of those have a text
    extra_columns: Sequence[ExtraColumn] = ()  # adapted to this file
    other_readings: Mapping[str, str] = field(default_factory=dict)  # how weights and times were read

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def place(self) -> str:
        """The file and the label column, for messages."""
        return f"{self.file}, column {self.label_column!r}"

    def place_of(self, label: str) -> str:
        """Return the place of the first row with this label, for messages."""
        return f"{self.place}, data row {self.numbers[self.labels.index(label)]:,}"

    @property
    def extra_cells(self) -> ExtraCells:
        return ExtraCells(self.extra_columns, self.extras)

    @property
    def has_picks(self) -> bool:
        """Whether the rows are from a file that `label` keeps."""
        return bool(self.is_random)

    @property
    def is_representative(self) -> NDArray[np.bool_]:
        """Select the rows that are like new ones. Those that `label` picked as informative are harder."""
        return np.array(self.is_random or [True] * len(self), np.bool_)

    def with_extra_columns(
        self, columns: Sequence[ExtraColumn], table: Table, conventions: Conventions
    ) -> "LabelledRows":
        """Return the rows with a model's extra columns, adapted to the `table` that the rows came from."""
        adapted = [
            column.for_table(table, cells, conventions)
            for column, cells in zip(columns, self.extras, strict=True)
        ]
        return replace(self, extra_columns=adapted)

    def where(self, is_kept: Iterable[bool]) -> "LabelledRows":
        """Return the rows that a mask selects."""
        return self.take(list(compress(range(len(self)), is_kept)))

    def concat(self, other: "LabelledRows") -> "LabelledRows":
        """Return these rows followed by those of `other`. Only their cells are joined."""

        def joined(ours: list[list[str]], theirs: list[list[str]]) -> list[list[str]]:
            return [first + second for first, second in zip(ours, theirs, strict=True)]

        return replace(
            self,
            numbers=self.numbers + other.numbers,
            sides=joined(self.sides, other.sides),
            extras=joined(self.extras, other.extras),
            labels=self.labels + other.labels,
            split_cells=self.split_cells + other.split_cells,
        )

    def take(self, rows: Sequence[int]) -> "LabelledRows":
        """Return the rows at these indices."""
        return replace(
            self,
            numbers=[self.numbers[row] for row in rows],
            sides=[[side[row] for row in rows] for side in self.sides],
            extras=[[column[row] for row in rows] for column in self.extras],
            labels=[self.labels[row] for row in rows],
            split_cells=[self.split_cells[row] for row in rows],
            weights=[self.weights[row] for row in rows] if self.weights else [],
            is_random=[self.is_random[row] for row in rows] if self.is_random else [],
            originals=[self.originals[row] for row in rows] if self.originals else [],
        )


def read_labelled(
    table: Table,
    texts: TextColumns,
    label: Sequence[str],
    split_column: str,
    where: Mapping[str, Sequence[str]],
    extra: Sequence[str] = (),
) -> LabelledRows:
    """Return the rows that pass `where`, with their label cells still unparsed.

    Several `label` columns are combined into one JSON object for each row.
    """
    side_columns = texts.locate(table)
    extra_columns = [table.find(name) for name in extra]
    label_columns = list(dict.fromkeys(map(table.find, label)))
    label_names = [table.schema.names[column] for column in label_columns]
    for column, name in zip(label_columns, label_names, strict=True):
        if any(column in side for side in side_columns):
            raise InputError(
                f"{table.name}: {name!r} is both a text and the label. Name another column for one."
            )
        if column in extra_columns:
            raise InputError(
                f"{table.name}: {name!r} is both the label and an extra column. Take it out of --extra."
            )
    split_columns = [table.find(split_column)] if split_column else []
    filters = {table.find(column): _allowed_keys(table, column, values) for column, values in where.items()}

    numbers: list[int] = []
    sides: list[list[str]] = [[] for _ in side_columns]
    label_cells: list[list[str]] = [[] for _ in label_columns]
    extras: list[list[str]] = [[] for _ in extra_columns]
    split_cells: list[str] = []
    destinations = [*sides, *label_cells, *extras]
    if split_column:
        destinations.append(split_cells)
    cached_key = cache(label_key)
    rows_seen = 0
    for chunk in table.chunks():
        is_kept = [True] * len(chunk)
        for column, allowed in filters.items():
            passes = (cached_key(cell) in allowed for cell in cells(chunk.column(column)))
            is_kept = [first and second for first, second in zip(is_kept, passes, strict=True)]
        numbers.extend(compress(range(rows_seen + 1, rows_seen + len(chunk) + 1), is_kept))
        rows_seen += len(chunk)
        columns = read_sides(chunk, side_columns)
        columns += read_cells(chunk, [*label_columns, *extra_columns, *split_columns])
        for destination, column_cells in zip(destinations, columns, strict=True):
            destination.extend(compress(column_cells, is_kept))
    if not rows_seen:
        raise InputError(f"{table.name} has a header but no rows. Give a file with rows.")
    if not numbers:
        raise _no_match_error(table, where)

    if not label_cells:
        labels = [""] * len(numbers)
    elif len(label_cells) == 1:
        labels = label_cells[0]
    else:
        labels = _as_objects(dict(zip(label_names, label_cells, strict=True)), table.name, numbers)
    return LabelledRows(
        file=table.name,
        label_column=", ".join(label_names),
        numbers=numbers,
        sides=sides,
        labels=labels,
        split_cells=split_cells if split_column else [""] * len(numbers),
        extras=extras,
    )


def _allowed_keys(table: Table, column: str, values: Sequence[str]) -> set[str]:
    """Return the keys that pass a filter. A class that the file stores as a code also passes by its name."""
    keys = set(map(label_key, values))
    names = table.class_names.get(table.name_of(column), ())
    return keys | {str(code) for code, name in enumerate(names) if label_key(name) in keys}


def _as_objects(columns: Mapping[str, list[str]], file: str, numbers: Sequence[int]) -> list[str]:
    """Combine columns of 0 and 1 into a JSON object for each row, or an empty cell if it is unlabelled.

    If the file writes out its zeros, a blank row is unlabelled. Otherwise it is a row where no label applies.
    """
    has_zeros = any(cell and as_flag(cell) is False for cells in columns.values() for cell in set(cells))

    @cache
    def as_object(row: tuple[str, ...]) -> str:
        is_repeated_header = has_zeros and row == tuple(columns)
        is_blank = all(label_key(cell) == UNLABELLED_CODE or is_gap(cell) for cell in row)
        if is_repeated_header or (is_blank and (has_zeros or any(row))):
            return ""
        flags = {}
        for name, cell in zip(columns, row, strict=True):
            is_ticked = cell == name and not has_zeros  # a survey writes the option's name for a tick
            flags[name] = is_ticked or as_flag(cell)
            if flags[name] is None:
                number = numbers[columns[name].index(cell)]
                raise InputError(
                    f"{file}, column {name!r}, data row {number:,}: {cell[:40]!r} is not 0 or 1. With "
                    "several --label, each column says whether one label applies."
                )
        return json.dumps(flags, ensure_ascii=False)

    return list(map(as_object, zip(*columns.values(), strict=True)))


def _no_match_error(table: Table, where: Mapping[str, Sequence[str]]) -> InputError:
    first_chunk = next(table.chunks())
    contents = []
    for column in where:
        values = dict.fromkeys(cells(first_chunk.column(table.find(column))))
        contents.append(f"{column!r} holds {listing(values)}")
    return InputError(f"No row of {table.name} passes --where: {'; '.join(contents)}. Check the values.")


def with_texts(rows: LabelledRows, texts: TextColumns) -> LabelledRows:
    """Skip the rows that lack a text, and the repeated headers of files that were concatenated."""
    header = list(map(name_key, texts.names)) if texts.is_pair else [name_key(" ".join(texts.names))]
    header_label = None if rows.label_column.isdigit() else rows.label_column
    is_kept = [
        all(sides) and not (label == header_label and list(map(name_key, sides)) == header)
        for label, *sides in zip(rows.labels, *rows.sides, strict=True)
    ]
    if all(is_kept):
        return rows
    skipped = [number for number, keep in zip(rows.numbers, is_kept, strict=True) if not keep]
    return replace(rows.where(is_kept), skipped=skipped)


def data_rows(numbers: Sequence[int]) -> str:
    """Name rows for a message, such as "data rows 3, 7"."""
    noun = "data rows" if len(numbers) > 1 else "data row"
    return f"{noun} {listing(numbers)}"


def warn_of_skipped(rows: LabelledRows, reporter: Reporter) -> None:
    if rows.skipped:
        reporter.warn(
            Code.SKIPPED_ROWS,
            f"{rows.file}: skipped {counted(len(rows.skipped), 'row')} with no text or no label "
            f"({data_rows(sorted(rows.skipped))}).",
        )


def warn_of_unlabelled_traffic(rows: LabelledRows, reporter: Reporter) -> None:
    """People leave the label empty where no class fits, but those rows are the ones that break a promise."""
    if rows.unlabelled:
        reporter.warn(
            Code.SKIPPED_ROWS,
            f"{rows.file}: if any of the {counted(rows.unlabelled, 'row')} with no label belong to no class, "
            "give them a label such as 'other'. Without them, the model will seem more reliable than it is.",
        )


def with_weights(rows: LabelledRows, table: Table, column: str, conventions: Conventions) -> LabelledRows:
    """Return the rows with the weights in a column of their table. Rows of weight 0 are dropped."""
    position = table.find(column)
    place = table.place(column)
    all_cells = [cell for chunk in table.chunks() for cell in read_cells(chunk, [position])[0]]
    used = [all_cells[number - 1] for number in rows.numbers]
    reader = NumberReader.with_most_common_unit(used).for_column(table, column, conventions.decimal, used)
    values = reader.values(used)
    weights = [values.get(cell, -1.0) for cell in used]  # an unreadable cell is refused like a negative one
    if min(weights) < 0:
        index = weights.index(min(weights))
        raise InputError(
            f"{place}, data row {rows.numbers[index]:,}: {used[index][:40]!r} is not a valid weight. "
            "Give a number that is 0 or more."
        )
    if not any(weights):
        raise InputError(f"{place}: every weight is 0. Give some rows a positive weight.")
    readings = {**rows.other_readings, column: str(reader)}
    return replace(rows, weights=weights, other_readings=readings).where(map(bool, weights))


def with_times(rows: LabelledRows, table: Table, column: str, conventions: Conventions) -> LabelledRows:
    """Replace the dates or numbers in the split cells with plain numbers. A gap becomes the earliest time."""
    filled = [cell for cell in dict.fromkeys(rows.split_cells) if not is_gap(cell)]
    reader: NumberReader | DateReader
    if all(map(is_number, filled)) and not all(map(LOOKS_LIKE_DATE.search, filled)):
        reader = NumberReader().for_column(table, column, conventions.decimal, filled)
    else:
        reader = DateReader().for_column(table, column, conventions.date_order)
    times = reader.values(filled)
    for cell in filled:
        if cell not in times:
            raise InputError(
                f"{table.place(column)}: {cell!r} is not a date. Write it as YYYY-MM-DD, or leave it empty."
            )
    sortable = [plain(times[cell]) if cell in times else "-inf" for cell in rows.split_cells]
    return replace(rows, split_cells=sortable, other_readings={**rows.other_readings, column: str(reader)})
