"""The table of pairs that `match` returns."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.matching.candidates import Candidates
from embedpipe.matching.corpus import Corpus, Indices
from embedpipe.matching.decisions import LABEL
from embedpipe.matching.linkage import Linkage
from embedpipe.matching.threshold import SCORE_DECIMALS
from embedpipe.tables.table import ROWS_PER_CHUNK


@dataclass(frozen=True)
class Pairs:
    left: Corpus
    right: Corpus
    rows: Candidates
    ranks: NDArray[np.int64]  # from 1, among the pairs of one left row
    linkage: Linkage | None  # if there are fields, whose comparisons it explains
    groups: NDArray[np.int64] | None = None  # of each row of the left table, and then of the right
    is_sample: bool = False

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def group_count(self) -> int | None:
        """The number of groups of more than one row."""
        return None if self.groups is None else int(np.count_nonzero(np.bincount(self.groups)[1:] > 1))

    def chunks(self) -> Iterator[pa.Table]:
        """Yield the table in chunks. With no pairs there is one empty chunk, which gives the schema."""
        for start in range(0, max(len(self), 1), ROWS_PER_CHUNK):
            yield self._table(slice(start, start + ROWS_PER_CHUNK))

    def _table(self, selection: slice) -> pa.Table:
        rows = self.rows.take(selection)
        lefts, rights = self.left.record_of_row[rows.lefts], self.right.record_of_row[rows.rights]
        columns = {
            "left_id": self.left.ids.take(rows.lefts),
            "right_id": self.right.ids.take(rows.rights),
            "rank": self.ranks[selection],
            "score": rows.scores,
            "left_text": pa.array(self.left.texts_of(lefts), pa.string()),
            "right_text": pa.array(self.right.texts_of(rights), pa.string()),
        }
        columns |= dict(self._field_columns(lefts, rights))
        if self.groups is not None:
            left_groups = self.groups[rows.lefts]
            right_groups = self.groups[len(self.groups) - len(self.right.ids) + rows.rights]
            columns["group"] = pa.array(left_groups, mask=(left_groups != right_groups) | (left_groups == 0))
        if self.is_sample:
            columns[LABEL] = pa.nulls(len(rows), pa.string())
        return pa.table(columns)

    def _field_columns(self, lefts: Indices, rights: Indices) -> Iterator[tuple[str, pa.Array]]:
        """The values come first, so that a person who labels the pair can read them beside the texts."""
        if not self.linkage:
            return
        for field in self.linkage.fields:
            yield f"left_{field.name}", pa.array(self.left.cells_of(field.columns.left, lefts), pa.string())
            yield (
                f"right_{field.name}",
                pa.array(self.right.cells_of(field.columns.right, rights), pa.string()),
            )
        yield "text_similarity", _rounded(self.linkage.texts.similarities(lefts, rights), SCORE_DECIMALS)
        for index, field in enumerate(self.linkage.fields):
            similarities, weights = self.linkage.explain(index, lefts, rights)
            yield f"{field.name}_similarity", _rounded(similarities, 4)
            yield f"{field.name}_weight", _rounded(weights, 2)


def _rounded(values: NDArray[np.floating], decimals: int) -> pa.Array:
    return pa.array(values.astype(np.float64).round(decimals) + 0.0, mask=np.isnan(values))
