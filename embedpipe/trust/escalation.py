"""Which rows a student sends on to the full model."""

import math
from dataclasses import dataclass

import numpy as np

from embedpipe.trust.held_out import HeldOutScores
from embedpipe.trust.novelty import DEFAULT_SCOPE, Scores


@dataclass(frozen=True)
class StudentScores(HeldOutScores):
    doubts: Scores


def doubts_of(decision_margins: Scores, novelty: Scores) -> Scores:
    """How much each row needs the full model. Strange rows come first, however confident the student is."""
    return np.where(novelty > DEFAULT_SCOPE, 1 + novelty, 1 - decision_margins)


def strange_share(doubts: Scores) -> float:
    return float(np.mean(doubts > 1))


def doubt_threshold(held_out_doubts: Scores, share: float) -> float:
    """The doubt that this share of the held-out rows exceed. With no such rows, every row is sent on."""
    if share == 0:
        return math.inf
    if share == 1 or not len(held_out_doubts):
        return -math.inf
    return float(np.quantile(held_out_doubts, 1 - share, method="lower"))
