"""`embedpipe.load`."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import pandas as pd
import pyarrow as pa

from embedpipe.api.context import Log, PathLike, as_names, as_path, runtime_for, warnings_of
from embedpipe.errors import InputError, counted
from embedpipe.model.manifest import SavedTask, read_manifest
from embedpipe.model.predictor import Predictor
from embedpipe.runtime import Runtime
from embedpipe.scoring.columns import ScoreOptions
from embedpipe.scoring.output_file import free_names
from embedpipe.scoring.scorer import Scorer, how_to_read
from embedpipe.scoring.stream import computed
from embedpipe.scoring.work import InputColumns, LocalEngine
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.extras import for_stream
from embedpipe.tables.frames import as_frame, frame_table, has_columns
from embedpipe.tables.table import Conventions, ReadOptions, positions


def load(
    model_dir: PathLike,
    *,
    task: str | None = None,
    artifacts: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> "Model":
    """Load a model folder. If it has several tasks, name one here or in `predict`."""
    return Model(as_path(model_dir).absolute(), task, runtime_for(artifacts, device, threads))


class Model:
    """A loaded model. Any number of threads may call it at once."""

    def __init__(self, folder: Path, task: str | None, runtime: Runtime) -> None:
        self._folder, self._manifest, self._task, self._runtime = folder, read_manifest(folder), task, runtime
        self._predictors, self._lock = dict[str, Predictor](), Lock()
        if task is not None or len(self._manifest.tasks) == 1:
            self._predictor(task)

    def __repr__(self) -> str:
        return f"embedpipe.load({str(self._folder)!r})"

    def __reduce__(self) -> Any:
        raise TypeError("A loaded model is not pickled. Pass its folder, and call embedpipe.load there.")

    def predict(
        self,
        frame: Any,
        *,
        task: str | None = None,
        text: str | Sequence[str] | None = None,
        pair: Sequence[str] | None = None,
        top_k: int | None = None,
        coverage: float | None = None,
        target_accuracy: float | None = None,
        explain: bool = False,
        decimal: str = "auto",
        date_order: str = "auto",
    ) -> pd.DataFrame:
        """The frame, with its index, and the columns that `embedpipe score` adds.

        One text, or a list or series of texts or pairs, gives those columns alone. The options are those of
        `score`, and `attrs["warnings"]` of the result lists the warnings.
        """
        predictor, reporter = self._predictor(self._task if task is None else task), Log()
        asked, rows = (
            ScoreOptions(top_k, coverage, target_accuracy, explain),
            as_frame([frame] if isinstance(frame, str) else frame),
        )
        asked.check(predictor.task, predictor.saved.place)
        named = rows if has_columns(frame) else _named_as_in_training(rows, predictor.saved)
        source = _source(named, predictor.saved, TextColumns.named(as_names(text), as_names(pair)))
        extras = for_stream(predictor.task.extras, source.table, Conventions(decimal, date_order))
        scorer = Scorer(predictor, extras, asked, reporter)
        chunks = computed(source, scorer, LocalEngine(scorer), reporter)
        parts = [pa.table(scorer.columns(values)) for _, values in chunks]
        scored = pa.concat_tables(parts) if parts else pa.schema(scorer.fields()).empty_table()
        result = scored.to_pandas(use_threads=False)
        result.index = rows.index
        if has_columns(frame):
            result.columns = free_names(scored.column_names, list(map(str, rows.columns)), reporter)
            result = pd.concat([rows, result], axis=1)
        result.attrs = {"warnings": warnings_of(self._runtime.reporter) + warnings_of(reporter)}
        return result

    def _predictor(self, task: str | None) -> Predictor:
        name = self._manifest.choose_task(task, self._folder)
        with self._lock:
            if name not in self._predictors:
                self._predictors[name] = Predictor(
                    SavedTask(self._folder, self._manifest, name), self._runtime
                )
            return self._predictors[name]


def _named_as_in_training(rows: pd.DataFrame, saved: SavedTask) -> pd.DataFrame:
    """One text stands for all the fields of a document."""
    columns, width = saved.task.columns, rows.shape[1]
    if saved.extra_columns:
        raise InputError(
            f"{saved.place} also reads {saved.extra_columns[0]!r}. Give a frame with its columns."
        )
    if len(rows) and width != len(columns.names) and (columns.is_pair or width != 1):
        raise InputError(
            f"{saved.place} reads {counted(len(columns.names), 'text')} a row, and these have {width}."
            + " Give one pair as [(a, b)]." * columns.is_pair
        )
    if width == len(columns.names):
        return rows.set_axis(columns.names, axis=1)
    return rows.set_axis(columns.names[:1], axis=1).reindex(columns=columns.names)


def _source(rows: pd.DataFrame, saved: SavedTask, texts: TextColumns | None) -> InputColumns:
    texts, options = how_to_read(saved.task, texts, ReadOptions(), saved.place)
    if options.no_header and not set(texts.names) <= set(rows.columns):
        rows = rows.set_axis(positions(rows.shape[1]), axis=1)
    table = frame_table(rows, "The frame", [*texts.names, *saved.extra_columns])
    return InputColumns(table, texts.locate(table), list(map(table.find, saved.extra_columns)))
