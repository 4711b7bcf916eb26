"""A client for the cluster that the options name: this machine, a running scheduler, or SLURM."""

from __future__ import annotations

import asyncio
import json
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

import dask
from distributed import Client, Security
from distributed.comm import connect as open_comm

from emfs_dask.cluster import process
from emfs_dask.cluster.local import local_client
from emfs_dask.cluster.options import ClusterOptions
from emfs_dask.cluster.slurm import slurm_client
from emfs_dask.cluster.waiting import Patience, set_patience, wait_for_workers
from emfs_dask.errors import ClusterError, InputError
from emfs_dask.storage.location import local_path

__all__ = ["ClusterOptions", "connect"]

_PROTOCOLS = ("tcp", "tls", "ws", "wss", "ucx", "ucxx")


@contextmanager
def connect(options: ClusterOptions) -> Iterator[Client]:
    """Yield the default client of a cluster that has workers, then stop what was started."""
    start = _join if options.joins else local_client if options.cluster is None else slurm_client
    with process.unwinding_on_termination(), process.quiet_logs(), start(options) as client:
        yield client


@contextmanager
def _join(options: ClusterOptions) -> Iterator[Client]:
    security = options.security()
    deadline = time.monotonic() + options.timeout
    address = options.scheduler
    if address is None:
        address = _read_scheduler_file(Path(options.scheduler_file or ""), options.timeout)
    address = _full_address(address, security)
    try:
        asyncio.run(_greet(address, security, max(1, deadline - time.monotonic())))
        client = Client(address, security=security, timeout=options.timeout)
    except Exception as error:  # whatever answers at that port decides the class
        advice = (
            "that one authority signed its certificate and --tls-cert"
            if address.startswith("tls")
            else "whether it needs TLS (--tls-ca, --tls-cert, --tls-key)"
        )
        cause = error.__cause__ or error
        raise ClusterError(
            f"Cannot reach a scheduler at {address} within {options.timeout:g} seconds "
            f"({str(cause) or 'no answer'}). Check that it is running, and {advice}. "
            "--connect-timeout sets the wait."
        ) from None
    with closing(client):
        if options.connect_timeout is not None:
            set_patience(client, Patience(options.connect_timeout))
        wait_for_workers(client, patience=Patience(options.timeout))
        yield client


async def _greet(address: str, security: Security | None, timeout: float) -> None:
    """Dask's own timeout leaves the handshake out, so a port that stays silent would hang it."""
    arguments = (security or Security()).get_connection_args("client")
    # The margin lets Dask's timeout come first, since it knows why each attempt failed.
    comm = await asyncio.wait_for(open_comm(address, timeout, **arguments), timeout + 1)
    await comm.close()


def _read_scheduler_file(path: Path, timeout: float) -> str:
    """The scheduler may be starting beside us, so the file may be absent or half written."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            return str(json.loads(local_path(path).read_bytes())["address"])
        except FileNotFoundError:
            problem = "does not exist"
        except OSError as error:
            raise InputError(f"Cannot read the scheduler file {path}: {error.strerror}.") from None
        except (ValueError, KeyError, TypeError):
            problem = "holds no scheduler's address"
        if time.monotonic() > deadline:
            raise ClusterError(
                f"After {timeout:g} seconds, the scheduler file {path} {problem}. "
                "`dask scheduler --scheduler-file FILE` writes it."
            )
        time.sleep(0.1)


def _full_address(address: str, security: Security | None) -> str:
    if "://" not in address:
        address = f"{'tls' if security else 'tcp'}://{address}"
    protocol, _, place = address.partition("://")
    try:
        parts = urlsplit(address)
        host, port = parts.hostname, parts.port
    except ValueError:
        host, port = None, None
    if protocol not in _PROTOCOLS or not host or "@" in place or not port:
        raise InputError(
            f"{protocol}://{place.rpartition('@')[2]} is not a scheduler's address, "
            "such as tcp://node1:8786."
        )
    if protocol == "tcp" and security:
        raise InputError(f"{address} is not encrypted. With --tls-cert, use tls://{place}.")
    if protocol == "tls" and not (security or dask.config.get("distributed.comm.tls.ca-file")):
        raise InputError(f"{address} needs --tls-ca, --tls-cert and --tls-key.")
    return address
