"""PAMAP2 (Reiss and Stricker 2012): 9 subjects, 3 inertial units at 100 Hz, and heart rate."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from emfs_dask.data.sensors.common import (
    named_labels,
    numeric_batches,
    readings,
    triads,
    write_dataset,
)
from emfs_dask.data.sensors.files import Member, open_members
from emfs_dask.data.windows.filling import Readings
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore

_WIDTH = 54
_UNITS = {"hand": 3, "chest": 20, "ankle": 37}  # each unit's first column
# A unit's last four columns hold an orientation that the publishers call invalid.
_COLUMNS = [2, *(first + offset for first in _UNITS.values() for offset in range(13))]
_SENSORS = ("acc16", "acc6", "gyro", "mag")
CHANNELS = [
    "heart_rate",
    *(name for unit in _UNITS for name in (f"{unit}_temperature", *triads(unit, _SENSORS))),
]
_PARTS = {"protocol": "Protocol", "optional": "Optional", "all": "Protocol|Optional"}
_ACTIVITIES = {
    1: "lying",
    2: "sitting",
    3: "standing",
    4: "walking",
    5: "running",
    6: "cycling",
    7: "Nordic walking",
    9: "watching TV",
    10: "computer work",
    11: "car driving",
    12: "ascending stairs",
    13: "descending stairs",
    16: "vacuum cleaning",
    17: "ironing",
    18: "folding laundry",
    19: "house cleaning",
    20: "playing soccer",
    24: "rope jumping",
}


def load_pamap2(path: str | Path, store: Location, *, part: str = "protocol") -> RowStore:
    """Store the files ``Protocol/subject1NN.dat``, those in ``Optional``, or all."""
    if part not in _PARTS:
        raise InputError(f"--part is {part!r}, but PAMAP2 has {', '.join(_PARTS)}.")
    pattern = rf"({_PARTS[part]})/subject(\d+)\.dat"
    example = f"{_PARTS[part].split('|')[0]}/subject101.dat"
    with open_members(path, pattern, example) as members:
        return write_dataset("pamap2", _batches(members), store, CHANNELS)


def _batches(members: list[Member]) -> Iterator[Readings]:
    for member in members:
        session, subject = member.groups
        for rows in numeric_batches(member, _WIDTH, r"\s+"):
            label = named_labels(rows[:, 1], _ACTIVITIES, member)
            yield readings(
                member, rows[:, _COLUMNS], rows[:, 0], label, int(subject), session.lower()
            )
