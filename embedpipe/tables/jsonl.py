"""JSON Lines: one object on each line."""

import json
import re
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from embedpipe.errors import InputError
from embedpipe.tables.lines import Lines
from embedpipe.tables.table import Table, check_width, chunked, whole_text

# Marks a column whose cells are JSON source (numbers, booleans, lists), to be written back as such.
JSON_SOURCE = {b"embedpipe": b"json"}


class _Number(str):
    """A number as it was typed."""


_DECODER = json.JSONDecoder(
    parse_int=_Number, parse_float=_Number, parse_constant=lambda _: None, strict=False
)


def is_json(lines: Lines) -> bool:
    first = next((line for line in lines if line.strip()), "")
    return bool(re.match(r'\s*(\{\s*("|\}|$)|\[\s*(\{|$))', first))


def open_jsonl(lines: Lines) -> Table:
    has_strings: dict[str, bool] = {}
    count = 0
    for record in _records(lines):
        count += 1
        for key, value in record.items():
            has_strings[key] = has_strings.get(key) or type(value) is str
        check_width(len(has_strings), lines.name)
    schema = pa.schema(
        pa.field(whole_text(key), pa.string(), metadata=None if is_text else JSON_SOURCE)
        for key, is_text in has_strings.items()
    )

    def chunks() -> Iterator[pa.Table]:
        return chunked(
            ([_cell(record.get(key)) for key in has_strings] for record in _records(lines)), schema
        )

    return Table(lines.name, schema, count, "JSON Lines", chunks)


def _records(lines: Lines) -> Iterator[dict[str, Any]]:
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            record = _DECODER.decode(line)
            cause = None if isinstance(record, dict) else "it is not an object"
        except (ValueError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
        if (
            number == 1
            and not cause
            and record
            and all(isinstance(v, dict) and "0" in v for v in record.values())
        ):
            cause = "it holds whole columns"
        if cause:
            raise InputError(
                f"{lines.name}, line {number:,} is not JSON Lines ({cause}). Write one whole object on each "
                'line, as pandas does with to_json(orient="records", lines=True).'
            )
        yield record


def _cell(value: Any) -> str | None:
    return None if value is None else whole_text(value if isinstance(value, str) else _source(value))


def _source(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{_source(key)}: {_source(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(_source, value)) + "]"
    return value if isinstance(value, _Number) else json.dumps(value, ensure_ascii=False)
