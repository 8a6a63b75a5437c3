"""From the cells of extra columns to feature blocks. Training and scoring share this."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save
from scipy.sparse import hstack

from embedpipe.features import blocks
from embedpipe.features.categories import Matrix, TargetEncoder, one_hot, repeated_categories
from embedpipe.features.field_similarity import comparison_features
from embedpipe.features.ngrams import Vocabulary
from embedpipe.tables.extras import ExtraCells, ExtraColumn, field_positions

_MAX_NGRAMS = 20_000  # for each column
_MAX_CATEGORIES = 1_000_000  # for each column
_MAX_WEIGHTS = 5_000_000  # for each column; a linear head has one for each sparse feature and class


@dataclass(frozen=True)
class ExtraFeatures:
    """What a task has learnt of its texts and its many-valued categories, by the column's position."""

    encoders: Mapping[int, TargetEncoder] = field(default_factory=dict)
    vocabularies: Mapping[int, Vocabulary] = field(default_factory=dict)

    @classmethod
    def fit(cls, extras: ExtraCells, labels: Matrix, outputs: int) -> Self:
        """`labels` are the training rows' labels in a few columns, and `outputs` is the width of a head."""
        encoders = {}
        vocabularies = {}
        for position, (column, cells) in enumerate(extras):
            if column.has_many_values:
                hashes = column.hashes(cells)
                categories = repeated_categories(hashes, min(_MAX_CATEGORIES, _MAX_WEIGHTS // outputs))
                encoders[position] = TargetEncoder.fit(categories, hashes, labels)
            if column.has_words:
                limit = min(_MAX_NGRAMS, _MAX_WEIGHTS // outputs)
                vocabularies[position] = Vocabulary.fit("words", sorted(set(cells) - {""}), limit)
        return cls(encoders, vocabularies)

    def __bool__(self) -> bool:
        return bool(self.encoders or self.vocabularies)

    def blocks(self, extras: ExtraCells) -> dict[str, Any]:
        """Return the blocks of these rows by name, apart from the vectors. No block has a width of 0."""
        parts: dict[str, list[Any]] = {}
        for position in range(len(extras.columns)):
            for name, matrix in self._column_blocks(position, extras):
                parts.setdefault(name, []).append(matrix)
        return {
            name: hstack(matrices, format="csr") if name in blocks.SPARSE else np.hstack(matrices)
            for name, matrices in parts.items()
        }

    def spans(self, columns: Sequence[ExtraColumn]) -> list[dict[str, slice]]:
        """Return where each column lies in the blocks that `blocks` gives."""
        ends: dict[str, int] = {}
        spans: list[dict[str, slice]] = []
        no_rows = ExtraCells(columns, [[] for _ in columns])
        for position in range(len(columns)):
            spans.append({})
            for name, matrix in self._column_blocks(position, no_rows):
                start = ends.get(name, 0)
                ends[name] = start + matrix.shape[1]
                spans[-1][name] = slice(start, ends[name])
        return spans

    def cross_fitted(
        self, extras: ExtraCells, labels: Matrix, inner_folds: NDArray[np.int64], folds: NDArray[np.int64]
    ) -> dict[str, Matrix]:
        """Return the target encoding of the training rows: for the final heads, and for each fold's heads."""
        if not self.encoders:
            return {}
        hashes = {index: extras.columns[index].hashes(extras.cells[index]) for index in self.encoders}

        def encoded(is_held_out: NDArray[np.bool_]) -> Matrix:
            parts = [
                TargetEncoder.cross_fit(encoder.categories, hashes[index], labels, inner_folds, is_held_out)
                for index, encoder in self.encoders.items()
            ]
            return np.hstack(parts)

        by_name = {blocks.TARGET_ENCODING: encoded(np.zeros(len(folds), np.bool_))}
        for fold in range(folds.max() + 1):
            by_name[blocks.target_encoding_in(fold)] = encoded(folds == fold)
        return by_name

    def _column_blocks(self, position: int, extras: ExtraCells) -> Iterator[tuple[str, Any]]:
        column, cells = extras.columns[position], extras.cells[position]
        if column.compared_as:
            if position in field_positions(extras.columns):
                rights = extras.columns[position + 1].field_values(extras.cells[position + 1])
                yield (
                    blocks.EXTRAS,
                    comparison_features(column.compared_as, column.field_values(cells), rights),
                )
            return
        if column.kind != "text":
            yield blocks.EXTRAS, column.features(cells)
        if encoder := self.encoders.get(position):
            hashes = column.hashes(cells)
            yield blocks.CATEGORIES, one_hot(encoder.categories, hashes)
            yield blocks.TARGET_ENCODING, encoder.encode(hashes)
        vocabulary = self.vocabularies.get(position)
        if vocabulary and len(vocabulary.buckets):
            yield blocks.EXTRA_WORDS, vocabulary.select_columns(vocabulary.tfidf(cells))

    def save(self, path: Path) -> None:
        arrays: dict[str, NDArray[Any]] = {}
        for position, encoder in self.encoders.items():
            arrays[f"{position}.categories"] = encoder.categories
            arrays[f"{position}.encodings"] = np.ascontiguousarray(encoder.encodings)
        for position, vocabulary in self.vocabularies.items():
            arrays[f"{position}.buckets"] = vocabulary.buckets
            arrays[f"{position}.idf"] = vocabulary.idf
        path.write_bytes(save(arrays))

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_file(path)
        positions = sorted({int(name.partition(".")[0]) for name in arrays})
        encoders = {
            position: TargetEncoder(arrays[f"{position}.categories"], arrays[f"{position}.encodings"])
            for position in positions
            if f"{position}.categories" in arrays
        }
        vocabularies = {
            position: Vocabulary("words", arrays[f"{position}.buckets"], arrays[f"{position}.idf"])
            for position in positions
            if f"{position}.buckets" in arrays
        }
        return cls(encoders, vocabularies)


@dataclass(frozen=True)
class ExtraTexts:
    """The cells of the extra columns of text. An empty cell is not encoded, and gets a vector of zeros."""

    columns: Sequence[Sequence[str]]

    @property
    def filled(self) -> list[str]:
        return [text for text in chain(*self.columns) if text]

    def by_row(self, values: NDArray[Any]) -> NDArray[Any]:
        """Given a vector or a flag for each of `filled`, return each row's values side by side."""
        is_filled = np.array([list(map(bool, column)) for column in self.columns], np.bool_)
        spread = np.zeros(is_filled.shape + values.shape[1:], values.dtype)
        spread[is_filled] = values
        return np.column_stack(list(spread))
