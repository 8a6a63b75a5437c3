"""Grouping texts that match, without letting a chain of near matches join unrelated texts."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from embedpipe.matching.corpus import MISSING, Indices


def group_centres(
    text_count: int,
    lefts: Indices,
    rights: Indices,
    do_match: Callable[[Indices, Indices], NDArray[np.bool_]],
) -> Indices:
    """Return the centre of each text's group. `lefts` and `rights` are the links: pairs known to match.

    The text with the most links becomes a centre first. Its group grows along the links, but only by texts
    that match the centre itself, so any two texts of a group are at most two matches apart.
    """
    links = csr_array((np.ones(len(lefts), np.bool_), (lefts, rights)), shape=(text_count, text_count))
    links = links + links.T
    degrees = np.diff(links.indptr)
    centre_of = np.full(text_count, MISSING)
    last_compared_with = np.full(text_count, MISSING)  # so that no text is scored twice against one centre

    def ungrouped_neighbours(members: Indices) -> Indices:
        linked = [links.indices[links.indptr[member] : links.indptr[member + 1]] for member in members]
        neighbours = np.unique(np.concatenate(linked))
        return neighbours[centre_of[neighbours] == MISSING].astype(np.int64)

    for centre in np.argsort(-degrees, kind="stable")[: np.count_nonzero(degrees)]:
        if centre_of[centre] != MISSING:
            continue
        centre_of[centre] = centre
        new_members = ungrouped_neighbours(np.array([centre]))
        while len(new_members):
            centre_of[new_members] = centre
            candidates = ungrouped_neighbours(new_members)
            candidates = candidates[last_compared_with[candidates] != centre]
            last_compared_with[candidates] = centre
            new_members = candidates[do_match(np.full(len(candidates), centre), candidates)]
    return np.where(centre_of == MISSING, np.arange(text_count), centre_of)
