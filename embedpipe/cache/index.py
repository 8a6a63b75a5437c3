"""Where each key lies. The index is built from the parts at each start, and takes 16 bytes a key."""

import numpy as np
from numpy.typing import NDArray

from embedpipe.cache.parts import Keys

ABSENT = -1


class KeyIndex:
    """Sorted runs, each over twice the size of the next, so that adding keys stays cheap at any size.

    It holds half of each key. The reader compares the whole key in the part.
    """

    def __init__(self) -> None:
        self._runs: list[tuple[NDArray[np.uint64], NDArray[np.int64]]] = []

    def add(self, keys: Keys, places: NDArray[np.int64]) -> None:
        halves = _halves(keys)
        while self._runs and len(self._runs[-1][0]) <= 2 * len(halves):
            older_halves, older_places = self._runs.pop()
            halves, places = np.concatenate([older_halves, halves]), np.concatenate([older_places, places])
        if len(halves):
            order = np.argsort(halves, kind="stable")
            self._runs.append((halves[order], places[order]))

    def find(self, keys: Keys) -> NDArray[np.int64]:
        """The place last added for each key, or ABSENT."""
        halves, found = _halves(keys), np.full(len(keys), ABSENT)
        for known, places in self._runs:
            nearest = np.searchsorted(known, halves, side="right") - 1
            found = np.where(known[nearest] == halves, places[nearest], found)
        return found


def _halves(keys: Keys) -> NDArray[np.uint64]:
    return np.ascontiguousarray(keys).view("<u8")[::2]
