"""Frames, series and lists as tables."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from embedpipe.errors import InputError
from embedpipe.tables.table import ROWS_PER_CHUNK, Table, as_text, cells, find_column, text_schema, whole_text


def has_columns(given: Any) -> bool:
    """A frame of pandas' or of another library's, a dict of columns, or a list of records."""
    first = given[0] if isinstance(given, list | tuple) and given else given
    return isinstance(first, Mapping) or hasattr(given, "columns")


def as_frame(given: Any) -> pd.DataFrame:
    """What has no columns holds a text, or a row of texts, for each row."""
    if isinstance(given, pd.DataFrame):
        return given
    if isinstance(given, pd.Series):
        holds_rows = given.dtype == object and any(isinstance(row, list | tuple) for row in given)
        return as_frame(given.tolist()).set_axis(given.index) if holds_rows else given.to_frame()
    if hasattr(given, "to_pandas"):
        return as_frame(given.to_pandas())
    try:
        if isinstance(given, str | bytes | PathLike):
            raise ValueError("it is one text, and no file is opened")
        if isinstance(given, Mapping | list | tuple) and has_columns(given):
            return pd.DataFrame(given)
        rows = np.asarray(given if hasattr(given, "__array__") else list(given), object)
        if rows.ndim == 1 and any(isinstance(row, list | tuple) for row in rows):
            raise ValueError("its rows differ in length")
        if rows.ndim == 1 and any(isinstance(row, Mapping) for row in rows):
            raise ValueError("records must come as a list, with nothing else in it")
        return pd.DataFrame(rows, dtype=object, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"This {type(given).__name__} is not rows of texts ({error}). Give a list of texts, or a frame."
        ) from None


def frame_table(frame: pd.DataFrame, name: str, wanted: Sequence[str]) -> Table:
    """The wanted columns, as the texts that a file of the frame would hold. Its index plays no part."""
    names = list(map(str, frame.columns))
    places = list(dict.fromkeys(find_column(names, column, name) for column in wanted))
    schema, columns = (
        text_schema(names[place] for place in places),
        [frame.iloc[:, place] for place in places],
    )

    def chunks() -> Iterator[pa.Table]:
        for start in range(0, len(frame), ROWS_PER_CHUNK):
            texts = [as_texts(column.iloc[start : start + ROWS_PER_CHUNK]) for column in columns]
            yield pa.Table.from_arrays([pa.array(each, pa.string()) for each in texts], schema=schema)

    fractions = [names[place] for place in places if _has_fractions(frame.iloc[:, place])]
    return Table(name, schema, len(frame), "a frame", chunks, stored_fractions=fractions)


def _has_fractions(column: "pd.Series[Any]") -> bool:
    if column.dtype != object:
        return pd.api.types.is_float_dtype(column)
    return any(isinstance(value, float | Decimal) for value in column.dropna())


def column_of(frame: pd.DataFrame, column: str) -> "pd.Series[Any]":
    return frame.iloc[:, find_column(list(map(str, frame.columns)), column, "The frame")]


def as_texts(column: "pd.Series[Any]") -> list[str]:
    if pd.api.types.is_float_dtype(column):
        return cells(pa.chunked_array([pa.array(column)]))
    values = zip(column.tolist(), column.isna().tolist(), strict=True)
    return ["" if is_missing else whole_text(as_text(value)) for value, is_missing in values]
