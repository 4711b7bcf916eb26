"""The four image benchmarks of the domain adaptation literature, as named tasks."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import permutations
from pathlib import Path

import numpy as np

from emfs_dask.data.readers import ReadOptions, read_batches
from emfs_dask.errors import InputError
from emfs_dask.storage.location import local_path

SUITES = ("digits", "coil", "pie", "office_caltech")
ORIGIN = (
    "https://raw.githubusercontent.com/AngryCarrot/JDA/"
    "12167daf32b01a07b85fdfa3db57a42b3be7eefe/data/"
)
_SHA256 = {
    "MNIST_vs_USPS.mat": "2b87e5a793e77826417e6c483e0850d6666c9746717bce2561db43f3f30efd4d",
    "USPS_vs_MNIST.mat": "77d2df99e2aab8a722c8d4ff7c93a92d8b29d409a065f12e972168d1089e2971",
    "COIL_1.mat": "5001c5bcef8d95217d66a08bdccbcaae2bc8cd3142540ed4ec38ca0796342534",
    "COIL_2.mat": "61a351ef5fafeb97e14faef6108c5f2c6f7d50e255057773f9ffc046e03d8082",
    "Caltech10_SURF_L10.mat": "4f9334c8ced489d5054de97a5fd51a61f017f3bcd1f38c9a85c6d78cb9d7bda5",
    "amazon_SURF_L10.mat": "df32548b994e18d364c99e1f317e1fae100597259f0423a41b90f4f68187bb1f",
    "dslr_SURF_L10.mat": "44d673c68e1d07b837893aa74dba3b986e4a6cc3fd66f0dd357683bdef059216",
    "webcam_SURF_L10.mat": "a6a9c78b4b7181dfbb58bcfd351d4ebd737f171c31247b8884948aa156d3f700",
}
_PAIRS = {
    "digits": {"USPS->MNIST": "USPS_vs_MNIST.mat", "MNIST->USPS": "MNIST_vs_USPS.mat"},
    "coil": {"COIL1->COIL2": "COIL_1.mat", "COIL2->COIL1": "COIL_2.mat"},
}
_OFFICE = {"C": "Caltech10", "A": "amazon", "W": "webcam", "D": "dslr"}
_POSES = (5, 7, 9, 27, 29)
_ALL_PIE = "pie_32x32.npz"

Domain = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Task:
    """Rows are samples, as float32, and labels are integers. Tasks of a suite share arrays."""

    suite: str
    name: str
    X_source: np.ndarray
    y_source: np.ndarray
    X_target: np.ndarray
    y_target: np.ndarray


def load_tasks(
    suite: str, folder: str | os.PathLike[str] | None = None, *, download: bool = False
) -> Iterator[Task]:
    """The tasks of ``"digits"`` (2), ``"coil"`` (2), ``"pie"`` (20) or ``"office_caltech"`` (12).

    Pixels are as in the files. Office-Caltech's histograms follow the usual protocol: each row is
    divided by its sum, and each domain's columns are standardised.

    Parameters
    ----------
    folder : holds the files, directly or in a subfolder named after the suite. The default is the
        variable ``EMFS_DATA``.
    download : fetch the files that are not there into the user's cache, once
    """
    if suite not in SUITES:
        raise InputError(f"There is no suite {suite!r}. Choose from {', '.join(SUITES)}.")
    return _tasks(suite, _Shelf(suite, folder, download))


def load_pie(
    folder: str | os.PathLike[str] | None = None, *, download: bool = False
) -> dict[str, Domain]:
    """PIE's images and labels by pose, from ``"PIE05"`` to ``"PIE29"``."""
    return _pie(_Shelf("pie", folder, download))


class _Shelf:
    """Finds a suite's files."""

    def __init__(self, suite: str, folder: str | os.PathLike[str] | None, download: bool) -> None:
        folder = folder or os.environ.get("EMFS_DATA")
        root = local_path(folder) if folder else None
        self._folders = [root / suite, root] if root else []
        self._download = download

    def find(self, name: str) -> Path | None:
        return next((f / name for f in self._folders if (f / name).is_file()), None)

    def get(self, name: str) -> Path:
        if found := self.find(name):
            return found
        if self._download:
            return _fetch(name)
        where = f"is not in {self._folders[0]}" if self._folders else "has no folder to be in"
        raise InputError(f"{name} {where}. Set EMFS_DATA to its folder, or pass download=True.")


def _fetch(name: str) -> Path:
    try:
        import pooch
    except ImportError:
        raise InputError("Downloading needs pooch: pip install 'emfs-dask[download]'") from None
    digest = _SHA256.get(name)
    try:
        return Path(
            pooch.retrieve(
                ORIGIN + name, digest and f"sha256:{digest}", name, pooch.os_cache("emfs-dask")
            )
        )
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot download {ORIGIN}{name}: {error}") from None


def _tasks(suite: str, shelf: _Shelf) -> Iterator[Task]:
    if suite in _PAIRS:
        for name, file in _PAIRS[suite].items():
            path = shelf.get(file)
            yield Task(suite, name, *_read(path, "X_src", "Y_src"), *_read(path, "X_tar", "Y_tar"))
        return
    domains = _pie(shelf) if suite == "pie" else _office(shelf)
    for source, target in permutations(domains, 2):
        yield Task(suite, f"{source}->{target}", *domains[source], *domains[target])


def _pie(shelf: _Shelf) -> dict[str, Domain]:
    names = {pose: f"PIE{pose:02}" for pose in _POSES}
    together = shelf.find(_ALL_PIE)
    if together is None or all(shelf.find(f"{name}.mat") for name in names.values()):
        return {name: _read(shelf.get(f"{name}.mat"), "fea", "gnd") for name in names.values()}
    x, y = _read(together, "fea", "gnd")
    _, poses = _read(together, "fea", "pose")
    return {name: (x[poses == pose], y[poses == pose]) for pose, name in names.items()}


def _office(shelf: _Shelf) -> dict[str, Domain]:
    domains = {}
    for letter, name in _OFFICE.items():
        counts, y = _read(shelf.get(f"{name}_SURF_L10.mat"), "fts", "labels")
        x = counts / counts.sum(axis=1, keepdims=True, dtype=np.float64)
        spread = x.std(axis=0, ddof=1)
        domains[letter] = ((x - x.mean(axis=0)) / np.where(spread, spread, 1)).astype(np.float32), y
    return domains


def _read(path: Path, key: str, label: str) -> Domain:
    batches = list(read_batches(path, ReadOptions(key=key, label=label)))
    labels = np.concatenate([np.asarray(batch.labels) for batch in batches])
    return np.concatenate([batch.x for batch in batches], dtype=np.float32), labels.astype(np.int64)
