"""The threads and memory that a fit may count on."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from emfs_dask.cluster.waiting import expected_workers, wait_for_workers
from emfs_dask.deferred import dask, distributed
from emfs_dask.errors import ClusterError

if TYPE_CHECKING:
    from distributed import Client

    from emfs_dask.cluster.options import ClusterOptions


def machine_memory() -> int:
    """The bytes that this process may use, within its container's limit if it has one."""
    return distributed.system.MEMORY_LIMIT


@dataclass(frozen=True)
class Resources:
    n_workers: int
    """0 when the tasks run on the driver's threads."""
    threads: int
    """Of the worker that has the least memory for each thread, or of the driver."""
    worker_memory: int
    driver_memory: int = field(default_factory=machine_memory)

    @classmethod
    def of(cls, client: Client | None) -> Resources:
        """Workers that we have asked a queue for count, although they may not have joined yet."""
        if client is None:
            from dask.system import CPU_COUNT

            return cls(0, dask.config.get("num_workers", None) or CPU_COUNT, machine_memory())
        wait_for_workers(client)
        workers = client.scheduler_info(n_workers=-1)["workers"].values()
        if not workers:
            raise ClusterError("The cluster has no workers.")
        sizes = [(w["nthreads"], w["memory_limit"] or machine_memory()) for w in workers]
        threads, memory = min(sizes, key=lambda size: size[1] / size[0])
        return cls(max(len(sizes), expected_workers(client)), threads, memory)

    @classmethod
    def asked_for(cls, options: ClusterOptions) -> Resources:
        """Of workers that are not started, and need not fit on this machine."""
        from emfs_dask.cluster.local import local_size
        from emfs_dask.cluster.slurm_config import SlurmConfig

        if options.cluster is not None:
            config = SlurmConfig.read(options.cluster)
            threads = max(1, int(config.settings["cores"]) // config.workers_per_job)
            memory = config.job_bytes // config.workers_per_job
            return cls(config.n_workers(options.workers), threads, memory)
        if options.workers and options.memory_bytes:
            return cls(options.workers, 1, options.memory_bytes)
        workers, memory = local_size(options)
        return cls(workers, 1, memory)

    @property
    def all_threads(self) -> int:
        return max(1, self.n_workers) * self.threads
