"""What a regressor predicts for the target."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from emfs_dask.errors import InputError
from emfs_dask.estimators.settings import one_of
from emfs_dask.report.findings import Findings
from emfs_dask.report.geometry import histogram_edges
from emfs_dask.report.plots import drawing
from emfs_dask.report.plots.drawing import GOOD, SOURCE, TARGET

GROUP_TITLES = {
    "source": "source, labelled",
    "predicted": "target, predicted",
    "target": "target, labelled",
}
_GROUP_COLOURS = {"source": SOURCE, "predicted": TARGET, "target": GOOD}


def plot_outputs(findings: Findings, show: str = "distribution", *, ax: Axes | None = None) -> Axes:
    """A regressor's predictions for the sampled target rows.

    ``show`` is their "distribution" beside that of the labels, each prediction against its
    "label", or a histogram of the "errors".
    """
    one_of("show", show, ["distribution", "label", "errors"])
    outputs = findings.need("outputs")
    if show == "distribution":
        return _plot_distribution(outputs["edges"], outputs["groups"], ax)
    if outputs["pairs"] is None:
        raise InputError("There is nothing to plot: that needs a target with labels.")
    if show == "label":
        return drawing.against_diagonal(ax, outputs["pairs"], "Label", "Prediction")
    errors = outputs["pairs"][:, 1] - outputs["pairs"][:, 0]
    edges = histogram_edges(errors)
    ax = drawing.new_axes(ax, 5.2, 3.7)
    ax.hist(errors.clip(edges[0], edges[-1]), edges.tolist(), color=TARGET, rwidth=0.9)
    ax.axvline(0, color=drawing.NEUTRAL, lw=1)
    ax.set(xlabel="Prediction less label", ylabel="Target rows")
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.grid(axis="y", color=drawing.RULE)
    return ax


def _plot_distribution(edges: np.ndarray, groups: list[dict], ax: Axes | None) -> Axes:
    ax = drawing.new_axes(ax, 5.6, 3.2)
    entries = []
    for group in groups:
        shares = np.array(group["counts"]) / sum(group["counts"])
        colour = _GROUP_COLOURS[group["name"]]
        ax.stairs(shares, edges, fill=True, color=colour, alpha=0.12)
        outline = ax.stairs(shares, edges, color=colour, lw=1.5)
        entries.append((outline, GROUP_TITLES[group["name"]]))
    ax.set(xlabel="Label or prediction", ylabel="Share of the rows")
    ax.grid(axis="y", color=drawing.RULE)
    drawing.percent_ticks(ax.yaxis)
    drawing.legend(ax, entries)
    return ax
