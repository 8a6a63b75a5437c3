"""L-BFGS in float32. SciPy's works in float64, and spends longer on a million weights than the loss does."""

from collections import deque
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

Point = NDArray[np.float32]
_MEMORY = 6  # past steps that estimate the curvature
_MAX_STEPS = 200
_MAX_HALVINGS = 20  # of a step, in the line search
_PATIENCE = 3  # over which the stopping rule measures progress


def minimize(
    function: Callable[[Point], tuple[float, Point]], start: Point, curvature: Point, tolerance: float
) -> Point:
    """`function` gives a value and its gradient, and `curvature` is a guess at the Hessian's diagonal.

    It stops when a few steps have lowered the value by less than `tolerance` of it.
    """
    point = start
    value, gradient = function(start)
    history: deque[tuple[Point, Point, float]] = deque(maxlen=_MEMORY)
    values = deque([value], maxlen=_PATIENCE + 1)
    for _ in range(_MAX_STEPS):
        step = _step(gradient, history, curvature)
        for _ in range(_MAX_HALVINGS):
            new_value, new_gradient = function(point + step)
            if new_value < value + 1e-4 * _dot(gradient, step):
                break
            step /= 2
        else:
            break  # rounding hides any further gain
        y = new_gradient - gradient
        if (sy := _dot(step, y)) > 0:
            history.append((step, y, sy))
        point = point + step
        value, gradient = new_value, new_gradient
        values.append(value)
        if len(values) > _PATIENCE and values[0] - value < tolerance * value:
            break
    return point


def _step(gradient: Point, history: deque[tuple[Point, Point, float]], curvature: Point) -> Point:
    """The two-loop recursion. `history` holds each past step s, its change of gradient y, and s . y."""
    step = -gradient
    alphas = []
    for s, y, sy in reversed(history):
        alphas.append(_dot(s, step) / sy)
        step -= alphas[-1] * y
    step /= curvature
    if history:
        _, y, sy = history[-1]
        step *= sy / (_dot(y, y / curvature) or sy)  # at the minimum it can underflow
    for s, y, sy in history:
        step += (alphas.pop() - _dot(y, step) / sy) * s
    return step


def _dot(first: Point, second: Point) -> float:
    return float(np.vdot(first, second))
