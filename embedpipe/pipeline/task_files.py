"""A task's files, all read in the way that its training file determines."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from embedpipe.config.task import Task
from embedpipe.errors import InputError
from embedpipe.reporting import Reporter
from embedpipe.tables.corrections import open_corrections
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.extra_kinds import NamedExtra
from embedpipe.tables.extras import ExtraColumn, FieldSide, field_columns
from embedpipe.tables.fields import NamedField, split_kind
from embedpipe.tables.folder import in_memory
from embedpipe.tables.label_reader import LabelReader
from embedpipe.tables.labelled import LabelledRows, read_labelled, with_texts, with_times, with_weights
from embedpipe.tables.labels import check_relabelled, label_key
from embedpipe.tables.none_rows import check_none_label, without_spare_none_label
from embedpipe.tables.picks import has_picks, random_rows, with_picks
from embedpipe.tables.reading import open_tables
from embedpipe.tables.table import Conventions, ReadOptions, Table
from embedpipe.tables.typed_labels import with_typed_classes
from embedpipe.targets import TARGETS, Target


def open_task_tables(task: Task, paths: Mapping[str, Path], reporter: Reporter) -> dict[str, Table]:
    """The tables by role. Further training files have the roles "train 2" and so on, and join the first."""
    by_role: dict[str, list[Path]] = {}
    for role, path in paths.items():
        by_role.setdefault(role.split()[0], []).append(path)
    wanted = [*task.text, *task.pair, *task.label_columns]
    return {
        role: open_corrections(files[0], reporter)
        if role == "corrections"
        else open_tables(files, ReadOptions.of(task), wanted, reporter)
        for role, files in by_role.items()
    }


def conventions_of(task: Task) -> Conventions:
    return Conventions(task.decimal, task.date_order)


@dataclass(frozen=True)
class TaskRows:
    kind: type[Target]
    declared: list[str]  # the names of the classes, if the user or the file gave them
    reader: LabelReader
    train: LabelledRows
    valid: LabelledRows | None
    calibration: LabelledRows | None
    unlabelled: LabelledRows  # those of the training file whose label cell is empty


def read_task(task: Task, tables: Mapping[str, Table], reporter: Reporter) -> TaskRows:
    given = conventions_of(task)
    header = tables["train"].schema.names
    named = [NamedExtra.parse(value, header) for value in task.extra]
    stated = (split_kind(value, header) for value in task.field)
    fields = {NamedField.of_pairs(value, header): field_kind for value, field_kind in stated}
    task = task.model_copy(update={"extra": [*(extra.name for extra in named), *chain(*fields)]})
    table, cells = _cells(task, tables["train"], task.group or task.time, task.weight)
    if has_picks(tables["train"]):
        cells = with_picks(cells, tables["train"])
        if task.kind == "auto":  # as `label` has read it
            task = task.model_copy(update={"kind": "classify"})
    reader = _label_reader(task, cells, table)
    kind = TARGETS[reader.kind if task.kind == "auto" else task.kind]
    spellings = reader.spellings(cells) if task.relabel else []
    rows = reader.read(cells, (), reporter)
    unlabelled = cells.where(not cell for cell in cells.labels)
    if rows.has_picks and reader.kind == "classify":
        rows = with_typed_classes(rows, [*task.classes, *task.relabel.values()], reporter)
    column_cells = iter(rows.extras)
    columns = [ExtraColumn.infer(table, extra, next(column_cells), given) for extra in named]
    for field, field_kind in fields.items():
        left, right = (FieldSide(table, name, next(column_cells)) for name in field)
        columns += field_columns(left, right, field_kind, given, reporter)
    rows = replace(rows, extra_columns=columns)
    classes = kind().class_names_in(list(dict.fromkeys(rows.labels)))
    later: dict[str, LabelledRows] = {}
    for role in filter(tables.__contains__, ("valid", "calibrate_on")):
        later_table, later_cells = _cells(task, tables[role])
        later_cells = random_rows(later_cells, tables[role], reporter)
        later_reader = reader.for_file(later_cells, later_table, classes, given.decimal)
        spellings += later_reader.spellings(later_cells) if task.relabel else []
        later_rows = later_reader.read(later_cells, classes, reporter)
        if reader.is_multilabel and task.none_label:
            later_rows = without_spare_none_label(later_rows, task.none_label)
        later[role] = later_rows.with_extra_columns(rows.extra_columns, later_table, given)
    check_relabelled(spellings, task.relabel, rows.place)
    if task.none_label:
        if reader.is_numeric:
            raise InputError(
                f"{rows.place} holds numbers to predict, so --none-label does not apply. Leave it out, or "
                "pass --kind classify."
            )
        labels = dict.fromkeys(label for some in (rows, *later.values()) for label in some.labels)
        check_none_label(task.none_label, kind().class_names_in(list(labels)), rows.place)
    if task.weight:
        rows = with_weights(rows, table, task.weight, given)
    if task.time:
        rows = with_times(rows, table, task.time, given)
    return TaskRows(
        kind,
        task.classes or reader.names,
        reader,
        rows,
        later.get("valid"),
        later.get("calibrate_on"),
        unlabelled,
    )


def read_unlabelled(task: Task, table: Table) -> LabelledRows:
    """The rows of a task with no label that pass `where` and have a text."""
    return _cells(task, table)[1]


def _label_reader(task: Task, cells: LabelledRows, table: Table) -> LabelReader:
    relabel = task.relabel
    if task.none_label and label_key(task.none_label) not in map(label_key, relabel):
        # A label that is renamed, even to itself, is never taken for a gap, and need not be in --classes.
        relabel = relabel | {task.none_label: task.none_label}
    if task.kind == "auto":
        return LabelReader.infer(cells, table, task.kind, task.classes, relabel, task.decimal)
    kind = TARGETS[task.kind]
    names = task.classes
    stored_names = table.class_names.get(cells.label_column, ())
    if kind.is_ordered and set(map(label_key, names)) == set(map(label_key, stored_names)):
        names = []  # they put the file's own classes in order, and do not rename its codes
    return LabelReader.infer(cells, table, kind.cell_kind, names, relabel, task.decimal, kind.is_ordered)


def _cells(task: Task, table: Table, split_column: str = "", weight: str = "") -> tuple[Table, LabelledRows]:
    """The columns that the task needs, and the rows that pass `where` and have a text."""
    texts = TextColumns(task.pair or task.text, is_pair=bool(task.pair))
    needed = [
        *texts.names,
        *task.label_columns,
        *task.extra,
        *task.where,
        *filter(None, (split_column, weight)),
    ]
    table = in_memory(table, needed)
    rows = read_labelled(table, texts, task.label_columns, split_column, task.where, task.extra)
    return table, with_texts(rows, texts)
