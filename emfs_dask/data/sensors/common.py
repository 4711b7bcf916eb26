"""What the loaders of sensor recordings share."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from emfs_dask.data.readers.files import PathLike
from emfs_dask.data.sensors.files import Member
from emfs_dask.data.windows.filling import Readings
from emfs_dask.data.windows.recordings import write_recordings
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import Category, RowStore

BATCH_ROWS = 2**14
MAX_GAP = 0.25  # seconds; PAMAP2's heart rate comes every 0.11


def triads(place: str, sensors: Iterable[str]) -> list[str]:
    return [f"{place}_{sensor}_{axis}" for sensor in sensors for axis in "xyz"]


def numeric_batches(member: Member, width: int, separator: str) -> Iterator[np.ndarray]:
    """A text file of numbers with no header, as (rows, width) float64."""
    with (
        member.open() as file,
        pd.read_csv(file, sep=separator, header=None, dtype=float, chunksize=BATCH_ROWS) as reader,
    ):
        for frame in reader:
            if frame.shape[1] != width:
                raise InputError(
                    f"{member.name} has {frame.shape[1]} columns, "
                    f"but this data set's files have {width}."
                )
            yield frame.to_numpy()


def named_labels(ids: np.ndarray, names: Mapping[int, str], member: Member) -> np.ndarray:
    """The activities' names. Id 0 is no label."""
    unknown = ids[~np.isin(ids, [0, *names])]
    if len(unknown):
        raise InputError(f"{member.name} has the activity {unknown[0]:g}, which is not a known id.")
    return np.array([names.get(i) for i in range(max(names) + 1)], dtype=object)[ids.astype(int)]


def readings(
    member: Member,
    x: np.ndarray,
    time: np.ndarray,
    label: Category | np.ndarray,
    domain: Category | np.ndarray,
    recording: Category | np.ndarray,
) -> Readings:
    """One file's rows. A category is one value for all of them, or one for each."""
    if (np.abs(x) > np.finfo(np.float32).max).any():
        raise InputError(f"{member.name} holds an infinite reading, so it is damaged.")
    categories = (np.full(len(x), value, dtype=object) for value in (label, domain, recording))
    return Readings(x.astype(np.float32), time, np.arange(len(x)), *categories)


def write_dataset(
    name: str, batches: Iterable[Readings], store: PathLike, channels: Sequence[str]
) -> RowStore:
    def numbered() -> Iterator[Readings]:
        done = 0
        for batch in batches:
            yield replace(batch, row=done + 1 + np.arange(len(batch)))
            done += len(batch)

    location = Location.parse(store)
    return write_recordings(
        numbered(), location, channels, max_gap=MAX_GAP, info=lambda: {"dataset": name}
    )
