"""What the scikit-learn estimators share: reading `X`, and pickling with their files."""

import os
import shutil
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from embedpipe.api.context import PathLike, runtime_for
from embedpipe.api.pickled_paths import with_paths, without_paths
from embedpipe.errors import InputError, counted, listing
from embedpipe.files import files_under, pack, preserve, unpack
from embedpipe.runtime import Runtime
from embedpipe.tables.documents import TextColumns, read_sides
from embedpipe.tables.frames import as_frame, frame_table, has_columns
from embedpipe.tables.table import positions

FORMAT = 2  # of a pickled estimator
_LOADING = Lock()


class ArgumentError(InputError, ValueError):
    """scikit-learn's callers expect a ValueError."""


@contextmanager
def value_errors() -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise ArgumentError(str(error)) from None


class OwnFolder:
    """A temporary folder that lasts as long as this object. A fitted estimator keeps its files in one."""

    def __init__(self) -> None:
        self.path = Path(mkdtemp(prefix="embedpipe-"), "model")  # with room for a review folder beside it
        weakref.finalize(self, _remove, self.path.parent, os.getpid())


def _remove(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # a fork's end is not its parent's
        shutil.rmtree(folder, ignore_errors=True)


class TextEstimator(BaseEstimator):  # type: ignore[misc]
    pair: bool
    artifacts: PathLike | None
    device: str
    threads: int | None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.string = tags.input_tags.allow_nan = True
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_folder")

    def __getstate__(self) -> dict[str, Any]:
        """Plain values, so that a later release can open them."""
        state = {key: value for key, value in vars(self).items() if key not in ("_folder", "_loaded")}
        if hasattr(self, "_folder"):
            state = without_paths(state) | {"_files": pack(self._folder.path, files_under(self._folder.path))}
        return state | {"_format": FORMAT}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if state["_format"] > FORMAT:
            raise InputError("This estimator was pickled by a later embedpipe. Upgrade embedpipe.")
        type(self).__init__(self)  # the defaults of any parameter that is newer than the pickle
        self.__dict__.update(
            (key, value) for key, value in with_paths(state).items() if key not in ("_files", "_format")
        )
        if "_files" in state:
            self._folder, self._loaded = OwnFolder(), None
            unpack(state["_files"], self._folder.path)

    def _keep(self, folder: Path, names: Iterable[str], loaded: Any = None) -> None:
        """The end of `fit`. The artifacts may be cleared while the estimator lives."""
        own = OwnFolder()
        for name in names:
            preserve(folder / name, own.path / name, self._runtime().artifacts)
        self._folder, self._loaded = own, loaded

    def _ready(self) -> Any:
        check_is_fitted(self)
        with _LOADING:
            self._loaded = self._loaded or self._load(self._runtime())
            return self._loaded

    def _load(self, runtime: Runtime) -> Any:
        raise NotImplementedError

    def _runtime(self) -> Runtime:
        return runtime_for(self.artifacts, self.device, self.threads)

    def _learn_columns(self, X: Any) -> pd.DataFrame:
        """The start of `fit`."""
        rows = self._rows(X)
        if not rows.size:
            raise ArgumentError(f"X has {counted(len(rows), 'row')} and no text. Give it some to fit on.")
        if self.pair and rows.shape[1] != 2:
            raise ArgumentError(f"pair=True takes two texts a row, and X has {rows.shape[1]}.")
        for fitted in "_folder", "feature_names_in_":
            self.__dict__.pop(fitted, None)
        self.n_features_in_, self._is_pair = rows.shape[1], bool(self.pair)
        if has_columns(X) and all(isinstance(name, str) for name in rows.columns):
            self.feature_names_in_ = np.asarray(rows.columns, object)
        return rows

    def _sides(self, X: Any) -> list[list[str]]:
        """The texts of `X`. A frame may hold other columns too, and in any order."""
        check_is_fitted(self)
        rows, names = self._rows(X), list(getattr(self, "feature_names_in_", ()))
        if names and set(names) <= set(rows.columns) and rows.columns.is_unique:
            rows = rows[names]
        elif (
            names[1:] and names != list(rows.columns) and all(isinstance(name, str) for name in rows.columns)
        ):
            raise ArgumentError(f"X has the columns {listing(rows.columns)}, and `fit` had {listing(names)}.")
        elif len(rows) and rows.shape[1] != self.n_features_in_:
            raise ArgumentError(
                f"X has {rows.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        sides: list[list[str]] = [[] for _ in range(1 + self._is_pair)]
        texts = TextColumns(positions(rows.shape[1]), self._is_pair)
        table = frame_table(rows.set_axis(list(texts.names), axis=1), "X", texts.names)
        for chunk in table.chunks():
            for side, more in zip(sides, read_sides(chunk, texts.locate(table)), strict=True):
                side.extend(more)
        return sides

    @staticmethod
    def _rows(X: Any) -> pd.DataFrame:
        if isinstance(X, Iterator) or hasattr(X, "tocsr"):  # scikit-learn reads X more than once
            kind = "a sparse matrix" if hasattr(X, "tocsr") else "an iterator"
            raise ArgumentError(f"X is {kind}. Give a list of texts, or a frame of text columns.")
        with value_errors():
            return as_frame(X)
