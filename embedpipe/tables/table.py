"""A table that has been checked and counted, and that can be read in chunks."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from decimal import Decimal
from itertools import islice
from typing import TYPE_CHECKING, Any
from unicodedata import normalize

import pyarrow as pa

from embedpipe.errors import InputError, listing, suggest

if TYPE_CHECKING:
    from embedpipe.config.task import Reading

_HALF_EMOJI = re.compile("[\ud800-\udfff]")  # left by tools that truncate texts by UTF-16 units
MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 64_000_000
ROWS_PER_CHUNK = 4_000
BYTES_PER_CHUNK = 8_000_000
# Marks a boolean column that embedpipe adds, written as true or false. Input columns keep their case.
FLAG = {b"embedpipe": b"flag"}


@dataclass(frozen=True)
class ReadOptions:
    """The user's options for what a file does not say about its own format."""

    no_header: bool = False
    encoding: str = "utf-8"
    separator: str = "auto"
    quote: str = "auto"
    sheet: str = ""

    @classmethod
    def of(cls, settings: "Reading") -> "ReadOptions":
        """Take the options from a section of the pipeline's settings."""
        return cls(**{option.name: getattr(settings, option.name) for option in fields(cls)})


@dataclass(frozen=True)
class Conventions:
    """The user's options for numbers and dates whose column leaves them ambiguous."""

    decimal: str = "auto"
    date_order: str = "auto"

    def __post_init__(self) -> None:
        for name, choices in ("decimal", ("point", "comma")), ("date_order", ("dmy", "mdy")):
            if getattr(self, name) not in ("auto", *choices):
                raise InputError(f"{name} is {getattr(self, name)!r}. Give {' or '.join(choices)}.")


@dataclass(frozen=True)
class Table:
    """A file, a folder or a frame. Each call of `chunks` reads it from the start."""

    name: str
    schema: pa.Schema
    rows: int
    form: str  # how it was read, in words
    chunks: Callable[[], Iterator[pa.Table]]
    parts: Sequence["Table"] = ()  # the single files, if there are several
    has_semicolons: bool = False  # as the separator, which suggests decimal commas
    # These three refer to columns by name.
    stored_fractions: Collection[str] = ()  # the file stores them as numbers, so the decimal mark is a point
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # for the codes 0, 1, 2...
    faults: Mapping[str, str] = field(default_factory=dict)  # the error message for a column that is unusable

    def __post_init__(self) -> None:
        check_width(len(self.schema), self.name)

    def find(self, column: str) -> int:
        """Return a column's index. Raise an error if it is missing or unusable."""
        position = find_column(self.schema.names, column, self.name)
        if fault := self.faults.get(self.schema.names[position]):
            raise InputError(fault)
        return position

    def has(self, column: str) -> bool:
        return name_key(column) in map(name_key, self.schema.names)

    def name_of(self, column: str) -> str:
        """Return a column's name as the file spells it."""
        return self.schema.names[self.find(column)]

    def place(self, column: str) -> str:
        """Return the file and the column, for messages."""
        return f"{self.name}, column {self.name_of(column)!r}"


def find_column(names: list[str], column: str, table: str) -> int:
    """Return a column's index, whatever the letter case and outer spaces of its name."""
    similar = [index for index, name in enumerate(names) if name_key(name) == name_key(column)]
    matches = [index for index in similar if names[index] == column] or similar
    if len(matches) > 1:
        raise InputError(f"{table} has {len(matches)} columns named {column!r}. Rename all but one.")
    if not matches:
        hint = suggest(column, names)
        known = f"Its columns are {listing(names, limit=20)}."
        advice = f"{hint} {known}" if hint.endswith("?") else known
        looks_like_data = any(len(name.split()) > 6 for name in names)
        if (column.strip().isdigit() or looks_like_data) and names != positions(len(names)):
            advice += " If the file has no header, pass --no-header and name columns by position."
        raise InputError(f"{table} has no column {column!r}. {advice}")
    return matches[0]


def name_key(name: str) -> str:
    """Return a key that is equal for texts that differ only in case, spacing or Unicode composition."""
    return " ".join(normalize("NFC", name).casefold().split())


def positions(width: int) -> list[str]:
    """Return the column names of a table with no header: "1", "2" and so on."""
    return [str(position + 1) for position in range(width)]


def as_positions(names: list[str], needed: Sequence[str]) -> list[str]:
    """Return a frame's column names for a model that knows its columns by position. pandas counts from 0."""
    counts_from_0 = names == [str(position) for position in range(len(names))]
    return names if set(needed) <= set(names) and not counts_from_0 else positions(len(names))


def check_width(width: int, name: str) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer.")


def fraction_columns(schema: pa.Schema) -> list[str]:
    return [
        field.name for field in schema if pa.types.is_floating(field.type) or pa.types.is_decimal(field.type)
    ]


def text_schema(names: Iterable[str]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names])


def chunked(
    rows: Iterable[Sequence[str | None]], schema: pa.Schema, max_row_length: int | None = None
) -> Iterator[pa.Table]:
    """Group rows of text into tables of a bounded size.

    If `max_row_length`, in characters, shows that every row is short, the rows are not measured.
    """

    def as_table(batch: list[Sequence[str | None]]) -> pa.Table:
        columns = [pa.array(column, pa.string()) for column in zip(*batch, strict=True)]
        return pa.Table.from_arrays(columns, schema=schema)

    width = len(schema)
    rows = iter(rows)
    if max_row_length is not None and (max_row_length + width) * ROWS_PER_CHUNK < BYTES_PER_CHUNK:
        while batch := list(islice(rows, ROWS_PER_CHUNK)):
            yield as_table(batch)
        return
    batch = []
    size = 0
    for row in rows:
        batch.append(row)
        size += width + len("".join(filter(None, row)))
        if len(batch) == ROWS_PER_CHUNK or size >= BYTES_PER_CHUNK:
            yield as_table(batch)
            batch = []
            size = 0
    if batch:
        yield as_table(batch)


def cells(column: pa.ChunkedArray) -> list[str]:
    """Return a column of any type as text. A missing value becomes an empty string."""
    if pa.types.is_dictionary(column.type) and column.type.value_type != pa.string_view():  # it has no cast
        column = column.cast(column.type.value_type)
    if pa.types.is_string(column.type):
        return [cell or "" for cell in values(column)] if column.null_count else values(column)
    if pa.types.is_floating(column.type):  # Arrow gives the shortest spelling of a float32 too
        return ["" if cell in (None, "nan") else cell for cell in column.cast(pa.string()).to_pylist()]
    return [as_text(value) for value in values(column)]


def values(column: pa.ChunkedArray) -> list[Any]:
    """Return a column as Python objects. If a date is past Python's year 9999, all its dates become text."""
    try:
        return column.to_pylist()
    except UnicodeDecodeError as error:
        raise InputError(
            f"The Parquet cell {error.object[:60]!r} is not UTF-8 text. Write the file again with valid "
            "text, or leave that column out with --keep."
        ) from None
    except (OverflowError, ValueError):
        return column.cast(_with_dates_as_text(column.type)).to_pylist()


def _with_dates_as_text(data_type: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(data_type):
        return pa.struct(child.with_type(_with_dates_as_text(child.type)) for child in data_type)
    if pa.types.is_map(data_type):
        return pa.map_(_with_dates_as_text(data_type.key_type), _with_dates_as_text(data_type.item_type))
    if pa.types.is_nested(data_type):
        return pa.large_list(_with_dates_as_text(data_type.value_type))
    return pa.string() if pa.types.is_temporal(data_type) else data_type


def whole_text(text: str) -> str:
    """Replace each lone surrogate, which UTF-8 cannot encode, with the replacement character."""
    return text if text.isascii() else _HALF_EMOJI.sub("\ufffd", text)


def as_text(value: Any) -> str:
    """Return a value as a cell's text. Lists and dicts become JSON."""
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=as_text)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)
