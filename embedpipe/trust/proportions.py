"""Confidence bounds for a proportion, such as the share of rows that are correct."""

from typing import Any


def wilson_lower_bound(successes: Any, trials: Any, z: float) -> Any:
    """The bound `z` standard errors below the observed proportion, for numbers or arrays."""
    spread = z * (successes * (trials - successes) / trials + z**2 / 4) ** 0.5
    return (successes + z**2 / 2 - spread) / (trials + z**2)


def wilson_interval(proportion: float, trials: float) -> list[float]:
    """The 95% interval."""
    lower = wilson_lower_bound(proportion * trials, trials, 1.96)
    upper = 1 - wilson_lower_bound((1 - proportion) * trials, trials, 1.96)
    return [lower, upper]
