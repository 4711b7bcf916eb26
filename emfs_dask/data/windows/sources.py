"""The three ways in which files hold readings, each as one stream of rows with all channels."""

from __future__ import annotations

import warnings
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, pairwise
from tempfile import TemporaryFile
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.data.cells import fold, listing, matches, quoted, renamed
from emfs_dask.data.readers import Batch, OnRows, ReadOptions
from emfs_dask.data.readers.files import (
    FILE_COLUMN,
    InputFile,
    field_names,
    name_skipped,
    pattern_parts,
)
from emfs_dask.data.windows.joining import Joiner
from emfs_dask.data.windows.layouts import Channel, Layout, Units, sensor_of
from emfs_dask.data.windows.recipe import Columns
from emfs_dask.data.windows.recordings import Readings, each_recording, group_rows
from emfs_dask.data.windows.rows import FileGroup, Origin, Part, with_true_times
from emfs_dask.errors import AdaptationWarning, InputError

_MOST_SENSORS = 1000


@dataclass
class Source:
    """Reads an input. The attributes from ``channels`` on are known once `readings` has yielded.

    Attributes
    ----------
    rate : the rows a second, if there is no time column
    wanted : the channels of earlier windows, which are then the only ones that are read
    reader : the reader's recipe
    tally : the rows that were given another time, or left out for theirs
    """

    layouts: list[Layout]
    options: ReadOptions
    columns: Columns
    units: Units
    rate: float | None
    length: float | None
    max_gap: float
    wanted: Sequence[str] | None = None
    inherits_times: bool = False
    progress: OnRows | None = None
    channels: list[str] = field(default_factory=list)
    reader: dict[str, Any] = field(default_factory=dict)
    origins: dict[Hashable, Origin] = field(default_factory=dict)
    counts: dict[str, Any] = field(default_factory=dict)
    tally: Counter[str] = field(default_factory=Counter)
    groups: list[FileGroup] = field(default_factory=list)
    _rows_read: int = 0

    def readings(self) -> Iterator[Readings]:
        if not (self.columns.join or self.columns.sensor):
            yield from self._stacked()
            return
        with TemporaryFile() as spool:
            joiner = Joiner(spool, self.max_gap, self.tally)
            (self._add_long if self.columns.sensor else self._add_sensor_files)(joiner)
            self.channels = self._joined_channels(joiner)
            rates = joiner.sensor_rates()
            self.reader["fastest_sensor"] = max(rates, key=rates.__getitem__, default=None)
            # A model may not need the sensor that gave its windows their rate.
            gave_rate = self.options.recipe.get("fastest_sensor")
            is_absent = gave_rate and fold(gave_rate) not in map(fold, rates)
            yield from joiner.joined(self.channels, self.rate if is_absent else None)
        self.counts |= {"late_rows": 0, "unjoined_rows": 0, "sensor_rates": rates}

    def files(self) -> list[InputFile]:
        """The files by which `origins` knows the recordings: of a joined session, just one."""
        known = self.origins.values() if self.columns.join else self.layouts
        return [one.file for one in known]

    def _stacked(self) -> Iterator[Readings]:
        """Every file has a column for each channel, and is a recording of its own."""
        earlier = self.options.recipe.get("features", ())
        is_named = self.layouts[0].table.names and not isinstance(
            self.options.recipe.get("columns"), int
        )
        by_name = is_named or not earlier
        group = self._group(self.layouts, self.options, self.wanted if by_name else None)
        self.origins = group.origins
        spans: dict[str, dict[str, tuple[float, float]]] = defaultdict(dict)
        told_apart = FILE_COLUMN in (*self.columns.recording, *self.columns.trial)
        for layout, batch, readings, _ in self._read(group):
            self._note(batch, batch.done)
            titles = batch.recipe["features"]
            if not by_name and self.wanted and len(self.wanted) < len(titles):
                places = [earlier.index(name) for name in self.wanted]
                titles, readings = list(self.wanted), replace(readings, x=readings.x[:, places])
            self.channels = list(self.wanted or titles)
            if self.columns.time and not told_apart:
                for key, rows in each_recording(readings.domain, readings.recording):
                    values = [v for k, v in self.origins[key].values.items() if k != FILE_COLUMN]
                    own, time = spans[str([*values, readings.label[rows[0]]])], readings.time[rows]
                    first, last = own.get(batch.file, (np.inf, -np.inf))
                    own[batch.file] = (
                        np.fmin.reduce(time, initial=first),
                        np.fmax.reduce(time, initial=last),
                    )
            yield self._in_units(readings, layout.channels(titles))
        _warn_of_overlap(spans.values())

    def _add_long(self, joiner: Joiner) -> None:
        """A column says which sensor each row is of."""
        layouts = _by_session(self.layouts, self.options.pattern) if self.columns.join else None
        options = self.options
        if not options.recipe.get("long"):  # its columns are not those of the earlier input
            options = self._own_options(self.layouts[0])
        drop = self.layouts[0].find(*options.drop)
        group = self._group(layouts or self.layouts, replace(options, drop=tuple(drop)))
        self.origins, aliases = group.origins, set[str]()
        for layout, batch, readings, sensors in self._read(group):
            self._note(batch, batch.done)
            columns = layout.channels(batch.recipe["features"])
            codes, names = pd.factorize(sensors)
            for code, rows in group_rows(codes):
                if not names[code] or len(joiner.channels) > _MOST_SENSORS:
                    raise InputError(
                        f"{batch.file}, row {readings.row[rows[0]]}: --sensor needs a column that "
                        f"names one of at most {_MOST_SENSORS:,} sensors in every row."
                    )
                alone = len(columns) == 1
                channels = [c.of_sensor(names[code], options.rename, alone=alone) for c in columns]
                aliases.update(alias for channel in channels for alias in channel.aliases)
                own = self._in_units(readings[rows], channels)
                if used := [i for i, channel in enumerate(channels) if self._is_used(channel)]:
                    own, titles = replace(own, x=own.x[:, used]), [channels[i].name for i in used]
                    joiner.add(renamed(names[code], options.rename), titles, own, batch.file)
        self._refuse_unknown_drops([*aliases, *self.layouts[0].titles])
        self.reader = {**self.reader, "long": True}
        if not self.wanted:  # sensors that share a table need not use all of its columns
            for titles in joiner.channels.values():
                titles[:] = [title if title in joiner.with_values else "" for title in titles]

    def _add_sensor_files(self, joiner: Joiner) -> None:
        """Each file holds one sensor of a session."""
        renames, by_sensor = self.options.rename, defaultdict(list)
        for layout in _by_session(self.layouts, self.options.pattern):
            by_sensor[fold(renamed(sensor_of(layout.file), renames))].append(layout)
        read: list[InputFile] = []
        aliases: list[str] = []
        for number, layouts in enumerate(by_sensor.values()):
            first, options = layouts[0], self._own_options(layouts[0])
            sensor = renamed(sensor_of(first.file), renames)
            roles = [self.columns.time, options.first_label, *options.specs("domain")]
            taken = first.find(*roles, *self.columns.recording, *self.columns.trial)
            titles = [title for title in first.titles if title not in taken]
            channels = dict(zip(titles, self._sensor_channels(first, titles), strict=True))
            aliases += chain(taken, *(channel.aliases for channel in channels.values()))
            unused = [title for title in titles if not self._is_used(channels[title])]
            if unused == titles:
                self.units.factors([*channels.values()])
                continue
            vouched = [
                t for t in titles if self.wanted or matches(options.use, *channels[t].aliases)
            ]
            options = replace(options, drop=tuple(unused), use=tuple(vouched))
            rates = self.columns.sensor_rate
            rate = next((rates[s] for s in rates if matches([s], sensor, sensor_of(first.file))), 0)
            if not (self.columns.time or rate or self.rate):
                raise InputError(f"Give the rate of {quoted(sensor)} with --sensor-rate too.")
            group = self._group(layouts, options, rate=rate)
            for layout, batch, readings, _ in self._read(group):
                self._note(batch, (number + batch.done) / len(by_sensor))
                own = self._sensor_channels(layout, batch.recipe["features"])
                joiner.add(sensor, [c.name for c in own], self._in_units(readings, own), batch.file)
            self.origins = group.origins | self.origins
            read += [layout.file for layout in layouts]
        name_skipped([layout.file for layout in self.layouts], read)
        self._refuse_unknown_drops(aliases)
        for spec in self.columns.sensor_rate if not self.wanted else ():
            if not matches([spec], *aliases):
                raise InputError(f"--sensor-rate finds no sensor {quoted(spec)}.")
        self.reader = {"label": self.options.label, "domain": self.options.domain}
        self.reader |= self.options.handed_on()

    def _sensor_channels(self, layout: Layout, titles: Sequence[str]) -> list[Channel]:
        """A column that already has the name of a wanted channel keeps it."""
        sensor, wanted = sensor_of(layout.file), set(map(fold, self.wanted or ()))
        return [
            column
            if fold(column.name) in wanted
            else column.of_sensor(sensor, self.options.rename, alone=False)
            for column in layout.channels(titles)
        ]

    def _own_options(self, layout: Layout) -> ReadOptions:
        """The options for a file whose columns no recipe describes. One sensor has the labels."""
        options, label, domain = self.options, self.options.first_label, self.options.domain
        labelled = (other for other in self.layouts if other.find(label))
        if label and not layout.find(label) and (options.need_labels == "no" or any(labelled)):
            label = None
        if self.wanted and not layout.find(*options.specs("domain")):
            domain = None
        recipe = {"encoding": options.recipe.get("encoding")}
        return replace(options, label=label, domain=domain, recipe=recipe, need_labels=None)

    def _is_used(self, channel: Channel) -> bool:
        if self.wanted:
            return fold(channel.name) in map(fold, self.wanted)
        return not matches(self.options.drop, *channel.aliases)

    def _refuse_unknown_drops(self, names: Sequence[str]) -> None:
        for spec in () if self.wanted else self.options.drop:
            for part in [spec] if fold(spec) in map(fold, names) else spec.split(","):
                if not matches([part], *names):
                    raise InputError(f"--drop finds no sensor or column {quoted(part)}.")

    def _joined_channels(self, joiner: Joiner) -> list[str]:
        """The channels in order. The joiner's get the spelling of the wanted ones."""
        spelling = {fold(name): name for name in self.wanted or ()}
        for own in joiner.channels.values():
            own[:] = [spelling.get(fold(name), name) for name in own]
        found = Counter(name for own in joiner.channels.values() for name in own if name)
        if twice := [name for name, count in found.items() if count > 1]:
            raise InputError(f"Several channels are called {listing(twice)}. Check --rename.")
        if absent := [name for name in self.wanted or () if name not in found]:
            raise InputError(
                f"The recordings lack {len(absent):,} of the {len(spelling):,} channels: "
                f"{listing(absent)}. If the sensors or their columns have other names here, give "
                "--rename OLD=NEW, or a --pattern such as '{person}_{sensor}.csv'."
            )
        if not found:
            raise InputError("No channel is left to cut into windows. Check --drop.")
        return list(self.wanted or found)

    def _group(
        self,
        layouts: Sequence[Layout],
        options: ReadOptions,
        expected: Sequence[str] | None = None,
        rate: float | None = None,
    ) -> FileGroup:
        by_file = len(layouts) > 1
        if self.columns.join:
            sessions = _by_session(self.layouts, self.options.pattern)
            by_file = any(layout.file.constants[FILE_COLUMN] for layout in sessions)
        columns = self.columns
        if by_file:
            columns = replace(columns, recording=(FILE_COLUMN, *columns.recording))
        times = self.inherits_times
        self.groups.append(FileGroup(layouts, options, columns, rate or self.rate, expected, times))
        return self.groups[-1]

    def _read(self, group: FileGroup) -> Iterator[Part]:
        if not self.columns.time:
            return group.read()
        return with_true_times(group.read(), self.length, self.max_gap, self.rate, self.tally)

    def _in_units(self, readings: Readings, channels: Sequence[Channel]) -> Readings:
        factors = self.units.factors(channels)
        if (factors == 1).all():
            return readings
        x = readings.x * factors
        return replace(readings, x=np.where(np.abs(x) <= np.finfo(np.float32).max, x, np.nan))

    def _note(self, batch: Batch, done: float) -> None:
        self.reader = self.reader or batch.recipe
        self._rows_read += len(batch.x)
        if self.progress:
            self.progress(self._rows_read, done)


def _by_session(layouts: Sequence[Layout], pattern: str | None) -> list[Layout]:
    """The files with their session as the column ``@file``.

    A session is named by a path without its sensor. Of the folder or file name that holds
    ``{sensor}``, only the pattern's other fields remain. Without that field, the folders remain.
    """
    sessions = []
    for layout in layouts:
        file = layout.file
        parts = file.constants[FILE_COLUMN].split("/")
        wanted = pattern_parts(pattern or "") if file.fields else []
        for place, part in enumerate(wanted[::-1][: len(parts)], 1):
            if "sensor" in (names := field_names(part)):
                parts[-place] = "-".join(file.fields[name] for name in names if name != "sensor")
        if "sensor" not in file.fields:
            parts.pop()
        constants = {**file.constants, FILE_COLUMN: "/".join(filter(None, parts))}
        sessions.append(replace(layout, file=replace(file, constants=constants)))
    return sessions


def _warn_of_overlap(alike: Iterable[dict[str, tuple[float, float]]]) -> None:
    """Files that nothing tells apart, with their spans of time. They may be different sensors."""
    for spans in alike:
        for one, other in pairwise(sorted(spans, key=spans.__getitem__)):
            (start, end), (later_start, later_end) = spans[one], spans[other]
            if min(end, later_end) - later_start > min(end - start, later_end - later_start) / 2:
                warnings.warn(
                    f"{one} and {other} cover the same time, and are read as separate recordings "
                    "of the same channels. If they are different sensors, give --join. If they "
                    "are separate recordings, say so with --recording @file.",
                    AdaptationWarning,
                    stacklevel=2,
                )
                return
