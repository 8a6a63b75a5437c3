"""The pairs of rows that `match` writes."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.compiled import kernel
from embedpipe.matching.catalogue import NONE, Catalogue
from embedpipe.matching.exact import Nearest, Places
from embedpipe.tables.table import ROWS_PER_CHUNK

LABEL = "label"
_BANDS = 10  # of scores, from each of which a sample draws alike


@dataclass(frozen=True)
class Pairs:
    left: Catalogue
    right: Catalogue
    lefts: Places  # of rows
    rights: Places
    ranks: Places
    scores: NDArray[np.float64]
    groups: Places | None = None  # from 1; 0 for a pair whose rows are in different groups
    is_sample: bool = False

    @classmethod
    def of_rows(cls, left: Catalogue, right: Catalogue, nearest: Nearest, top_k: int) -> "Pairs":
        """From the nearest texts, each of which stands for all the rows that have it."""
        found = Nearest.none(len(left.text_of_row), min(top_k, len(right.text_of_row)))
        scores = found.scores.astype(np.float64)
        _spread(
            left.text_of_row,
            *right.rows_by_text,
            left is right,
            nearest.places,
            nearest.scores,
            found.places,
            scores,
        )
        lefts, ranks = np.nonzero(found.places != NONE)
        return cls(left, right, lefts, found.places[lefts, ranks], ranks + 1, scores[lefts, ranks])

    @classmethod
    def of_texts(cls, left: Catalogue, right: Catalogue, nearest: Nearest, top_k: int) -> "Pairs":
        """Each text's first row, with those of its nearest other texts."""
        is_other = nearest.places != NONE
        if left is right:
            is_other &= nearest.places != np.arange(len(left.texts))[:, None]
        ranks = is_other.cumsum(axis=1)
        kept = np.nonzero(is_other & (ranks <= top_k))
        lefts, rights = left.first_rows[kept[0]], right.first_rows[nearest.places[kept]]
        return cls(left, right, lefts, rights, ranks[kept], nearest.scores[kept].astype(np.float64))

    def __len__(self) -> int:
        return len(self.lefts)

    @property
    def texts(self) -> tuple[Places, Places]:
        return self.left.text_of_row[self.lefts], self.right.text_of_row[self.rights]

    def take(self, rows: Any) -> "Pairs":
        return replace(
            self, **{name: each[rows] for name, each in vars(self).items() if isinstance(each, np.ndarray)}
        )

    def grouped(self, centre_of_text: Places) -> "Pairs":
        """The groups are numbered as they first appear."""
        lefts, rights = (centre_of_text[side] for side in self.texts)
        _, firsts, group_of_pair = np.unique(lefts[lefts == rights], return_index=True, return_inverse=True)
        groups = np.zeros(len(self), np.int64)
        groups[lefts == rights] = np.argsort(np.argsort(firsts))[group_of_pair] + 1
        return replace(self, groups=groups)

    def sampled(self, size: int, seed: int) -> "Pairs":
        """Spread over the scores, and shuffled. Two texts meet once, and never a text and its copy."""
        random, (lefts, rights) = np.random.default_rng(seed), self.texts
        if self.left is self.right:
            lefts, rights = np.minimum(lefts, rights), np.maximum(lefts, rights)
        rows = np.unique(lefts * len(self.right.texts) + rights, return_index=True)[1]
        rows = random.permutation(
            [row for row in rows.tolist() if self._differ(lefts[row], rights[row])]
        ).astype(int)
        bands = np.digitize(self.scores[rows], np.histogram_bin_edges(self.scores[rows], _BANDS)[1:-1])
        turns = np.empty(len(rows), np.int64)
        for band in range(_BANDS):
            turns[bands == band] = np.arange(np.count_nonzero(bands == band))
        return replace(
            self.take(random.permutation(rows[np.argsort(turns, kind="stable")[:size]])), is_sample=True
        )

    def _differ(self, left_text: int, right_text: int) -> bool:
        return self.left.texts[left_text] != self.right.texts[right_text]

    def table(self) -> pa.Table:
        columns = {
            "left_id": self.left.ids.take(self.lefts),
            "right_id": self.right.ids.take(self.rights),
            "rank": self.ranks,
            "score": self.scores,
            "left_text": self.left.texts_of(self.lefts),
            "right_text": self.right.texts_of(self.rights),
        }
        if self.groups is not None:
            columns["group"] = pa.array(self.groups, mask=self.groups == 0)
        return pa.table(columns | ({LABEL: pa.nulls(len(self), pa.string())} if self.is_sample else {}))

    def chunks(self) -> Iterator[pa.Table]:
        """At least one, for its schema."""
        for start in range(0, len(self) or 1, ROWS_PER_CHUNK):
            yield self.take(slice(start, start + ROWS_PER_CHUNK)).table()


@kernel
def _spread(
    text_of_row: Any,
    rows: Any,
    starts: Any,
    is_own: bool,
    texts: Any,
    text_scores: Any,
    places: Any,
    scores: Any,
) -> None:
    for row, text in enumerate(text_of_row):
        if text == NONE:
            continue
        rank = 0
        for column in np.flatnonzero(texts[text] != NONE):
            other = texts[text, column]
            for other_row in rows[starts[other] : starts[other + 1]]:
                if rank == places.shape[1]:
                    break
                if not (is_own and other_row == row):
                    places[row, rank], scores[row, rank], rank = (
                        other_row,
                        text_scores[text, column],
                        rank + 1,
                    )
