"""What a model predicts for the target, and how well."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import EngFormatter, MaxNLocator

from emfs_dask.errors import InputError
from emfs_dask.estimators.settings import one_of
from emfs_dask.report.findings import (
    Findings,
    histogram_edges,
)
from emfs_dask.report.formatting import shorten
from emfs_dask.report.plots.axes import (
    BAD,
    GOOD,
    NEUTRAL,
    PALETTE,
    RULE,
    SOURCE,
    TARGET,
    against_diagonal,
    legend,
    name_ticks,
    new_axes,
    percent_ticks,
    row_axes,
)

if TYPE_CHECKING:
    pass

MOST_CLASSES = 20
MOST_FLOWS = 12
MOST_CONFUSED = 80
_MOST_NUMBERED = 20
_ARROW = " \u200e→ "  # the mark keeps right-to-left names from changing places
GROUP_TITLES = {
    "source": "source, labelled",
    "predicted": "target, predicted",
    "target": "target, labelled",
}
_GROUP_COLOURS = {"source": SOURCE, "predicted": TARGET, "target": GOOD}
_TIME_UNITS = {"Days": 86400, "Hours": 3600, "Minutes": 60, "Seconds": 1}
_FURTHER_COLOURS = ("#f2d94e", "#9be0c4", "#c9b3e6", "#ffb3a1", "#1d3557")
_BOUT_COLOURS = (SOURCE, TARGET, *PALETTE[1:], *_FURTHER_COLOURS)


def plot_class_shares(findings: Findings, *, ax: Axes | None = None) -> Axes:
    """Each class's share of the source's labels and of the target's predictions.

    Of more than 20 classes, it shows those whose shares differ most, or with no target the largest.
    """
    sides = [("source_rows", SOURCE, "source, labelled")]
    if findings.has_target:
        sides.append(("predicted_rows", TARGET, "target, predicted"))
    counts = np.array([[entry[key] for entry in findings.need("classes")] for key, _, _ in sides])
    shares = counts / counts.sum(axis=1, keepdims=True)
    interest = np.ptp(shares, axis=0) if findings.has_target else shares[0]
    shown = np.sort(np.argsort(-interest, kind="stable")[:MOST_CLASSES])
    names = findings.class_names
    ax = row_axes(ax, [names[c] for c in shown])
    height, entries = 0.76 / len(sides), []
    for i, (_, colour, title) in enumerate(sides):
        rows = np.arange(len(shown)) + (i - (len(sides) - 1) / 2) * height
        entries.append((ax.barh(rows, shares[i, shown], height, color=colour), title))
    ax.set_xlabel("Share of the rows")
    percent_ticks(ax.xaxis)
    legend(ax, entries)
    return ax


def plot_timeline(findings: Findings, *, ax: Axes | None = None) -> Axes:
    """The predicted bouts of some of the target's recordings, each above its labels if it has any.

    Of more than 15 classes, those with the least time are grey.
    """
    lanes, names = findings.need("timeline")["recordings"], findings.class_names
    bars = [
        (lane[kind], row + top, height)
        for row, lane in enumerate(lanes)
        for kind, top, height in (("predicted", -0.38, 0.46), ("labelled", 0.13, 0.22))
        if lane[kind] is not None
    ]
    start, end, codes = np.vstack([spans for spans, _, _ in bars]).T
    seconds = np.bincount(codes.astype(int), end - start, len(names) + 1)[: len(names)]
    shown = sorted(
        c for c in np.argsort(-seconds, kind="stable")[: len(_BOUT_COLOURS)] if seconds[c]
    )
    colours = dict(zip(shown, _BOUT_COLOURS, strict=False))
    title = next((name for name, unit in _TIME_UNITS.items() if end.max() >= 3 * unit), "Seconds")
    unit = _TIME_UNITS[title]

    ax = new_axes(ax, 10.5, 1.3 + 0.5 * len(lanes))
    for spans, top, height in bars:
        faces = [colours.get(code, NEUTRAL) for code in spans[:, 2].astype(int)]
        ranges = np.column_stack([spans[:, 0], spans[:, 1] - spans[:, 0]]) / unit
        ax.broken_barh([*ranges], (top, height), facecolors=faces, lw=0, rasterized=True)
    name_ticks(ax.yaxis, [lane["name"] for lane in lanes])
    ax.set(xlim=(0, end.max() / unit), ylim=(len(lanes) - 0.5, -0.5))
    ax.set_xlabel(f"{title} since the recording began")
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    entries = [(Patch(color=colours[code]), shorten(names[code], 18)) for code in shown]
    others = [(Patch(color=NEUTRAL), "others")] * (not np.isin(codes, shown).all())
    legend(ax, entries + others, columns=6)
    return ax


def plot_confidence(findings: Findings, *, ax: Axes | None = None) -> Axes:
    """The probability of each sampled target row's predicted class, as a histogram."""
    confidence = findings.need("confidence")
    ax = new_axes(ax, 5.2, 3.5)
    width = 1 / len(confidence["right"])
    centres = np.arange(width / 2, 1, width)
    below, entries = np.zeros(len(centres)), []
    for name, colour in {"wrong": BAD, "right": GOOD, "unlabelled": TARGET}.items():
        if any(counts := confidence[name]):
            entries.append((ax.bar(centres, counts, 0.9 * width, below, color=colour), name))
            below = below + counts
    ax.set(xlabel="Probability of the predicted class", ylabel="Target rows")
    ax.set(xlim=(0, 1), ylim=(0, 1.05 * below.max()))
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.grid(axis="y", color=RULE)
    percent_ticks(ax.xaxis)
    if findings.score:
        legend(ax, entries)
    return ax


def plot_changes(findings: Findings, *, ax: Axes | None = None) -> Axes:
    """The 12 commonest changes of class, from the prediction without adapting to that with it.

    For a regression, each sampled row's prediction with adapting against that without.
    """
    if findings.is_regression:
        pairs = findings.need("changes")["pairs"]
        return against_diagonal(ax, pairs, "Without adapting", "Adapted")
    flows = findings.need("changes")["flows"][:MOST_FLOWS]
    names = [shorten(name, 11) for name in findings.class_names]
    ax = row_axes(ax, [f"{names[f['before']]}{_ARROW}{names[f['after']]}" for f in flows])
    rows, fixed, broken = (np.array([f[key] for f in flows]) for key in ("rows", "fixed", "broken"))
    parts = [("now right", GOOD, fixed), ("now wrong", BAD, broken)]
    parts.append(("neither", NEUTRAL if findings.score else TARGET, rows - fixed - broken))
    left, entries = np.zeros(len(flows)), []
    for name, colour, counts in parts:
        if counts.any():
            entries.append((ax.barh(range(len(flows)), counts, 0.7, left, color=colour), name))
            left = left + counts
    ax.set(xlabel="Target rows", xlim=(0, 1.05 * left.max(initial=1)))
    ax.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if findings.score and entries:
        legend(ax, entries)
    return ax


def plot_confusion(findings: Findings, *, ax: Axes | None = None) -> Axes:
    """The target's labels against the predictions, shaded by each label's share of rows.

    Of more than 80 labels, it shows those with the most errors.
    """
    n_classes, score = len(findings.need("classes")), findings.need("score")
    names = findings.class_names + score["unknown_labels"]
    totals = np.array(score["label_rows"])
    errors = totals - np.pad(score["right_rows"], (0, len(names) - n_classes))
    labels = np.sort(np.argsort(-errors, kind="stable")[:MOST_CONFUSED])
    classes = labels[labels < n_classes]
    if not len(classes):
        classes = np.arange(min(n_classes, MOST_CONFUSED))
    cells = {(label, predicted): count for label, predicted, count in score["cells"].tolist()}
    counts = np.array([[cells.get((label, c), 0) for c in classes] for label in labels])
    shares = counts / np.maximum(1, totals[labels, None])

    letters = min(20, max(len(names[i]) for i in labels))
    side = float(np.clip(0.34 * len(labels), 2.2, 5.5)) + 0.05 * max(0, len(labels) - 20)
    ax = new_axes(ax, side + 1.6 + 0.07 * letters, side + 0.6 + 0.07 * letters)
    image = ax.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="nearest")
    size = 9 if len(labels) <= 30 else 7
    turn = 90 if letters > 3 or len(labels) > 30 else 0
    name_ticks(ax.yaxis, [names[i] for i in labels], 20, size=size)
    name_ticks(ax.xaxis, [names[i] for i in classes], 20, size=size, rotation=turn)
    ax.set(xlabel="Predicted", ylabel="Label")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(True)
    if len(labels) <= _MOST_NUMBERED:
        for i, j in np.argwhere(counts):
            colour = "white" if shares[i, j] > 0.55 else "black"
            text = EngFormatter(places=0, sep="")(n) if (n := counts[i, j]) >= 10_000 else str(n)
            ax.text(j, i, text, color=colour, ha="center", va="center", size=8)
    bar = ax.figure.colorbar(image, ax=ax, aspect=30, pad=0.03)
    bar.set_label("Share of the label's rows")
    percent_ticks(bar.ax.yaxis)
    return ax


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
        return against_diagonal(ax, outputs["pairs"], "Label", "Prediction")
    errors = outputs["pairs"][:, 1] - outputs["pairs"][:, 0]
    edges = histogram_edges(errors)
    ax = new_axes(ax, 5.2, 3.7)
    ax.hist(errors.clip(edges[0], edges[-1]), edges.tolist(), color=TARGET, rwidth=0.9)
    ax.axvline(0, color=NEUTRAL, lw=1)
    ax.set(xlabel="Prediction less label", ylabel="Target rows")
    ax.yaxis.set_major_locator(MaxNLocator(5, integer=True))
    ax.grid(axis="y", color=RULE)
    return ax


def _plot_distribution(edges: np.ndarray, groups: list[dict], ax: Axes | None) -> Axes:
    ax = new_axes(ax, 5.6, 3.2)
    entries = []
    for group in groups:
        shares = np.array(group["counts"]) / sum(group["counts"])
        colour = _GROUP_COLOURS[group["name"]]
        ax.stairs(shares, edges, fill=True, color=colour, alpha=0.12)
        outline = ax.stairs(shares, edges, color=colour, lw=1.5)
        entries.append((outline, GROUP_TITLES[group["name"]]))
    ax.set(xlabel="Label or prediction", ylabel="Share of the rows")
    ax.grid(axis="y", color=RULE)
    percent_ticks(ax.yaxis)
    legend(ax, entries)
    return ax
