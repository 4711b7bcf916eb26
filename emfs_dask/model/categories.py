"""How a cell of a categorical column is matched with the categories that a model knows."""

from __future__ import annotations

from typing import Any

EMPTY = "(empty)"
"""An empty cell is a category like any other."""


def category_text(value: Any) -> str:
    """Categories match by their text, so that a file's ``3`` is a frame's 3 and 3.0."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
