"""Loaders that turn public data sets, in their original layouts, into tables of rows."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from pathlib import Path

from emfs_dask.data.arguments import explaining_flags
from emfs_dask.data.readers.files import PathLike
from emfs_dask.data.sensors.dsa import load_dsa
from emfs_dask.data.sensors.hhar import load_hhar
from emfs_dask.data.sensors.opportunity import load_opportunity
from emfs_dask.data.sensors.pamap2 import load_pamap2
from emfs_dask.data.sensors.vlcs import load_vlcs
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore

__all__ = ["load_dataset"]

_LOADERS: dict[str, Callable[..., RowStore]] = {
    "dsa": load_dsa,
    "pamap2": load_pamap2,
    "hhar": load_hhar,
    "opportunity": load_opportunity,
    "vlcs": load_vlcs,
}


@explaining_flags()
def load_dataset(name: str, path: str | Path, store: PathLike, **options: str | None) -> RowStore:
    """Store a data set from its zip file or folder.

    ``options`` are ``part`` for PAMAP2, ``part`` and ``domain`` for HHAR, and ``x_key`` and
    ``y_key`` for VLCS.
    """
    loader = _LOADERS.get(name.lower())
    if loader is None:
        raise InputError(f"There is no loader for {name!r}. Choose from {', '.join(_LOADERS)}.")
    given = {option: value for option, value in options.items() if value is not None}
    for option in given:
        if option not in inspect.signature(loader).parameters:
            raise InputError(f"--{option.replace('_', '-')} does not apply to {name}.")
    return loader(path, Location.parse(store), **given)
