"""Reading data frames, series and lists as tables."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from embedpipe.errors import InputError
from embedpipe.tables.table import (
    ROWS_PER_CHUNK,
    Table,
    as_text,
    cells,
    find_column,
    fraction_columns,
    text_schema,
    whole_text,
)


def has_columns(data: Any) -> bool:
    """Return whether `data` is a frame from any library, a dict of columns or a list of records."""
    first = data[0] if isinstance(data, list | tuple) and data else data
    return isinstance(first, Mapping) or hasattr(data, "columns") or hasattr(data, "column_names")


def as_frame(data: Any) -> pd.DataFrame:
    """Convert `data` to a pandas frame. Without named columns, each item is a text or a row of texts."""
    if isinstance(data, pd.DataFrame):
        return data
    if isinstance(data, pd.Series):
        if data.dtype != object or not any(isinstance(row, list | tuple | np.ndarray) for row in data):
            return data.to_frame()
        return as_frame([row.tolist() if isinstance(row, np.ndarray) else row for row in data]).set_axis(
            data.index
        )
    if hasattr(data, "to_pandas"):
        return as_frame(data.to_pandas())
    try:
        if isinstance(data, str | bytes | PathLike):
            raise ValueError("it is one text, and no file is opened")
        if isinstance(data, Mapping) and not any(map(pd.api.types.is_list_like, data.values())):
            return pd.DataFrame([data])  # one record
        if isinstance(data, Mapping | list | tuple) and has_columns(data):
            return pd.DataFrame(data)
        rows = np.asarray(data if hasattr(data, "__array__") else list(data), object)
        if rows.ndim == 1 and any(isinstance(row, list | tuple) for row in rows):
            raise ValueError("its rows differ in length")
        if rows.ndim == 1 and any(isinstance(row, Mapping) for row in rows):
            raise ValueError("records must come as a list, with nothing else in it")
        return pd.DataFrame(rows, dtype=object, copy=False)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"This {type(data).__name__} is not rows of texts ({error}). Give a list of texts, or a frame."
        ) from None


def frame_table(frame: pd.DataFrame, name: str, required: Sequence[str] | None = None) -> Table:
    """Return a frame's required columns, or all, as the text that a file would hold. The index is ignored."""
    names = list(map(str, frame.columns))
    indices = list(range(len(names)))
    if required is not None:
        indices = list(dict.fromkeys(find_column(names, column, name) for column in required))
    schema = text_schema(names[index] for index in indices)
    columns = [frame.iloc[:, index] for index in indices]

    def chunks() -> Iterator[pa.Table]:
        for start in range(0, len(frame), ROWS_PER_CHUNK):
            slices = [column.iloc[start : start + ROWS_PER_CHUNK] for column in columns]
            arrays = [pa.array(as_texts(column), pa.string()) for column in slices]
            yield pa.Table.from_arrays(arrays, schema=schema)

    fractions = [names[index] for index in indices if _has_fractions(frame.iloc[:, index])]
    return Table(name, schema, len(frame), "a frame", chunks, stored_fractions=fractions)


def arrow_table(rows: pa.Table, name: str, required: Sequence[str]) -> Table:
    """Return the required columns of an Arrow table. They keep their types, as those of a Parquet file do."""
    rows = rows.select(
        list(dict.fromkeys(find_column(rows.column_names, column, name) for column in required))
    )

    def chunks() -> Iterator[pa.Table]:
        return (rows.slice(start, ROWS_PER_CHUNK) for start in range(0, len(rows), ROWS_PER_CHUNK))

    return Table(
        name, rows.schema, len(rows), "a frame", chunks, stored_fractions=fraction_columns(rows.schema)
    )


def _has_fractions(column: "pd.Series[Any]") -> bool:
    if column.dtype != object:
        return pd.api.types.is_float_dtype(column)
    return any(isinstance(value, float | Decimal) for value in column.dropna())


def column_of(frame: pd.DataFrame, column: str) -> "pd.Series[Any]":
    """Return a column of a frame, whatever the letter case and outer spaces of its name."""
    return frame.iloc[:, find_column(list(map(str, frame.columns)), column, "The frame")]


def as_texts(column: "pd.Series[Any]") -> list[str]:
    """Return a column's values as text. A missing value becomes an empty string."""
    if pd.api.types.is_float_dtype(column):
        return cells(pa.chunked_array([pa.array(column)]))
    values = zip(column.tolist(), column.isna().tolist(), strict=True)
    return ["" if is_missing else whole_text(as_text(value)) for value, is_missing in values]
