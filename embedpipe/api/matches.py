"""`embedpipe.match`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
import pyarrow as pa

from embedpipe.api.context import PathLike, as_names, as_path, runtime_for, warnings_of
from embedpipe.config.pipeline_file import frozen_encoder, plain
from embedpipe.config.settings import DEFAULT_ENCODER
from embedpipe.errors import InputError, listing
from embedpipe.matching.catalogue import Catalogue
from embedpipe.matching.matcher import MatchOptions, match_catalogues
from embedpipe.model.manifest import SavedTask
from embedpipe.reporting import Reporter
from embedpipe.tables.frames import as_frame, column_of, frame_table, has_columns


def match(
    frame: Any,
    other: Any = None,
    *,
    text: str | Sequence[str] | None = None,
    id: str | None = None,
    top_k: int = 10,
    model: PathLike | None = None,
    task: str | None = None,
    threshold: float | None = None,
    sample: int | None = None,
    seed: int = 0,
    right_text: str | Sequence[str] | None = None,
    right_id: str | None = None,
    encoder: PathLike = DEFAULT_ENCODER,
    settings: Mapping[str, Any] | None = None,
    artifacts: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> pd.DataFrame:
    """Each row's nearest rows in `frame`, or in `other`, as `embedpipe match` writes them.

    A list or a series of texts needs no `text`. An id keeps its type; without `id`, it is the row's position
    from 1. `attrs` of the result holds `warnings` and, where an index was used, its `recall`.
    """
    runtime, saved = (
        runtime_for(artifacts, device, threads),
        SavedTask.open(as_path(model), task) if model else None,
    )
    frozen = frozen_encoder(
        plain({"model": encoder, "windows": "auto"}), list((settings or {}).items()), "settings"
    )
    wanted = MatchOptions(frozen, top_k, saved, threshold, sample, seed)
    sides = [(as_frame(frame), text, id) if other is None else _side(frame, text, id)]
    if other is not None:
        sides.append(
            _side(other, text if right_text is None else right_text, id if right_id is None else right_id)
        )
    elif right_text is not None or right_id is not None:
        raise InputError("right_text and right_id are about a second frame. Give one, or leave them out.")
    catalogues = [
        _read(name, *side, runtime.reporter)
        for name, side in zip(("The frame", "The other frame"), sides, strict=False)
    ]
    done = match_catalogues(catalogues[0], catalogues[-1], wanted, runtime)
    result = pa.concat_tables(done.pairs.chunks()).to_pandas()
    for name, (rows, _, column), places in (
        ("left_id", sides[0], done.pairs.lefts),
        ("right_id", sides[-1], done.pairs.rights),
    ):
        if column is not None:
            result[name] = column_of(rows, str(column)).array.take(places)
    if "group" in result:
        result["group"] = result["group"].astype("Int64")
    result.attrs = {"warnings": warnings_of(runtime.reporter), "recall": done.recall}
    return result


def _side(given: Any, text: object, id: object) -> tuple[pd.DataFrame, object, object]:
    """Beside a frame, a plain list of texts has no use for that frame's column names."""
    rows = as_frame(given)
    return (rows, text, id) if has_columns(given) or rows.shape[1] > 1 else (rows, None, None)


def _read(name: str, rows: pd.DataFrame, text: object, id: object, reporter: Reporter) -> Catalogue:
    if text is None and rows.shape[1] != 1:
        raise InputError(
            f"{name} has the columns {listing(rows.columns, most=20)}. Name the text's with text=."
        )
    names, ids = as_names(list(rows.columns) if text is None else text), as_names(id)
    return Catalogue.read(frame_table(rows, name, names + ids), names, ids[0] if ids else None, reporter)
