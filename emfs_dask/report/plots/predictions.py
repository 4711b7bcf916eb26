"""What a classifier predicts for the target."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from emfs_dask.report.findings import Findings
from emfs_dask.report.formatting import shorten
from emfs_dask.report.plots import drawing
from emfs_dask.report.plots.drawing import BAD, GOOD, NEUTRAL, SOURCE, TARGET

MOST_CLASSES = 20
MOST_FLOWS = 12
MOST_CONFUSED = 80
_MOST_NUMBERED = 20
_ARROW = " \u200e→ "  # the mark keeps right-to-left names from changing places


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
    ax = drawing.row_axes(ax, [names[c] for c in shown])
    height, entries = 0.76 / len(sides), []
    for i, (_, colour, title) in enumerate(sides):
        rows = np.arange(len(shown)) + (i - (len(sides) - 1) / 2) * height
        entries.append((ax.barh(rows, shares[i, shown], height, color=colour), title))
    ax.set_xlabel("Share of the rows")
    drawing.percent_ticks(ax.xaxis)
    drawing.legend(ax, entries)
    return ax


def plot_confidence(findings: Findings, *, ax: Axes | None = None) -> Axes:
    """The probability of each sampled target row's predicted class, as a histogram."""
    confidence = findings.need("confidence")
    ax = drawing.new_axes(ax, 5.2, 3.5)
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
    ax.grid(axis="y", color=drawing.RULE)
    drawing.percent_ticks(ax.xaxis)
    if findings.score:
        drawing.legend(ax, entries)
    return ax


def plot_changes(findings: Findings, *, ax: Axes | None = None) -> Axes:
    """The 12 commonest changes of class, from the prediction without adapting to that with it.

    For a regression, each sampled row's prediction with adapting against that without.
    """
    if findings.is_regression:
        pairs = findings.need("changes")["pairs"]
        return drawing.against_diagonal(ax, pairs, "Without adapting", "Adapted")
    flows = findings.need("changes")["flows"][:MOST_FLOWS]
    names = [shorten(name, 11) for name in findings.class_names]
    ax = drawing.row_axes(ax, [f"{names[f['before']]}{_ARROW}{names[f['after']]}" for f in flows])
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
        drawing.legend(ax, entries)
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
    counts = _confusion_matrix(score["cells"], labels.tolist(), classes.tolist())
    shares = counts / np.maximum(1, totals[labels, None])

    letters = min(20, max(len(names[i]) for i in labels))
    side = float(np.clip(0.34 * len(labels), 2.2, 5.5)) + 0.05 * max(0, len(labels) - 20)
    ax = drawing.new_axes(ax, side + 1.6 + 0.07 * letters, side + 0.6 + 0.07 * letters)
    image = ax.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="nearest")
    size = 9 if len(labels) <= 30 else 7
    turn = 90 if letters > 3 or len(labels) > 30 else 0
    drawing.name_ticks(ax.yaxis, [names[i] for i in labels], 20, size=size)
    drawing.name_ticks(ax.xaxis, [names[i] for i in classes], 20, size=size, rotation=turn)
    ax.set(xlabel="Predicted", ylabel="Label")
    ax.tick_params(length=0)
    ax.spines[:].set_visible(True)
    if len(labels) <= _MOST_NUMBERED:
        for i, j in np.argwhere(counts):
            colour = "white" if shares[i, j] > 0.55 else "black"
            ax.text(
                j, i, _abbreviated(counts[i, j]), color=colour, ha="center", va="center", size=8
            )
    bar = ax.figure.colorbar(image, ax=ax, aspect=30, pad=0.03)
    bar.set_label("Share of the label's rows")
    drawing.percent_ticks(bar.ax.yaxis)
    return ax


def _confusion_matrix(
    cells: np.ndarray, labels: Sequence[int], classes: Sequence[int]
) -> np.ndarray:
    known = {(label, predicted): count for label, predicted, count in cells.tolist()}
    return np.array([[known.get((label, c), 0) for c in classes] for label in labels])


def _abbreviated(count: int) -> str:
    for unit, size in (("M", 10**6), ("k", 10**3)):
        if count >= 10 * size or (unit == "M" and count >= size):
            return f"{count / size:.0f}{unit}"
    return str(count)
