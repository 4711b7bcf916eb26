"""Files of readings: their columns, and their channels' names and units."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from emfs_dask.data.cells import fold, listing, matches, quoted, renamed
from emfs_dask.data.readers import ReadOptions
from emfs_dask.data.readers.columns import Finder
from emfs_dask.data.readers.files import InputFile, name_skipped, stem
from emfs_dask.data.readers.formats import open_file
from emfs_dask.data.readers.opened import OpenFile, Request
from emfs_dask.data.readers.outside import outside_columns
from emfs_dask.errors import InputError


@dataclass(frozen=True)
class Layout:
    """A file, and what its first lines show. None of its rows can be read through ``table``."""

    file: InputFile
    table: OpenFile

    @property
    def finder(self) -> Finder:
        return Finder(self.table, self.file)

    @property
    def titles(self) -> list[str]:
        finder = self.finder
        return [finder.titles[i] for i in finder.visible]

    def find(self, *specs: str | None) -> list[str]:
        """The titles of those of the columns that the file has."""
        finder = self.finder
        found = finder.many([spec for spec in specs if spec], "--drop", required=False)
        return [one if isinstance(one, str) else finder.titles[one] for one in found]

    def channels(self, titles: Sequence[str]) -> list[Channel]:
        """These columns, which the file itself may call by other names."""
        old = dict(zip(map(fold, self.table.names or ()), self.table.old_names or (), strict=False))
        pairs = ((title, old.get(fold(title), title)) for title in titles)
        return [Channel(*pair, aliases=pair) for pair in pairs]


def read_layout(file: InputFile, options: ReadOptions, n_rows: int | None = None) -> Layout:
    """``n_rows`` are those that a file of labels implies, which may tell an array's layout."""
    request = Request(options, [file], options.expected_columns(None), n_rows)
    with open_file(file, request) as table:
        return Layout(file, replace(table, pieces=None))  # type: ignore[arg-type]


def read_layouts(
    files: Sequence[InputFile], options: ReadOptions, *, skip_empty: bool
) -> list[Layout]:
    full = [file for file in files if not (skip_empty and _is_empty(file))] or files
    with outside_columns(options) as (outside, inside):
        n_rows = next((column.size for own in outside.values() for column in own.values()), None)
        layouts = [read_layout(file, inside, n_rows) for file in full]
    layouts = [one for one in layouts if not (skip_empty and one.table.is_empty)] or layouts
    name_skipped(files, [layout.file for layout in layouts])
    return layouts


def without_notes(layouts: list[Layout], time: str | None, *, joined: bool) -> list[Layout]:
    """Skip, and name, the tables that apps put beside the readings, such as the device's model.

    They have a header without the time column. Unless files are ``joined``, it must also lack all
    other columns, so that a recording with a misspelt header is an error.
    """
    timed = [layout for layout in layouts if layout.find(time)]
    if not timed:
        return layouts
    known = set() if joined else set(map(fold, timed[0].titles))
    kept = [
        layout
        for layout in layouts
        if layout.find(time) or not layout.table.names or known & set(map(fold, layout.titles))
    ]
    name_skipped([layout.file for layout in layouts], [layout.file for layout in kept])
    return kept


def with_dialect_if_needed(
    options: ReadOptions, file: InputFile, dialect: Mapping[str, object], time: str | None
) -> ReadOptions:
    """Add the ``dialect`` of an earlier input if ``file`` cannot be read without it.

    A decimal mark, say, would silently misread the files of a device that writes the other. Lines
    above ``first_row`` may pass for readings, so that option always applies.
    """
    unset = {name: value for name, value in dialect.items() if getattr(options, name) is None}
    if not unset:
        return options
    with suppress(InputError):
        request = Request(options, [file], options.expected_columns(None))
        with open_file(file, request) as table:
            finder = Finder(table, file)
            finder.many([time] if time else [], "--time", required=True)
            features = finder.many(options.recipe.get("features", ()), "--use", required=True)
            next(table.pieces([i for i in features if isinstance(i, int)], []), None)
        unset = {"first_row": unset["first_row"]} if "first_row" in unset else {}
    return replace(options, **unset)  # type: ignore[arg-type]


def _is_empty(file: InputFile) -> bool:
    if file.is_zarr or file.size > 8:
        return False
    with file.errors(), file.open() as (stream, _):
        return not stream.read().strip(b"\xef\xbb\xbf \r\n")


# Channels and their units


@dataclass(frozen=True)
class Channel:
    """A signal: its ``name`` in the features, and the name that it would have had unrenamed.

    ``aliases`` are all the names by which an option may mean it, its sensor's among them.
    """

    name: str
    old_name: str
    aliases: tuple[str, ...]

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
                    if matches([spec], *channel.aliases):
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
            if not matches([spec], *names, *renames):
                raise InputError(f"--multiply finds no {quoted(spec)}. The channels are {listed}.")
