"""The rows that `predict` is given, and the frame of the same library that it gives back."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import narwhals.stable.v2 as nw
import pandas as pd
import pyarrow as pa
from narwhals.stable.v2.dependencies import is_polars_dataframe, is_polars_lazyframe

from embedpipe.errors import InputError
from embedpipe.model.manifest import SavedTask
from embedpipe.scoring.in_memory import names_for_plain_texts
from embedpipe.tables.frames import arrow_table, as_frame, frame_table, has_columns
from embedpipe.tables.table import Table, find_column, name_key

_NAME = "The frame"
Warnings = list[dict[str, str]]


class Rows(Protocol):
    @property
    def names(self) -> list[str]:
        """The names under which the model finds its columns."""

    @property
    def kept_names(self) -> list[str]:
        """The columns that the result repeats."""

    def table(self, names: Sequence[str], required: Sequence[str]) -> Table:
        """The required columns, with `names` in place of the frame's own."""

    def result(self, new: pa.Table, found: Warnings) -> Any: ...


def rows_of(data: Any, saved: SavedTask, text_column: str) -> Rows:
    if is_polars_lazyframe(data):
        raise InputError("A LazyFrame has no rows yet. Collect it, or pass `predict` to its `map_batches`.")
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _ArrowRows(data)
    if is_polars_dataframe(data):
        return _PolarsRows(data)
    if _is_record(data, text_column):
        return _PandasRows(pd.DataFrame([data]), saved)
    return _PandasRows([data] if isinstance(data, str) else data, saved)


def _is_record(data: Any, text_column: str) -> bool:
    """A dict, or one row of a frame. Its other fields may be lists, so only its text can tell."""
    if isinstance(data, pd.Series):
        return text_column in data.index and data.name != text_column
    if not isinstance(data, Mapping):
        return False
    texts = (value for key, value in data.items() if name_key(str(key)) == name_key(text_column))
    return any(not pd.api.types.is_list_like(text) for text in texts)


class _PandasRows:
    """Anything but an Arrow or a Polars table."""

    def __init__(self, data: Any, saved: SavedTask) -> None:
        self._frame = as_frame(data)
        self._has_columns = has_columns(data)
        if not self._has_columns:
            columns = saved.task.columns.names
            width = self._frame.shape[1] if len(self._frame) else len(columns)
            named = self._frame.set_axis(range(self._frame.shape[1]), axis=1).reindex(columns=range(width))
            self._frame = named.set_axis(list(names_for_plain_texts(saved, width)), axis=1).reindex(
                columns=columns
            )
        self.names = list(map(str, self._frame.columns))
        self.kept_names = self.names if self._has_columns else []

    def table(self, names: Sequence[str], required: Sequence[str]) -> Table:
        frame = self._frame if names == self.names else self._frame.set_axis(list(names), axis=1)
        return frame_table(frame, _NAME, required)

    def result(self, new: pa.Table, found: Warnings) -> pd.DataFrame:
        result = new.to_pandas(use_threads=False)
        for field, column in zip(new.schema, new.columns, strict=True):
            if field.type == pa.bool_() and column.null_count:  # an object column is no mask
                result[field.name] = result[field.name].astype("boolean")
        result.index = self._frame.index
        if self._has_columns:
            result = pd.concat([self._frame, result], axis=1)
        result.attrs = {"warnings": found}
        return result


class _ArrowRows:
    def __init__(self, data: pa.Table | pa.RecordBatch) -> None:
        self._is_batch = isinstance(data, pa.RecordBatch)
        self._table = pa.table(data)
        self.names = self.kept_names = self._table.column_names

    def table(self, names: Sequence[str], required: Sequence[str]) -> Table:
        return arrow_table(self._table.rename_columns(names), _NAME, required)

    def result(self, new: pa.Table, found: Warnings) -> pa.Table | pa.RecordBatch:
        issue_warnings(found)
        columns = [*self._table.columns, *new.columns]
        fields = [*self._table.schema, *map(pa.Field.remove_metadata, new.schema)]
        schema = pa.schema(fields, self._table.schema.metadata)
        if self._is_batch:
            return pa.RecordBatch.from_arrays([column.combine_chunks() for column in columns], schema=schema)
        return pa.Table.from_arrays(columns, schema=schema)


class _PolarsRows:
    def __init__(self, data: Any) -> None:
        self._frame = nw.from_native(data, eager_only=True)
        self.names = self.kept_names = self._frame.columns

    def table(self, names: Sequence[str], required: Sequence[str]) -> Table:
        """The other columns are not converted, as Arrow lacks some of Polars' types."""
        indices = sorted({find_column(list(names), column, _NAME) for column in required})
        rows = self._frame[:, indices].to_arrow().rename_columns([names[index] for index in indices])
        return arrow_table(rows, _NAME, required)

    def result(self, new: pa.Table, found: Warnings) -> Any:
        issue_warnings(found)
        added = nw.from_arrow(new, backend=self._frame.implementation)
        return self._frame.with_columns(added.iter_columns()).to_native()


def issue_warnings(found: Warnings) -> None:
    """For a result that has no `attrs` to carry them."""
    for warning in found:
        warnings.warn(f"{warning['code']}: {warning['message']}", stacklevel=4)
