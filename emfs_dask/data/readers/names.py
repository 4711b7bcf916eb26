"""Columns' names: how they are compared, and how messages show them."""

from __future__ import annotations

import unicodedata
from collections.abc import Iterable, Mapping

_MOST_LISTED = 8


def tidy(name: str) -> str:
    """A name without stray spaces and invisible characters."""
    return " ".join(name.replace("\ufeff", "").replace("\u200b", "").split())


def fold(name: str) -> str:
    """What two spellings of one name have in common."""
    return unicodedata.normalize("NFKC", tidy(name)).casefold()


def renamed(name: str, renames: Mapping[str, str]) -> str:
    """The new name, if there is one. A later entry wins."""
    return next((new for old, new in reversed([*renames.items()]) if fold(old) == fold(name)), name)


def listing(names: Iterable[str]) -> str:
    """The first few names, for a message."""
    names = list(names)
    more = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(quoted(name) for name in names[:_MOST_LISTED]) + more


def quoted(text: str) -> str:
    return repr(text if len(text) <= 60 else text[:57] + "...")
