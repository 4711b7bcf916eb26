"""Find the channels that are the three axes of one sensor."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np


def find_axes(channels: Sequence[str], *, unnamed: bool = True) -> tuple[list[str], np.ndarray]:
    """The sensors' names, and the positions of their x, y and z channels as (sensors, 3).

    Three channels are axes if their names differ only in that letter: ``acc_x``, ``acc_y`` and
    ``acc_z`` are the sensor ``acc_xyz``. A file with no header has numbers for names. With
    ``unnamed``, such channels are taken three at a time, if that leaves none over.
    """
    if unnamed and len(channels) % 3 == 0 and all(name.isdecimal() for name in channels):
        axes = np.arange(len(channels)).reshape(-1, 3)
        return [f"{channels[x]}-{channels[z]}" for x, _, z in axes], axes
    position = {name: i for i, name in enumerate(channels)}
    sensors, found = [], []
    for name in channels:
        for at, letter in enumerate(name):
            if letter in "xX":
                letters = "xyz" if letter == "x" else "XYZ"
                before, after = name[:at], name[at + 1 :]
                three = [position.get(before + axis + after) for axis in letters]
                if None not in three:
                    sensors.append(before + letters + after)
                    found.append(three)
    return sensors, np.array(found, dtype=np.intp).reshape(-1, 3)
