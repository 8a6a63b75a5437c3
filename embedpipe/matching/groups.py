"""Groups of texts that match, with no chain of links joining unlike ones."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from embedpipe.matching.catalogue import NONE
from embedpipe.matching.exact import Places


def centres(
    texts: int, lefts: Places, rights: Places, do_match: Callable[[Places, Places], NDArray[Any]]
) -> Places:
    """The centre of each text's group, from the pairs that match.

    The text with the most links becomes a centre first. Its group grows along the links, but only by texts
    that match the centre itself, so any two of a group are at most two links apart.
    """
    links = csr_array((np.ones(len(lefts), np.bool_), (lefts, rights)), shape=(texts, texts))
    links = links + links.T
    centre_of, asked_by, degrees = np.full(texts, NONE), np.full(texts, NONE), np.diff(links.indptr)

    def free_neighbours(members: Places) -> Places:
        near = np.unique(
            np.concatenate([links.indices[links.indptr[each] : links.indptr[each + 1]] for each in members])
        )
        return near[centre_of[near] == NONE].astype(np.int64)

    for centre in np.argsort(-degrees, kind="stable")[: np.count_nonzero(degrees)]:
        if centre_of[centre] != NONE:
            continue
        centre_of[centre] = centre
        joined = free_neighbours(np.array([centre]))
        while len(joined):
            centre_of[joined] = centre
            beyond = free_neighbours(joined)
            beyond = beyond[asked_by[beyond] != centre]
            asked_by[beyond] = centre
            joined = beyond[do_match(np.full(len(beyond), centre), beyond)]
    return np.where(centre_of == NONE, np.arange(texts), centre_of)
