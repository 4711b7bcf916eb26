"""Finding and reading a saved model, with no need of the classes that it describes."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from emfs_dask.errors import EMFSError, StoreError
from emfs_dask.storage import format as fmt
from emfs_dask.storage.bundle import Tree, read_bundle
from emfs_dask.storage.location import Location

MODEL_IN_RUN = "model.zarr"


@dataclass(frozen=True)
class SavedModel:
    """A model's content, where it was read, and the folder of its run if that was named."""

    tree: Tree
    location: Location
    run: Location | None

    @classmethod
    def read(
        cls, path: str | os.PathLike[str] | Location, storage_options: Mapping[str, Any] | None
    ) -> SavedModel:
        location = Location.parse(path, storage_options)
        header, run = fmt.read_header(location), None
        if header and header["kind"] == "run":
            run, location = location, location / MODEL_IN_RUN
            if fmt.read_header(location) is None and not location.exists():
                raise StoreError(f"The run in {run} has no model yet. Repeat its command.")
        with reporting_damage(location):
            return cls(read_bundle(location, "model"), location, run)


@contextmanager
def reporting_damage(location: Location) -> Iterator[None]:
    try:
        yield
    except EMFSError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise StoreError(f"The model at {location} is damaged: {error!r}") from error
