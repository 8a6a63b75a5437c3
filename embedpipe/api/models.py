"""`embedpipe.load`, and the model that it returns."""

from collections.abc import Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.api.context import Log, PathLike, as_names, as_path, python_call, runtime_for, warnings_of
from embedpipe.api.flags import MODEL_SPELLINGS
from embedpipe.api.model_inputs import Rows, issue_warnings, rows_of
from embedpipe.errors import InputError
from embedpipe.model.loaded import LoadedTask
from embedpipe.model.manifest import SavedTask, read_manifest
from embedpipe.runtime import Runtime
from embedpipe.scoring.in_memory import new_columns
from embedpipe.scoring.options import ScoreOptions
from embedpipe.scoring.output_file import unused_names
from embedpipe.scoring.processor import InputColumns
from embedpipe.scoring.scorer import Scorer, how_to_read
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.extras import adapt_columns
from embedpipe.tables.table import Conventions, ReadOptions, as_positions

_PICKLE_FORMAT = 1


def load(
    model_dir: PathLike,
    *,
    task: str | None = None,
    artifacts: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> "Model":
    """Load a saved model. Its encoder is not loaded until the first prediction.

    Parameters
    ----------
    model_dir : str or path-like
        A model folder, from `run`, `embedpipe train` or an estimator's `save`.
    task : str, optional
        The task to predict. If the model has several, name one here or in `predict`.
    artifacts : str or path-like, optional
        The folder for the embedding cache and stage results. The default is `$EMBEDPIPE_ARTIFACTS`, or else
        `artifacts` in the working directory.
    device : str, default="auto"
        Where the encoder runs: "auto", "cpu", "cuda", "cuda:1" or "mps".
    threads : int, optional
        The number of CPU threads, by default all cores. It sets torch's threads for the whole process.

    Returns
    -------
    Model
        The model. Call its `predict` method.

    Raises
    ------
    InputError
        If the folder is not a model, is damaged, or has no such task.

    Examples
    --------
    >>> import embedpipe
    >>> model = embedpipe.load("model")
    >>> len(model.predict(["Where is my parcel?", "I was charged twice"]))
    2
    """
    folder = as_path(model_dir).absolute()
    with python_call(MODEL_SPELLINGS, folder) as log:
        return Model(folder, task, runtime_for(artifacts, device, threads, log), threads)


class Model:
    """A saved model, ready to predict. Create one with `embedpipe.load`.

    Any number of threads may call it at once. A pickle of it holds only its path and its digest, and a
    process that unpickles it many times loads the folder once.

    Parameters
    ----------
    folder : Path
        The absolute path of the model folder.
    task : str or None
        The task that `predict` uses by default.
    runtime : Runtime
        The artifacts folder, device and threads that were given to `load`.
    threads : int or None
        The `threads` of `load`. If it is None, a process that unpickles the model counts its own cores.

    Attributes
    ----------
    classes : list of str
        The classes, in the order of the columns of `predict_proba`. It is empty for a regression.
    columns : list of str
        The columns that the model reads: its texts, and then any extra columns.
    metrics : dict
        Its scores on the validation set. It is empty if the model was not measured.

    Examples
    --------
    >>> import embedpipe
    >>> model = embedpipe.load("model")
    >>> list(model.predict("Where is my parcel?", top_k=1).columns)
    ['prediction', 'confidence', 'top_1', 'top_1_proba']
    """

    def __init__(self, folder: Path, task: str | None, runtime: Runtime, threads: int | None) -> None:
        self._folder = folder
        self._manifest = read_manifest(folder)
        self._task = task
        self._runtime = runtime
        self._threads = threads
        self._tasks: dict[str, LoadedTask] = {}
        self._lock = Lock()
        if task is not None or len(self._manifest.tasks) == 1:
            self._loaded(task)  # so that a wrong name or a damaged file fails now

    def __repr__(self) -> str:
        return f"embedpipe.load({str(self._folder)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        arguments = {
            "model_dir": str(self._folder),
            "task": self._task,
            "artifacts": str(self._runtime.artifacts),
            "device": self._runtime.device,
            "threads": self._threads,
        }
        return unpickle, (_PICKLE_FORMAT, self._manifest.digest, arguments)

    @property
    def classes(self) -> list[str]:
        return list(self._saved().task.classes)

    @property
    def columns(self) -> list[str]:
        return self._saved().columns

    @property
    def metrics(self) -> dict[str, float | None]:
        return dict(self._saved().task.metrics)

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
        scope: float | None = None,
        explain: bool = False,
        fast: bool = False,
        escalate: float | None = None,
        decimal: str = "auto",
        date_order: str = "auto",
    ) -> Any:
        """Predict each row, and return the columns that `embedpipe score` writes.

        Parameters
        ----------
        frame : table, dict, list of dicts, str, or list or Series of str or of pairs
            The rows to predict. A table is one of pandas, Polars, Arrow or Hugging Face, and a dict is one
            record. They must have the text and extra columns that the model was trained on.
        task : str, optional
            The task to predict, if the model has several. The default is the one given to `load`.
        text : str or list of str, optional
            The text column, or several columns to join, if they differ from those of training.
        pair : list of str, optional
            The two text columns of a pair task, if they differ from those of training.
        top_k : int, optional
            Return the top `top_k` classes and their probabilities, instead of every class's probability.
        coverage : float, optional
            Add `prediction_set`, or `lower` and `upper` for a number. They contain the true label for this
            share of rows, such as 0.9.
        target_accuracy : float, optional
            Add `needs_review`, which flags doubtful rows so that the rest reach this accuracy, such as 0.95.
            Where `embedpipe score` would refuse to promise that, or the coverage, this gives a warning.
        scope : float, optional
            Add `novelty` and `out_of_scope`, which is false for this share of ordinary rows, such as 0.95.
        explain : bool, default=False
            Add the most influential words and the nearest training rows. This is slower.
        fast : bool, default=False
            Let the model's student answer the rows that it is sure of, and encode only the rest.
        escalate : float, optional
            The share of ordinary rows that the student sends on to the full model. 0 loads no encoder. It
            implies `fast`.
        decimal : {"auto", "point", "comma"}, default="auto"
            The decimal mark of an extra column whose numbers are ambiguous, such as 1.785.
        date_order : {"auto", "dmy", "mdy"}, default="auto"
            Whether the day or the month comes first in ambiguous dates, such as 02/11/2024.

        Returns
        -------
        DataFrame
            The input's index and columns, then `prediction`, and for classes `confidence` and a
            `proba_<class>` for each. Plain texts give only the new columns. Predicted classes are strings,
            and a row with no text has a missing prediction. `attrs["warnings"]` lists the warnings.
            A Polars or an Arrow table gives one of its own type, and any warnings go to `warnings.warn`.

        Raises
        ------
        InputError
            If a column is missing, or an argument does not suit the model.

        Examples
        --------
        >>> import embedpipe
        >>> import pandas as pd
        >>> scored = embedpipe.load("model").predict(pd.read_csv("new-tickets.csv"), top_k=1, coverage=0.9)
        >>> list(scored.columns)
        ['id', 'text', 'prediction', 'confidence', 'top_1', 'top_1_proba', 'prediction_set']
        """
        options = ScoreOptions(top_k, coverage, target_accuracy, explain, scope, fast, escalate)
        with python_call(MODEL_SPELLINGS, self._folder) as log:
            rows, new = self._score(frame, task, text, pair, options, Conventions(decimal, date_order), log)
            new = new.rename_columns(unused_names(new.column_names, rows.kept_names, log))
            return rows.result(new, self._warnings(log))

    def predict_proba(
        self,
        frame: Any,
        *,
        task: str | None = None,
        text: str | Sequence[str] | None = None,
        pair: Sequence[str] | None = None,
        fast: bool = False,
        escalate: float | None = None,
        decimal: str = "auto",
        date_order: str = "auto",
    ) -> NDArray[np.float64]:
        """Return each row's probability of each class, as an array.

        Parameters
        ----------
        frame : table, dict, list of dicts, str, or list or Series of str or of pairs
            The rows to predict, as for `predict`.
        task : str, optional
            The task to predict, if the model has several. The default is the one given to `load`.
        text : str or list of str, optional
            The text column, or several columns to join, if they differ from those of training.
        pair : list of str, optional
            The two text columns of a pair task, if they differ from those of training.
        fast : bool, default=False
            Let the model's student answer the rows that it is sure of.
        escalate : float, optional
            The share of ordinary rows that the student sends on to the full model.
        decimal : {"auto", "point", "comma"}, default="auto"
            The decimal mark of an extra column whose numbers are ambiguous.
        date_order : {"auto", "dmy", "mdy"}, default="auto"
            Whether the day or the month comes first in ambiguous dates.

        Returns
        -------
        ndarray of shape (rows, classes)
            The columns are in the order of the task's classes. A row with no text is NaN.

        Raises
        ------
        InputError
            If the task predicts a number, or a column is missing.

        Examples
        --------
        >>> import embedpipe
        >>> embedpipe.load("model").predict_proba(["Where is my parcel?"]).shape
        (1, 4)
        """
        with python_call(MODEL_SPELLINGS, self._folder) as log:
            saved = self._loaded(task).saved
            if not saved.task.classes:
                raise InputError(f"{saved.place} predicts a number, and has no probabilities. Use `predict`.")
            options = ScoreOptions(fast=fast, escalate=escalate)
            _, new = self._score(frame, task, text, pair, options, Conventions(decimal, date_order), log)
            issue_warnings(self._warnings(log))
            return np.column_stack([new[f"proba_{name}"].to_numpy() for name in saved.task.classes])

    def _score(
        self,
        frame: Any,
        task: str | None,
        text: object,
        pair: object,
        options: ScoreOptions,
        conventions: Conventions,
        log: Log,
    ) -> tuple[Rows, pa.Table]:
        loaded = self._loaded(task)
        saved = loaded.saved
        options.check(saved.task, saved.place)
        named_texts = TextColumns.named(as_names(text), as_names(pair))
        texts, read_options = how_to_read(saved.task, named_texts, ReadOptions(), saved.place)
        rows = rows_of(frame, saved, texts.names[0])
        names = as_positions(rows.names, texts.names) if read_options.no_header else rows.names
        table = rows.table(names, [*texts.names, *saved.extra_columns])
        source = InputColumns.locate(table, texts, saved.extra_columns)
        scorer = Scorer(loaded.predictor(options.escalated_share(saved.task)), options, log)
        return rows, new_columns(
            source, scorer.with_extras(adapt_columns(saved.task.extras, table, conventions)), log
        )

    def _warnings(self, log: Log) -> list[dict[str, str]]:
        """Those from loading the model apply to every call."""
        return warnings_of(self._runtime.reporter) + warnings_of(log)

    def _saved(self, task: str | None = None) -> SavedTask:
        with python_call(MODEL_SPELLINGS, self._folder):
            name = self._manifest.choose_task(self._task if task is None else task, self._folder)
        return SavedTask(self._folder, self._manifest, name)

    def _loaded(self, task: str | None) -> LoadedTask:
        saved = self._saved(task)
        with self._lock:
            if saved.name not in self._tasks:
                if read_manifest(self._folder) != self._manifest:
                    raise InputError(f"{self._folder} has changed since it was loaded. Load it again.")
                self._tasks[saved.name] = LoadedTask(saved, self._runtime)
            return self._tasks[saved.name]


# An engine unpickles a model for each task, and drops it afterwards. So the latest of each folder is kept.
_unpickled: dict[tuple[tuple[str, Any], ...], Model] = {}
_unpickling = Lock()


def unpickle(version: int, digest: str, arguments: dict[str, Any]) -> Model:
    """Pickles name this function, so it keeps its name, its module and its parameters."""
    if version > _PICKLE_FORMAT:
        raise InputError("This model was pickled by a newer embedpipe. Upgrade embedpipe.")
    key = tuple(sorted(arguments.items()))
    with _unpickling:
        model = _unpickled.get(key)
        if not (model and model._manifest.digest == digest):
            model = load(**arguments)
        if model._manifest.digest != digest:
            raise InputError(
                f"{arguments['model_dir']} no longer holds the model that was pickled. A pickle has only the "
                "model's path and digest, so load the folder again, or put that model back."
            )
        _unpickled[key] = model
        return model
