"""The threads and memory that a fit may count on."""

from __future__ import annotations

from dataclasses import dataclass

import dask
from dask.system import CPU_COUNT
from distributed import Client
from distributed.system import MEMORY_LIMIT

from emfs_dask.errors import ClusterError


@dataclass(frozen=True)
class Resources:
    n_workers: int
    """0 when the tasks run on the driver's threads."""
    threads: int
    """Of the worker that has the least memory for each thread, or of the driver."""
    worker_memory: int
    driver_memory: int = MEMORY_LIMIT

    @classmethod
    def of(cls, client: Client | None) -> Resources:
        if client is None:
            return cls(0, dask.config.get("num_workers", None) or CPU_COUNT, MEMORY_LIMIT)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            raise ClusterError("The cluster has no workers.")
        sizes = [(w["nthreads"], w["memory_limit"] or MEMORY_LIMIT) for w in workers]
        threads, memory = min(sizes, key=lambda size: size[1] / size[0])
        return cls(len(sizes), threads, memory)

    @property
    def all_threads(self) -> int:
        return max(1, self.n_workers) * self.threads
