"""The folder of one fit: its stored map and the checkpoints from which it resumes."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from emfs_dask.storage import format as fmt
from emfs_dask.storage.location import Location
from emfs_dask.storage.lock import writer_lock
from emfs_dask.storage.models import MODEL_IN_RUN


@dataclass(frozen=True)
class Workspace:
    location: Location

    @property
    def map(self) -> Location:
        return self.location / "map.zarr"

    @property
    def model(self) -> Location:
        return self.location / MODEL_IN_RUN

    @property
    def kept_source(self) -> Location:
        """The sample and the sums from which a later target is added."""
        return self.location / "kept.zarr"

    def room_for_map(self) -> int | None:
        """The free disk, plus what a map here holds already. None on an object store."""
        if not self.location.is_local:
            return None
        folder = Path(self.location.url)
        nearest = next(path for path in (folder, *folder.parents) if path.exists())
        room = shutil.disk_usage(nearest).free
        for path in Path(self.map.url).rglob("*"):
            with suppress(FileNotFoundError):  # a killed driver's tasks may still be renaming files
                room += path.stat().st_size if path.is_file() else 0
        return room


@contextmanager
def open_workspace(location: Location) -> Iterator[Workspace]:
    """Claim a new, empty or earlier run's folder, and hold it against other writers."""
    fmt.claim(location, "run")
    with writer_lock(location):
        workspace = Workspace(location)
        fmt.discard_if_headless(workspace.map)
        yield workspace
