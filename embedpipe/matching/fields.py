"""A field's values in both tables, and how common each is."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import counted
from embedpipe.features.field_similarity import FieldSimilarity, Similarities
from embedpipe.matching.corpus import Corpus, Indices
from embedpipe.reporting import Reporter
from embedpipe.tables.extras import FieldSide, check_readable, field_columns
from embedpipe.tables.fields import FieldKind, NamedField
from embedpipe.tables.table import Conventions

GAP = 0  # the index of the value of a record that has none

# A value is a default, such as none@none.com, if it is this many times as common as the value of this rank.
_DEFAULT_FACTOR = 10
_DEFAULT_RANK = 10
_MAX_IDENTIFIED = 2.5  # records, on average


@dataclass(frozen=True)
class Field:
    name: str
    columns: NamedField
    kind: FieldKind
    left_values: Indices  # the index of each record's value
    right_values: Indices
    shares: NDArray[np.float32]  # of the records with a value, the share that has each one
    similarity: FieldSimilarity

    @classmethod
    def read(
        cls,
        name: str,
        columns: NamedField,
        stated_kind: FieldKind | None,
        corpora: tuple[Corpus, Corpus],
        conventions: Conventions,
        reporter: Reporter,
    ) -> Self:
        left, right = (
            FieldSide(corpus.table, column, corpus.cells[column])
            for corpus, column in zip(corpora, columns, strict=True)
        )
        readers = field_columns(left, right, stated_kind, conventions, reporter)
        kind = readers[0].compared_as
        assert kind
        sides = [left] if corpora[0] is corpora[1] else [left, right]

        index_of = {"": GAP}
        values = []
        for side, reader in zip(sides, readers, strict=False):
            check_readable([reader], [side.cells], side.table.name, reporter)
            indices = [index_of.setdefault(value, len(index_of)) for value in reader.field_values(side.cells)]
            values.append(np.array(indices, np.int64))
        counts = np.bincount(np.concatenate(values), minlength=len(index_of))
        counts[GAP] = 0

        for default in _default_values(kind, list(index_of), counts):
            for side, side_values in zip(sides, values, strict=True):
                if len(records := np.flatnonzero(side_values == default)):
                    reporter.note(
                        f"{side.table.place(side.name)}: {counted(len(records), 'record')} with "
                        f"{side.cells[records[0]][:40]!r}, which looks like a placeholder, count as empty"
                    )
                    side_values[records] = GAP
            counts[default] = 0
        if np.count_nonzero(counts) == 1:  # a constant tells nothing
            for side_values in values:
                side_values[:] = GAP
        shares = (counts / max(counts.sum(), 1)).astype(np.float32)
        return cls(name, columns, kind, values[0], values[-1], shares, FieldSimilarity(kind, list(index_of)))

    @cached_property
    def chance_of_equal(self) -> float:
        """The probability that two records drawn at random have the same value."""
        return float(self.shares @ self.shares)

    @property
    def is_exact(self) -> bool:
        """Whether the values of a match are normally equal. Two shops' prices or descriptions are not."""
        return self.kind in ("code", "date")

    @property
    def is_identifying(self) -> bool:
        """Whether a value belongs to very few records, as a phone number does."""
        return self.chance_of_equal * len(self.left_values) <= _MAX_IDENTIFIED

    def compare(self, lefts: Indices, rights: Indices) -> Similarities:
        """Return the similarity of each pair of records, or NaN if either has a gap."""
        return self.similarity(self.left_values[lefts], self.right_values[rights])

    def commoner_shares(self, lefts: Indices, rights: Indices) -> NDArray[np.float32]:
        """Return the share of the commoner of each pair's two values."""
        return np.maximum(self.shares[self.left_values[lefts]], self.shares[self.right_values[rights]])


def _default_values(kind: FieldKind, values: Sequence[str], counts: NDArray[np.int64]) -> list[int]:
    """Return the values that stand out among rare ones. A name, or any amount but 0, may be that common."""
    if kind == "name" or np.count_nonzero(counts) < 2 * _DEFAULT_RANK:
        return []
    usual = np.partition(counts, -_DEFAULT_RANK)[-_DEFAULT_RANK]
    common = np.flatnonzero(counts >= _DEFAULT_FACTOR * usual).tolist()
    return [index for index in common if kind != "number" or not float(values[index])]
