"""Bounded waits: for an answer from the cluster, and for workers whenever there are none.

Once the scheduler is lost, Dask redials it for the whole of the client's timeout, and some of its
calls never return. So every call that waits for the cluster goes through `ask` or `wait_while`.
"""

from __future__ import annotations

import asyncio
import concurrent.futures
import time
import uuid
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from emfs_dask.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client, Future

ANSWER_SECONDS = 300.0
_POLL_SECONDS = 1.0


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
    started, demand = time.monotonic(), None
    while (joined := len(worker_threads(client))) < count:
        demand = demand or demand_a_worker(client)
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


def demand_a_worker(client: Client) -> Future:
    """An empty task. For as long as it is referred to, an adaptive cluster keeps one worker.

    Such a cluster starts a worker only for a pending task, and retires all that hold no result.
    """
    require_connection(client)
    return client.submit(int, key=f"demand-{uuid.uuid4().hex}")


def worker_threads(client: Client) -> dict[str, int]:
    """The threads of each worker that is there now."""
    return dict(ask(client, client.nthreads))


def ask(client: Client, question: Callable[[], Awaitable[Any]], whom: str = "The scheduler") -> Any:
    """The answer to a short call of the client, which `ANSWER_SECONDS` are ample for."""
    deadline = time.monotonic() + ANSWER_SECONDS

    def require_time_left() -> None:
        if time.monotonic() > deadline:
            raise ClusterError(
                f"{whom} did not answer within {ANSWER_SECONDS:g} seconds. "
                "Restart it, and run this again."
            )

    try:
        return wait_while(client, question, require_time_left)
    except OSError:
        raise _scheduler_lost() from None


def wait_while(
    client: Client, call: Callable[[], Awaitable[Any]], check: Callable[[], None]
) -> Any:
    """The result of ``call``, unless the scheduler is lost or ``check`` raises before it comes.

    ``call`` runs on the client's event loop, where the client's methods return awaitables.
    """

    async def outcome() -> tuple[Any, Exception | None]:
        try:
            return await call(), None
        except Exception as error:  # asyncio would take a cancelled Dask task for its own
            return None, error

    require_connection(client)
    loop = client.loop.asyncio_loop  # type: ignore[union-attr]
    pending = asyncio.run_coroutine_threadsafe(outcome(), loop)
    try:
        while not concurrent.futures.wait([pending], _POLL_SECONDS).done:
            require_connection(client)
            check()
    finally:
        pending.cancel()
    result, error = pending.result()
    if error is not None:
        require_connection(client)
        raise error
    return result


def require_connection(client: Client) -> None:
    if client.status != "running":
        raise _scheduler_lost() from None


def _scheduler_lost() -> ClusterError:
    return ClusterError("The connection to the scheduler was lost. Start it, and run this again.")
