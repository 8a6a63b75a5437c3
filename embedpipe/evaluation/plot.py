"""Score against cost, as an SVG image with a panel for each task."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from embedpipe.evaluation.report.templates import template


@dataclass(frozen=True)
class Point:
    run: int
    seconds: float
    score: float


@dataclass(frozen=True)
class Axis:
    ticks: list[float]

    @classmethod
    def around(cls, values: Sequence[float]) -> "Axis":
        rough = (max(values) - min(values) or 0.01) / 5
        unit = 10 ** math.floor(math.log10(rough))
        step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough)
        first, last = math.floor(min(values) / step), math.floor(max(values) / step) + 1
        return cls([step * place for place in range(first, last + 1)])

    def share(self, value: float) -> float:
        return (value - self.ticks[0]) / (self.ticks[-1] - self.ticks[0])


def frontier(points: Sequence[Point]) -> list[Point]:
    """The points that no cheaper one equals or beats."""
    best: list[Point] = []
    for point in sorted(points, key=lambda point: (point.seconds, -point.score)):
        if not best or point.score > best[-1].score:
            best.append(point)
    return best


def score_against_cost(panels: Mapping[str, Sequence[Point]], legend: Sequence[str]) -> str:
    drawn = [
        {
            "title": title,
            "points": points,
            "frontier": frontier(points),
            "x": Axis.around([0, *(point.seconds for point in points)]),
            "y": Axis.around([point.score for point in points]),
        }
        for title, points in panels.items()
    ]
    return template("plot.svg").render(panels=drawn, legend=legend)
