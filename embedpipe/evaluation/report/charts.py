"""The report's charts, as images inside the page.

No text from the user enters a chart. Legends and class names are in the page itself, which can escape them,
wrap them and find their fonts.
"""

from base64 import b64encode
from collections.abc import Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from embedpipe.evaluation.diagnosis import Automation, Confusion, Residuals
from embedpipe.evaluation.findings import CurvePoint
from embedpipe.evaluation.scores import Reliability

PALETTE = "#2563eb", "#ea580c", "#059669", "#c026d3", "#ca8a04", "#0891b2", "#be123c", "#4d7c0f"
BLUE = PALETTE[0]
LIGHT_BLUE = "#bcd4fc"
DARK_BLUE = "#172554"
GREY = "#c3c9d2"
_INK = "#4b5563"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "embedpipe",
    "font.size": 9.5,
    "font.family": "sans-serif",
    "axes.labelcolor": _INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#eceff3",
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": _INK,
    "ytick.labelcolor": _INK,
}


def reliability(bins: Reliability) -> str:
    axes = _axes("Predicted probability", "Observed frequency", percent="xy")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    sizes = 8 + 150 * np.sqrt(np.array(bins.counts) / sum(bins.counts))
    axes.scatter(bins.predicted, bins.observed, sizes, BLUE, alpha=0.85, linewidths=0)
    return _image(axes)


def automation(curve: Automation) -> str:
    axes = _axes("Share of rows, most confident first", "Accuracy", percent="xy")
    axes.plot(curve.shares, curve.accuracies, color=BLUE)
    lowest = min(*curve.accuracies, 0.95)
    axes.set(xlim=(0, 1.02), ylim=(lowest - 0.08 * (1 - lowest), 1 + 0.04 * (1 - lowest)))
    return _image(axes)


def residuals(points: Residuals) -> str:
    axes = _axes("Prediction", "Label minus prediction")
    axes.axhline(0, color=_INK, linewidth=1)
    axes.scatter(points.predictions, points.errors, 10, BLUE, alpha=0.4, linewidths=0)
    return _image(axes)


def confusion_matrix(confusions: Sequence[Confusion], classes: int) -> str:
    """For more classes than a table can name. They are numbered as in the page's table of classes."""
    size = min(classes, 200)  # beyond that, neighbours share a cell
    shares = np.zeros((size, size))
    for confusion in confusions:
        shares[confusion.actual * size // classes, confusion.predicted * size // classes] += confusion.rows
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
    axes = _axes("Predicted class", "True class", height=4.2)
    edges = 0.5, classes + 0.5, classes + 0.5, 0.5
    axes.grid(False)
    axes.imshow(blues(np.sqrt(shares), "white"), extent=edges, interpolation="none")
    return _image(axes)


def learning_curve(points: Sequence[CurvePoint], metric: str) -> str:
    rows, scores = np.array([(point.rows, point.score) for point in points], np.float64).T
    axes = _axes("Training rows (each step triples them)", metric)
    axes.plot(np.log2(rows), scores, "o-", color=BLUE)
    low, high = axes.get_ylim()
    axes.set_ylim(low - max(0.05 - (high - low), 0), high)  # so a tiny gain looks tiny
    axes.set_xticks(np.log2(rows), [f"{count:,.0f}" for count in rows])
    return _image(axes)


def epochs(lines: Sequence[Sequence[float]]) -> str:
    axes = _axes("Epoch", "Loss")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    for index, line in enumerate(lines):
        axes.plot(range(1, len(line) + 1), line, "o-", color=PALETTE[index % len(PALETTE)], markersize=3)
    return _image(axes)


def embedding_map(points: Sequence[Sequence[float]], colours: Any) -> str:
    axes = Figure((4.8, 3.6)).add_axes((0, 0, 1, 1))
    axes.set_axis_off()
    x, y = np.array(points).T
    axes.scatter(x, y, 14 if len(x) > 200 else 30, colours, alpha=0.85, linewidths=0)
    return _image(axes)


def blues(shares: Any, lightest: str = LIGHT_BLUE) -> Any:
    return LinearSegmentedColormap.from_list("", [lightest, BLUE, DARK_BLUE])(shares)


def _axes(x: str, y: str, percent: str = "", height: float = 3.1) -> Axes:
    axes = Figure((4.8, height)).add_axes((0.15, 0.5 / height, 0.82, 1 - 0.6 / height))
    axes.set(xlabel=x, ylabel=y)
    axes.grid(axis="y")
    for name, axis in ("x", axes.xaxis), ("y", axes.yaxis):
        axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        if name in percent:
            axis.set_major_formatter(PercentFormatter(1, decimals=0))
    return axes


def _image(axes: Axes) -> str:
    svg = BytesIO()
    no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
    FigureCanvasSVG(axes.figure.figure).print_svg(svg, metadata=no_metadata)
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
