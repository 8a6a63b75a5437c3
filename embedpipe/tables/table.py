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

_HALF_EMOJI = re.compile("[\ud800-\udfff]")  # left by tools that cut texts by UTF-16 units
MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 64_000_000
ROWS_PER_CHUNK = 4_000
BYTES_PER_CHUNK = 8_000_000
FLAG = {b"embedpipe": b"flag"}  # marks a column of ours, spelt true or false; an input's keep their capitals


@dataclass(frozen=True)
class ReadOptions:
    """What a file can leave open."""

    no_header: bool = False
    encoding: str = "utf-8"
    separator: str = "auto"
    quote: str = "auto"
    sheet: str = ""

    @classmethod
    def of(cls, settings: "Reading") -> "ReadOptions":
        return cls(**{each.name: getattr(settings, each.name) for each in fields(cls)})


@dataclass(frozen=True)
class Conventions:
    """How to read the numbers and dates that their column does not settle."""

    decimal: str = "auto"
    date_order: str = "auto"

    def __post_init__(self) -> None:
        for name, choices in ("decimal", ("point", "comma")), ("date_order", ("dmy", "mdy")):
            if getattr(self, name) not in ("auto", *choices):
                raise InputError(f"{name} is {getattr(self, name)!r}. Give {' or '.join(choices)}.")


@dataclass(frozen=True)
class Table:
    name: str
    schema: pa.Schema
    rows: int
    form: str  # how it was read, in words
    chunks: Callable[[], Iterator[pa.Table]]
    parts: Sequence["Table"] = ()  # if it is made of several files
    # What the file itself says of its cells. The last three go by a column's name.
    has_semicolons: bool = False
    stored_fractions: Collection[str] = ()  # they have numbers that were never text, so the mark is a point
    class_names: Mapping[str, Sequence[str]] = field(default_factory=dict)  # for the codes 0, 1, 2...
    faults: Mapping[str, str] = field(default_factory=dict)  # why a column cannot be used

    def __post_init__(self) -> None:
        check_width(len(self.schema), self.name)

    def find(self, column: str) -> int:
        position = find_column(self.schema.names, column, self.name)
        if fault := self.faults.get(self.schema.names[position]):
            raise InputError(fault)
        return position

    def has(self, column: str) -> bool:
        return name_key(column) in map(name_key, self.schema.names)

    def name_of(self, column: str) -> str:
        """As the file spells it."""
        return self.schema.names[self.find(column)]

    def place(self, column: str) -> str:
        return f"{self.name}, column {self.name_of(column)!r}"


def find_column(names: list[str], column: str, table: str) -> int:
    """The position of a column, whatever the letter case and outer spaces of its name."""
    alike = [index for index, name in enumerate(names) if name_key(name) == name_key(column)]
    matches = [index for index in alike if names[index] == column] or alike
    if len(matches) > 1:
        raise InputError(f"{table} has {len(matches)} columns named {column!r}. Rename all but one.")
    if not matches:
        hint = suggest(column, names)
        known = f"Its columns are {listing(names, most=20)}."
        advice = f"{hint} {known}" if hint.endswith("?") else known
        looks_like_data = any(len(name.split()) > 6 for name in names)
        if (column.strip().isdigit() or looks_like_data) and names != positions(len(names)):
            advice += " If the file has no header, pass --no-header and name columns by position."
        raise InputError(f"{table} has no column {column!r}. {advice}")
    return matches[0]


def name_key(name: str) -> str:
    return " ".join(normalize("NFC", name).casefold().split())


def positions(width: int) -> list[str]:
    return [str(position + 1) for position in range(width)]


def check_width(width: int, name: str) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} columns, and the limit is {MAX_COLUMNS:,}. Keep fewer.")


def text_schema(names: Iterable[str]) -> pa.Schema:
    return pa.schema([(name, pa.string()) for name in names])


def chunked(
    rows: Iterable[Sequence[str | None]], schema: pa.Schema, longest_row: int | None = None
) -> Iterator[pa.Table]:
    """Rows of text as tables of a bounded size. If `longest_row` has few characters, none need counting."""

    def table(held: list[Sequence[str | None]]) -> pa.Table:
        columns = [pa.array(column, pa.string()) for column in zip(*held, strict=True)]
        return pa.Table.from_arrays(columns, schema=schema)

    width, rows = len(schema), iter(rows)
    if longest_row is not None and (longest_row + width) * ROWS_PER_CHUNK < BYTES_PER_CHUNK:
        while held := list(islice(rows, ROWS_PER_CHUNK)):
            yield table(held)
    held, size = [], 0
    for row in rows:
        held.append(row)
        size += width + len("".join(filter(None, row)))
        if len(held) == ROWS_PER_CHUNK or size >= BYTES_PER_CHUNK:
            yield table(held)
            held, size = [], 0
    if held:
        yield table(held)


def cells(column: pa.ChunkedArray) -> list[str]:
    """A column of any type as text. A missing value is the empty text."""
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_string(column.type):
        return [cell or "" for cell in values(column)] if column.null_count else values(column)
    if pa.types.is_floating(column.type):  # Arrow gives the shortest spelling of a float32 too
        return ["" if cell in (None, "nan") else cell for cell in column.cast(pa.string()).to_pylist()]
    return [as_text(value) for value in values(column)]


def values(column: pa.ChunkedArray) -> list[Any]:
    """As Python's objects. It has none for a date past the year 9999, so such a column's dates are text."""
    try:
        return column.to_pylist()
    except UnicodeDecodeError as error:
        raise InputError(
            f"The Parquet cell {error.object[:60]!r} is not UTF-8 text. Write the file again with valid "
            "text, or leave that column out with --keep."
        ) from None
    except (OverflowError, ValueError):
        return column.cast(_with_dates_as_text(column.type)).to_pylist()


def _with_dates_as_text(kind: pa.DataType) -> pa.DataType:
    if pa.types.is_struct(kind):
        return pa.struct(each.with_type(_with_dates_as_text(each.type)) for each in kind)
    if pa.types.is_map(kind):
        return pa.map_(_with_dates_as_text(kind.key_type), _with_dates_as_text(kind.item_type))
    if pa.types.is_nested(kind):
        return pa.large_list(_with_dates_as_text(kind.value_type))
    return pa.string() if pa.types.is_temporal(kind) else kind


def whole_text(text: str) -> str:
    return text if text.isascii() else _HALF_EMOJI.sub("\ufffd", text)


def as_text(value: Any) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=as_text)
    if isinstance(value, Decimal):
        return f"{value:f}"
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return "" if value is None else str(value)
