"""Tables for a terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any


def printable(name: Any) -> str:
    """A name must not break a table, or act on the terminal."""
    return str(name) if str(name).isprintable() else repr(name)


def aligned(table: Sequence[Sequence[Any]]) -> list[str]:
    """The first column is set to the left, and the others to the right."""
    rows = [[printable(cell) for cell in row] for row in table]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return [
        "  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip()
        for name, *cells in rows
    ]
