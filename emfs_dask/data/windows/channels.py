"""What channels are called, and the factors that bring them to common units."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from emfs_dask.data.readers.files import DATA_NAME, InputFile
from emfs_dask.data.readers.names import fold, listing, quoted, renamed
from emfs_dask.data.windows.layouts import matches
from emfs_dask.errors import InputError


@dataclass(frozen=True)
class Channel:
    """A signal: its ``name`` in the features, and the name that it would have had unrenamed.

    ``aliases`` are all the names by which an option may mean it, its sensor's among them.
    """

    name: str
    old_name: str
    aliases: tuple[str, ...]

    @classmethod
    def of_column(cls, title: str, old_title: str) -> Channel:
        return cls(title, old_title, (title, old_title))

    def of_sensor(self, old_sensor: str, renames: Mapping[str, str], *, alone: bool) -> Channel:
        """This column as a sensor's: ``acc`` and ``x`` make ``acc_x``, or ``acc`` if alone."""
        sensor = renamed(old_sensor, renames)
        if alone:
            return Channel(sensor, old_sensor, (sensor, old_sensor, *self.aliases))
        plain, old = f"{sensor}_{self.name}", f"{old_sensor}_{self.old_name}"
        name = renamed(old, renames) if renamed(old, renames) != old else renamed(plain, renames)
        return Channel(name, old, (name, plain, old, sensor, old_sensor, *self.aliases))


def sensor_of(file: InputFile) -> str:
    """The sensor that a file holds: the pattern's ``{sensor}``, or else the file's name."""
    return file.fields.get("sensor") or stem(file.path)


def stem(path: str) -> str:
    return re.sub(DATA_NAME, "", path.rpartition("/")[2])


class Units:
    """Finds each channel's factor.

    A factor that is ``inherited`` from a recipe goes by the name in the file. So it converts the
    device that it was given for, and not another whose channels are renamed to match.
    """

    def __init__(self, given: Mapping[str, float], inherited: Mapping[str, float]) -> None:
        self._given = given
        self._seen: dict[Channel, float] = {}
        self.by_old_name = dict(inherited)
        self._inherited = {fold(name): factor for name, factor in inherited.items()}

    def factors(self, channels: Sequence[Channel]) -> np.ndarray:
        for channel in channels:
            if channel not in self._seen:
                self._seen[channel] = self._inherited.get(fold(channel.old_name), 1.0)
                for spec, factor in self._given.items():
                    if matches(spec, channel.aliases):
                        self._seen[channel] = self.by_old_name[channel.old_name] = factor
        return np.array([self._seen[channel] for channel in channels])

    def refuse_unused(self, renames: Mapping[str, str], columns: Iterable[str]) -> None:
        """A misspelt name must not leave a channel as it was.

        One set of options may serve several devices. So a name counts as used if it is renamed
        to one that the input has.
        """
        names = {*columns, *(alias for channel in self._seen for alias in channel.aliases)}
        known = set(map(fold, names))
        listed = listing(dict.fromkeys(channel.old_name for channel in self._seen))
        for old, new in renames.items():
            if fold(new) not in known:
                raise InputError(f"--rename finds no {quoted(old)}. The channels are {listed}.")
        for spec in self._given:
            if not matches(spec, [*names, *renames]):
                raise InputError(f"--multiply finds no {quoted(spec)}. The channels are {listed}.")
