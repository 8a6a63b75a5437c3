"""Reading the body of a request: its options, and its rows as a table."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from email.message import Message
from typing import Annotated, Any, Literal

import pyarrow as pa
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from embedpipe.errors import InputError, listing, suggest
from embedpipe.model.manifest import SavedTask
from embedpipe.reporting import Reporter
from embedpipe.scoring.in_memory import names_for_plain_texts
from embedpipe.serving.limits import MAX_NESTING, HttpError, check_rows
from embedpipe.tables.delimited import open_delimited
from embedpipe.tables.lines import TextLines
from embedpipe.tables.table import (
    ReadOptions,
    Table,
    as_positions,
    as_text,
    find_column,
    name_key,
    text_schema,
    whole_text,
)

NAME = "The request"
_Share = Annotated[float, Field(gt=0, lt=1)]


class RequestOptions(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, use_attribute_docstrings=True)

    task: str | None = None
    """The task to predict, if the model has several."""
    top_k: Annotated[int, Field(ge=1)] | None = None
    """Give the top classes, instead of every class's probability."""
    coverage: _Share | None = None
    """Add a prediction set or interval that contains the true label for this share of rows."""
    target_accuracy: _Share | None = None
    """Add needs_review, so that the other rows reach this accuracy."""
    scope: _Share | None = None
    """Add novelty and out_of_scope, which is false for this share of ordinary rows."""
    explain: bool | None = None
    """Add the most influential words. This is slower."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark of an extra column whose numbers are ambiguous, such as 1.785."""
    date_order: Literal["dmy", "mdy"] | None = None
    """Whether the day or the month comes first in ambiguous dates, such as 02/11/2024."""


@dataclass(frozen=True)
class Body:
    options: RequestOptions
    table: Callable[[SavedTask], Table]  # which columns it needs depends on the task


def predict_body(content: bytes) -> Body:
    document = _json_object(content)
    key = _only_key(document, ["texts", "rows"])
    rows = document.pop(key)
    read = _plain_texts if key == "texts" else _records
    return Body(_options(document), lambda saved: read(_as_list(rows, key), saved))


def mlflow_body(content: bytes) -> Body:
    document = _json_object(content)
    readers = {
        "dataframe_split": _split_frame,
        "dataframe_records": lambda rows, saved: _records(_as_list(rows, "dataframe_records"), saved),
        "inputs": _inputs,
        "instances": _inputs,
    }
    key = _only_key(document, list(readers))
    if unknown := set(document) - {key, "params"}:
        raise InputError(
            f"{NAME} has the unknown key {listing(sorted(unknown))}. Put options under 'params'."
        )
    options = document.get("params")
    return Body(
        _options({} if options is None else options), lambda saved: readers[key](document[key], saved)
    )


def csv_body(
    content: bytes, content_type: Message, parameters: Mapping[str, str], reporter: Reporter
) -> Body:
    """It is read as a file would be, but keeps its empty rows: only position ties an answer to a row."""
    try:
        text = whole_text(content.decode(content_type.get_content_charset() or "utf-8"))
    except (LookupError, ValueError):
        raise HttpError(
            400,
            "The body is not text in its charset. Send UTF-8, or a Content-Type like text/csv; "
            "charset=cp1252.",
        ) from None

    def read(saved: SavedTask) -> Table:
        options = ReadOptions(no_header=saved.task.columns.no_header)
        table = open_delimited(
            TextLines.of(text, NAME), options, saved.columns, reporter, keeps_empty_rows=True
        )
        check_rows(table.rows)
        return table

    return Body(_options(dict(parameters), strict=False), read)


def _json_object(content: bytes) -> dict[str, Any]:
    too_deep = HttpError(400, f"The body is nested more than {MAX_NESTING} levels deep. Send flat rows.")
    try:
        document = json.loads(content)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise HttpError(400, f"The body is not JSON ({error}).") from None
    if not isinstance(document, dict):
        raise InputError('The body is not a JSON object. Write it like {"texts": ["..."]}.')
    level: list[Any] = [document]
    for _ in range(MAX_NESTING):
        children = (child for item in level for child in (item.values() if isinstance(item, dict) else item))
        level = [child for child in children if isinstance(child, dict | list)]
        if not level:
            return document
    raise too_deep


def _only_key(document: dict[str, Any], keys: Sequence[str]) -> str:
    present = [key for key in keys if key in document]
    if len(present) != 1:
        raise InputError(f"{NAME} must have exactly one of the keys {listing(keys)}.")
    return present[0]


def _options(values: Any, strict: bool = True) -> RequestOptions:
    if not isinstance(values, dict):
        raise InputError("'params' is not a JSON object.")
    for key in values:
        if key not in RequestOptions.model_fields:
            raise InputError(
                f"{NAME} has the unknown key {listing([key])}. "
                f"{suggest(key[:40], RequestOptions.model_fields)}"
            )
    try:
        return RequestOptions.model_validate(values, strict=strict)
    except ValidationError as error:
        first = error.errors()[0]
        raise InputError(f"{first['loc'][0]}: {first['msg']}.") from None


def _as_list(value: Any, key: str) -> list[Any]:
    if not isinstance(value, list):
        raise InputError(f"{key!r} is not a list. Even one row goes in a list.")
    check_rows(len(value))
    return value


def _plain_texts(rows: list[Any], saved: SavedTask) -> Table:
    rows = [row if isinstance(row, list) else [row] for row in rows]
    if any(not isinstance(text, str | None) for row in rows for text in row):
        raise InputError("Each text must be a string. To give several columns by name, send rows.")
    widths = set(map(len, rows)) or {len(saved.task.columns.names)}
    if len(widths) > 1:
        raise InputError("The rows differ in their number of texts.")
    names = names_for_plain_texts(saved, widths.pop())
    return _records(
        [dict.fromkeys(saved.columns) | dict(zip(names, row, strict=True)) for row in rows], saved
    )


def _split_frame(frame: Any, saved: SavedTask) -> Table:
    if not isinstance(frame, dict):
        raise InputError("'dataframe_split' is not an object with 'columns' and 'data'.")
    rows = _as_list(frame.get("data"), "data")
    if "columns" not in frame:
        return _plain_texts(rows, saved)
    names = frame["columns"]
    if not isinstance(names, list) or any(
        not isinstance(row, list) or len(row) != len(names) for row in rows
    ):
        raise InputError("'columns' must be a list, and each row of 'data' a list of the same length.")
    names = list(map(as_text, names))
    if saved.task.columns.no_header:
        names = as_positions(names, saved.columns)
    indices = {name: find_column(names, name, NAME) for name in saved.columns}
    return _records([{name: row[index] for name, index in indices.items()} for row in rows], saved)


def _inputs(inputs: Any, saved: SavedTask) -> Table:
    """MLflow's `inputs` are texts, records, or columns by name."""
    if not isinstance(inputs, dict):
        rows = _as_list(inputs, "inputs")
        return (_records if rows and isinstance(rows[0], dict) else _plain_texts)(rows, saved)
    columns = [cells if isinstance(cells, list) else [cells] for cells in inputs.values()]
    if len(lengths := set(map(len, columns))) != 1:
        raise InputError("'inputs' must have columns of one length.")
    check_rows(lengths.pop())
    return _split_frame({"columns": list(inputs), "data": list(map(list, zip(*columns, strict=True)))}, saved)


def _records(rows: list[Any], saved: SavedTask) -> Table:
    """A key that only some rows have is empty in the others, as in a file of JSON Lines."""
    if not all(isinstance(row, dict) for row in rows):
        raise InputError('Each row must be an object of columns, like {"text": "..."}.')
    keys = list(dict.fromkeys(key for row in rows for key in row)) if rows else saved.columns
    if saved.task.columns.no_header and "0" in keys:  # pandas counts from 0
        rows = [{name: row.get(str(int(name) - 1)) for name in saved.columns} for row in rows]
        keys = [name for name in saved.columns if str(int(name) - 1) in keys]
    columns = {}
    for name in saved.columns:
        find_column(
            [name] if name in keys else list({name_key(key): key for key in keys}.values()), name, NAME
        )
        # Rows may spell the key in different ways. The model's own spelling comes first.
        spellings = sorted((key for key in keys if name_key(key) == name_key(name)), key=name.__ne__)
        columns[name] = [next((row[key] for key in spellings if key in row), None) for row in rows]
    schema = text_schema(columns)
    texts = [[_as_cell(value, name) for value in values] for name, values in columns.items()]
    chunk = pa.Table.from_arrays([pa.array(cells, pa.string()) for cells in texts], schema=schema)
    fractions = [
        name for name, values in columns.items() if any(isinstance(value, float) for value in values)
    ]
    return Table(NAME, schema, len(rows), "JSON", lambda: iter([chunk]), stored_fractions=fractions)


def _as_cell(value: Any, column: str) -> str:
    if isinstance(value, dict | list):
        raise InputError(f"The column {column!r} holds a list or an object. Give a text, a number or null.")
    return "" if isinstance(value, float) and math.isnan(value) else whole_text(as_text(value))
