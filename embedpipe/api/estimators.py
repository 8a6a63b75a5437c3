"""`embedpipe.TextClassifier` and `embedpipe.TextRegressor`: `train`, on rows that are in memory."""

import json
import re
import shutil
from collections.abc import Mapping
from dataclasses import replace
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.multiclass import check_classification_targets, is_multilabel
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, column_or_1d

from embedpipe.api.base import ArgumentError, TextEstimator, value_errors
from embedpipe.api.context import Log, PathLike, as_path, warnings_of
from embedpipe.config.one_task import max_features_overrides, one_task
from embedpipe.config.pipeline_file import Override, plain, validate
from embedpipe.config.settings import DEFAULT_ENCODER
from embedpipe.errors import counted
from embedpipe.files import files_under
from embedpipe.model.install import check_destination, install
from embedpipe.model.manifest import SavedTask
from embedpipe.model.predictor import Predictor
from embedpipe.pipeline.runner import Run
from embedpipe.pipeline.sources import keep_input
from embedpipe.reporting import Code
from embedpipe.review import review_folder
from embedpipe.runtime import Runtime
from embedpipe.tables.frames import as_texts
from embedpipe.tables.gaps import is_gap
from embedpipe.tables.labels import label_key
from embedpipe.tables.writing import distinct_names

_FROM_ARGUMENTS = {
    "train",
    "text",
    "pair",
    "label",
    "kind",
    "classes",
    "decimal",
    "extra",
    "relabel",
    "corrections",
}


class _FitLog(Log):
    def warn(self, code: Code, message: str) -> None:
        if code != Code.NO_VALID_ROWS:  # measuring is the caller's job
            super().warn(code, message)


class _Supervised(TextEstimator):
    def __init__(
        self,
        encoder: PathLike = DEFAULT_ENCODER,
        *,
        pair: bool = False,
        finetune: bool = False,
        metric: str = "auto",
        max_features: str | int | float | None = None,
        settings: Mapping[str, Any] | None = None,
        random_state: Any = 0,
        artifacts: PathLike | None = None,
        device: str = "auto",
        threads: int | None = None,
    ) -> None:
        self.encoder, self.pair, self.finetune, self.metric = encoder, pair, finetune, metric
        self.max_features, self.settings, self.random_state = max_features, settings, random_state
        self.artifacts, self.device, self.threads = artifacts, device, threads

    @value_errors()
    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on every row. `y` and `sample_weight` go by position, whatever their index."""
        rows = self._learn_columns(X)
        if len(rows) < 2:
            raise ArgumentError("X has 1 sample, from which nothing can be learnt. Give more rows.")
        if y is None:
            raise ArgumentError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        kind, labels = self._learn_labels(y)
        check_consistent_length(rows, labels, sample_weight)
        fields = [_name(column, "text") for column in rows.columns]
        *texts, label, weight = distinct_names([*fields, _name(getattr(y, "name", None), "label"), "weight"])
        columns = {name: as_texts(rows.iloc[:, place]) for place, name in enumerate(texts)} | {label: labels}
        task = {"pair" if self.pair else "text": texts, "label": label, "kind": kind, "metric": self.metric}
        task["decimal"] = "point"
        if sample_weight is not None:
            weights = column_or_1d(check_array(sample_weight, ensure_2d=False, input_name="sample_weight"))
            if weights.min() < 0 or not weights.any():
                raise ArgumentError("sample_weight must hold no negative weight, and not be all zero.")
            task["weight"], columns[weight] = weight, as_texts(pd.Series(weights, dtype=float))
        runtime = replace(self._runtime(), reporter=_FitLog())
        document = one_task(
            task | {"train": _stored(columns, runtime), "valid_share": 0}, self.encoder, self.finetune
        )
        run = Run(
            validate(plain(document), Path(), type(self).__name__, self._overrides(*document["tasks"])),
            runtime,
        ).complete()
        self._prior = run.read(next(iter(run.graph.prepared.values())), "summary.json")["mean"]
        self.warnings_ = warnings_of(runtime.reporter)
        # The rows that one fold predicts are those that the next one fits on, so they are cached too.
        self._keep(
            run.model, files_under(run.model), Predictor(SavedTask.open(run.model, None), runtime, True)
        )
        # It is for `save`, and never enters a pickle.
        shutil.copytree(review_folder(run.model), review_folder(self._folder.path))
        return self

    def save(self, path: PathLike) -> None:
        """Write a model folder and its review folder, as `embedpipe train --out` does."""
        check_is_fitted(self)
        check_destination(as_path(path))
        install(self._folder.path, as_path(path), Log())

    def _learn_labels(self, y: Any) -> tuple[str, list[str]]:
        """The task's kind, and the cells of its label column."""
        raise NotImplementedError

    def _overrides(self, task: str) -> list[Override]:
        seed = self.random_state
        if not isinstance(seed, Integral):
            seed = check_random_state(seed).randint(2**31)
        overrides: list[Override] = [*max_features_overrides(self.max_features), ("seed", seed)]
        for key, value in (self.settings or {}).items():
            if key.startswith("tasks.") and _FROM_ARGUMENTS.intersection(key.split(".")[2:3]):
                raise ArgumentError(
                    f"settings has {key}, but rows and labels come from X and y. Change those."
                )
            # A search or an ensemble may hand on a `y` that has lost its name.
            overrides.append((re.sub(r"^tasks\.label\.", f"tasks.{task}.", key), value))
        return overrides

    def _load(self, runtime: Runtime) -> Predictor:
        return Predictor(SavedTask.open(self._folder.path, None), runtime)

    def _outputs(self, X: Any) -> NDArray[np.float64]:
        """scikit-learn has no empty prediction, so a row with no text gets the training rows' mean."""
        sides = self._sides(X)
        outputs = self._ready().predict(sides) if sides[0] else np.empty((0, len(self._prior)))
        if (is_empty := np.isnan(outputs[:, 0])).any():
            outputs[is_empty], rows = self._prior, counted(int(is_empty.sum()), "row")
            Log().warn(Code.EMPTY_TEXTS, f"X: {rows} with no text got the training rows' mean.")
        return outputs


class TextClassifier(ClassifierMixin, _Supervised):  # type: ignore[misc]
    """The model of `embedpipe train`, for a class a row or a matrix of 0 and 1 with a column for each label.

    The columns of a frame are the fields of one text or, with `pair=True`, a pair. The other parameters are
    the options of `train`: `settings` is `--set`, as a dict, and `random_state` is `--seed`.
    """

    __module__ = "embedpipe"  # a pickle names a class by its module, and only this name is promised

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_label = True
        return tags

    def predict(self, X: Any) -> NDArray[Any]:
        """The labels, in the type that `y` had."""
        outputs = self._outputs(X)
        chosen = self._ready().task.decision.decide(outputs)
        return (
            self._by_class(chosen).astype(self._flag_type)
            if chosen.ndim == 2
            else self.classes_[self._places()[chosen]]
        )

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """Calibrated probabilities, in the order of `classes_`."""
        return self._by_class(self._outputs(X))

    def _learn_labels(self, y: Any) -> tuple[str, list[str]]:
        given, y = y, _in_numpy_types(y)
        if is_multilabel(y):
            flags = y.toarray() if hasattr(y, "toarray") else np.asarray(y)
            self.classes_, self._flag_type = np.arange(flags.shape[1]), flags.dtype
            self._names = distinct_names(map(str, getattr(given, "columns", self.classes_)))
            return "multilabel", [
                json.dumps([self._names[place] for place in np.flatnonzero(row == 1)]) for row in flags
            ]
        values = column_or_1d(y, warn=True)
        if pd.isna(values).any():
            raise ArgumentError("y has missing labels (NaN or None). Leave those rows out.")
        values = pd.Series(values).infer_objects().to_numpy() if values.dtype == object else values
        check_classification_targets(values)
        self.classes_, places = np.unique(values, return_inverse=True)
        self._names = as_texts(pd.Series(self.classes_))
        # In a list, a name is that name, though it may itself look like a list or a gap, as NA does.
        are_plain = not any(re.search(r"[\[({]", name) or is_gap(name) for name in self._names)
        cells = self._names if are_plain else [json.dumps([name]) for name in self._names]
        return "classify", [cells[place] for place in places]

    def _places(self) -> NDArray[np.int64]:
        """Of the model's classes in `classes_`. It lacks one that had no text, or was merged with another."""
        places = {key: place for form in (label_key, str) for place, key in enumerate(map(form, self._names))}
        return np.array([places.get(name, places[label_key(name)]) for name in self._ready().task.classes])

    def _by_class(self, values: NDArray[Any]) -> NDArray[Any]:
        spread = np.zeros((len(values), len(self.classes_)), values.dtype)
        spread[:, self._places()] = values
        return spread


class TextRegressor(RegressorMixin, _Supervised):  # type: ignore[misc]
    """The model of `embedpipe train --kind regress`. Its parameters are those of `TextClassifier`."""

    __module__ = "embedpipe"

    def predict(self, X: Any) -> NDArray[np.float64]:
        return self._outputs(X)[:, 0]

    def _learn_labels(self, y: Any) -> tuple[str, list[str]]:
        values = check_array(column_or_1d(y, warn=True), dtype=np.float64, ensure_2d=False, input_name="y")
        return "regress", as_texts(pd.Series(values))


def _in_numpy_types(y: Any) -> Any:
    """scikit-learn makes floats of pandas' nullable types, also where no value is missing."""
    if not isinstance(y, pd.Series | pd.DataFrame) or pd.isna(y).to_numpy().any():
        return y
    kind, *others = {getattr(each, "numpy_dtype", np.dtype(object)) for each in pd.DataFrame(y).dtypes}
    return y.to_numpy(kind) if kind.kind in "biu" and not others else y


def _name(given: object, otherwise: str) -> str:
    return given if isinstance(given, str) and given.strip() else otherwise


def _stored(columns: Mapping[str, list[str]], runtime: Runtime) -> Path:
    """The saved pipeline names this file, so that the model can be made again."""
    with TemporaryDirectory(prefix="embedpipe-") as folder:
        table = pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()})
        pq.write_table(table, file := Path(folder, "rows.parquet"))
        return keep_input(file, runtime.artifacts)
