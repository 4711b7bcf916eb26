"""Heterogeneity HAR (Stisen et al. 2015): 9 users with phones and watches at differing rates."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from emfs_dask.data.sensors.common import BATCH_ROWS, readings, write_dataset
from emfs_dask.data.sensors.files import Member, open_members
from emfs_dask.data.windows.filling import Readings
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore

CHANNELS = ["x", "y", "z"]
_PARTS = ("phones_accelerometer", "phones_gyroscope", "watch_accelerometer", "watch_gyroscope")
_DOMAINS = ("user", "device", "model")
_NUMBERS = ["Creation_Time", *CHANNELS]
_TEXTS = ["User", "Model", "Device", "gt"]


def load_hhar(
    path: str | Path, store: Location, *, part: str = _PARTS[0], domain: str = "user"
) -> RowStore:
    """Store one of the four CSV files. A recording is one user's rows from one device."""
    if part.lower() not in _PARTS:
        raise InputError(f"--part is {part!r}, but HHAR has {', '.join(_PARTS)}.")
    if domain.lower() not in _DOMAINS:
        raise InputError(f"--domain is {domain!r}, but HHAR has {', '.join(_DOMAINS)}.")
    with open_members(path, rf"{part}\.csv", f"{part.capitalize()}.csv") as (member,):
        return write_dataset("hhar", _batches(member, domain.capitalize()), store, CHANNELS)


def _batches(member: Member, domain: str) -> Iterator[Readings]:
    types = {**dict.fromkeys(_NUMBERS, float), **dict.fromkeys(_TEXTS, object)}
    with (
        member.open() as file,
        pd.read_csv(file, usecols=list(types), dtype=types, chunksize=4 * BATCH_ROWS) as reader,
    ):
        for frame in reader:
            if frame[["User", "Model", "Device"]].isna().any(axis=None):
                raise InputError(f"{member.name} has a row with no user or device: it is damaged.")
            yield readings(
                member,
                frame[CHANNELS].to_numpy(),
                frame["Creation_Time"].to_numpy() / 1e9,  # Arrival_Time comes in bursts
                frame["gt"].to_numpy(na_value=None),  # pandas reads "null" as missing
                frame[domain].to_numpy(),
                (frame["User"] + "/" + frame["Device"]).to_numpy(),
            )
