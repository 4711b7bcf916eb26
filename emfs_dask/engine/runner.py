"""Running a pass on Dask's threads or on a cluster, and running it again if workers die."""

from __future__ import annotations

import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from functools import partial
from typing import Any

import distributed
from dask.delayed import Delayed
from distributed import Client, Future, KilledWorker
from distributed.client import ClosedClientError

from emfs_dask.cluster.waiting import wait_for_workers, worker_threads
from emfs_dask.engine.graph import Graph, add_up
from emfs_dask.engine.progress import Progress, current_progress
from emfs_dask.engine.rows import Block, Rows
from emfs_dask.errors import ClusterError

_ATTEMPTS = 4
_POLL_SECONDS = 2


def active_client() -> Client | None:
    """The user's client. Inside a worker's task there is none, so that nested fits use threads."""
    try:
        distributed.get_worker()
    except ValueError:
        try:
            return distributed.default_client()
        except ValueError:
            return None
    return None


class Runner:
    """Runs the passes of one fit. Arrays in memory are sent to the workers once, and kept there."""

    def __init__(self, client: Client | None = None, progress: Progress | None = None) -> None:
        self.client = client
        self.progress = progress or current_progress()
        self._sent: dict[int, tuple[Any, Future]] = {}

    def reduce(
        self,
        stage: str,
        rows: Rows,
        chunk: Callable[[Block], Any],
        combine: Callable[[Sequence[Any]], Any] = add_up,
    ) -> Any:
        """Apply ``chunk`` to every block, and ``combine`` the results in the blocks' order."""

        def build(graph: Graph) -> Delayed:
            task = graph.block_tasks("block", rows, chunk)
            partials = [task(number) for number in range(rows.n_blocks)]
            return graph.tree(graph.tasks("combine", combine), partials)

        return self.run(stage, build)

    def run(self, stage: str, build: Callable[[Graph], Delayed]) -> Any:
        """Compute the graph that ``build`` makes. It is built again if sent data was lost."""
        if self.client is None:
            graph = Graph(None, self.progress.advance if self.progress.counts_tasks else None)
            result = build(graph)
            self.progress.start(stage, graph.n_tasks)
            return result.compute(scheduler="threads", optimize_graph=False)
        for _ in range(_ATTEMPTS):
            try:
                return self._run_on_cluster(self.client, stage, build)
            except (CancelledError, ClosedClientError, _SendingError):
                worker_threads(self.client)  # raises if it was the scheduler that went
                self.progress.note("A worker was lost with some of the data. Sending it again.")
            except KilledWorker as error:
                raise ClusterError(
                    f"{stage}: workers keep dying, last {error.last_worker.address}. "
                    "If they ran out of memory, give each more memory or fewer threads."
                ) from None
        raise ClusterError(f"{stage}: workers were lost in each of {_ATTEMPTS} attempts.")

    def _run_on_cluster(self, client: Client, stage: str, build: Callable[[Graph], Delayed]) -> Any:
        topic = f"emfs-{uuid.uuid4().hex}"
        counting = self.progress.counts_tasks
        used: set[int] = set()
        send = partial(self._send, client, used)
        graph = Graph(send, partial(_report, topic) if counting else None)
        result = build(graph)
        self._sent = {key: self._sent[key] for key in used}
        self.progress.start(stage, graph.n_tasks)
        if counting:
            client.subscribe_topic(topic, lambda _: self.progress.advance())
        future = client.compute(result, optimize_graph=False)
        try:
            return self._wait(client, future)
        finally:
            future.release()
            if counting and client.status == "running":
                client.unsubscribe_topic(topic)

    def _send(self, client: Client, used: set[int], values: list[Any]) -> list[Future]:
        used.update(map(id, values))
        absent = [
            value
            for value in values
            if id(value) not in self._sent or self._sent[id(value)][1].status != "finished"
        ]
        if absent:
            self._await_a_worker(client)
            try:
                futures = client.scatter(absent, hash=False)
            except OSError as error:  # the worker that was chosen has just died
                raise _SendingError from error
            self._sent.update({id(v): (v, f) for v, f in zip(absent, futures, strict=True)})
        return [self._sent[id(value)][1] for value in values]

    def _wait(self, client: Client, future: Future) -> Any:
        while True:
            try:
                distributed.wait(future, timeout=_POLL_SECONDS)
            except TimeoutError:
                self._await_a_worker(client)
            else:
                return future.result()

    def _await_a_worker(self, client: Client) -> None:
        if not worker_threads(client):
            self.progress.note("The cluster has no worker. Waiting for one.")
            wait_for_workers(client)


class _SendingError(Exception):
    pass


def _report(topic: str) -> None:
    distributed.get_worker().log_event(topic, None)
