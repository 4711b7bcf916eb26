"""A second process that draws about half of a page's pictures.

Drawing is pure Python, so threads cannot share it. A command starts the process before its own
imports, and both get ready side by side. Whatever the process fails to draw, the command draws.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

Request = tuple[str, tuple[Any, ...], tuple[tuple[str, Any], ...]]
"""A plot's name, its arguments, and its keywords."""
Picture = dict[str, Any]

_process: ContextVar[subprocess.Popen[bytes] | None] = ContextVar("process", default=None)


@contextmanager
def drawing_on_a_second_core(wanted: bool = True) -> Iterator[subprocess.Popen[bytes] | None]:
    """It pays only with a spare core, and with the slow import of scikit-learn still to come."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    if not wanted or (cores or 1) < 2 or "sklearn" in sys.modules:
        yield None
        return
    process = subprocess.Popen(
        [sys.executable, "-P", "-m", "emfs_dask.report.pictures"],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env={**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)},
    )
    token = _process.set(process)
    try:
        yield process
    finally:
        _process.reset(token)
        process.kill()
        with suppress(OSError, ValueError):  # a request may be left in the pipe
            process.communicate()


def draw_all(
    findings: Any, requests: Sequence[Request], draw: Callable[[Any, Request], Picture]
) -> dict[Request, Picture]:
    """Each process takes the next request as soon as it is free."""
    waiting, process = deque(requests), _process.get()
    found: dict[Request, Picture] = {}

    def feed() -> None:
        with suppress(IndexError, OSError, EOFError, ValueError, pickle.PickleError):
            while process and process.stdin and process.stdout:
                request = waiting.pop()
                process.stdin.write(pickle.dumps((findings, request)))
                process.stdin.flush()
                found[request] = pickle.load(process.stdout)  # noqa: S301 (a pipe from our child)

    feeder = threading.Thread(target=feed, daemon=True)
    feeder.start()
    while waiting:
        try:
            request = waiting.popleft()
        except IndexError:  # the other process has just taken the last
            break
        found[request] = draw(findings, request)
    feeder.join()
    return {request: found.get(request) or draw(findings, request) for request in requests}
