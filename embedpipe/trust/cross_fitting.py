"""The distances of the training texts, each from a model that was fitted without it.

A text lies close to a model that has seen it, so its own distances would make every new text look novel.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from embedpipe.trust.distances import MAX_PROTOTYPES, DistanceModel
from embedpipe.vectors import Vectors

_MIN_TEXTS = 20
_MAX_TEXTS = 20_000
_ROWS_AT_ONCE = 8192
_KEY_COORDINATES = 4  # vectors that agree in this many are of the same text
Indices = NDArray[np.int64]


class _Texts(NamedTuple):
    vectors: Vectors
    classes: Indices
    folds: Indices


@dataclass(frozen=True)
class EmbeddedRows:
    vectors: Vectors  # (sides, rows, width)
    classes: Indices  # for each row; all 0 if the labels do not sort the texts into classes
    folds: Indices  # for each row
    distinct: Indices  # one row of each set of near copies

    @cached_property
    def _text_ids(self) -> Indices:
        """A number for each text, as (sides, rows), which its repeats share."""
        keys = self.vectors[:, : len(self.folds), :_KEY_COORDINATES]
        ids = np.unique(keys.reshape(-1, keys.shape[-1]), axis=0, return_inverse=True)[1]
        return ids.reshape(keys.shape[:2])

    @cached_property
    def text_folds(self) -> Indices:
        """Each text's fold, as (sides, rows). A text that is part of several pairs is in only one fold."""
        first_places = np.unique(self._text_ids, return_index=True)[1]
        return np.tile(self.folds, len(self.vectors))[first_places][self._text_ids]

    def sample(self) -> _Texts:
        """The distinct texts, or a random sample of them."""
        ids = self._text_ids[:, self.distinct]
        places = np.random.default_rng(0).permutation(np.unique(ids, return_index=True)[1])[:_MAX_TEXTS]
        sides, columns = np.unravel_index(np.sort(places), ids.shape)
        rows = self.distinct[columns]
        return _Texts(self.vectors[sides, rows], self.classes[rows], self.text_folds[sides, rows])


class CrossFitted(NamedTuple):
    model: DistanceModel  # fitted on all folds
    distances: NDArray[np.float64]  # of the wanted rows, as (sides, rows, 3); NaN where no model was fitted
    none_distances: NDArray[np.float64]  # of every none row


def cross_fit(
    rows: EmbeddedRows, wanted: Indices, none_rows: EmbeddedRows, max_prototypes: int = MAX_PROTOTYPES
) -> CrossFitted | None:
    """Return None if there are too few texts."""
    texts = rows.sample()
    none_texts = none_rows.sample()
    fit = partial(DistanceModel.fit, max_prototypes=max_prototypes)
    model = fit(texts.vectors, texts.classes, none_texts.vectors)
    if not model or len(texts.vectors) < _MIN_TEXTS:
        return None
    every_none_row = np.arange(len(none_rows.folds))
    distances = np.full((len(rows.vectors), len(wanted), 3), np.nan)
    none_distances = np.full((len(rows.vectors), len(every_none_row), 3), np.nan)
    for fold in np.union1d(rows.text_folds[:, wanted], none_rows.folds):
        is_kept = texts.folds != fold
        none_vectors = none_texts.vectors[none_texts.folds != fold]
        if fold_model := fit(texts.vectors[is_kept], texts.classes[is_kept], none_vectors):
            _fill(distances, fold_model, rows, wanted, fold)
            _fill(none_distances, fold_model, none_rows, every_none_row, fold)
    return CrossFitted(model, distances, none_distances)


def _fill(
    distances: NDArray[np.float64], model: DistanceModel, rows: EmbeddedRows, wanted: Indices, fold: int
) -> None:
    """Write the distances of the wanted rows' texts that are in this fold."""
    sides, places = np.nonzero(rows.text_folds[:, wanted] == fold)
    for start in range(0, len(places), _ROWS_AT_ONCE):
        chunk = slice(start, start + _ROWS_AT_ONCE)
        vectors = rows.vectors[sides[chunk], wanted[places[chunk]]]
        distances[sides[chunk], places[chunk]] = model.distances(vectors)
