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
    Section,
    by_side,
    column_shifts,
    most_shifted,
    pixel_grid,
)
from emfs_dask.report.formatting import rounded, shorten
from emfs_dask.report.plots.axes import (
    BAD,
    GOOD,
    NEUTRAL,
    PALETTE,
    PLAIN,
    RULE,
    SOURCE,
    TARGET,
    dot_size,
    legend,
    new_axes,
    percent_ticks,
    row_axes,
    share_bars,
)

if TYPE_CHECKING:
    pass

_LOW_TO_HIGH = ("#440154", "#3b528b", "#21918c", "#5ec962", "#e5c51b")
_SIDE_COLOURS = {"source": SOURCE, "target": TARGET, "corrected": GOOD}
_AXIS_TITLE = "The number that names the column"
_WIDEST_STEP = 4  # in steps beside it. A wider one is a band that was left out.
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


def plot_column_shifts(
    findings: Findings, show: str | None = None, *, ax: Axes | None = None
) -> Axes:
    """The mean and standard deviation in the source, in the target, and after ``correct``.

    ``show`` is "columns" for the 15 that shifted most. Columns that are named by rising or falling
    numbers, such as wavelengths, also have "spectra", their default, and those curves' "difference"
    from the source's mean.
    """
    columns = findings.need("columns")
    choices = ["columns"] if columns.get("axis") is None else ["spectra", "difference", "columns"]
    titles = {"source": "source", "target": "target", "corrected": "target, corrected"}
    titles["target"] += ", bridged" * columns.get("is_bridged", False)
    if one_of("show", show or choices[0], choices) != "columns":
        return _plot_spectra(columns, titles, ax, is_difference=show == "difference")
    top, sides = most_shifted(columns, MOST_COLUMNS), list(by_side(columns))
    ax = row_axes(ax, [column["name"] for column in top], width=6.2, bars=len(sides))
    entries = []
    for place, side in enumerate(sides):
        means = [(c[f"{side}_mean"] - c["source_mean"]) / c["unit"] for c in top]
        spreads = [c[f"{side}_deviation"] / c["unit"] for c in top]
        rows = np.arange(len(top)) + 0.75 * ((place + 0.5) / len(sides) - 0.5)
        bars = ax.errorbar(means, rows, xerr=spreads, fmt="o", ms=4, color=_SIDE_COLOURS[side])
        entries.append((bars.lines[0], titles[side]))
    ax.set_xlabel("Standard deviations from the source's mean")
    legend(ax, entries)
    return ax


def _plot_spectra(
    columns: Section, titles: dict[str, str], ax: Axes | None, *, is_difference: bool
) -> Axes:
    """The curves break at a band that the source left out, and the target's where it lacks one."""
    places = np.flatnonzero(np.isfinite(columns["axis"]))
    axis, sides = columns["axis"][places], by_side(columns)
    steps = np.abs(np.diff(axis))
    holes = 1 + np.flatnonzero(
        steps > _WIDEST_STEP * np.fmax(np.r_[np.nan, steps[:-1]], np.r_[steps[1:], np.nan])
    )
    ax, entries = new_axes(ax, 5.1, 3.4), []
    for side, own in sides.items():
        is_absent = np.isin(places, columns["absent"]) & (side != "source")
        mean, spread = np.where(is_absent, np.nan, own[:, places])
        mean = mean - sides["source"][0, places] * is_difference
        at, mean, spread = (np.insert(values, holes, np.nan) for values in (axis, mean, spread))
        colour = _SIDE_COLOURS[side]
        ax.fill_between(
            at, mean - spread, mean + spread, color=colour, alpha=0.15, lw=0, rasterized=True
        )
        style = "--" if side == "corrected" else "-"  # it often lies on the source's
        (line,) = ax.plot(at, mean, style, color=colour, lw=1.3)
        entries.append((line, titles[side]))
    title = "Less the source's mean" if is_difference else "Mean"
    ax.set(xlabel=_AXIS_TITLE, ylabel=f"{title}, ± one deviation", xlim=axis[[0, -1]])
    ax.grid(axis="y", color=RULE)
    legend(ax, entries)
    return ax


def plot_importances(findings: Findings, *, ax: Axes | None = None) -> Axes:
    """The 15 input columns that matter most, or all of a spectrum's, coloured by their shift."""
    importance = findings.need("importance")
    shares, shifts, axis = importance["shares"], importance["shifts"], importance.get("axis")
    shifted = np.zeros(len(shares), dtype=bool) if shifts is None else shifts >= LARGE_SHIFT
    title = "Share of the columns' effect on the predictions"
    mark = TARGET, f"shifted by {LARGE_SHIFT} standard deviations or more"
    if axis is None:
        ax = row_axes(ax, importance["names"][:MOST_COLUMNS], width=6.2)
        return share_bars(ax, shares[:MOST_COLUMNS], title, shifted[:MOST_COLUMNS], mark)
    ax, width = new_axes(ax, 6.2, 3.4), float(np.clip(250 / len(axis), 0.5, 6))
    ax.vlines(axis, 0, shares, list(np.where(shifted, TARGET, SOURCE)), lw=width, rasterized=True)
    if shifted.any():
        legend(ax, [(Line2D([], [], color=TARGET), mark[1])])
    ax.set(xlabel=_AXIS_TITLE, ylabel="Share of the effect", ylim=(0, None))
    percent_ticks(ax.yaxis)
    return ax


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
