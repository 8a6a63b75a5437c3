"""The rows of a table that a task can learn from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import compress

from embedpipe.errors import InputError, counted, listing
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.documents import TextColumns, read_cells, read_sides
from embedpipe.tables.labels import label_key, relabel
from embedpipe.tables.numbers import parse_numbers
from embedpipe.tables.table import Table, cells, name_key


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
    skipped: int = 0

    def __len__(self) -> int:
        return len(self.numbers)

    @property
    def place(self) -> str:
        return f"{self.file}, column {self.label_column!r}"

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
    label: str,
    split_column: str,
    where: Mapping[str, Sequence[str]],
    extra: Sequence[str] = (),
) -> LabelledRows:
    """The rows that pass `where`."""
    side_columns, label_column = texts.locate(table), table.find(label)
    if any(label_column in side for side in side_columns):
        raise InputError(
            f"{table.name}: {label!r} is both a text and the label. Name another column for one."
        )
    extra_columns = list(map(table.find, extra))
    if label_column in extra_columns:
        raise InputError(
            f"{table.name}: {label!r} is both the label and an extra column. Take it out of --extra."
        )
    split_position = table.find(split_column) if split_column else None
    filters = [(table.find(column), set(map(label_key, values))) for column, values in where.items()]
    rows = LabelledRows(
        table.name,
        table.schema.names[label_column],
        [],
        [[] for _ in side_columns],
        [],
        [],
        [[] for _ in extra],
    )
    seen, key = 0, cache(label_key)
    for chunk in table.chunks():
        tests = [
            [key(cell) in allowed for cell in cells(chunk.column(column))] for column, allowed in filters
        ]
        kept = [row for row in range(len(chunk)) if all(test[row] for test in tests)]
        rows.numbers.extend(seen + row + 1 for row in kept)
        seen += len(chunk)
        if not kept:
            continue
        chunk = chunk.take(kept) if filters else chunk
        for side, more in zip(rows.sides, read_sides(chunk, side_columns), strict=True):
            side.extend(more)
        rows.labels.extend(map(str.strip, cells(chunk.column(label_column))))
        for column, more in zip(rows.extras, read_cells(chunk, extra_columns), strict=True):
            column.extend(more)
        split_cells = [""] * len(chunk) if split_position is None else cells(chunk.column(split_position))
        rows.split_cells.extend(map(str.strip, split_cells))
    if not seen:
        raise InputError(f"{table.name} has a header but no rows. Give a file with labelled rows.")
    if not rows:
        raise _nothing_matches(table, where)
    return rows


def weighted(rows: LabelledRows, table: Table, column: str) -> LabelledRows:
    """With the weights in a column of their table. A row of weight 0 is as good as absent."""
    position, place = table.find(column), f"{table.name}, column {column!r}"
    typed = [cell for chunk in table.chunks() for cell in read_cells(chunk, [position])[0]]
    values = parse_numbers((typed[number - 1] for number in rows.numbers), place)
    weights = [values.get(typed[number - 1], -1.0) for number in rows.numbers]
    if min(weights) < 0:
        number = rows.numbers[weights.index(min(weights))]
        raise InputError(
            f"{place}, data row {number:,}: {typed[number - 1][:40]!r} is no weight. Give a number from 0."
        )
    if not any(weights):
        raise InputError(f"{place}: every weight is 0. Give some rows more.")
    return replace(rows, weights=weights).where(map(bool, weights))


def _nothing_matches(table: Table, where: Mapping[str, Sequence[str]]) -> InputError:
    first = next(table.chunks())
    held = [
        f"{column!r} holds {listing(dict.fromkeys(cells(first.column(table.find(column)))))}"
        for column in where
    ]
    return InputError(f"No row of {table.name} passes --where: {'; '.join(held)}. Check the values.")


def usable(
    rows: LabelledRows, texts: TextColumns, names: Mapping[str, str], reporter: Reporter
) -> LabelledRows:
    """The rows after relabelling, without those that lack a text or a label."""
    labels, kept, skipped = relabel(rows.labels, names), [], []
    header = [name_key(" ".join(texts.names))] if not texts.is_pair else list(map(name_key, texts.names))
    for row, (old, new, *sides) in enumerate(zip(rows.labels, labels, *rows.sides, strict=True)):
        # Files that were joined end to end repeat their header.
        is_header = old == rows.label_column and not old.isdigit() and list(map(name_key, sides)) == header
        if is_header or not all(sides) or not (old or new):
            skipped.append(rows.numbers[row])
        elif new:
            kept.append(row)
    if not kept:
        raise InputError(
            f"{rows.file} has no row with both a text and a label. Check the columns and --relabel."
        )
    if skipped:
        reporter.warn(
            Code.SKIPPED_ROWS,
            f"{rows.file}: skipped {counted(len(skipped), 'row')} with no text or no label "
            f"(data row{'s' * (len(skipped) > 1)} {listing(skipped)}).",
        )
    return replace(rows, labels=labels, skipped=len(skipped)).take(kept)
