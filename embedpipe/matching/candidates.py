"""The pairs of records that are worth scoring: those with similar texts, or with a rare value in common."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.compiled import kernel
from embedpipe.matching.corpus import MISSING, Corpus, Indices, Partition
from embedpipe.matching.exact import SearchResult
from embedpipe.matching.fields import GAP, Field

Selection = slice | Indices | NDArray[np.bool_]

_MAX_SHARING = 10  # records of either table; a value that more have proposes no candidates


@dataclass(frozen=True)
class Candidates:
    """Pairs of records, of texts or of rows. Each array has one entry for each pair."""

    lefts: Indices
    rights: Indices
    scores: NDArray[np.float64]
    log_odds: NDArray[np.float64] | None = None  # of a match, if they were estimated

    def __len__(self) -> int:
        return len(self.lefts)

    @property
    def keys(self) -> Indices:
        return pair_keys(self.lefts, self.rights)

    @property
    def ranks(self) -> NDArray[np.int64]:
        """Each pair's position among those of its left side, from 1. They must be sorted by that side."""
        return np.arange(len(self)) - np.searchsorted(self.lefts, self.lefts) + 1

    def take(self, selection: Selection) -> Self:
        log_odds = None if self.log_odds is None else self.log_odds[selection]
        return type(self)(self.lefts[selection], self.rights[selection], self.scores[selection], log_odds)

    def between(self, lefts: Indices, rights: Indices) -> Self:
        """Return the same scores for other pairs, such as the rows that stand for these records."""
        return type(self)(lefts, rights, self.scores, self.log_odds)

    def joined(self, other: Self) -> Self:
        if not len(other):
            return self
        log_odds = None
        if self.log_odds is not None and other.log_odds is not None:
            log_odds = np.concatenate([self.log_odds, other.log_odds])
        return type(self)(
            np.concatenate([self.lefts, other.lefts]),
            np.concatenate([self.rights, other.rights]),
            np.concatenate([self.scores, other.scores]),
            log_odds,
        )

    def best_first(self) -> Self:
        """Sort by the left side, and then by falling score. Log odds order the scores that round to 1."""
        tie_breaks = [] if self.log_odds is None else [-self.log_odds]
        return self.take(np.lexsort([*tie_breaks, -self.scores, self.lefts]))

    def of_members(self, left: Partition, right: Partition, limits: int | NDArray[np.int64]) -> Self:
        """Pair each member of a left part with the members of its best right parts, up to its limit.

        The pairs must be sorted best first. Within one table, no member is paired with itself.
        """
        starts = np.searchsorted(self.lefts, np.arange(left.count + 1))
        member_limits = np.full(len(left.part_of), np.minimum(limits, len(right.part_of)))
        lefts, rights, sources = (np.empty(member_limits.sum(), np.int64) for _ in range(3))
        count = _expand(
            starts, self.rights, left.part_of, member_limits, right.members, right.starts, left is right,
            lefts, rights, sources,
        )  # fmt: skip
        return self.take(sources[:count]).between(lefts[:count], rights[:count])


def pair_keys(lefts: Indices, rights: Indices) -> Indices:
    """Return one number for each pair, which sorts as the pairs do."""
    return lefts << 32 | rights


def unordered_keys(lefts: Indices, rights: Indices) -> Indices:
    """Within one table, (a, b) and (b, a) are one pair."""
    return pair_keys(np.minimum(lefts, rights), np.maximum(lefts, rights))


def split_keys(keys: Indices) -> tuple[Indices, Indices]:
    return keys >> 32, keys & 0xFFFFFFFF


def with_similar_texts(left: Corpus, right: Corpus, nearest: SearchResult, count: int) -> Candidates:
    """Return each left record's `count` nearest right records, best first, from the texts' nearest."""
    texts, columns = np.nonzero(nearest.indices != MISSING)
    pairs = Candidates(texts, nearest.indices[texts, columns], nearest.scores[texts, columns].astype(float))
    if left is right:  # the search leaves out a text itself, which other records may share
        shared = np.flatnonzero(left.records.sizes > 1)
        if len(shared):
            pairs = Candidates(shared, shared, np.ones(len(shared))).joined(pairs).best_first()
    return pairs.of_members(left.records, right.records, count)


def with_shared_values(left: Corpus, right: Corpus, fields: Sequence[Field]) -> Iterator[Indices]:
    """Yield the keys of pairs of records that share a value, or a text and a value, which few others have."""
    if not fields:
        return
    index_of_text = {text: index for index, text in enumerate(left.texts)}
    as_left_text = np.array([*(index_of_text.get(text, MISSING) for text in right.texts), MISSING])
    texts = left.text_of_record, as_left_text[right.text_of_record]
    for field in fields:
        values = field.left_values, field.right_values
        yield _sharing(*(np.where(side == GAP, MISSING, side) for side in values))
        # The nearest records are an arbitrary few of those with a very common name.
        yield _sharing(
            *(
                np.where((side == GAP) | (side_texts == MISSING), MISSING, pair_keys(side_texts, side))
                for side, side_texts in zip(values, texts, strict=True)
            )
        )


def _sharing(left_values: Indices, right_values: Indices) -> Indices:
    """Return the keys of the pairs whose value is equal and rare."""
    distinct, indices = np.unique(np.concatenate([left_values, right_values]), return_inverse=True)
    left = Partition(indices[: len(left_values)], len(distinct))
    right = Partition(indices[len(left_values) :], len(distinct))
    rare = np.flatnonzero((np.maximum(left.sizes, right.sizes) <= _MAX_SHARING) & (distinct != MISSING))
    limits = np.where(np.isin(left.part_of, rare), right.sizes[left.part_of], 0)
    return Candidates(rare, rare, np.ones(len(rare))).of_members(left, right, limits).keys


@kernel
def _expand(
    starts: Any, right_parts: Any, part_of_left: Any, limits: Any, right_members: Any, right_starts: Any,
    is_one_table: bool, lefts: Any, rights: Any, sources: Any,
) -> int:  # fmt: skip
    """Fill in the pairs of members, and the pair of parts that each comes from. Return their number."""
    count = 0
    for member, part in enumerate(part_of_left):
        if part == MISSING:
            continue
        end = count + limits[member]
        for pair in range(starts[part], starts[part + 1]):
            right_part = right_parts[pair]
            for other in right_members[right_starts[right_part] : right_starts[right_part + 1]]:
                if count == end:
                    break
                if not (is_one_table and other == member):
                    lefts[count] = member
                    rights[count] = other
                    sources[count] = pair
                    count += 1
    return count
