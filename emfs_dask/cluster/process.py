"""Changes to the driver's process that last only as long as its cluster."""

from __future__ import annotations

import logging
import os
import signal
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from multiprocessing import resource_tracker
from typing import NoReturn

import dask

# Dask's own trim threshold returns each freed tile to the kernel, which then has to zero the next.
# With an arena for each thread, each of Zarr's readers would keep its own freed memory as well.
WORKER_ENVIRONMENT = {
    "MALLOC_ARENA_MAX": "1",
    "MALLOC_TRIM_THRESHOLD_": str(256 * 2**20),
    "MALLOC_MMAP_THRESHOLD_": str(256 * 2**20),
}
_TERMINATIONS = {signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM)}
_NOISY = ("distributed", "distributed.client", "distributed.gc", "tornado.application", "asyncio")


def wants_dask_logs() -> bool:
    """Whether the user has set Dask's logging up, as with ``DASK_LOGGING__DISTRIBUTED=info``."""
    return bool(dask.config.get("logging", None) or dask.config.get("distributed.logging", None))


@contextmanager
def quiet_logs() -> Iterator[None]:
    """Dask logs a traceback for each failure that we survive or report in our own words."""
    with ExitStack() as stack:
        if not wants_dask_logs():
            for logger in map(logging.getLogger, _NOISY):
                stack.callback(logger.setLevel, logger.level)
                logger.setLevel(logging.CRITICAL + 1)
        yield


@contextmanager
def unwinding_on_termination() -> Iterator[None]:
    """Let SIGTERM and a closed terminal run the clean-up, unless the program handles them."""

    def leave(number: int, _: object) -> NoReturn:
        raise SystemExit(128 + number)

    with ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            for number in _TERMINATIONS:
                if signal.getsignal(number) == signal.SIG_DFL:
                    stack.callback(signal.signal, number, signal.signal(number, leave))
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Put off Ctrl-C and SIGTERM for a moment: what is only half started cannot be stopped."""
    arrived: list[int] = []
    try:
        with ExitStack() as stack:
            if threading.current_thread() is threading.main_thread():
                for number in (signal.SIGINT, *_TERMINATIONS):
                    if callable(handler := signal.getsignal(number)):
                        stack.callback(signal.signal, number, handler)
                        signal.signal(number, lambda which, _: arrived.append(which))
            yield
    finally:
        if arrived:
            signal.raise_signal(arrived[0])


@contextmanager
def deaf_to_ctrl_c() -> Iterator[None]:
    """Threads started in here, and all that they start, never get the terminal's SIGINT."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    resource_tracker.ensure_running()  # starting it later would unblock the signal
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def restoring_environment(names: Iterable[str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
