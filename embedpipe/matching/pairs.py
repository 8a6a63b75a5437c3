"""The pairs of rows that `match` returns."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.compiled import kernel
from embedpipe.matching.corpus import MISSING, Corpus, Indices
from embedpipe.matching.exact import SearchResult
from embedpipe.tables.table import ROWS_PER_CHUNK

LABEL = "label"  # the empty column of a sample, for the user to fill in
_SCORE_BINS = 10  # a sample draws equally from each


@dataclass(frozen=True)
class Pairs:
    """Each array has one entry for each pair."""

    left: Corpus
    right: Corpus
    left_rows: Indices
    right_rows: Indices
    ranks: NDArray[np.int64]  # from 1, among the pairs of one left row
    scores: NDArray[np.float64]
    groups: NDArray[np.int64] | None = None  # from 1; 0 for a pair whose rows are in different groups
    is_sample: bool = False

    @classmethod
    def of_rows(cls, left: Corpus, right: Corpus, nearest: SearchResult, top_k: int) -> Self:
        """Pair each left row with its `top_k` nearest rows. A text stands for all the rows that have it."""
        by_row = SearchResult.empty(len(left.text_of_row), min(top_k, len(right.text_of_row)))
        scores = by_row.scores.astype(np.float64)
        _expand_to_rows(
            left.text_of_row, *right.rows_by_text, left is right,
            nearest.indices, nearest.scores, by_row.indices, scores,
        )  # fmt: skip
        found = np.nonzero(by_row.indices != MISSING)
        left_rows, columns = found
        return cls(left, right, left_rows, by_row.indices[found], columns + 1, scores[found])

    @classmethod
    def of_texts(cls, left: Corpus, right: Corpus, nearest: SearchResult, top_k: int) -> Self:
        """Pair each left text with its `top_k` nearest other texts. A text's first row stands for it."""
        is_other = nearest.indices != MISSING
        if left is right:
            is_other &= nearest.indices != np.arange(len(left.texts))[:, None]
        ranks = is_other.cumsum(axis=1)
        kept = np.nonzero(is_other & (ranks <= top_k))
        left_rows = left.first_rows[kept[0]]
        right_rows = right.first_rows[nearest.indices[kept]]
        return cls(left, right, left_rows, right_rows, ranks[kept], nearest.scores[kept].astype(np.float64))

    def __len__(self) -> int:
        return len(self.left_rows)

    @property
    def text_indices(self) -> tuple[Indices, Indices]:
        """The index of each pair's left text and of its right text."""
        return self.left.text_of_row[self.left_rows], self.right.text_of_row[self.right_rows]

    def take(self, selection: slice | Indices | NDArray[np.bool_]) -> Self:
        return replace(
            self,
            left_rows=self.left_rows[selection],
            right_rows=self.right_rows[selection],
            ranks=self.ranks[selection],
            scores=self.scores[selection],
            groups=None if self.groups is None else self.groups[selection],
        )

    def at_least(self, threshold: float) -> Self:
        return self.take(self.scores >= threshold)

    def grouped(self, centre_of_text: Indices) -> Self:
        """Add each pair's group. Groups are numbered in the order in which they first appear."""
        left_centres, right_centres = (centre_of_text[texts] for texts in self.text_indices)
        in_group = left_centres == right_centres
        _, first_pairs, group_of_pair = np.unique(
            left_centres[in_group], return_index=True, return_inverse=True
        )
        groups = np.zeros(len(self), np.int64)
        groups[in_group] = np.argsort(np.argsort(first_pairs))[group_of_pair] + 1
        return replace(self, groups=groups)

    def sampled(self, size: int, seed: int) -> Self:
        """Draw a shuffled sample that is spread evenly over the range of scores."""
        rng = np.random.default_rng(seed)
        pairs = rng.permutation(self._distinct_pairs()).astype(int)
        scores = self.scores[pairs]
        bins = np.digitize(scores, np.histogram_bin_edges(scores, _SCORE_BINS)[1:-1])
        # Sorting by the position within a bin takes one pair from each bin in turn.
        position_in_bin = np.empty(len(pairs), np.int64)
        for score_bin in range(_SCORE_BINS):
            in_bin = bins == score_bin
            position_in_bin[in_bin] = np.arange(np.count_nonzero(in_bin))
        chosen = pairs[np.argsort(position_in_bin, kind="stable")[:size]]
        return replace(self.take(rng.permutation(chosen)), is_sample=True)

    def _distinct_pairs(self) -> list[int]:
        """Return the index of the first pair of any two texts, leaving out pairs of equal texts."""
        lefts, rights = self.text_indices
        if self.left is self.right:  # (a, b) and (b, a) are one pair
            lefts, rights = np.minimum(lefts, rights), np.maximum(lefts, rights)
        _, firsts = np.unique(lefts * len(self.right.texts) + rights, return_index=True)
        return [
            pair for pair in firsts.tolist() if self.left.texts[lefts[pair]] != self.right.texts[rights[pair]]
        ]

    def table(self) -> pa.Table:
        columns = {
            "left_id": self.left.ids.take(self.left_rows),
            "right_id": self.right.ids.take(self.right_rows),
            "rank": self.ranks,
            "score": self.scores,
            "left_text": self.left.texts_of(self.left_rows),
            "right_text": self.right.texts_of(self.right_rows),
        }
        if self.groups is not None:
            columns["group"] = pa.array(self.groups, mask=self.groups == 0)
        if self.is_sample:
            columns[LABEL] = pa.nulls(len(self), pa.string())
        return pa.table(columns)

    def chunks(self) -> Iterator[pa.Table]:
        """Yield the table in chunks. With no pairs there is one empty chunk, which gives the schema."""
        for start in range(0, max(len(self), 1), ROWS_PER_CHUNK):
            yield self.take(slice(start, start + ROWS_PER_CHUNK)).table()


@kernel
def _expand_to_rows(
    text_of_row: Any, right_rows: Any, right_starts: Any, is_self_search: bool,
    nearest_texts: Any, text_scores: Any, nearest_rows: Any, row_scores: Any,
) -> None:  # fmt: skip
    """Fill in each left row's `nearest_rows` and `row_scores` from the nearest texts of its text."""
    for row, text in enumerate(text_of_row):
        if text == MISSING:
            continue
        rank = 0
        for column in np.flatnonzero(nearest_texts[text] != MISSING):
            right_text = nearest_texts[text, column]
            for right_row in right_rows[right_starts[right_text] : right_starts[right_text + 1]]:
                if rank == nearest_rows.shape[1]:
                    break
                if not (is_self_search and right_row == row):
                    nearest_rows[row, rank] = right_row
                    row_scores[row, rank] = text_scores[text, column]
                    rank += 1
