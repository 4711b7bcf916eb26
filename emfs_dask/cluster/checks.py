"""What must hold on the workers before any work: they exist, run our version and see the stores."""

from __future__ import annotations

import asyncio
import pkgutil
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import TYPE_CHECKING, Any

from emfs_dask._version import __version__
from emfs_dask.cluster.waiting import ask, demand_a_worker, wait_for_workers, worker_threads
from emfs_dask.errors import ClusterError, StoreError
from emfs_dask.storage.location import Location
from emfs_dask.storage.probes import FileProbe, file_probes

if TYPE_CHECKING:
    from distributed import Client

# Asked through the standard library, so that a host without this package can answer.
_VERSION = "emfs_dask._version:__version__"


def check_workers(client: Client, locations: Sequence[Location]) -> NewWorkerCheck:
    """Raise a `ClusterError` that names a worker that could not do its part.

    The result does the same, whenever it is called, for workers that have joined since.
    """
    return NewWorkerCheck(client, partial(_check, client, locations))


class NewWorkerCheck:
    """Runs ``check`` at once, and again when called after a worker has joined.

    ``check`` raises, or returns the addresses of the workers that passed. While this object lives,
    an adaptive cluster keeps a worker, so that it is not retired while the driver computes.
    """

    def __init__(self, client: Client, check: Callable[[], set[str]]) -> None:
        self._client, self._check = client, check
        self._demand = demand_a_worker(client)
        self._passed = check()

    def __call__(self) -> None:
        if worker_threads(self._client).keys() - self._passed:
            self._passed |= self._check()


def _check(client: Client, locations: Sequence[Location]) -> set[str]:
    """The addresses of the workers that passed."""
    versions = _ask_workers(client, pkgutil.resolve_name, _VERSION)
    _check_versions({f"worker {address}": answer for address, answer in versions.items()})
    try:  # the scheduler unpickles each graph, and so imports this package too
        answer = ask(client, partial(client.run_on_scheduler, pkgutil.resolve_name, _VERSION))
    except ImportError as error:
        answer = error
    _check_versions({"the scheduler": answer})
    if locations:
        _check_stores(client, list({place.url: place for place in locations}.values()))
    return set(versions)


def _ask_workers(client: Client, function: Callable[..., Any], argument: Any) -> dict[str, Any]:
    """Each worker's answer or exception. Workers that leave meanwhile are left out."""
    while True:
        question = partial(client.run, function, argument, on_error="return")
        answers = ask(client, question, "A worker")
        silent = {address for address, answer in answers.items() if isinstance(answer, OSError)}
        if silent and (unreachable := silent & set(worker_threads(client))):
            raise ClusterError(
                f"The scheduler cannot reach worker {min(unreachable)}. Open its port, or start "
                "it with the --interface that the other hosts can reach."
            )
        if len(answers) > len(silent):
            return {address: answers[address] for address in sorted(answers.keys() - silent)}
        wait_for_workers(client)


def _check_versions(answers: dict[str, Any]) -> None:
    faults = {
        who: f"cannot import emfs_dask ({answer})"
        if isinstance(answer, Exception)
        else f"has emfs-dask {answer}"
        for who, answer in answers.items()
        if answer != __version__
    }
    if faults:
        raise ClusterError(
            f"The driver has emfs-dask {__version__}, but {_first_of(faults)}. "
            "Install the driver's version there, and restart them."
        )


def _check_stores(client: Client, locations: list[Location]) -> None:
    with ExitStack() as stack:
        expected = [(place, stack.enter_context(file_probes(place))) for place in locations]
        answers = _ask_workers(client, _first_unseen, expected)
    faults = {f"worker {address}": answer for address, answer in answers.items() if answer}
    if faults:
        raise ClusterError(
            f"The workers must share the driver's stores, but {_first_of(faults)}. "
            "Use a folder that all hosts mount at the same path, or an object store."
        )


async def _first_unseen(expected: list[tuple[Location, list[FileProbe]]]) -> str | None:
    for location, files in expected:
        try:
            for probe in files:  # in a thread, so that a slow store does not stop the heartbeat
                found = await asyncio.to_thread(FileProbe.of, probe.file)
                if found is None:
                    return f"does not see the files in {location}"
                if found.digest != probe.digest:
                    return f"sees other content in {location}"
        except StoreError as error:
            return f"fails on {location} ({error})"
    return None


def _first_of(faults: dict[str, str]) -> str:
    (who, fault), *others = faults.items()
    return f"{who} {fault}" + (f", and {len(others)} more cannot be used" if others else "")
