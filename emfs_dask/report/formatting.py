"""Names and figures, as both the page and the commands show them."""

from __future__ import annotations

import math
import unicodedata
from collections.abc import Mapping
from typing import Any

import numpy as np

from emfs_dask.checking.metrics import ERROR_METRICS, METRIC_TITLES

_INVISIBLE = "\u200c\u200d\u200e"  # the joiners that some scripts need, and the left-to-right mark


def shorten(name: str, most: int) -> str:
    """One printable line, at most ``most`` narrow letters wide, that keeps both of its ends."""
    if len(name) <= most and name.isascii() and name.isprintable():
        return name
    letters = [c if c.isprintable() or c in _INVISIBLE else " " for c in name]
    widths = np.array([1 + (unicodedata.east_asian_width(c) in "WF") for c in letters], dtype=int)
    if widths.sum() <= most:
        return "".join(letters)
    head, tail = (int((np.cumsum(w) <= (most - 1) // 2).sum()) for w in (widths, widths[::-1]))
    return "".join([*letters[:head], "…", *letters[len(letters) - tail :]])


def rounded(value: float | None, spread: float = 0.0) -> str:
    """Four significant digits, or more if a ``spread`` around the value would be lost in them."""
    if value is None:
        return ""
    size = min(abs(value), 10 * spread) if spread else abs(value)
    if not (size >= 1e-4 and abs(value) < 1e15):
        return f"{value:.4g}"
    text = f"{value:,.{max(0, 3 - math.floor(math.log10(size)))}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text


def metric(name: str, value: float | None) -> str:
    """An error in the label's unit, R² and the log loss as they are, and others as percentages."""
    if value is None:
        return "-"
    if name in ("rmse", "mae", "bias"):
        return rounded(value)
    return f"{value:.3f}" if name in ("r2", "log_loss") else f"{value:.1%}"


def cell(name: str, value: float | None) -> str:
    """A metric in a table, which gives the unit once."""
    return metric(name, value).removesuffix("%")


def score_text(score: Mapping[str, Any]) -> str:
    """The accuracy, or a regression's errors."""
    if score.get("accuracy") is not None:
        return metric("accuracy", score["accuracy"])
    text = ", ".join(f"{METRIC_TITLES[name]} {metric(name, score[name])}" for name in ERROR_METRICS)
    each = ", ".join(metric("rmse", own["rmse"]) for own in score.get("by_output", []))
    return f"{text} (RMSE by output: {each})" if each else text


def quality_title(source: Mapping[str, Any]) -> str:
    """What `quality` gives for a model, from its figure on the source."""
    return METRIC_TITLES["accuracy" if "source_accuracy" in source else "rmse"]


def quality(figures: Mapping[str, Any] | None, prefix: str = "") -> str:
    """The ``accuracy`` as a percentage, or else the ``error`` or ``rmse``; or nothing."""
    figures = figures or {}
    if (accuracy := figures.get(f"{prefix}accuracy")) is not None:
        return f"{accuracy:.1%}"
    return rounded(figures.get(f"{prefix}error", figures.get(f"{prefix}rmse")))


def new_domain(source: Mapping[str, Any]) -> str:
    """The `quality` to expect on a new domain, with its range; or nothing."""
    if not (ends := source.get("new_domain_range")):
        return ""
    name = "accuracy" if "source_accuracy" in source else "error"
    low, high = (quality({name: end}) for end in ends)
    return f"{quality(source, 'new_domain_')} ({low} to {high} over left-out sources)"


def interval(audit: Mapping[str, Any]) -> str:
    low, high = audit["interval"]
    if "accuracy" in audit:
        return f"{low:.1%} to {high:.1%}"
    return f"{rounded(low)} to {rounded(high)}" if high is not None else f"{rounded(low)} or more"
