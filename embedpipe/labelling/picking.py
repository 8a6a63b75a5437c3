"""Choosing the informative texts of a batch."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from embedpipe.labelling.learner import Indices
from embedpipe.vectors import Vectors

_SHORTLIST_FACTOR = 20  # candidates for each pick
_RARE_SHORTLIST_FACTOR = 10
_MIN_SHORTLIST = 500
_MAX_SHORTLIST_SHARE = 0.25  # of a small pool, so that uncertainty still counts
_PICKS_AT_ONCE = 100  # the work grows with the cube of this
_RARE_SHARE = 0.15  # of a batch, at most, goes to rare and empty classes
_RARE_RATIO = 0.25  # a class is rare below this share of an average class's labels
_ENOUGH_LABELS = 20  # a class with so many is never rare
_UNEXPLORED_SHARE = 0.2  # of a batch goes to finding classes that nobody has named
_MIN_SPREAD_SAMPLE = 2000


@dataclass(frozen=True)
class Opinion:
    """What the model makes of the candidates."""

    logits: Vectors  # (candidates, classes)
    class_rows: Indices  # the number of labels of each class
    knows_all_classes: bool


def pick_informative(
    vectors: Vectors, candidates: Indices, taken: Vectors, opinion: Opinion | None, count: int
) -> Indices:
    """Return the positions of `count` of the `candidates`, which are rows of `vectors` in random order.

    `taken` are the texts that have been picked before. Without an opinion, the picks are typical texts.
    """
    picker = _Picker(vectors, candidates, taken)
    if not opinion:
        picker.add_typical(count)
        return np.array(picker.picks, np.int64)

    second, first = np.partition(opinion.logits, -2, axis=1)[:, -2:].T
    for index, picks in _rare_classes(opinion.class_rows, round(_RARE_SHARE * count)):
        own = opinion.logits[:, index]
        lead = own - np.where(own == first, second, first)
        picker.add(np.argsort(-lead), picks, _RARE_SHORTLIST_FACTOR * picks)
    if not opinion.knows_all_classes:
        picker.add_typical(round(_UNEXPLORED_SHARE * count))
    rest = count - len(picker.picks)
    shortlist = min(
        max(_SHORTLIST_FACTOR * rest, _MIN_SHORTLIST), int(_MAX_SHORTLIST_SHARE * len(candidates))
    )
    picker.add(np.argsort(first - second, kind="stable"), rest, max(shortlist, 2 * rest))
    return np.array(picker.picks, np.int64)


def _rare_classes(class_rows: Indices, picks: int) -> list[tuple[int, int]]:
    """Share up to `picks` among the rare classes, the rarest first. Return each with its number of picks."""
    enough = np.clip(_RARE_RATIO * class_rows.mean(), 1, _ENOUGH_LABELS)
    # The order of equal classes changes with every round, or one that has no texts would hold up the rest.
    order = np.random.default_rng(class_rows.sum()).permutation(len(class_rows))
    rows = class_rows[order]
    for _ in range(picks):
        if rows.min() < enough:
            rows[rows.argmin()] += 1
    return [
        (int(index), int(added))
        for index, added in zip(order, rows - class_rows[order], strict=True)
        if added
    ]


class _Picker:
    """Picks texts that are typical of a shortlist, and unlike all that were picked before.

    The most uncertain texts crowd together, and many are oddities. So each pick is the text that brings the
    whole shortlist nearest to a picked text, which is the greedy solution of facility location.
    """

    def __init__(self, vectors: Vectors, candidates: Indices, taken: Vectors) -> None:
        self._vectors = vectors
        self._candidates = candidates
        self._taken = taken
        self.picks: list[int] = []

    def add_typical(self, count: int) -> None:
        self.add(np.arange(len(self._candidates)), count, max(_SHORTLIST_FACTOR * count, _MIN_SPREAD_SAMPLE))

    def add(self, ranking: NDArray[np.integer], count: int, shortlist_size: int) -> None:
        """Pick `count` from the start of `ranking`."""
        shortlist = ranking[~np.isin(ranking, self.picks)][:shortlist_size]
        count = min(count, len(shortlist))
        parts = -(-count // _PICKS_AT_ONCE)
        for part in range(parts):
            self._add_from(shortlist[part::parts], len(range(part, count, parts)))

    def _add_from(self, shortlist: NDArray[np.integer], count: int) -> None:
        vectors = self._vectors[self._candidates[shortlist]]
        taken = np.vstack([self._taken, self._vectors[self._candidates[self.picks]]])
        similarities = vectors @ vectors.T
        nearest = (vectors @ taken.T).max(axis=1, initial=0)
        gains = np.maximum(similarities - nearest, 0).sum(axis=1)
        for _ in range(count):
            best = gains.argmax()
            self.picks.append(int(shortlist[best]))
            gains[best] = -np.inf
            # Only the texts that the pick has come nearer to change the others' gains.
            moved = np.flatnonzero(similarities[best] > nearest)
            before, after = nearest[moved, None], similarities[best, moved, None]
            gains -= (np.clip(similarities[moved], before, after) - before).sum(axis=0)
            nearest[moved] = after[:, 0]
