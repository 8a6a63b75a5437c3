"""Which labels a model that never saw them disagrees with most."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def suspicion(truths: NDArray[Any], outputs: NDArray[Any]) -> NDArray[np.float64]:
    """The chance that a label is not the right one. For a number, its error.

    The margin to the likeliest class would do worse: it puts hard rows between two close classes first.
    """
    if truths.ndim == 2:
        return np.abs(outputs - truths[:, : outputs.shape[1]]).max(axis=1)
    if outputs.shape[1] == 1:
        return np.abs(outputs[:, 0] - truths)
    is_given = truths[:, None] == np.arange(outputs.shape[1])
    return 1 - (outputs * is_given).sum(axis=1)
