"""The YAML file behind ``--cluster``: dask-jobqueue's settings, turned into a job script."""

from __future__ import annotations

import difflib
import math
import re
import shlex
import signal
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil
import yaml
from dask.utils import parse_bytes
from distributed import Security

from emfs_dask.cluster.options import FileName
from emfs_dask.cluster.process import WORKER_ENVIRONMENT
from emfs_dask.errors import InputError
from emfs_dask.storage.location import local_path

_TEXT = (str, int)
_SETTINGS: dict[str, type | tuple[type, ...]] = {
    "account": _TEXT,
    "cores": int,
    "death_timeout": _TEXT,
    "interface": str,
    "job_cpu": int,
    "job_directives_skip": list,
    "job_extra_directives": list,
    "job_mem": _TEXT,
    "job_name": str,
    "job_script_prologue": list,
    "local_directory": str,
    "log_directory": str,
    "memory": str,
    "n_workers": int,
    "processes": int,
    "python": str,
    "queue": _TEXT,
    "scheduler_options": dict,
    "security": bool,
    "shared_temp_directory": str,
    "shebang": str,
    "walltime": _TEXT,
    "worker_command": str,
    "worker_extra_args": list,
}
# The name in dask-jobqueue's own file, and the older names that it still accepts.
_OTHER_NAMES = {
    "name": "job_name",
    "env_extra": "job_script_prologue",
    "extra": "worker_extra_args",
    "header_skip": "job_directives_skip",
    "job_extra": "job_extra_directives",
    "project": "account",
}
_USUAL_WORKER_COMMAND = "distributed.cli.dask_worker"
_WORKER_NAME = "${SLURM_CLUSTER_NAME}.job-${SLURM_JOB_ID}"
_KIND_NAMES: dict[object, str] = {
    int: "a positive whole number",
    list: "a list",
    bool: "true or false",
    dict: "a mapping",
}
_NOT_FOR_THE_JOB = (
    "n_workers",
    "scheduler_options",
    "security",
    "shared_temp_directory",
    "log_directory",
)
_WALLTIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")


class _Loader(yaml.SafeLoader):
    """YAML 1.1 reads ``12:00:00`` as 43,200, which SLURM would take for minutes."""


def _whole_number(loader: _Loader, node: yaml.ScalarNode) -> int | str:
    return node.value if ":" in node.value else loader.construct_yaml_int(node)


_Loader.add_constructor("tag:yaml.org,2002:int", _whole_number)


@dataclass(frozen=True)
class SlurmConfig:
    path: Path
    settings: dict[str, Any]

    @classmethod
    def read(cls, name: FileName) -> SlurmConfig:
        """The settings stand at the top of the file, or under ``jobqueue: slurm:``."""
        path = local_path(name)
        try:
            content = yaml.load(path.read_bytes(), _Loader)
        except OSError as error:
            raise InputError(f"Cannot read --cluster {path}: {error.strerror}.") from None
        except yaml.YAMLError as error:  # its text quotes the line, which may export a secret
            mark = getattr(error, "problem_mark", None)
            where = f" at line {mark.line + 1}" if mark else ""
            raise InputError(f"{path} is not valid YAML{where}.") from None
        for level in ("jobqueue", "slurm"):
            if isinstance(content, dict) and level in content:
                content = content[level]
        if not isinstance(content, dict):
            raise InputError(f"{path} must hold settings, such as `cores: 8` and `memory: 32GB`.")
        named = {str(key).replace("-", "_"): value for key, value in content.items()}
        for other, setting in _OTHER_NAMES.items():
            if (value := named.pop(other, None)) and not named.get(setting):
                named[setting] = value
        config = cls(path, {key: value for key, value in named.items() if value is not None})
        config._check()
        return config

    @property
    def workers_per_job(self) -> int:
        return int(self.settings.get("processes", self.settings["cores"]))

    @property
    def job_bytes(self) -> int:
        return parse_bytes(self.settings["memory"])

    def n_jobs(self, workers: int | None) -> int:
        """Whole jobs for ``workers``, or else for the file's ``n_workers``. By default one."""
        return math.ceil((workers or self.settings.get("n_workers", 1)) / self.workers_per_job)

    def n_workers(self, workers: int | None) -> int:
        """The workers that those jobs start."""
        return self.n_jobs(workers) * self.workers_per_job

    def folder(self, setting: str) -> Path:
        return local_path(self.settings.get(setting, "."))

    def scheduler_options(self) -> dict[str, Any]:
        options = {"dashboard": False, "dashboard_address": "127.0.0.1:0", "port": 0}
        given = self.settings.get("scheduler_options", {})
        if not given.keys() & {"host", "interface"}:
            options["interface"] = self.settings["interface"]
        if "dashboard_address" in given:
            options["dashboard"] = True
        return options | given

    def job_script(self, scheduler: str, security: Security | None) -> str:
        """Its workers are named after their job, so that one script serves every job."""
        job_class = _import_job_class()
        job = {key: value for key, value in self.settings.items() if key not in _NOT_FOR_THE_JOB}
        job = {"job_name": "emfs", "walltime": "01:00:00", **job, "processes": self.workers_per_job}
        job["python"] = job.get("python", shlex.quote(sys.executable))
        job["job_script_prologue"] = [
            *(f"export {name}={value}" for name, value in WORKER_ENVIRONMENT.items()),
            *map(str, job.get("job_script_prologue", [])),
        ]
        arguments = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        if job.setdefault("worker_command", _USUAL_WORKER_COMMAND) != _USUAL_WORKER_COMMAND:
            arguments += ["--nworkers", str(self.workers_per_job)]  # dask-jobqueue leaves it out
        arguments += _lifetime(str(job["walltime"]))
        if security:
            files = security.get_tls_config_for_role("worker")
            for name in ("ca_file", "cert", "key"):
                arguments += [f"--tls-{name.replace('_', '-')}", shlex.quote(files[name])]
        job["worker_extra_args"] = [*arguments, *map(str, job.get("worker_extra_args", []))]
        try:
            protocol = scheduler.partition("://")[0]
            return str(job_class(scheduler, _WORKER_NAME, protocol=protocol, **job).job_script())
        except (TypeError, ValueError) as error:
            raise InputError(f"{self.path}: {error}") from None

    def _check(self) -> None:
        for key, value in self.settings.items():
            if key not in _SETTINGS:
                near = difflib.get_close_matches(key, _SETTINGS, n=1) or sorted(_SETTINGS)
                raise InputError(f"{self.path}: `{key}` is not a setting. Use {', '.join(near)}.")
            kind = _SETTINGS[key]
            if not isinstance(value, kind) or (kind is int and self.settings[key] < 1):
                wanted = _KIND_NAMES.get(kind, "text")
                raise InputError(f"{self.path}: `{key}` must be {wanted}.")
        if not {"cores", "memory"} <= self.settings.keys():
            raise InputError(f"{self.path} must give each job's `cores` and `memory`.")
        try:
            is_size = self.job_bytes > 0
        except (ValueError, OverflowError):
            is_size = False
        if not is_size:
            raise InputError(
                f"{self.path}: `memory` must be a size such as 32GB, "
                f"not {self.settings['memory']!r}."
            )
        if self.workers_per_job > self.settings["cores"]:
            raise InputError(f"{self.path}: `processes` must not exceed `cores`.")
        options = {**self.settings, **self.settings.get("scheduler_options", {})}
        here = sorted(psutil.net_if_addrs())
        if "host" not in options and options.get("interface") not in here:
            raise InputError(
                f"{self.path} must name the `interface` by which the compute nodes reach this "
                f"host: one of {', '.join(here)}."
            )


def job_of_worker(name: str) -> tuple[str, str]:
    """The job's id and its cluster. Dask adds ``-0``, ``-1`` and so on to the names in a job."""
    cluster, _, job = name.rpartition(".job-")
    return job.partition("-")[0], cluster


def _import_job_class() -> Any:
    """Importing dask-jobqueue makes Ctrl-C exit with status 0, as if the fit had succeeded."""
    on_ctrl_c = signal.getsignal(signal.SIGINT)
    try:
        from dask_jobqueue.slurm import SLURMJob
    except ImportError:
        raise InputError(
            "--cluster needs dask-jobqueue: install emfs-dask with its `slurm` extra."
        ) from None
    if signal.getsignal(signal.SIGINT) is not on_ctrl_c:
        signal.signal(signal.SIGINT, on_ctrl_c)
    return SLURMJob


def walltime_seconds(walltime: str) -> int | None:
    """A time in any of sbatch's six forms. None for other text, such as ``UNLIMITED``."""
    match = _WALLTIME.fullmatch(walltime)
    if match is None:
        return None
    days, *rest = match.groups()
    fields = [int(field) for field in rest if field is not None]
    units = (3600, 60, 1) if days or len(fields) == 3 else (60, 1)
    return 86400 * int(days or 0) + sum(f * unit for f, unit in zip(fields, units, strict=False))


def _lifetime(walltime: str) -> list[str]:
    """Workers retire before the limit, at different times, and hand their sums to the others."""
    seconds = walltime_seconds(walltime)
    if not seconds:
        return []
    return ["--lifetime", f"{0.85 * seconds:.0f}s", "--lifetime-stagger", f"{0.1 * seconds:.0f}s"]
