"""The user's names and numbers, cut to fit where they are shown."""

from __future__ import annotations

import math
import unicodedata

import numpy as np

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
