"""`embedpipe.match`."""

import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.api.context import PathLike, as_names, as_path, python_call, runtime_for, warnings_of
from embedpipe.api.flags import MATCH_SPELLINGS
from embedpipe.config.pipeline_file import frozen_encoder, plain
from embedpipe.errors import InputError, listing
from embedpipe.matching.columns import Columns
from embedpipe.matching.corpus import Source
from embedpipe.matching.files import GROUP_COLUMNS, GROUPED, open_labelled, write_groups
from embedpipe.matching.matcher import match_tables
from embedpipe.matching.options import MatchOptions, parse_threshold
from embedpipe.matching.pairs import Pairs
from embedpipe.model.manifest import SavedTask
from embedpipe.reporting import Reporter
from embedpipe.scoring.output_file import OutputFile, unused_names
from embedpipe.tables.folder import column_keys
from embedpipe.tables.frames import as_frame, column_of, frame_table, has_columns
from embedpipe.tables.table import Conventions, Table


def match(
    frame: Any,
    other: Any = None,
    *,
    text: str | Sequence[str] | None = None,
    id: str | None = None,
    field: str | Sequence[str] | None = None,
    top_k: int = 10,
    model: PathLike | None = None,
    task: str | None = None,
    threshold: float | Literal["auto"] | None = None,
    one_to_one: bool = False,
    groups: bool | PathLike | None = None,
    sample: int | None = None,
    labelled: Any = None,
    seed: int = 0,
    right_text: str | Sequence[str] | None = None,
    right_id: str | None = None,
    decimal: str = "auto",
    date_order: str = "auto",
    encoder: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    artifacts: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> pd.DataFrame:
    """Find each row's most similar rows, in its own table or in another, as `embedpipe match` does.

    Parameters
    ----------
    frame : DataFrame, list of dicts, or list or Series of str
        The rows to find matches for.
    other : DataFrame, list of dicts, or list or Series of str, optional
        The rows to search. By default, `frame` is searched for duplicates.
    text : str or list of str, optional
        The text column, or several columns to join into one text. It is not needed for a single column, or
        for a list or series of texts.
    id : str, optional
        The column that identifies a row. Ids keep their type. The default is the row's position, from 1.
    field : str or list of str, optional
        Columns to compare beside the text, each as `"COL"` or `"COL=RIGHT_COL"`. To state the kind, add
        one such as `":code"`. With fields, the score is the probability of a match.
    top_k : int, default=10
        The number of nearest rows to find for each row, up to 1,000.
    model : str or path-like, optional
        The folder of a model that was trained on pairs. It reranks the candidates, and gives the scores.
    task : str, optional
        The task of `model` to use, if it has several.
    threshold : float or "auto", optional
        Keep only the pairs that score at least this. `"auto"` chooses it from the data. Without `other`,
        matching rows are also grouped.
    one_to_one : bool, default=False
        Keep at most one partner for each row of either table.
    groups : bool, str or path-like, optional
        If True, return every input row with its `group` and `group_size`, instead of the pairs. If a path,
        write that table there, and return the pairs. Either way, `threshold` is `"auto"` by default.
    sample : int, optional
        Return only this many pairs, spread over the range of scores, with an empty `label` column to fill in.
    labelled : DataFrame, str or path-like, or a list of them, optional
        Samples that you have labelled. Their decisions hold in the result, and `sample` leaves their pairs
        out.
    seed : int, default=0
        The random seed of `sample`.
    right_text : str or list of str, optional
        The text columns of `other`, if they differ from `text`.
    right_id : str, optional
        The id column of `other`, if it differs from `id`.
    decimal : {"auto", "point", "comma"}, default="auto"
        The decimal mark of a field whose numbers are ambiguous, such as 1.785.
    date_order : {"auto", "dmy", "mdy"}, default="auto"
        The order of day and month in a field whose dates are ambiguous, such as 02/11/2024.
    encoder : str or path-like, optional
        A Hugging Face Hub name or a folder. The default is all-MiniLM-L6-v2, or a multilingual encoder if
        many of the texts are not English.
    settings : dict, optional
        The encoder's other keys, such as `{"pooling": "cls"}`.
    artifacts : str or path-like, optional
        The folder for the embedding cache and stage results. The default is `$EMBEDPIPE_ARTIFACTS`, or else
        `artifacts` in the working directory.
    device : str, default="auto"
        Where the encoder runs: "auto", "cpu", "cuda", "cuda:1" or "mps".
    threads : int, optional
        The number of CPU threads, by default all cores. It sets torch's threads for the whole process.

    Returns
    -------
    DataFrame
        One row for each pair, with the columns `left_id`, `right_id`, `rank`, `score`, `left_text` and
        `right_text`, then each field's values and comparison, and `group` if rows were grouped.
        `attrs["threshold"]` is the threshold, `attrs["weights"]` has each field's weights, and
        `attrs["warnings"]` lists the warnings.
        `attrs["recall"]` is the estimated recall of approximate search, or None if the search was exact.

    Raises
    ------
    InputError
        If a table or an argument cannot be used.

    Examples
    --------
    >>> import embedpipe
    >>> texts = ["Where is my parcel?", "I was charged twice", "where is my parcel"]
    >>> pairs = embedpipe.match(texts, top_k=1)
    >>> pairs.loc[0, ["left_text", "right_text"]].tolist()
    ['Where is my parcel?', 'where is my parcel']
    """
    groups_path = as_path(groups) if isinstance(groups, str | os.PathLike) else None
    with python_call(MATCH_SPELLINGS, encoder, groups_path) as log, ExitStack() as opened:
        runtime = runtime_for(artifacts, device, threads, log)
        saved = None
        if model:
            log.add_user_values(as_path(model))
            saved = SavedTask.open(as_path(model), task)
        encoder_keys = {"windows": "auto"}
        if encoder:
            encoder_keys["model"] = plain(encoder)
        options = MatchOptions(
            encoder=frozen_encoder(encoder_keys, list((settings or {}).items()), "settings"),
            top_k=top_k,
            model=saved,
            threshold=parse_threshold(threshold, is_needed=bool(groups)),
            sample=sample,
            seed=seed,
            fields=as_names(field),
            conventions=Conventions(decimal, date_order),
            one_to_one=one_to_one,
            groups_all_rows=bool(groups),
        )
        groups_file = OutputFile(groups_path, flag="--groups").checked(GROUPED) if groups_path else None

        if other is None:
            if right_text is not None or right_id is not None:
                raise InputError(
                    "`right_text` and `right_id` need a second frame. Give one, or leave them out."
                )
            sides = [_Side("The frame", as_frame(frame), text, id)]
        else:
            right_names = text if right_text is None else right_text, id if right_id is None else right_id
            sides = [
                _Side.of_two("The frame", frame, text, id),
                _Side.of_two("The other frame", other, *right_names),
            ]
        tables = [frame_table(side.rows, side.name) for side in sides]
        sources = _sources(sides, Columns.find(options.fields, saved, (tables[0], tables[-1])))
        result = match_tables(sources, _labelled_tables(labelled, opened, log), options, runtime)

        row_groups = result.pairs.groups
        if groups_file and row_groups is not None:
            write_groups(groups_file, tables, row_groups, runtime)
        if groups and not groups_file and row_groups is not None:
            found = _groups_frame(sides, row_groups, log)
        else:
            found = _pairs_frame(result.pairs, sides[0], sides[-1])
        found.attrs = {
            "warnings": warnings_of(log),
            "recall": result.recall,
            "threshold": result.threshold,
            "weights": {name: asdict(summary) for name, summary in result.weights.items()},
        }
        return found


@dataclass(frozen=True)
class _Side:
    """One of the tables to match, and the columns to read from it."""

    name: str
    rows: pd.DataFrame
    text: str | Sequence[str] | None
    id: str | None

    @classmethod
    def of_two(cls, name: str, table: Any, text: str | Sequence[str] | None, id: str | None) -> "_Side":
        """A plain list of texts ignores `text` and `id`, which then name columns of the other table."""
        rows = as_frame(table)
        if has_columns(table) or rows.shape[1] > 1:
            return cls(name, rows, text, id)
        return cls(name, rows, None, None)

    def source(self, other_columns: Sequence[str]) -> Source:
        if self.text is None and self.rows.shape[1] != 1:
            raise InputError(
                f"{self.name} has the columns {listing(self.rows.columns, 20)}. Name the text column with "
                "`text`."
            )
        text_columns = as_names(list(self.rows.columns) if self.text is None else self.text)
        id_columns = as_names(self.id)
        table = frame_table(self.rows, self.name, [*text_columns, *id_columns, *other_columns])
        return Source(table, text_columns, id_columns[0] if id_columns else None)


def _sources(sides: Sequence[_Side], columns: Columns) -> list[Source]:
    """Only the columns that are read are turned into text."""
    if len(sides) == 1:
        return [sides[0].source([*columns.field_columns(0), *columns.model_columns(0, 1)])]
    return [
        sides[side].source([*columns.field_columns(side), *columns.model_columns(side)]) for side in (0, 1)
    ]


def _labelled_tables(labelled: Any, opened: ExitStack, reporter: Reporter) -> list[Table]:
    if labelled is None:
        return []
    is_several = isinstance(labelled, list | tuple) and not (labelled and isinstance(labelled[0], Mapping))
    return [
        open_labelled(as_path(one), opened, reporter)
        if isinstance(one, str | os.PathLike)
        else frame_table(as_frame(one), "The labelled frame")
        for one in (labelled if is_several else [labelled])
    ]


def _pairs_frame(pairs: Pairs, left: _Side, right: _Side) -> pd.DataFrame:
    frame = pa.concat_tables(pairs.chunks()).to_pandas()
    # A corpus holds cells as text, so ids and fields are taken from the caller's frames to keep their type.
    for index, (prefix, side, rows) in enumerate(
        [("left", left, pairs.rows.lefts), ("right", right, pairs.rows.rights)]
    ):
        columns = (
            {field.name: field.columns[index] for field in pairs.linkage.fields} if pairs.linkage else {}
        )
        if side.id is not None:
            columns["id"] = str(side.id)
        for name, column in columns.items():
            frame[f"{prefix}_{name}"] = column_of(side.rows, column).array.take(rows)
    if "group" in frame:
        frame["group"] = frame["group"].astype("Int64")
    return frame


def _groups_frame(sides: Sequence[_Side], groups: NDArray[np.int64], reporter: Reporter) -> pd.DataFrame:
    """One frame keeps its index. The rows of two are numbered anew."""
    rows = sides[0].rows if len(sides) == 1 else _stacked([side.rows for side in sides])
    names = unused_names(GROUP_COLUMNS, list(map(str, rows.columns)), reporter)
    return rows.assign(**dict(zip(names, (groups, np.bincount(groups)[groups]), strict=True)))


def _stacked(frames: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Join frames as the command joins files. An integer column that one lacks does not turn into floats."""
    keys = [column_keys(list(map(str, frame.columns))) for frame in frames]
    names: dict[tuple[str, int], Any] = {}
    for frame, own in zip(frames, keys, strict=True):
        names |= {key: name for key, name in zip(own, frame.columns, strict=True) if key not in names}
    positions = {key: position for position, key in enumerate(names)}
    parts = []
    for frame, own in zip(frames, keys, strict=True):
        part = frame.set_axis([positions[key] for key in own], axis=1)
        for key in own:
            if part[positions[key]].dtype.kind in "iub" and not all(key in other for other in keys):
                part[positions[key]] = part[positions[key]].convert_dtypes()
        parts.append(part)
    return pd.concat(parts, ignore_index=True)[list(positions.values())].set_axis(
        list(names.values()), axis=1
    )
