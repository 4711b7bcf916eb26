"""What the plots share: colours, axes that need no pyplot, and names that stay plain text."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from emfs_dask.report.formatting import shorten

if TYPE_CHECKING:
    pass

SOURCE, TARGET = "#2f6db5", "#e8862a"
GOOD, BAD, NEUTRAL, RULE = "#2a9d8f", "#c8372d", "#aab2bd", "#dfe3e8"
# Without the target's orange, so that sources can take them.
PALETTE = (SOURCE, GOOD, "#8e5bb5", "#7fb5e6", "#8a5a44", "#e58fc4", "#a3b518", "#4a5260", BAD)
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_ROW_INCHES = 0.24


def new_axes(ax: Axes | None, width: float, height: float) -> Axes:
    """``ax``, or axes on a figure of their own that pyplot does not know."""
    if ax is None:
        ax = Figure((width, height), layout="tight").add_subplot()
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def row_axes(ax: Axes | None, names: Sequence[str], width: float = 5.2, bars: int = 1) -> Axes:
    """Axes with a row for each name, the first at the top, which has room for ``bars``."""
    ax = new_axes(ax, width, 1.1 + _ROW_INCHES * max(1, bars / 2) * max(len(names), 3))
    name_ticks(ax.yaxis, names)
    ax.set_ylim(max(len(names), 1) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.grid(axis="x", color=RULE)
    return ax


def share_bars(
    ax: Axes,
    shares: Sequence[float],
    title: str,
    marked: Any = (),
    mark: tuple[str, str] = ("", ""),
) -> Axes:
    """On `row_axes`. The rows in the mask ``marked`` get the ``mark``: a colour and its meaning."""
    bars = ax.barh(range(len(shares)), shares, 0.7, color=SOURCE)
    for row in (rows := np.flatnonzero(marked)):
        bars[row].set_color(mark[0])
    if len(rows):
        legend(ax, [(bars[rows[0]], mark[1])])
    ax.set_xlabel(title)
    percent_ticks(ax.xaxis)
    return ax


def against_diagonal(ax: Axes | None, points: np.ndarray, x_title: str, y_title: str) -> Axes:
    """A square scatter plot of (points, 2) values that would ideally be equal."""
    ax = new_axes(ax, 4.2, 3.7)
    x, y = points.T
    ax.scatter(x, y, dot_size(len(points)), TARGET, alpha=0.6, lw=0, rasterized=True)
    limits = (*ax.get_xlim(), *ax.get_ylim())
    ends = min(limits), max(limits)
    ax.plot(ends, ends, color=NEUTRAL, lw=1, zorder=0)
    ax.set(xlabel=x_title, ylabel=y_title, xlim=ends, ylim=ends, aspect="equal")
    ax.locator_params(nbins=5)
    return ax


def dot_size(n_dots: int) -> float:
    return float(np.clip(14_000 / n_dots, 8, 30))


def name_ticks(axis: Axis, names: Sequence[str], most: int = 28, **style: Any) -> None:
    axis.set_ticks(np.arange(len(names)), [shorten(name, most) for name in names], **PLAIN, **style)


def percent_ticks(axis: Axis) -> None:
    axis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
    axis.set_major_formatter(lambda share, _: f"{100 * share:.4g}%")


def legend(ax: Axes, entries: Sequence[tuple[Any, str]], *, columns: int = 3) -> None:
    """Above the axes. Names go in afterwards, since matplotlib hides those that start with _."""
    box = ax.legend(
        [handle for handle, _ in entries],
        ["-"] * len(entries),
        loc="lower left",
        bbox_to_anchor=(0, 1),
        ncols=columns,
        frameon=False,
        borderaxespad=0.2,
        borderpad=0,
        columnspacing=1,
        handlelength=1,
        handletextpad=0.4,
    )
    for text, (_, name) in zip(box.get_texts(), entries, strict=True):
        text.set(text=name, **PLAIN)
