"""Keeping the finished stages of a fit in its folder, so that a rerun resumes after them."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from emfs_dask._version import __version__
from emfs_dask.errors import StoreError
from emfs_dask.storage import format as fmt
from emfs_dask.storage.bundle import Tree, read_bundle, write_bundle
from emfs_dask.storage.lock import writer_lock
from emfs_dask.storage.workspace import Workspace


class Checkpoints:
    """The stages of one fit, in order. Without a workspace, nothing is kept or recalled.

    A stage is kept under a fingerprint of ``data``, its own inputs and those of all earlier
    stages, so a rerun in which any of these differ computes it again.
    """

    def __init__(self, workspace: Workspace | None, *data: Any) -> None:
        self._workspace = workspace
        self._key = fingerprint(__version__, fmt.FORMAT_VERSION, data)

    def recall(self, stage: str, *inputs: Any) -> Tree | None:
        """Begin a stage, and return what was last kept of it. Damaged is as good as absent."""
        if self._workspace is None:
            return None
        self._key = fingerprint(self._key, stage, inputs)
        try:
            kept = read_bundle(self._workspace.location / f"{stage}.zarr", "checkpoint")
        except StoreError:
            return None
        return kept["state"] if kept["fingerprint"] == self._key else None

    def keep(self, stage: str, state: Mapping[str, Any]) -> None:
        """Store the state of the stage that was begun last."""
        if self._workspace is None:
            return
        place = self._workspace.location / f"{stage}.zarr"
        with writer_lock(self._workspace.location):  # a lease may have been lost during a long pass
            fmt.discard_if_headless(place)
            write_bundle(place, "checkpoint", {"fingerprint": self._key, "state": state})


def fingerprint(*contents: Any) -> str:
    """A digest of JSON values and arrays, nested in any way."""

    def describe(value: np.ndarray | np.generic) -> list[Any]:
        array = np.asarray(value)
        return [array.dtype.str, array.shape, hashlib.sha256(array.tobytes()).hexdigest()]

    return hashlib.sha256(json.dumps(contents, default=describe).encode()).hexdigest()
