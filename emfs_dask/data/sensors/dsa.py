"""Daily and Sports Activities (Altun et al. 2010): 8 subjects, 19 activities, 45 channels."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np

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

RATE = 25
SEGMENT_ROWS = 125
CHANNELS = [
    channel
    for place in ("torso", "right_arm", "left_arm", "right_leg", "left_leg")
    for channel in triads(place, ("acc", "gyro", "mag"))
]
ACTIVITIES = {
    1: "sitting",
    2: "standing",
    3: "lying on back",
    4: "lying on right side",
    5: "ascending stairs",
    6: "descending stairs",
    7: "standing in elevator",
    8: "moving in elevator",
    9: "walking in parking lot",
    10: "walking on flat treadmill",
    11: "walking on inclined treadmill",
    12: "running on treadmill",
    13: "stepper",
    14: "cross trainer",
    15: "cycling horizontally",
    16: "cycling vertically",
    17: "rowing",
    18: "jumping",
    19: "basketball",
}


def load_dsa(path: str | Path, store: Location) -> RowStore:
    """Store the files ``aNN/pN/sNN.txt``. An activity's segments make up one recording."""
    with open_members(path, r"a(\d\d)/p(\d)/s(\d\d)\.txt", "data/a01/p1/s01.txt") as members:
        members.sort(key=lambda member: member.groups[1])
        return write_dataset("dsa", _batches(members), store, CHANNELS)


def _batches(members: list[Member]) -> Iterator[Readings]:
    for first in range(0, len(members), 60):
        yield Readings.join([_segment(member) for member in members[first : first + 60]])


def _segment(member: Member) -> Readings:
    activity, subject, segment = map(int, member.groups)
    x = np.concatenate(list(numeric_batches(member, len(CHANNELS), ",")))
    if len(x) != SEGMENT_ROWS:
        raise InputError(f"{member.name} has {len(x)} rows, but a segment has {SEGMENT_ROWS}.")
    time = ((segment - 1) * SEGMENT_ROWS + np.arange(len(x))) / RATE
    label = named_labels(np.full(len(x), activity), ACTIVITIES, member)
    return readings(member, x, time, label, subject, f"a{activity:02}")
