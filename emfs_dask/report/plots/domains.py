"""How the domains differ."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.lines import Line2D

from emfs_dask.errors import InputError
from emfs_dask.estimators.settings import one_of
from emfs_dask.report.findings import (
    Findings,
    column_shifts,
    most_shifted,
    pixel_grid,
)
from emfs_dask.report.formatting import rounded, shorten
from emfs_dask.report.plots.axes import (
    BAD,
    NEUTRAL,
    PALETTE,
    PLAIN,
    RULE,
    SOURCE,
    TARGET,
    dot_size,
    legend,
    new_axes,
    row_axes,
    share_bars,
)

if TYPE_CHECKING:
    pass

_LOW_TO_HIGH = ("#440154", "#3b528b", "#21918c", "#5ec962", "#e5c51b")
MOST_COLUMNS = 15
LARGE_SHIFT = 0.5
MOST_SOURCES = 30
_Groups = list[tuple[str, str, np.ndarray]]
"""For each colour of a scatter plot: its name, the colour, and which points have it."""


def plot_domains(
    findings: Findings, stage: str = "before", *, by: str = "domain", ax: Axes | None = None
) -> Axes:
    """Sampled rows on their first two principal axes.

    Parameters
    ----------
    stage : "before" for the standardised input columns. "after" for the selected features, or for
        a landmark model's class scores.
    by : colour by "domain", by "landmark", or by "class" (the predicted one in the target).
        A regression's "class" is the fifth of all values that the row's value lies in.
    """
    plane = findings.points[one_of("stage", stage, ["before", "after"])]
    by_label = _by_output if findings.is_regression else _by_class
    colourings = {"domain": _by_domain, "class": by_label, "landmark": _by_role}
    groups = colourings[one_of("by", by, [*colourings])](findings)
    groups = [group for group in groups if group[2].any()]
    colours = np.full(len(plane["xy"]), "", dtype=object)
    for _, colour, rows in groups:
        colours[rows] = colour
    # In random order, so that no colour hides another.
    order = np.random.default_rng(0).permutation(np.flatnonzero(colours != ""))
    ax = new_axes(ax, 3.7, 3.7)
    size = dot_size(len(order))
    x, y = plane["xy"][order].T
    ax.scatter(x, y, size, list(colours[order]), alpha=0.7, lw=0, rasterized=True)
    first, second = plane["variance"]
    ax.set(xticks=[], yticks=[])
    ax.set_xlabel(f"First axis, {first:.1%} of the variance", **PLAIN)
    ax.set_ylabel(f"Second axis, {second:.1%}", **PLAIN)
    names = [shorten(name, 18) for name, _, _ in groups]
    dots = [Line2D([], [], ls="", marker="o", ms=5, color=colour) for _, colour, _ in groups]
    n_lines = math.ceil(len(names) / min(5, 48 // (max(map(len, names)) + 4)))
    legend(ax, list(zip(dots, names, strict=True)), columns=math.ceil(len(names) / n_lines))
    return ax


def plot_column_shifts(findings: Findings, *, ax: Axes | None = None) -> Axes:
    """The mean and standard deviation in each domain of the 15 columns that shifted most."""
    top = most_shifted(findings.need("columns"), MOST_COLUMNS)
    ax = row_axes(ax, [column["name"] for column in top], width=6.2)
    entries = []
    for side, colour, offset in (("source", SOURCE, -0.15), ("target", TARGET, 0.15)):
        means = [(c[f"{side}_mean"] - c["source_mean"]) / c["unit"] for c in top]
        spreads = [c[f"{side}_deviation"] / c["unit"] for c in top]
        rows = np.arange(len(top)) + offset
        bars = ax.errorbar(means, rows, xerr=spreads, fmt="o", ms=4, color=colour)
        entries.append((bars.lines[0], side))
    ax.set_xlabel("Standard deviations from the source's mean")
    legend(ax, entries)
    return ax


def plot_importances(findings: Findings, *, ax: Axes | None = None) -> Axes:
    """The 15 input columns that matter most, coloured by whether they have shifted."""
    importance = findings.need("importance")
    shares, shifts = importance["shares"][:MOST_COLUMNS], importance["shifts"]
    ax = row_axes(ax, importance["names"][:MOST_COLUMNS], width=6.2)
    shifted = () if shifts is None else shifts[:MOST_COLUMNS] >= LARGE_SHIFT
    mark = TARGET, f"shifted by {LARGE_SHIFT} standard deviations or more"
    return share_bars(ax, shares, "Share of the columns' effect on the predictions", shifted, mark)


def plot_pixels(
    findings: Findings,
    show: str = "shift",
    *,
    image_shape: tuple[int, int] | None = None,
    ax: Axes | None = None,
) -> Axes:
    """The columns as an image: each pixel's "shift", or its mean in the "source" or "target".

    ``image_shape`` is (height, width). Without it, the shape comes from the columns' names, or
    from a square number of unnamed columns.
    """
    one_of("show", show, ["shift", "source", "target"])
    columns = findings.need("columns")
    grid = pixel_grid(columns, image_shape)
    if grid is None:
        raise InputError("The columns do not seem to form an image. If they do, give image_shape.")
    ax = new_axes(ax, 3.7, 2.7)
    if show == "shift":
        image = ax.imshow(np.append(column_shifts(columns)[0], np.nan)[grid], "Oranges", vmin=0)
    else:
        means = columns["means"]
        mean = np.append(means[int(show == "target")], np.nan)[grid]
        image = ax.imshow(mean, "gray", vmin=means.min(), vmax=means.max())
    image.set_interpolation("nearest")
    ax.set(xticks=[], yticks=[])
    ax.spines[:].set_visible(True)
    label = "Standard deviations" if show == "shift" else "Mean value"
    ax.figure.colorbar(image, ax=ax, label=label)
    return ax


def plot_sources(findings: Findings, show: str = "disagreement", *, ax: Axes | None = None) -> Axes:
    """The share of each source's rows that the other sources contradict, or its "landmarks".

    Of more than 30 sources, it shows those that disagree most. A source that was not judged has
    no disagreement.
    """
    one_of("show", show, ["disagreement", "landmarks"])
    if not findings.has_landmarks:
        raise InputError("There is nothing to plot: that needs a LandmarkClassifier.")
    sources = [s for s in findings.sources if show == "landmarks" or s["disagreement"] is not None]
    if not sources:
        raise InputError(
            "There is nothing to plot: disagreement needs the consensus filter and several sources."
        )
    sources = sorted(sources, key=lambda s: -(s["disagreement"] or 0))[:MOST_SOURCES]
    ax = row_axes(ax, [source["name"] for source in sources])
    if show == "landmarks":
        shares = [source["landmarks"] / source["rows"] for source in sources]
        title = "Rows that became landmarks"
    else:
        shares = [source["disagreement"] for source in sources]
        title = "Rows whose label the other sources contradict"
    ax.set_xlim(0, 1)
    return share_bars(ax, shares, title, [own["suspect"] for own in sources], (BAD, "suspect"))


def _by_domain(findings: Findings) -> _Groups:
    domain, sources = findings.points["domain"], findings.sources
    target = ("target", TARGET, domain < 0)
    if 1 < len(sources) <= len(PALETTE):
        return [
            *((s["name"], PALETTE[i], domain == i) for i, s in enumerate(sources)),
            target,
        ]
    suspect = np.isin(domain, [i for i, source in enumerate(sources) if source.get("suspect")])
    name = "source" if len(sources) == 1 else "sources"
    return [(name, SOURCE, (domain >= 0) & ~suspect), ("suspect source", BAD, suspect), target]


def _by_class(findings: Findings) -> _Groups:
    of_point, names = findings.points["class"], findings.class_names
    palette = (*PALETTE, TARGET)
    counts = np.bincount(of_point[of_point >= 0], minlength=len(names))
    largest = np.argsort(-counts, kind="stable")[: len(palette) - (len(names) > len(palette))]
    groups = [(names[c], palette[i], of_point == c) for i, c in enumerate(np.sort(largest))]
    return [*groups, ("others", RULE, ~np.isin(of_point, largest))]


def _by_output(findings: Findings) -> _Groups:
    values = findings.points["output"]
    borders = np.quantile(values, [0.2, 0.4, 0.6, 0.8])
    fifth = np.searchsorted(borders, values)
    shown = [rounded(border, 10 * values.std()) for border in borders]
    names = [*(f"≤ {border}" for border in shown), f"> {shown[-1]}"]
    return [(name, _LOW_TO_HIGH[i], fifth == i) for i, name in enumerate(names)]


def _by_role(findings: Findings) -> _Groups:
    role = findings.points["role"]
    if role is None:
        raise InputError("These findings do not say which rows are landmarks.")
    role = np.pad(role, (0, len(findings.points["domain"]) - len(role)), constant_values=-1)
    return [
        ("landmark", SOURCE, role == 1),
        ("unused", NEUTRAL, role == 0),
        ("suspect row", BAD, role == 2),
    ]
