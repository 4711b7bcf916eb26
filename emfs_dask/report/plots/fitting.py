"""What the rounds of an EMFS fit did."""

from __future__ import annotations

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from emfs_dask.errors import InputError
from emfs_dask.estimators.settings import one_of
from emfs_dask.report.findings import Findings
from emfs_dask.report.plots import drawing

MOST_FEATURES = 15
MEASURES = {
    "marginal_distance": "Marginal distance",
    "conditional_distance": "Conditional distance",
    "changed_labels": "Pseudo-labels that changed",
    "n_active": "Features in use",
    "objective": "Objective",
}


def plot_rounds(
    findings: Findings, show: str = "conditional_distance", *, ax: Axes | None = None
) -> Axes:
    """One field of ``history_``, round by round.

    ``show`` is "marginal_distance", "conditional_distance", "changed_labels", "n_active" or
    "objective". Rounds in which it is undefined are left out.
    """
    title = MEASURES[one_of("show", show, [*MEASURES])]
    values = np.array([record[show] for record in findings.need("rounds")], dtype=float)
    if np.isnan(values).all():
        rounds = " for several rounds" if show == "changed_labels" else ""
        raise InputError(
            f"There is nothing to plot: {show!r} needs a fit that adapted to a target{rounds}. "
            "Any fit has 'n_active' and 'objective'."
        )
    ax = drawing.new_axes(ax, 3.7, 2.4)
    ax.plot(np.arange(len(values)) + 1, values, "o-", color=drawing.SOURCE, ms=4, clip_on=False)
    top = 1.1 * np.nan_to_num(values).max() or 1
    ax.set(xlabel="Round", ylabel=title, xlim=(0.7, len(values) + 0.3), ylim=(0, top))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(axis="y", color=drawing.RULE)
    if show == "changed_labels":
        drawing.percent_ticks(ax.yaxis)
    return ax


def plot_features(findings: Findings, *, ax: Axes | None = None) -> Axes:
    """The 15 selected features that move the class scores, or a regression's output, most."""
    features = findings.need("features")
    weights = features["weights"][:MOST_FEATURES]
    ax = drawing.row_axes(ax, features["names"][:MOST_FEATURES], width=6.2)
    ax.barh(range(len(weights)), weights, 0.7, color=drawing.SOURCE)
    ax.set_xlabel("Share of all the features' weight")
    drawing.percent_ticks(ax.xaxis)
    return ax
