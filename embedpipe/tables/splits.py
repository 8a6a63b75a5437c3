"""Which rows fit, which tune and which are only reported."""

from collections.abc import Sequence
from hashlib import blake2b

import numpy as np
from numpy.typing import NDArray

from embedpipe.tables.table import name_key

RARE_CLASS_ROWS = 5  # a class with fewer rows than this needs them all to learn from


def unit_of(texts: Sequence[str], group: str = "") -> str:
    """What must stay on one side of a split: a group, or the repeats of a text or of a pair in any order."""
    return (
        f"group\0{name_key(group)}" if group.strip() else "\0".join(["text", *sorted(map(name_key, texts))])
    )


def hold_out_by_hash(
    units: Sequence[str], classes: NDArray[np.int64] | None, share: float, salt: str
) -> NDArray[np.bool_]:
    """Mark about `share` of the rows. A row's draw depends on its unit alone, so it lasts as a file grows."""
    hashes = b"".join(blake2b(f"{salt}\0{unit}".encode(), digest_size=8).digest() for unit in units)
    draws = np.frombuffer(hashes, "<u8") / 2.0**64
    if classes is not None:
        is_rare = np.bincount(classes)[classes] < RARE_CLASS_ROWS
        draws[np.isin(draws, draws[is_rare])] = np.inf
    candidates = np.unique(draws[np.isfinite(draws)])
    if not share or not len(candidates):
        return np.zeros(len(units), np.bool_)
    held = (draws < share) | (draws == candidates[0])  # a small file gives up one unit at least
    # Every class keeps a unit to learn from: the one that was nearest to staying.
    classes = np.zeros(len(units), np.int64) if classes is None else classes
    for lost in np.setdiff1d(classes, classes[~held]):
        if held[classes == lost].all():
            held[draws == draws[classes == lost].max()] = False
    return held


def hold_out_latest(times: NDArray[np.float64], share: float) -> NDArray[np.bool_]:
    """Mark the latest rows, as near to `share` of them as can be without dividing one moment."""
    moments, counts = np.unique(times, return_counts=True)
    if not share or len(moments) < 2:
        return np.zeros(len(times), np.bool_)
    rows_from = len(times) - np.cumsum(counts)[:-1]
    return times >= moments[1:][np.abs(rows_from - share * len(times)).argmin()]
