"""How much a count says about a share."""

from typing import Any


def least_share(hits: Any, rows: Any, errors: float) -> Any:
    """Wilson's lower bound, so many standard errors down. Unlike the plain share, it distrusts a few rows."""
    spread = errors * (hits * (rows - hits) / rows + errors**2 / 4) ** 0.5
    return (hits + errors**2 / 2 - spread) / (rows + errors**2)


def share_interval(share: float, rows: float) -> list[float]:
    """Wilson's 95% interval."""
    return [least_share(share * rows, rows, 1.96), 1 - least_share((1 - share) * rows, rows, 1.96)]
