"""L-BFGS in float32. SciPy's works in float64, and spends longer on a million weights than the loss does."""

from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Point = NDArray[np.float32]
_MEMORY, _MOST_STEPS, _MOST_HALVINGS, _STEPS_JUDGED = 6, 200, 20, 3


def minimize(
    function: Callable[[Point], tuple[float, Point]], start: Point, curvature: Point, tolerance: float
) -> Point:
    """`function` gives a value and its gradient, and `curvature` is a guess at the Hessian's diagonal.

    It stops when a few steps have lowered the value by less than `tolerance` of it.
    """
    point, (value, gradient) = start, function(start)
    history: deque[tuple[Point, Point, float]] = deque(maxlen=_MEMORY)
    values = deque([value], maxlen=_STEPS_JUDGED + 1)
    for _ in range(_MOST_STEPS):
        step = _step(gradient, history, curvature)
        for _ in range(_MOST_HALVINGS):
            new_value, new_gradient = function(point + step)
            if new_value < value + 1e-4 * _dot(gradient, step):
                break
            step /= 2
        else:
            break  # rounding hides any further gain
        change = new_gradient - gradient
        if (bend := _dot(step, change)) > 0:
            history.append((step, change, bend))
        point, value, gradient = point + step, new_value, new_gradient
        values.append(value)
        if len(values) > _STEPS_JUDGED and values[0] - value < tolerance * value:
            break
    return point


def _step(gradient: Point, history: deque[tuple[Point, Point, float]], curvature: Point) -> Point:
    """The two-loop recursion."""
    step, shares = -gradient, []
    for moved, change, bend in reversed(history):
        shares.append(_dot(moved, step) / bend)
        step -= shares[-1] * change
    step /= curvature
    if history:
        _, change, bend = history[-1]
        step *= bend / (_dot(change, change / curvature) or bend)  # at the minimum it can underflow
    for moved, change, bend in history:
        step += (shares.pop() - _dot(change, step) / bend) * moved
    return step


def _dot(first: Point, second: Point) -> float:
    return float(np.vdot(first, second))
