"""JSON records: one object on each line, or one array of objects."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa

from embedpipe.errors import InputError
from embedpipe.tables import label_studio
from embedpipe.tables.lines import Lines, too_large
from embedpipe.tables.table import MAX_CELL_CHARACTERS, Table, check_width, chunked, whole_text

# Marks a column whose cells are JSON source (numbers, booleans, lists), to be written back as such.
JSON_SOURCE = {b"embedpipe": b"json"}
MAX_DEPTH = 100
_BLOCK = 1 << 16
_SPACE = re.compile(r"\s*")

Record = dict[str, Any]


class _Whole(str):
    """A whole number as it was typed."""


class _Fraction(str):
    """Any other number as it was typed."""


_DECODER = json.JSONDecoder(
    parse_int=_Whole, parse_float=_Fraction, parse_constant=lambda _: None, strict=False
)


def is_json(lines: Lines) -> bool:
    start = lines.start()
    if start.startswith(("//", "```")):  # it is then refused by its line, and not taken for a header
        start = lines.start(1)
    return bool(re.match(r'\{\s*("|\}|$)|\[\s*(\{|\[|\]$|$)', start))


def open_json(lines: Lines, wanted: Sequence[str]) -> Table:
    is_array = lines.start().startswith("[")
    form = "a JSON array" if is_array else "JSON Lines"

    def records() -> Iterator[Record]:
        return _array_records(lines) if is_array else _line_records(lines)

    if any(label_studio.needs_flattening(first, wanted) for first in islice(records(), 1)):
        return _table(lines.name, "Label Studio's JSON", lambda: label_studio.rows(records()))
    return _table(lines.name, form, records)


def _table(name: str, form: str, records: Callable[[], Iterator[Record]]) -> Table:
    keys: dict[str, None] = {}
    kinds: set[tuple[str, type]] = set()
    count, last_shape = 0, None
    for record in records():
        count += 1
        if (shape := (*record, *map(type, record.values()))) != last_shape:
            last_shape = shape
            kinds.update(zip(record, map(type, record.values()), strict=True))
            keys |= dict.fromkeys(record)
            check_width(len(keys), name)
    schema = pa.schema(
        pa.field(whole_text(key), pa.string(), metadata=None if (key, str) in kinds else JSON_SOURCE)
        for key in keys
    )

    def chunks() -> Iterator[pa.Table]:
        return chunked((list(map(_cell, map(record.get, keys))) for record in records()), schema)

    fractions = [whole_text(key) for key in keys if (key, _Fraction) in kinds]
    return Table(name, schema, count, form, chunks, stored_fractions=fractions)


def _line_records(lines: Lines) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        if not (line := line.strip()):
            continue
        try:
            record, end = _DECODER.raw_decode(line)
            cause = "more follows the object" if end < len(line) else None
            if not isinstance(record, dict):
                cause = "it is not an object"
        except json.JSONDecodeError as error:
            cause = error.msg
        except RecursionError:
            raise _too_deep(lines.name, number) from None
        if number == 1 and not cause and _holds_columns(record):
            cause = "it holds whole columns"
        if cause:
            raise InputError(
                f"{lines.name}, line {number:,} is not JSON Lines ({cause}). Write one whole object on each "
                'line, or one array of objects, as pandas does with to_json(orient="records").'
            )
        if len(line) > 2 * MAX_DEPTH and _is_too_deep(record, line):
            raise _too_deep(lines.name, number)
        yield record


def _holds_columns(record: Record) -> bool:
    """As pandas writes a frame by default."""
    return bool(record) and all(isinstance(cells, dict) and "0" in cells for cells in record.values())


def _array_records(lines: Lines) -> Iterator[Record]:
    """One at a time, so that the file may be larger than memory, even on a single line."""
    text = _Buffer(lines)
    text.take("[")
    while text.peek() != "]":
        yield text.record()
        if text.peek() != "]":
            text.take(",")
    text.take("]")
    if text.peek():
        raise text.invalid("more follows the array")


class _Buffer:
    """The part of a file that has been read and not yet used."""

    def __init__(self, lines: Lines) -> None:
        self._name, self._pieces = lines.name, lines.pieces(_BLOCK)
        self._text, self._position, self._lines_before = "", 0, 0

    def peek(self) -> str:
        """The next character that is not a space. At the end of the file, none."""
        while True:
            if space := _SPACE.match(self._text, self._position):
                self._position = space.end()
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def take(self, mark: str) -> None:
        if (found := self.peek()) != mark:
            raise self.invalid(f"Expecting {mark!r}" if found else "the file ends inside the array")
        self._position += 1

    def record(self) -> Record:
        if (found := self.peek()) != "{":
            raise self.invalid("this is not an object" if found else "the file ends inside the array")
        while True:
            try:
                record, end = _DECODER.raw_decode(self._text, self._position)
                break
            except json.JSONDecodeError as error:
                may_go_on = error.msg.startswith("Unterminated") or error.pos > len(self._text) - _BLOCK
                if not (may_go_on and self._read_more()):
                    self._position = error.pos
                    raise self.invalid(error.msg) from None
            except RecursionError:
                raise _too_deep(self._name, self._line) from None
        if _is_too_deep(record, self._text[self._position : end]):
            raise _too_deep(self._name, self._line)
        self._position = end
        return record

    def invalid(self, cause: str) -> InputError:
        return InputError(
            f"{self._name}, line {self._line:,} is not a JSON array of records ({cause}). "
            "Mend it there, or export the file again."
        )

    @property
    def _line(self) -> int:
        return self._lines_before + self._text.count("\n", 0, self._position) + 1

    def _read_more(self) -> bool:
        """As much again as is waiting, so that a large record is not parsed many times."""
        waiting, pieces, size = self._text[self._position :], [], 0
        if len(waiting) > MAX_CELL_CHARACTERS:
            raise too_large(self._name, self._line)
        for piece in self._pieces:
            pieces.append(piece)
            if (size := size + len(piece)) > max(_BLOCK, len(waiting)):
                break
        if pieces:
            self._lines_before = self._line - 1
            self._text, self._position = waiting + "".join(pieces), 0
        return bool(pieces)


def _is_too_deep(record: Record, source: str) -> bool:
    if source.count("[") + source.count("{") <= MAX_DEPTH:
        return False
    level: list[Any] = [record]
    for _ in range(MAX_DEPTH):
        items = (item for each in level for item in (each.values() if isinstance(each, dict) else each))
        level = [item for item in items if isinstance(item, list | dict)]
    return bool(level)


def _too_deep(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line:,}: lists and objects are nested over the limit of {MAX_DEPTH} deep. "
        "Flatten the record, or leave that field out."
    )


def _cell(value: Any) -> str | None:
    if isinstance(value, str):
        return value if value.isascii() else whole_text(value)
    return None if value is None else whole_text(_source(value))


def _source(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_source(key)}: {_source(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_source, value)) + "]"
    return value if isinstance(value, _Whole | _Fraction) else json.dumps(value, ensure_ascii=False)
