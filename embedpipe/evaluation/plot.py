"""A sweep's scores against their cost, as an SVG image with one panel for each task."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from io import BytesIO

from matplotlib import style
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from embedpipe.evaluation.report.charts import BLUE, GREY, STYLE
from embedpipe.targets import METRICS

_TITLE = "embedpipe sweep: score against cost"
_EARLIER_RELEASES_LABEL = "seconds that the run's stages took to build"  # their plots have no title
_WIDTH = 7.0  # inches
_PANEL_HEIGHT = 3.0


@dataclass(frozen=True)
class Point:
    run: int  # its number, from 1
    seconds: float
    score: float


def frontier(points: Sequence[Point], lower_is_better: bool = False) -> list[Point]:
    """Return the Pareto frontier: the points that no cheaper one equals or beats."""
    sign = -1 if lower_is_better else 1
    best: list[Point] = []
    for point in sorted(points, key=lambda point: (point.seconds, -sign * point.score)):
        if not best or sign * point.score > sign * best[-1].score:
            best.append(point)
    return best


def score_against_cost(panels: Mapping[str, Sequence[Point]], legend: Sequence[str]) -> bytes:
    """Return the SVG. `panels` has the points of each TASK.METRIC, and `legend` describes each run."""
    # Titles and settings are the user's text, so `$` is not mathtext. The viewer's fonts draw that text, so
    # it does not matter if Matplotlib's font lacks a character.
    with style.context(["default", STYLE, {"text.parse_math": False}]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        figure = Figure((_WIDTH, _PANEL_HEIGHT * len(panels) or 0.1))
        for index, (title, points) in enumerate(panels.items()):
            top = 1 - index / len(panels)
            axes = figure.add_axes((0.1, top - 0.8 / len(panels), 0.88, 0.68 / len(panels)))
            _draw_panel(axes, title, points)
        lines = ["Blue: no cheaper run scored as well."]
        lines += [f"{run}: {settings}" for run, settings in enumerate(legend, 1)]
        figure.text(0.02, 0, "\n".join(lines), verticalalignment="top", linespacing=1.5)
        svg = BytesIO()
        figure.savefig(svg, format="svg", bbox_inches="tight", metadata={"Title": _TITLE, "Date": None})
    return svg.getvalue()


def is_sweep_plot(svg: bytes) -> bool:
    """Return whether this release, or an earlier one, drew the image."""
    return _TITLE.encode() in svg or _EARLIER_RELEASES_LABEL.encode() in svg


def _draw_panel(axes: Axes, title: str, points: Sequence[Point]) -> None:
    best = frontier(points, lower_is_better=METRICS[title.rpartition(".")[2]].is_loss)
    axes.plot([point.seconds for point in best], [point.score for point in best], color=BLUE, linewidth=1)
    colours = [BLUE if point in best else GREY for point in points]
    seconds = [point.seconds for point in points]
    axes.scatter(seconds, [point.score for point in points], color=colours, zorder=3, gid=f"runs of {title}")
    for point in points:
        axes.annotate(str(point.run), (point.seconds, point.score), (5, 4), textcoords="offset points")
    axes.set_title(title, loc="left", fontweight="bold")
    axes.set_xlabel("Seconds to build the run's stages")
    axes.set_xlim(0, 1.08 * max(seconds) or 1)
    axes.margins(y=0.12)
    axes.ticklabel_format(useOffset=False)
    axes.grid(axis="y")
