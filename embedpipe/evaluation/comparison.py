"""Paired tests of two models. Each interval leaves out 0 exactly when its p-value is below 0.05."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Interval = list[float]
_LEVEL = 0.05
_GRID = (np.arange(400) + 0.5) / 400
_HALVINGS = 40


@dataclass(frozen=True)
class Comparison:
    metric: str
    gain: float  # above 0 is better, also for a loss
    interval: Interval
    p_value: float

    @property
    def is_clear(self) -> bool:
        return self.p_value < _LEVEL

    @property
    def is_clear_gain(self) -> bool:
        return self.is_clear and self.gain > 0

    def __str__(self) -> str:
        return "{:+.4f} (95% interval {:+.4f} to {:+.4f}, p = {:.3f})".format(
            self.gain, *self.interval, self.p_value
        )


def mcnemar(wins: int, losses: int, rows: int) -> tuple[Interval, float]:
    """The exact test, on the rows that only one of the two models has right, and its interval."""
    from scipy.special import bdtr  # `--help` and a cached run never need SciPy

    p_value = min(1.0, 2 * float(bdtr(min(wins, losses), wins + losses, 0.5)))
    return [_least_gain(wins, losses, rows), 0.0 - _least_gain(losses, wins, rows)], p_value


def _least_gain(wins: int, losses: int, rows: int) -> float:
    """The lower limit of the gain in accuracy.

    The shares of wins, losses and ties follow a Dirichlet distribution of their counts, with one more loss.
    Under it, the probability of no gain is the one-sided p-value of the exact test.
    """
    from scipy.special import betainc, betaincinv

    ties = rows - wins - losses
    discordant_shares = betaincinv(wins + losses + 1, ties, _GRID) if ties else np.ones(1)

    def probability_below(gain: float) -> float:
        winning_shares = (1 + gain / discordant_shares) / 2
        if not wins:
            return float(np.mean(winning_shares >= 0))
        return float(betainc(wins, losses + 1, winning_shares.clip(0, 1)).mean())

    low, high = -1.0, 1.0
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        low, high = (middle, high) if probability_below(middle) < _LEVEL / 2 else (low, middle)
    return low


def bootstrap(gains: NDArray[np.float64], rows: int) -> tuple[Interval, float]:
    """From the gain on each resample of so many independent rows."""
    rarer_side = int(min(np.sum(gains <= 0), np.sum(gains >= 0)))
    coin_tosses = 0.5**rows  # n rows can show no more than n tosses of a coin
    p_value = min(1.0, 2 * max((rarer_side + 1) / (len(gains) + 1), coin_tosses))
    outside = math.ceil((len(gains) + 1) * _LEVEL / 2) - 2  # the most on one side of 0 that still pass
    low, high = np.sort(gains)[[outside, -1 - outside]].tolist()
    if 2 * coin_tosses >= _LEVEL:
        low, high = min(low, 0), max(high, 0)
    return [low + 0.0, high + 0.0], p_value  # no -0.0
