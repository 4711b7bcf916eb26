"""A folder for a command that has no output folder, which the same command finds again."""

from __future__ import annotations

import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from emfs_dask.errors import StoreError
from emfs_dask.storage.location import Location
from emfs_dask.storage.workspace import Workspace, open_workspace


@dataclass(frozen=True)
class Scratch:
    workspace: Workspace
    """For checkpoints, which outlive a failure."""
    rows: Location
    """For copies of the input, which are large and do not."""


@contextmanager
def open_scratch(name: str, parent: str | None, options: Mapping[str, Any]) -> Iterator[Scratch]:
    """Hold a folder in ``parent``, or among the temporary files. Success deletes it."""
    folder = Location.parse(parent, options) / f"emfs-{name}" if parent else _private_folder(name)
    rows, is_needed = folder / "rows", True
    try:
        with open_workspace(folder) as workspace:
            try:
                yield Scratch(workspace, rows)
                is_needed = False
            finally:
                with suppress(StoreError):
                    rows.remove()
                    is_needed &= any(part.endswith(".zarr") for part in folder.children())
    finally:
        if not is_needed:
            with suppress(StoreError):
                folder.remove()


def _private_folder(name: str) -> Location:
    """Its name can be guessed, so one that somebody else has made is refused."""
    user = os.getuid() if hasattr(os, "getuid") else 0  # on Windows each user has a folder already
    path = Path(tempfile.gettempdir(), f"emfs-{user}-{name}")
    folder = Location.parse(path)
    with folder.errors("create"):
        path.mkdir(mode=0o700, exist_ok=True)
        found = path.lstat()
    if found.st_uid != user or not stat.S_ISDIR(found.st_mode):
        raise StoreError(f"{path} is not a folder of yours. Choose another with --scratch FOLDER.")
    return folder
