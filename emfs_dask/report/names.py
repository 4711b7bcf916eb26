"""The user's names, cut to fit where they are shown."""

from __future__ import annotations

import unicodedata

import numpy as np

_INVISIBLE = "\u200c\u200d\u200e"  # the joiners that some scripts need, and the left-to-right mark


def shorten(name: str, most: int) -> str:
    """One printable line, at most ``most`` narrow letters wide, that keeps both of its ends."""
    letters = [c if c.isprintable() or c in _INVISIBLE else " " for c in name]
    widths = np.array([1 + (unicodedata.east_asian_width(c) in "WF") for c in letters], dtype=int)
    if widths.sum() <= most:
        return "".join(letters)
    head, tail = (int((np.cumsum(w) <= (most - 1) // 2).sum()) for w in (widths, widths[::-1]))
    return "".join([*letters[:head], "…", *letters[len(letters) - tail :]])
