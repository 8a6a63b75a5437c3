"""Weighting heads by greedy ensemble selection on their held-out outputs (Caruana et al., 2004)."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.heads.link import Link

_ROUNDS = 20
_PRIOR_ROWS = 1500  # divided by the number of rows, this is how many rounds the first head wins in advance
HeadOutputs = Mapping[str, NDArray[Any]]


def select_weights(outputs: HeadOutputs, loss: Callable[[NDArray[Any]], float]) -> dict[str, float]:
    """The weight of each head. A few rows cannot tell heads apart, so then the first keeps most of it."""
    names = list(outputs)
    rows = len(outputs[names[0]])
    picks = [names[0]] * (_PRIOR_ROWS // max(rows, 1))
    total = outputs[names[0]].astype(np.float64) * len(picks)
    best_picks = [names[0]]
    best_loss = np.inf
    for _ in range(_ROUNDS if rows else 0):
        losses = {name: loss((total + outputs[name]) / (len(picks) + 1)) for name in names}
        pick = min(names, key=losses.__getitem__)
        picks.append(pick)
        total += outputs[pick]
        if losses[pick] < best_loss:
            best_picks = picks.copy()
            best_loss = losses[pick]
    return {name: best_picks.count(name) / len(best_picks) for name in names}


def weighted_mean(outputs: HeadOutputs, weights: Mapping[str, float], link: Link) -> NDArray[np.float64]:
    """Heads with no weight are left out, so a NaN in their outputs does no harm."""
    used = {name: weight for name, weight in weights.items() if weight}
    mean = np.average([outputs[name] for name in used], axis=0, weights=list(used.values()))
    # Probabilities are rounded before the decision, so the largest one that is written names the prediction.
    return mean if link == "identity" else mean.round(8)
