"""Which columns `match` reads beside the texts: those of --field, and those that a pair model needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from embedpipe.errors import InputError
from embedpipe.model.manifest import SavedTask
from embedpipe.tables.extras import field_positions
from embedpipe.tables.fields import FieldKind, NamedField, split_kind
from embedpipe.tables.table import Table, name_key

_TAKEN_NAMES = "id", "text"  # the output has left_id and left_text already

Side = Literal[0, 1]  # left or right


class ModelInput(NamedTuple):
    """Where one of a model's extra columns comes from."""

    side: Side
    column: str


@dataclass(frozen=True)
class Columns:
    fields: dict[str, NamedField]  # by the name that the output gives them
    stated_kinds: dict[NamedField, FieldKind]
    model_inputs: list[ModelInput]

    @classmethod
    def find(cls, values: Sequence[str], model: SavedTask | None, tables: tuple[Table, Table]) -> Self:
        """`values` are those of --field. A model's own fields need not be among them."""
        fields: dict[str, NamedField] = {}
        kinds: dict[NamedField, FieldKind] = {}
        header = tables[0].schema.names
        for value in values:
            names, kind = split_kind(value, header)
            field = _add_field(fields, NamedField.parse(names, header), tables)
            if kind:
                kinds[field] = kind
        if not model:
            return cls(fields, kinds, [])
        inputs: list[ModelInput] = []
        extras = model.task.extras
        for position, extra in enumerate(extras):
            if not extra.compared_as:
                inputs.append(_source_of(extra.name, fields, model, tables))
            elif position in field_positions(extras):
                left = _column_for(extra.name, 0, fields, model, tables[0])
                right = _column_for(extras[position + 1].name, 1, fields, model, tables[1])
                inputs += [ModelInput(0, left), ModelInput(1, right)]
                if NamedField(left, right) not in fields.values():
                    kinds[_add_field(fields, NamedField(left, right), tables)] = extra.compared_as
        return cls(fields, kinds, inputs)

    def field_columns(self, *sides: Side) -> list[str]:
        return [field[side] for side in sides for field in self.fields.values()]

    def model_columns(self, *sides: Side) -> list[str]:
        return [column for side, column in self.model_inputs if side in sides]


def _add_field(fields: dict[str, NamedField], field: NamedField, tables: tuple[Table, Table]) -> NamedField:
    """Give the field a name, and return it as the tables spell it."""
    field = NamedField(tables[0].name_of(field.left), tables[1].name_of(field.right))
    if tables[0] is tables[1] and field.left != field.right:
        raise InputError(
            f"--field names two columns, {field.left!r} and {field.right!r}, but there is only one table. "
            "Name one column, or give a second table."
        )
    if field in fields.values():
        return field
    taken = {*_TAKEN_NAMES, *map(name_key, fields)}
    name = field.left.strip()
    number = 1
    while name_key(name) in taken:
        number += 1
        name = f"{field.left.strip()}_{number}"
    fields[name] = field
    return field


def _source_of(
    extra: str, fields: dict[str, NamedField], model: SavedTask, tables: tuple[Table, Table]
) -> ModelInput:
    """A column whose name gives no side comes from the first table that has it."""
    key = name_key(extra)
    is_right = key.startswith("right_") or (
        not key.startswith("left_") and not tables[0].has(extra) and tables[1].has(extra)
    )
    side: Side = 1 if is_right else 0
    return ModelInput(side, _column_for(extra, side, fields, model, tables[side]))


def _column_for(extra: str, side: Side, fields: dict[str, NamedField], model: SavedTask, table: Table) -> str:
    """Return the column that a model knows as `extra`. A sample calls a field's columns left_ and right_."""
    bare = name_key(extra).removeprefix(("left_", "right_")[side])
    for name, field in fields.items():
        if name_key(name) == bare:
            return field[side]
    for column in bare, extra:
        if table.has(column):
            return table.name_of(column)
    raise InputError(
        f"{model.place} reads {extra!r}, but {table.name} has no column {bare!r}. Add that column. If only "
        "the second table calls it something else, name both with --field."
    )
