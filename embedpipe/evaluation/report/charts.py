"""The report's charts, as images inside the page.

No user's text enters one. Legends and class names are in the page, which escapes, wraps and has their fonts.
"""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from io import BytesIO
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import FigureCanvasSVG
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

PALETTE = "#2563eb", "#ea580c", "#059669", "#c026d3", "#ca8a04", "#0891b2", "#be123c", "#4d7c0f"
BLUE, GREY, LIGHT_BLUE, DARK_BLUE = PALETTE[0], "#c3c9d2", "#bcd4fc", "#172554"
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


def reliability(bins: Mapping[str, Any]) -> str:
    axes = _axes("Stated probability", "Share that came true", percent="xy")
    axes.plot([0, 1], [0, 1], color=GREY, linestyle="--", linewidth=1)
    sizes = 8 + 150 * np.sqrt(np.array(bins["rows"]) / sum(bins["rows"]))
    axes.scatter(bins["stated"], bins["true"], sizes, BLUE, alpha=0.85, linewidths=0)
    return _image(axes)


def automation(curve: Mapping[str, Any]) -> str:
    axes = _axes("Share of rows, surest first", "Their accuracy", percent="xy")
    axes.plot(curve["shares"], curve["accuracies"], color=BLUE)
    least = min(*curve["accuracies"], 0.95)
    axes.set(xlim=(0, 1.02), ylim=(least - 0.08 * (1 - least), 1 + 0.04 * (1 - least)))
    return _image(axes)


def residuals(points: Mapping[str, Any]) -> str:
    axes = _axes("Prediction", "Truth minus prediction")
    axes.axhline(0, color=_INK, linewidth=1)
    axes.scatter(points["predictions"], points["errors"], 10, BLUE, alpha=0.4, linewidths=0)
    return _image(axes)


def confusion(counts: Sequence[Sequence[int]], classes: int) -> str:
    """For classes too many to name. They are numbered as in the page's table."""
    size = min(classes, 200)  # beyond that, neighbours share a cell
    shares = np.zeros((size, size))
    known = np.array([line for line in counts if line[0] < classes], np.int64).reshape(-1, 3)
    np.add.at(shares, tuple(known[:, :2].T * size // classes), known[:, 2])
    shares /= np.maximum(shares.sum(axis=1, keepdims=True), 1)
    axes, edges = _axes("Predicted class", "True class", height=4.2), (0.5, classes + 0.5, classes + 0.5, 0.5)
    axes.grid(False)
    axes.imshow(blues(np.sqrt(shares), "white"), extent=edges, interpolation="none")
    return _image(axes)


def learning_curve(points: Sequence[Sequence[Any]], metric: str) -> str:
    rows, scores = np.array(points, np.float64).T
    axes = _axes("Training rows (each step triples them)", metric)
    axes.plot(np.log2(rows), scores, "o-", color=BLUE)
    low, high = axes.get_ylim()
    axes.set_ylim(low - max(0.05 - (high - low), 0), high)  # or a gain of nothing would fill the chart
    axes.set_xticks(np.log2(rows), [f"{count:,.0f}" for count in rows])
    return _image(axes)


def epochs(lines: Sequence[Sequence[float]]) -> str:
    axes = _axes("Epoch", "Loss")
    axes.xaxis.set_major_locator(MaxNLocator(8, integer=True, min_n_ticks=1))
    for place, line in enumerate(lines):
        axes.plot(range(1, len(line) + 1), line, "o-", color=PALETTE[place % len(PALETTE)], markersize=3)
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
    FigureCanvasSVG(axes.figure.figure).print_svg(
        svg := BytesIO(), metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
    )
    return f"data:image/svg+xml;base64,{b64encode(svg.getvalue()).decode()}"
