"""What the rounds of a fit did, and how models compare."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from emfs_dask.checking.metrics import METRIC_TITLES
from emfs_dask.errors import InputError
from emfs_dask.estimators.settings import one_of
from emfs_dask.report.findings import MEASURES, Findings
from emfs_dask.report.formatting import shorten
from emfs_dask.report.plots.axes import (
    PALETTE,
    PLAIN,
    RULE,
    SOURCE,
    new_axes,
    percent_ticks,
    row_axes,
    share_bars,
)

if TYPE_CHECKING:
    from emfs_dask.evaluation.scores import Scores

MOST_FEATURES = 15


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
    ax = new_axes(ax, 3.7, 2.4)
    ax.plot(np.arange(len(values)) + 1, values, "o-", color=SOURCE, ms=4, clip_on=False)
    top = 1.1 * np.nan_to_num(values).max() or 1
    ax.set(xlabel="Round", ylabel=title, xlim=(0.7, len(values) + 0.3), ylim=(0, top))
    ax.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    ax.grid(axis="y", color=RULE)
    if show == "changed_labels":
        percent_ticks(ax.yaxis)
    return ax


def plot_features(findings: Findings, *, ax: Axes | None = None) -> Axes:
    """The 15 selected features that move the class scores, or a regression's output, most."""
    features = findings.need("features")
    names, weights = (features[key][:MOST_FEATURES] for key in ("names", "weights"))
    return share_bars(row_axes(ax, names, width=6.2), weights, "Share of all the features' weight")


def plot_scores(scores: Scores, metric: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The result of `evaluate`: a dot for each left-out domain, and a bar at each model's mean."""
    metric = scores.deciding(metric)
    means = scores.summary(metric)[metric]
    ax = row_axes(ax, list(means.index), 6.5)
    for number, (domain, rows) in enumerate(domains := scores.groupby("domain", sort=False)):
        is_named = len(domains) <= len(PALETTE)
        places = means.index.get_indexer(rows["model"]) + 0.4 * (number / len(domains) - 0.4)
        colour, name = PALETTE[number if is_named else 0], shorten(str(domain), 20)
        ax.scatter(rows[metric], places, 22, colour, lw=0, label=name if is_named else None)
    ax.scatter(means, range(len(means)), 160, "black", marker="|", label="mean")
    legend = ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize="small")
    for text in legend.get_texts():
        text.set(**PLAIN)
    ax.set_xlabel(f"{METRIC_TITLES[metric]} on the left-out rows")
    return ax
