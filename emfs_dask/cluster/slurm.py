"""A scheduler in the driver, and SLURM jobs for its workers that are replaced as they end.

dask-jobqueue writes the job script. Its own scaling is not used: it does not notice a job that
ends before its worker connects, and it only logs what sbatch refuses.
"""

from __future__ import annotations

import logging
import os
import re
import subprocess
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import dask
from distributed import Client, Scheduler, SchedulerPlugin, Security, SpecCluster

from emfs_dask.cluster.options import ClusterOptions, security_from_files
from emfs_dask.cluster.process import uninterrupted
from emfs_dask.cluster.slurm_config import SlurmConfig, job_of_worker
from emfs_dask.cluster.waiting import Patience, expect_workers, set_patience, wait_for_workers
from emfs_dask.errors import ClusterError, InputError

_COMMAND_SECONDS = 120
_POLL_SECONDS = (1.0, 30.0)  # squeue is asked ever more rarely while nothing changes
_FAILED_STARTS = 3
_SUBMITTED = re.compile(r"\b(\d+)(?:;(\S+))?\s*$")  # a site's wrapper may print more before it
# A user's defaults for these commands would hide our jobs from them.
_FILTER_VARIABLES = ("SQUEUE_", "SCANCEL_")

_logger = logging.getLogger("emfs_dask")


@contextmanager
def slurm_client(options: ClusterOptions) -> Iterator[Client]:
    """A client whose first worker has joined. Leaving cancels the jobs."""
    config = SlurmConfig.read(options.cluster or "")
    with ExitStack() as stack:
        security = options.security()
        if security is None and config.settings.get("security", True):
            security = stack.enter_context(_one_time_keys(config.folder("shared_temp_directory")))
        # A task that was running when a job reached its limit is not to blame for it.
        stack.enter_context(dask.config.set({"distributed.scheduler.allowed-failures": 10}))
        workers = _WorkerJobs()
        with uninterrupted():
            cluster = stack.enter_context(_start_scheduler(config, security, workers))
            client = stack.enter_context(closing(Client(cluster, security=security)))
        address = cluster.scheduler.contact_address or cluster.scheduler_address
        jobs = _Jobs(
            config.job_script(address, security),
            config.n_jobs(options.workers),
            config.folder("log_directory"),
            workers,
        )
        stack.callback(jobs.cancel)
        jobs.start()
        hint = "`squeue` tells why the jobs wait, and --connect-timeout sets the wait."
        set_patience(client, Patience(options.timeout, hint, jobs.raise_if_hopeless))
        expect_workers(client, config.n_workers(options.workers))
        wait_for_workers(client)
        yield client


def _start_scheduler(
    config: SlurmConfig, security: Security | None, workers: _WorkerJobs
) -> SpecCluster:
    options = {"protocol": "tls" if security else "tcp", **config.scheduler_options()}
    options.update(security=security, plugins=[workers])
    try:
        return SpecCluster(scheduler={"cls": Scheduler, "options": options}, security=security)
    except RuntimeError as error:
        raise ClusterError(f"Cannot start the scheduler of {config.path}: {error}") from None


@contextmanager
def _one_time_keys(folder: Path) -> Iterator[Security]:
    """Whoever reaches an open scheduler can run code as its owner, and SLURM hosts are shared."""
    try:
        keys = Security.temporary()
        private = tempfile.TemporaryDirectory(prefix=".emfs-keys-", dir=folder)
    except ImportError:
        raise InputError(
            "--cluster needs the cryptography package: install emfs-dask with its `slurm` extra."
        ) from None
    except OSError as error:
        raise InputError(
            f"Cannot write the workers' keys in {folder}: {error.strerror}. "
            "Set `shared_temp_directory` to a folder that the compute nodes see."
        ) from None
    with private as name:
        cert, key = Path(name, "cert.pem"), Path(name, "key.pem")
        cert.write_text(keys.tls_client_cert)
        key.write_text(keys.tls_client_key)
        yield security_from_files(str(cert), str(cert), str(key))


class _Job(NamedTuple):
    id: str
    cluster: str
    """sbatch names it only if it was told to choose one. Ids repeat between clusters."""


class _WorkerJobs(SchedulerPlugin):
    """The ids of the jobs whose workers have ever joined, and each present worker's job."""

    name = "emfs-slurm-jobs"

    def __init__(self) -> None:
        self.joined: set[str] = set()
        self.present: dict[str, _Job] = {}
        self.on_leave: Callable[[], None] = lambda: None

    def add_worker(self, scheduler: Scheduler, worker: str) -> None:
        job = _Job(*job_of_worker(str(scheduler.workers[worker].name)))
        self.joined.add(job.id)
        self.present = {**self.present, worker: job}  # replaced whole: another thread reads it

    def remove_worker(self, scheduler: Scheduler, worker: str, **_: object) -> None:
        self.present = {key: job for key, job in self.present.items() if key != worker}
        self.on_leave()


class _Jobs:
    """Keeps ``count`` jobs in the queue, until too many in a row end without a worker."""

    def __init__(self, script: str, count: int, logs: Path, workers: _WorkerJobs) -> None:
        self._script, self._count, self._logs, self._workers = script, count, logs, workers
        self._queued: set[_Job] = set()
        self._failed: list[str] = []
        self._stopping = False
        self._wake = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="emfs-slurm", daemon=True)
        workers.on_leave = self._wake.set

    def start(self) -> None:
        try:
            self._logs.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(f"Cannot create {self._logs}: {error.strerror}.") from None
        self._fill()
        self._keeper.start()

    def raise_if_hopeless(self) -> None:
        if self._given_up and not self._queued:
            raise ClusterError(self._failure)

    def cancel(self) -> None:
        self._stopping = True
        self._wake.set()
        if self._keeper.is_alive():
            self._keeper.join()
        for cluster, ids in self._by_cluster():
            try:
                _slurm("scancel", *ids, cluster=cluster)
            except ClusterError as error:
                _logger.warning(f"Jobs {', '.join(ids)} may be left. {error}")

    def _by_cluster(self) -> Iterator[tuple[str, list[str]]]:
        """Each cluster, and the ids of our jobs there."""
        for cluster in sorted({job.cluster for job in self._queued}):
            ids = sorted(job.id for job in self._queued if job.cluster == cluster)
            yield cluster, ids

    @property
    def _given_up(self) -> bool:
        return len(self._failed) >= _FAILED_STARTS * self._count

    @property
    def _failure(self) -> str:
        return (
            f"{len(self._failed)} SLURM jobs in a row ended before their workers joined. "
            f"The last one's output is in {self._logs / f'emfs-{self._failed[-1]}.log'}."
        )

    def _fill(self) -> None:
        output = f"--output={str(self._logs).replace('%', '%%')}/emfs-%j.log"
        while len(self._queued) < self._count and not (self._stopping or self._given_up):
            with uninterrupted():
                answer = _slurm("sbatch", "--parsable", output, script=self._script)
                if not (submitted := _SUBMITTED.search(answer)):
                    raise ClusterError(f"sbatch printed no job's id, but {answer.strip()!r}.")
                self._queued = self._queued | {_Job(*submitted.groups(default=""))}

    def _keep(self) -> None:
        pause, longest = _POLL_SECONDS
        while not self._stopping:
            if self._wake.wait(pause):
                self._wake.clear()
                pause = _POLL_SECONDS[0]
                continue
            pause = min(longest, 1.3 * pause)
            with suppress(ClusterError):  # the controller may be restarting: ask again later
                working = set(self._workers.present.values())
                if len(working) < len(self._queued) and self._drop_ended():
                    pause = _POLL_SECONDS[0]
                self._fill()

    def _drop_ended(self) -> bool:
        ended: set[_Job] = set()
        for cluster, ids in self._by_cluster():
            ended |= {_Job(id_, cluster) for id_ in set(ids) - _listed_jobs(cluster)}
        for job in sorted(ended):
            self._failed = [] if job.id in self._workers.joined else [*self._failed, job.id]
        self._queued = self._queued - ended
        if ended and self._given_up and self._workers.joined:
            _logger.warning(self._failure)
        return bool(ended)


def _listed_jobs(cluster: str) -> set[str]:
    """The ids of this user's jobs that have not ended."""
    states = "--states=PENDING,CONFIGURING,RUNNING,SUSPENDED,REQUEUED"
    listed = _slurm("squeue", "--me", "--all", "--noheader", "--format=%i", states, cluster=cluster)
    return {line.strip() for line in listed.splitlines()}


def _slurm(program: str, *arguments: str, cluster: str = "", script: str = "") -> str:
    command = [program, *([f"--clusters={cluster}"] if cluster else []), *arguments]
    environment = {k: v for k, v in os.environ.items() if not k.startswith(_FILTER_VARIABLES)}
    try:
        done = subprocess.run(
            command,
            input=script,
            env=environment,
            capture_output=True,
            text=True,
            timeout=_COMMAND_SECONDS,
            start_new_session=True,  # a second Ctrl-C must not stop scancel
        )
    except FileNotFoundError:
        raise ClusterError(
            f"--cluster needs SLURM's {program}, which is not on the PATH. "
            "Run this on a login node of the cluster."
        ) from None
    except subprocess.TimeoutExpired:
        raise ClusterError(f"{program} gave no answer in {_COMMAND_SECONDS} seconds.") from None
    if done.returncode:
        raise ClusterError(f"{program} failed: {done.stderr.strip()}")
    return done.stdout
