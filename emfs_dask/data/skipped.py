"""Tell the user which files a folder, a zip file or a glob has skipped."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from contextvars import ContextVar


def skipped_note(names: list[str]) -> str:
    return f"Skipped as not data: {', '.join(map(repr, names))}. To read one, give its own path."


def _warn(names: list[str]) -> None:
    warnings.warn(skipped_note(names), stacklevel=1)


on_skipped: ContextVar[Callable[[list[str]], None]] = ContextVar("on_skipped", default=_warn)
"""Called with their names. A command sets it, so as to have them in its result."""
