"""The rows of a table that a task can learn from."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress

from embedpipe.errors import InputError, counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.dates import LIKE_A_DATE, DateReader
from embedpipe.tables.documents import TextColumns, read_cells, read_sides
from embedpipe.tables.extras import ExtraColumn, Features, extra_features
from embedpipe.tables.gaps import is_gap
from embedpipe.tables.label_cells import as_flag
from embedpipe.tables.labels import label_key
from embedpipe.tables.number_reader import NumberReader
from embedpipe.tables.numbers import is_number, plain
from embedpipe.tables.table import Conventions, Table, cells, name_key


@dataclass(frozen=True)
class LabelledRows:
    file: str
    label_column: str
    numbers: list[int]  # of the data rows, from 1
    sides: list[list[str]]
    labels: list[str]
    split_cells: list[str]  # of the group or time column
    extras: list[list[str]]  # the cells of each extra column
    weights: list[float] = field(default_factory=list)  # none, if all rows count alike
    originals: list[str] = field(default_factory=list)  # near copies share one; splitting fills it in
    skipped: list[int] = field(default_factory=list)  # the data rows that lack a text or a label
    extra_columns: Sequence[ExtraColumn] = ()  # as they read this file
    other_readings: Mapping[str, str] = field(default_factory=dict)  # of the weight and the time

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def place(self) -> str:
        return f"{self.file}, column {self.label_column!r}"

    def place_of(self, label: str) -> str:
        """Of the first row that has it."""
        return f"{self.place}, data row {self.numbers[self.labels.index(label)]:,}"

    def extra_features(self) -> Features | None:
        return extra_features(self.extra_columns, self.extras)

    def with_extra_columns(
        self, columns: Sequence[ExtraColumn], table: Table, given: Conventions
    ) -> "LabelledRows":
        """With those of a model, as they read `table`, which these rows are from."""
        pairs = zip(columns, self.extras, strict=True)
        return replace(self, extra_columns=[column.for_table(table, cells, given) for column, cells in pairs])

    def where(self, is_kept: Iterable[bool]) -> "LabelledRows":
        return self.take(list(compress(range(len(self)), is_kept)))

    def then(self, other: "LabelledRows") -> "LabelledRows":
        """With those of `other` after them. Neither has weights."""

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
        return replace(
            self,
            numbers=[self.numbers[row] for row in rows],
            sides=[[side[row] for row in rows] for side in self.sides],
            extras=[[column[row] for row in rows] for column in self.extras],
            labels=[self.labels[row] for row in rows],
            split_cells=[self.split_cells[row] for row in rows],
            weights=self.weights and [self.weights[row] for row in rows],
            originals=self.originals and [self.originals[row] for row in rows],
        )


def read_labelled(
    table: Table,
    texts: TextColumns,
    label: Sequence[str],
    split_column: str,
    where: Mapping[str, Sequence[str]],
    extra: Sequence[str] = (),
) -> LabelledRows:
    """The rows that pass `where`, with their cells as they are. Several `label` columns make one object."""
    side_columns, extra_columns = texts.locate(table), list(map(table.find, extra))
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
    filters = {table.find(column): _allowed(table, column, values) for column, values in where.items()}
    rows = LabelledRows(
        table.name, ", ".join(label_names), [], [[] for _ in side_columns], [], [], [[] for _ in extra]
    )
    label_cells: list[list[str]] = [[] for _ in label_columns]
    seen, key = 0, cache(label_key)
    for chunk in table.chunks():
        is_kept = [True] * len(chunk)
        for column, allowed in filters.items():
            passes = (key(cell) in allowed for cell in cells(chunk.column(column)))
            is_kept = [first and second for first, second in zip(is_kept, passes, strict=True)]
        rows.numbers.extend(compress(range(seen + 1, seen + len(chunk) + 1), is_kept))
        seen += len(chunk)
        split_cells = read_cells(chunk, split_columns) or [[""] * len(chunk)]
        read = [*read_sides(chunk, side_columns), *read_cells(chunk, [*label_columns, *extra_columns])]
        lists = [*rows.sides, *label_cells, *rows.extras, rows.split_cells]
        for held, more in zip(lists, [*read, *split_cells], strict=True):
            held.extend(compress(more, is_kept))
    if not seen:
        raise InputError(f"{table.name} has a header but no rows. Give a file with labelled rows.")
    if not rows:
        raise _nothing_matches(table, where)
    if len(label_cells) == 1:
        return replace(rows, labels=label_cells[0])
    return replace(rows, labels=_as_objects(dict(zip(label_names, label_cells, strict=True)), rows))


def _allowed(table: Table, column: str, values: Sequence[str]) -> set[str]:
    """A class that the file stores as a code passes by its name too."""
    keys, names = set(map(label_key, values)), table.class_names.get(table.name_of(column), ())
    return keys | {str(code) for code, name in enumerate(names) if label_key(name) in keys}


def _as_objects(columns: Mapping[str, list[str]], rows: LabelledRows) -> list[str]:
    """Where zeros are written out, a row with none and no 1 has not been labelled."""
    has_zeros = any(cell and as_flag(cell) is False for cells in columns.values() for cell in set(cells))

    @cache
    def as_object(row: tuple[str, ...]) -> str:
        is_blank = all(label_key(cell) == "-1" or is_gap(cell) for cell in row)
        if (has_zeros and row == tuple(columns)) or (is_blank and (has_zeros or any(row))):
            return ""
        # A survey's tick is the option's own name.
        flags = {
            name: (cell == name and not has_zeros) or as_flag(cell)
            for name, cell in zip(columns, row, strict=True)
        }
        for name, cell in zip(columns, row, strict=True):
            if flags[name] is None:
                number = rows.numbers[columns[name].index(cell)]
                raise InputError(
                    f"{rows.file}, column {name!r}, data row {number:,}: {cell[:40]!r} is not 0 or 1. With "
                    "several --label, each column says whether one label applies."
                )
        return json.dumps(flags, ensure_ascii=False)

    return list(map(as_object, zip(*columns.values(), strict=True)))


def _nothing_matches(table: Table, where: Mapping[str, Sequence[str]]) -> InputError:
    first = next(table.chunks())
    held = [
        f"{column!r} holds {listing(dict.fromkeys(cells(first.column(table.find(column)))))}"
        for column in where
    ]
    return InputError(f"No row of {table.name} passes --where: {'; '.join(held)}. Check the values.")


def with_texts(rows: LabelledRows, texts: TextColumns) -> LabelledRows:
    """Without those that lack a text, and the headers that files joined end to end repeat."""
    header = list(map(name_key, texts.names)) if texts.is_pair else [name_key(" ".join(texts.names))]
    header_label = None if rows.label_column.isdigit() else rows.label_column
    is_kept = [
        all(sides) and not (label == header_label and list(map(name_key, sides)) == header)
        for label, *sides in zip(rows.labels, *rows.sides, strict=True)
    ]
    if all(is_kept):
        return rows
    skipped = [number for number, keeps in zip(rows.numbers, is_kept, strict=True) if not keeps]
    return replace(rows.where(is_kept), skipped=skipped)


def data_rows(numbers: Sequence[int]) -> str:
    return f"data row{'s' * (len(numbers) > 1)} {listing(numbers)}"


def warn_of_skipped(rows: LabelledRows, reporter: Reporter) -> None:
    if skipped := sorted(rows.skipped):
        reporter.warn(
            Code.SKIPPED_ROWS,
            f"{rows.file}: skipped {counted(len(skipped), 'row')} with no text or no label "
            f"({data_rows(skipped)}).",
        )


def weighted(rows: LabelledRows, table: Table, column: str, given: Conventions) -> LabelledRows:
    """With the weights in a column of their table. A row of weight 0 is as good as absent."""
    position, place = table.find(column), table.place(column)
    every = [cell for chunk in table.chunks() for cell in read_cells(chunk, [position])[0]]
    typed = [every[number - 1] for number in rows.numbers]
    reader = NumberReader.with_commonest_unit(typed).for_column(table, column, given.decimal, typed)
    values = reader.values(typed)
    weights = [values.get(cell, -1.0) for cell in typed]
    if min(weights) < 0:
        row = weights.index(min(weights))
        raise InputError(
            f"{place}, data row {rows.numbers[row]:,}: {typed[row][:40]!r} is no weight. "
            "Give a number from 0."
        )
    if not any(weights):
        raise InputError(f"{place}: every weight is 0. Give some rows more.")
    readings = {**rows.other_readings, column: str(reader)}
    return replace(rows, weights=weights, other_readings=readings).where(map(bool, weights))


def with_times(rows: LabelledRows, table: Table, column: str, given: Conventions) -> LabelledRows:
    """Its split cells become numbers that sort as its dates or numbers do. A gap is the earliest."""
    filled = [cell for cell in dict.fromkeys(rows.split_cells) if not is_gap(cell)]
    reader: NumberReader | DateReader
    if all(map(is_number, filled)) and not all(map(LIKE_A_DATE.search, filled)):
        reader = NumberReader().for_column(table, column, given.decimal, filled)
    else:
        reader = DateReader().for_column(table, column, given.date_order)
    times = reader.values(filled)
    if wrong := next((cell for cell in filled if cell not in times), None):
        raise InputError(
            f"{table.place(column)}: {wrong!r} is not a date. Write it as YYYY-MM-DD, or leave it empty."
        )
    sortable = [plain(times[cell]) if cell in times else "-inf" for cell in rows.split_cells]
    return replace(rows, split_cells=sortable, other_readings={**rows.other_readings, column: str(reader)})
