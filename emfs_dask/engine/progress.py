"""How a running fit tells its caller where it is."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_logger = logging.getLogger("emfs_dask")


class Progress:
    """The default logs at INFO level to ``emfs_dask``; the command draws bars instead."""

    counts_tasks = False

    def start(self, stage: str, n_tasks: int | None = None) -> None:
        _logger.info(stage)

    def advance(self) -> None:
        """One task of the stage has finished. Called from any thread, if `counts_tasks`."""

    def note(self, message: str) -> None:
        _logger.info(message)


_current: ContextVar[Progress | None] = ContextVar("progress", default=None)


def current_progress() -> Progress:
    return _current.get() or Progress()


@contextmanager
def reporting_to(progress: Progress) -> Iterator[None]:
    token = _current.set(progress)
    try:
        yield
    finally:
        _current.reset(token)
