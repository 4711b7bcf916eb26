"""Opportunity (Roggen et al. 2010): 4 subjects' locomotion, from body-worn sensors at 30 Hz."""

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
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore

_WIDTH = 250
_LOCOMOTION_COLUMN = 243
_LOCOMOTION = {1: "stand", 2: "walk", 4: "sit", 5: "lie"}
# The seven inertial units by their first column, without the jacket's quaternions. The other
# sensors are left out: a row is stored only if every channel in use has a reading.
_JACKET = {
    "back": 37,
    "right_upper_arm": 50,
    "right_lower_arm": 63,
    "left_upper_arm": 76,
    "left_lower_arm": 89,
}
_SHOES = {"left_shoe": 102, "right_shoe": 118}
_SHOE_SENSORS = ("euler", "nav_acc", "body_acc", "body_gyro", "nav_gyro")
_UNITS = {
    **{first: triads(unit, ("acc", "gyro", "mag")) for unit, first in _JACKET.items()},
    **{first: [*triads(shoe, _SHOE_SENSORS), f"{shoe}_compass"] for shoe, first in _SHOES.items()},
}
_COLUMNS = [first + offset for first, names in _UNITS.items() for offset in range(len(names))]
CHANNELS = [name for names in _UNITS.values() for name in names]


def load_opportunity(path: str | Path, store: Location) -> RowStore:
    """Store the files ``SN-ADLN.dat`` and ``SN-Drill.dat``, each as a recording."""
    with open_members(path, r"S(\d)-(ADL\d|Drill)\.dat", "dataset/S1-ADL1.dat") as members:
        return write_dataset("opportunity", _batches(members), store, CHANNELS)


def _batches(members: list[Member]) -> Iterator[Readings]:
    for member in members:
        subject, run = member.groups
        for rows in numeric_batches(member, _WIDTH, r"\s+"):
            label = named_labels(rows[:, _LOCOMOTION_COLUMN], _LOCOMOTION, member)
            yield readings(member, rows[:, _COLUMNS], rows[:, 0] / 1000, label, int(subject), run)
