"""Workers on this machine, which end with the driver however it ends."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress

import dask
import psutil
from dask.system import CPU_COUNT
from dask.utils import format_bytes
from distributed import Client, LocalCluster, Nanny, Status
from distributed.system import MEMORY_LIMIT

from emfs_dask.cluster import process
from emfs_dask.cluster.options import ClusterOptions
from emfs_dask.cluster.waiting import Patience, set_patience, wait_for_workers
from emfs_dask.errors import ClusterError, InputError

_USUAL_WORKER_BYTES = 10**9
_WORKERS_SHARE = 0.8  # of the machine's memory; the rest is the driver's
_HINT = "Set DASK_LOGGING__DISTRIBUTED=info to see why workers do not start."
_SPAWN_ENVIRONMENT = "distributed.nanny.pre-spawn-environ"
_ALSO_EXPORTED = ("PYTHONHASHSEED", "__DASK_PARENT_PID", "DASK_PARENT")  # the last by older Dask


def local_size(options: ClusterOptions) -> tuple[int, int]:
    """The number of workers and the bytes of each: by default one a core, as memory allows."""
    budget = int(_WORKERS_SHARE * MEMORY_LIMIT)
    limit = options.memory_bytes
    workers = options.workers or max(1, min(CPU_COUNT, budget // (limit or _USUAL_WORKER_BYTES)))
    if limit is not None and workers * limit > MEMORY_LIMIT:
        raise InputError(
            f"{workers} worker(s) of {format_bytes(limit)} need {format_bytes(workers * limit)}, "
            f"and this machine has {format_bytes(MEMORY_LIMIT)}. Lower --workers or --memory-limit."
        )
    if limit is None and budget // workers < _USUAL_WORKER_BYTES // 5:
        raise InputError(
            f"{workers} workers would have only {format_bytes(budget // workers)} each of this "
            f"machine's {format_bytes(MEMORY_LIMIT)}. Lower --workers."
        )
    return workers, limit or budget // workers


class _Nanny(Nanny):
    async def close(self, timeout: float = 5, reason: str = "nanny-close") -> str:  # type: ignore[override]
        """Kill the worker. It holds nothing of value, and a polite stop waits for its task."""
        if self.pid is not None:
            with suppress(psutil.NoSuchProcess):
                psutil.Process(self.pid).kill()
        return await super().close(timeout, reason)


@contextmanager
def local_client(options: ClusterOptions) -> Iterator[Client]:
    """A client of a cluster on loopback, once all its workers have started."""
    workers, memory_bytes = local_size(options)
    environment = {**dask.config.get(_SPAWN_ENVIRONMENT), **process.WORKER_ENVIRONMENT}
    settings = {
        _SPAWN_ENVIRONMENT: environment,
        # After this time a LocalCluster gives up a worker, even one that is being restarted.
        "distributed.deploy.lost-worker-timeout": "24h",
        "distributed.worker.profile.enabled": False,
    }
    with ExitStack() as stack:
        stack.enter_context(process.restoring_environment([*environment, *_ALSO_EXPORTED]))
        stack.enter_context(dask.config.set(settings))
        with process.uninterrupted(), process.deaf_to_ctrl_c():
            cluster = LocalCluster(
                n_workers=0,
                threads_per_worker=1,
                memory_limit=memory_bytes,
                worker_class=_Nanny,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
                silence_logs=False if process.wants_dask_logs() else logging.CRITICAL,
            )
            stack.enter_context(cluster)
            client = stack.enter_context(closing(Client(cluster)))
        # A killed worker cannot remove its folder. Dask removes the scheduler's after the workers
        # have ended, or at its next start on this machine if the driver was killed too.
        cluster.new_spec["options"]["local_directory"] = cluster.scheduler.local_directory
        cluster.scale(workers)
        set_patience(client, Patience(options.timeout, _HINT))
        wait_for_workers(client, workers)
        _wait_for_nannies(cluster, workers, options.timeout)
        yield client


def _wait_for_nannies(cluster: LocalCluster, count: int, seconds: float) -> None:
    """A worker joins before its nanny has seen it start, and until then it is not restarted."""
    deadline = time.monotonic() + seconds
    while len(cluster.workers) < count:
        if time.monotonic() > deadline:
            raise ClusterError(f"A worker did not finish starting within {seconds:g} seconds.")
        time.sleep(0.01)
    if any(nanny.status != Status.running for nanny in cluster.workers.values()):
        raise ClusterError(f"A worker died as it started. {_HINT}")
