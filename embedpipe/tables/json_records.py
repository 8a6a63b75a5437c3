"""Reading JSON records: one object on each line, one array of objects, or Label Studio's export."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from embedpipe.errors import InputError
from embedpipe.tables.lines import Lines, too_large_error
from embedpipe.tables.table import MAX_CELL_CHARACTERS, Table, check_width, chunked, name_key, whole_text

# Marks a column whose cells are JSON source (numbers, booleans, lists), to be written back as such.
JSON_SOURCE = {b"embedpipe": b"json"}
MAX_DEPTH = 100
_BLOCK = 1 << 16  # the characters that are read at a time
_SPACE = re.compile(r"\s*")

Record = dict[str, object]


class _JsonInteger(str):
    """A JSON integer, kept as it was written."""


class _JsonFloat(str):
    """Any other JSON number, kept as it was written."""


_DECODER = json.JSONDecoder(
    parse_int=_JsonInteger, parse_float=_JsonFloat, parse_constant=lambda _: None, strict=False
)


def is_json(lines: Lines) -> bool:
    start = lines.start()
    if start.startswith(("//", "```")):  # a comment or a code fence: refuse it as JSON, not as a CSV header
        start = lines.start(1)
    return bool(re.match(r'\{\s*("|\}|$)|\[\s*(\{|\[|\]$|$)', start))


def open_json(lines: Lines, required: Sequence[str]) -> Table:
    is_array = lines.start().startswith("[")
    form = "a JSON array" if is_array else "JSON Lines"

    def records() -> Iterator[Record]:
        return _array_records(lines) if is_array else _line_records(lines)

    first = next(records(), None)
    if first and _is_label_studio_task(first, required):
        return _table(lines.name, "Label Studio's JSON", lambda: _label_studio_rows(records()))
    return _table(lines.name, form, records)


def _table(name: str, form: str, records: Callable[[], Iterator[Record]]) -> Table:
    """Pass over the records once to count them and find their keys, which become the columns."""
    keys: dict[str, None] = {}
    key_types: set[tuple[str, type]] = set()
    row_count = 0
    last_shape = None
    for record in records():
        row_count += 1
        shape = (*record, *map(type, record.values()))
        if shape != last_shape:  # most records have the keys and types of the one before
            last_shape = shape
            key_types.update(zip(record, map(type, record.values()), strict=True))
            keys |= dict.fromkeys(record)
            check_width(len(keys), name)
    schema = pa.schema(
        pa.field(whole_text(key), pa.string(), metadata=None if (key, str) in key_types else JSON_SOURCE)
        for key in keys
    )

    def chunks() -> Iterator[pa.Table]:
        rows = (list(map(_cell, map(record.get, keys))) for record in records())
        return chunked(rows, schema)

    fractions = [whole_text(key) for key in keys if (key, _JsonFloat) in key_types]
    return Table(name, schema, row_count, form, chunks, stored_fractions=fractions)


def _is_label_studio_task(record: Record, required: Sequence[str]) -> bool:
    """Return whether a record comes from Label Studio's full export, and the required columns are nested."""
    is_task = isinstance(record.get("data"), dict) and isinstance(record.get("annotations"), list)
    return is_task and not set(map(name_key, required)) <= set(map(name_key, record))


def _label_studio_rows(tasks: Iterable[Record]) -> Iterator[Record]:
    """Flatten tasks as Label Studio's CSV export does.

    Each annotation becomes a row, with a column for each field of `data` and for each question.
    """
    for task in tasks:
        fields = {"id": task.get("id")}
        data = task.get("data")
        if isinstance(data, dict):
            fields |= data
        annotations = [item for item in _objects(task.get("annotations")) if not item.get("was_cancelled")]
        for annotation in annotations or [{}]:
            yield fields | _label_studio_answers(annotation)


def _label_studio_answers(annotation: Record) -> Record:
    """Map each question to its answer, or to a list if it has several."""
    answers: dict[str, list[object]] = {}
    for result in _objects(annotation.get("result")):
        if "from_name" in result:
            answers.setdefault(str(result["from_name"]), []).append(result.get("value"))
    return {question: values[0] if len(values) == 1 else values for question, values in answers.items()}


def _objects(value: object) -> list[Record]:
    """Return the objects in a JSON list. Any other value has none."""
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _line_records(lines: Lines) -> Iterator[Record]:
    for number, line in enumerate(lines, 1):
        line = line.strip()
        if not line:
            continue
        cause = None
        try:
            record, end = _DECODER.raw_decode(line)
        except json.JSONDecodeError as error:
            cause = error.msg
        except RecursionError:
            raise _too_deep_error(lines.name, number) from None
        else:
            if not isinstance(record, dict):
                cause = "it is not an object"
            elif end < len(line):
                cause = "more follows the object"
            elif number == 1 and _holds_columns(record):
                cause = "it holds whole columns"
        if cause:
            raise InputError(
                f"{lines.name}, line {number:,} is not JSON Lines ({cause}). Write one whole object on each "
                'line, or one array of objects, as pandas does with to_json(orient="records").'
            )
        if len(line) > 2 * MAX_DEPTH and _is_too_deep(record, line):
            raise _too_deep_error(lines.name, number)
        yield record


def _holds_columns(record: Record) -> bool:
    """Return whether a record is a whole frame, as pandas' `to_json` writes one by default."""
    return bool(record) and all(isinstance(cells, dict) and "0" in cells for cells in record.values())


def _array_records(lines: Lines) -> Iterator[Record]:
    """Yield an array's records one by one, so that the file may exceed memory, even on a single line."""
    reader = _ArrayReader(lines)
    reader.expect("[")
    while reader.peek() != "]":
        yield reader.read_record()
        if reader.peek() != "]":
            reader.expect(",")
    reader.expect("]")
    if reader.peek():
        raise reader.syntax_error("more follows the array")


class _ArrayReader:
    """Parses a JSON array piece by piece, and buffers only the text that it has not yet consumed."""

    def __init__(self, lines: Lines) -> None:
        self._name = lines.name
        self._pieces = lines.pieces(_BLOCK)
        self._text = ""
        self._position = 0
        self._lines_before = 0  # the lines that came before `_text`

    def peek(self) -> str:
        """Return the next character that is not a space, or an empty string at the end of the file."""
        while True:
            if space := _SPACE.match(self._text, self._position):
                self._position = space.end()
            if self._position < len(self._text) or not self._read_more():
                return self._text[self._position : self._position + 1]

    def expect(self, expected: str) -> None:
        """Consume the next character, which must be `expected`."""
        character = self.peek()
        if character != expected:
            raise self.syntax_error(
                f"Expecting {expected!r}" if character else "the file ends inside the array"
            )
        self._position += 1

    def read_record(self) -> Record:
        character = self.peek()
        if character != "{":
            raise self.syntax_error(
                "this is not an object" if character else "the file ends inside the array"
            )
        while True:
            try:
                record, end = _DECODER.raw_decode(self._text, self._position)
                break
            except json.JSONDecodeError as error:
                may_be_incomplete = (
                    error.msg.startswith("Unterminated") or error.pos > len(self._text) - _BLOCK
                )
                if not (may_be_incomplete and self._read_more()):
                    self._position = error.pos
                    raise self.syntax_error(error.msg) from None
            except RecursionError:
                raise _too_deep_error(self._name, self._line) from None
        if _is_too_deep(record, self._text[self._position : end]):
            raise _too_deep_error(self._name, self._line)
        self._position = end
        return record

    def syntax_error(self, cause: str) -> InputError:
        return InputError(
            f"{self._name}, line {self._line:,} is not a JSON array of records ({cause}). "
            "Fix that line, or export the file again."
        )

    @property
    def _line(self) -> int:
        return self._lines_before + self._text.count("\n", 0, self._position) + 1

    def _read_more(self) -> bool:
        """Extend the buffer, and return False at the end of the file.

        The buffer at least doubles, so that a large record is not parsed many times.
        """
        pending = self._text[self._position :]
        if len(pending) > MAX_CELL_CHARACTERS:
            raise too_large_error(self._name, self._line)
        pieces = []
        size = 0
        for piece in self._pieces:
            pieces.append(piece)
            size += len(piece)
            if size > max(_BLOCK, len(pending)):
                break
        if not pieces:
            return False
        self._lines_before = self._line - 1
        self._text = pending + "".join(pieces)
        self._position = 0
        return True


def _is_too_deep(record: Record, source: str) -> bool:
    """Return whether a record is nested more than MAX_DEPTH deep. `source` is its JSON text."""
    if source.count("[") + source.count("{") <= MAX_DEPTH:
        return False
    level: list[Any] = [record]
    for _ in range(MAX_DEPTH):
        next_level = []
        for container in level:
            items = container.values() if isinstance(container, dict) else container
            next_level += [item for item in items if isinstance(item, list | dict)]
        level = next_level
    return bool(level)


def _too_deep_error(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line:,}: lists and objects are nested over the limit of {MAX_DEPTH} deep. "
        "Flatten the record, or leave that field out."
    )


def _cell(value: Any) -> str | None:
    """Return a value as a cell: a string as it is, null as None, and anything else as JSON."""
    if isinstance(value, str):
        return value if value.isascii() else whole_text(value)
    return None if value is None else whole_text(_to_json(value))


def _to_json(value: Any) -> str:
    """Format a value as JSON, with each number exactly as it was written."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_to_json(key)}: {_to_json(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_to_json, value)) + "]"
    return value if isinstance(value, _JsonInteger | _JsonFloat) else json.dumps(value, ensure_ascii=False)
