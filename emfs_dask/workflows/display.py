"""How a workflow shows its progress."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from emfs_dask.data.readers import OnRows


class Display(NamedTuple):
    """A terminal shows one set of bars at a time, so a workflow opens these one after another."""

    reading: Callable[[str], AbstractContextManager[OnRows]]
    """Takes a title, and gives the function that a reader reports its rows to."""
    stages: Callable[[], AbstractContextManager[None]]
    """Shows what `engine.progress` is told while it is open."""


QUIET = Display(reading=lambda _: nullcontext(lambda *_: None), stages=nullcontext)
