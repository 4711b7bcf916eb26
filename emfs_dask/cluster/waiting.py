"""Bounded waits for workers, before a fit and whenever the last one has gone."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from emfs_dask.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client

ANSWER_SECONDS = 300.0


@dataclass(frozen=True)
class Patience:
    """How long to wait, and what to advise then. ``check`` may raise to end the wait early."""

    seconds: float = 600.0
    hint: str = "Start workers with `dask worker ADDRESS`, and run this again."
    check: Callable[[], None] | None = None


_patience: WeakKeyDictionary[Client, Patience] = WeakKeyDictionary()
_expected: WeakKeyDictionary[Client, int] = WeakKeyDictionary()


def set_patience(client: Client, patience: Patience) -> None:
    """Whoever starts a cluster knows how long its workers take: a batch queue may need hours."""
    _patience[client] = patience


def expect_workers(client: Client, count: int) -> None:
    """Say how many workers were asked for, where a fit starts before they have all joined."""
    _expected[client] = count


def expected_workers(client: Client) -> int:
    """0 if nobody has said."""
    return _expected.get(client, 0)


def wait_for_workers(client: Client, count: int = 1, patience: Patience | None = None) -> None:
    """Return once ``count`` workers are there, which takes one round trip if they are already."""
    patience = patience or _patience.get(client, Patience())
    started = time.monotonic()
    while (joined := len(worker_threads(client))) < count:
        if patience.check:
            patience.check()
        waited = time.monotonic() - started
        if waited > patience.seconds:
            who = f"Only {joined} of {count} workers" if joined else "No worker"
            raise ClusterError(
                f"{who} joined {client.scheduler.address} within {patience.seconds:g} seconds. "
                f"{patience.hint}"
            )
        time.sleep(min(1.0, 0.02 + waited / 50))


def worker_threads(client: Client) -> dict[str, int]:
    """The threads of each worker that is there now."""
    if client.status != "running":
        raise scheduler_lost()
    try:
        return dict(client.sync(_ask_for_threads, client, callback_timeout=ANSWER_SECONDS))
    except OSError:
        raise scheduler_lost() from None


async def _ask_for_threads(client: Client) -> dict[str, int]:
    """Dask would go on dialling a scheduler that has gone, for the whole of its timeout."""
    if client.status != "running":
        raise scheduler_lost()
    question = asyncio.ensure_future(client.nthreads(asynchronous=True))
    try:
        while client.status == "running":
            await asyncio.wait([question], timeout=0.5)
            if question.done():
                return dict(question.result())
        raise scheduler_lost()
    finally:
        question.cancel()


def scheduler_lost() -> ClusterError:
    return ClusterError("The connection to the scheduler was lost. Start it, and run this again.")
