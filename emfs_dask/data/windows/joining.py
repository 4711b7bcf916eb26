"""Join the sensors of each recording by time, in bounded memory.

1. The readings wait in a temporary file, because a recording's sensors may come in any order.
2. A recording's fastest sensor gives its rows, so that no detail is lost.
3. Each other sensor is interpolated at those rows' times. Where it has no readings on both sides,
   its values are missing, and are then treated like any missing reading.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import takewhile
from typing import IO, Any

import numpy as np
import pandas as pd

from emfs_dask.data.cells import listing, quoted
from emfs_dask.data.windows.recordings import Clock, Readings, each_recording, refuse_repeats
from emfs_dask.data.windows.times import describe_span
from emfs_dask.errors import InputError
from emfs_dask.model.windows.recording import ROUNDING, longest_step

_TIME, _ROW, _LABEL, _VALUES = 0, 1, 2, 3  # the columns of a stored part
_ROWS_AT_ONCE = 2**15


@dataclass(frozen=True, slots=True)
class _Part:
    """Consecutive readings in the temporary file. It repeats the last one of the part before."""

    offset: int
    n_rows: int
    first: float
    last: float


@dataclass
class _Track:
    """One sensor's readings in one recording."""

    width: int
    clock: Clock = field(default_factory=Clock)
    parts: list[_Part] = field(default_factory=list)
    last_row: np.ndarray | None = None
    has_labels: bool = False

    @property
    def rate(self) -> float:
        return self.clock.rate() if self.clock.bins else 0.0

    @property
    def span(self) -> tuple[float, float]:
        return self.parts[0].first, self.parts[-1].last


class Joiner:
    """Takes the readings of all sensors with `add`, and then gives the `joined` rows.

    Attributes
    ----------
    channels : each sensor's channels, by name
    with_values : the channels that have had a reading
    counts : the readings that were left out
    """

    def __init__(self, spool: IO[bytes], max_gap: float, counts: Counter[str]) -> None:
        self._spool, self._max_gap = spool, max_gap
        self._recordings: dict[Any, dict[str, _Track]] = defaultdict(dict)
        self._labels: dict[Hashable, int] = {}
        self.channels: dict[str, list[str]] = {}
        self.with_values: set[str] = set()
        self.counts = counts

    def add(self, sensor: str, channels: list[str], readings: Readings, file: str) -> None:
        self.channels.setdefault(sensor, channels)
        self.with_values.update(np.array(channels)[~np.isnan(readings.x).all(axis=0)].tolist())
        timed = np.isfinite(readings.time)
        self.counts["unjoined_rows"] += int((~timed).sum())
        readings = readings[timed]
        codes, labels = pd.factorize(readings.label)
        known = [self._labels.setdefault(label, len(self._labels)) for label in labels]
        labels = np.array([*known, -1])[codes]
        table = np.column_stack([readings.time, readings.row, labels, readings.x])
        for key, rows in each_recording(readings.domain, readings.recording):
            track = self._recordings[key].setdefault(sensor, _Track(table.shape[1]))
            self._append(track, self._in_order(table[rows], track, sensor, file))

    def sensor_rates(self) -> dict[str, list[float]]:
        """Each sensor's lowest and highest rate."""
        rates = defaultdict(list)
        for tracks in self._recordings.values():
            for sensor, track in tracks.items():
                rates[sensor].append(track.rate)
        return {sensor: [min(own), max(own)] for sensor, own in rates.items()}

    def joined(self, names: Sequence[str], least_rate: float | None = None) -> Iterator[Readings]:
        """Each recording's rows in turn, with the channels ``names`` in that order.

        If all its sensors are slower than ``least_rate``, its rows are evenly spaced at that rate.
        """
        place = {name: i for i, name in enumerate(names)}
        places = {
            sensor: np.array([place.get(name, -1) for name in own])
            for sensor, own in self.channels.items()
            if not place.keys().isdisjoint(own)
        }
        labels = np.array([*self._labels, None], dtype=object)
        for key, found in self._recordings.items():
            tracks = self._complete(key, found, list(places))
            fastest = max(track.rate for track in tracks.values())
            # Among sensors of one rate, jitter must not decide.
            lead = next(track for track in tracks.values() if track.rate >= 0.95 * fastest)
            labelled = next((t for t in (lead, *tracks.values()) if t.has_labels), lead)
            for track in tracks.values():
                self.counts["unjoined_rows"] += self._rows_outside(track, *lead.span)
            for rows in self._rows(lead, least_rate):
                x = np.empty((len(rows), len(names) + 1))  # the last column takes unused channels
                for sensor, track in tracks.items():
                    own = rows if track is lead else self._at(track, rows[:, _TIME])
                    x[:, places[sensor]] = own[:, _VALUES:]
                    if track is labelled:
                        label = labels[np.nan_to_num(own[:, _LABEL], nan=-1).astype(np.intp)]
                domain, recording = (np.full(len(x), value, dtype=object) for value in key)
                lines = rows[:, _ROW].astype(np.int64)
                yield Readings(x[:, :-1], rows[:, _TIME], lines, label, domain, recording)

    def _in_order(self, rows: np.ndarray, track: _Track, sensor: str, file: str) -> np.ndarray:
        """Without the readings that a phone delivers late. A clock that restarts is an error."""
        latest = np.fmax(np.maximum.accumulate(rows[:, _TIME]), track.clock.last)
        delay = latest - rows[:, _TIME]
        if (restarts := delay > self._max_gap + ROUNDING).any():
            at = restarts.argmax()
            raise InputError(
                f"{file}, row {int(rows[at, _ROW])}: the time of {quoted(sensor)} goes back by "
                f"{delay[at]:.3g} s, so it cannot be joined. Sort the rows by time, or tell the "
                "recordings apart with --domain, --recording or a field in --pattern."
            )
        self.counts["late_rows"] += int((delay > 0).sum())
        return rows[delay == 0]

    def _append(self, track: _Track, rows: np.ndarray) -> None:
        if not len(rows):
            return
        track.clock.add(rows[:, _TIME])
        track.has_labels |= bool((rows[:, _LABEL] >= 0).any())
        if track.last_row is not None:
            rows = np.vstack([track.last_row, rows])
        first, last = rows[[0, -1], _TIME].tolist()
        track.parts.append(_Part(self._spool.tell(), len(rows), first, last))
        track.last_row = rows[-1].copy()
        self._spool.write(rows.tobytes())

    def _read(self, track: _Track, part: _Part) -> np.ndarray:
        self._spool.seek(part.offset)
        content = self._spool.read(8 * part.n_rows * track.width)
        return np.frombuffer(content).reshape(part.n_rows, track.width)

    def _rows(self, track: _Track, least_rate: float | None) -> Iterator[np.ndarray]:
        if not least_rate or track.rate >= 0.9 * least_rate:
            yield from (self._read(track, part)[i > 0 :] for i, part in enumerate(track.parts))
            return
        origin, done = track.span[0], 0
        for part in track.parts:
            elapsed = self._read(track, part)[:, _TIME] - origin
            gaps = np.flatnonzero(np.diff(elapsed) > longest_step(self._max_gap, track.rate))
            for stretch in np.split(elapsed, gaps + 1):
                first = max(done, math.ceil((stretch[0] - ROUNDING / 2) * least_rate))
                done = math.floor((stretch[-1] + ROUNDING / 2) * least_rate) + 1
                for start in range(first, done, _ROWS_AT_ONCE):
                    time = origin + np.arange(start, min(done, start + _ROWS_AT_ONCE)) / least_rate
                    yield np.column_stack([time, self._at(track, time)[:, _ROW:]])

    def _complete(
        self, key: Any, found: dict[str, _Track], sensors: list[str]
    ) -> dict[str, _Track]:
        """A recording's tracks, if it has every sensor and they share some time."""
        name = "/".join(str(value) for value in key if value is not None)
        title = f"The recording {quoted(name)}" if name else "The input"
        if absent := [sensor for sensor in sensors if sensor not in found]:
            raise InputError(
                f"{title} has readings of {listing(found)}, but none of {listing(absent)}. Leave "
                "out the recording with --exclude, or the sensor with --drop. If the files' names "
                "hold more than the sensor, give a --pattern such as '{person}_{sensor}.csv'."
            )
        tracks = {sensor: found[sensor] for sensor in sensors}
        for sensor, track in tracks.items():
            refuse_repeats(track.clock.repeats, track.clock.rows, f"rows of {quoted(sensor)}")
        ends_first = min(tracks, key=lambda sensor: tracks[sensor].span[1])
        starts_last = max(tracks, key=lambda sensor: tracks[sensor].span[0])
        if tracks[ends_first].span[1] < tracks[starts_last].span[0]:
            spans = (
                f"{quoted(s)} covers {describe_span(*tracks[s].span)}"
                for s in (ends_first, starts_last)
            )
            raise InputError(
                f"{title} has sensors that share no time: {', and '.join(spans)}. Name a --time "
                "column that has the same clock in all files."
            )
        return tracks

    def _rows_outside(self, track: _Track, first: float, last: float) -> int:
        """How many readings lie before or after a span, and are not needed to interpolate in it."""
        before = after = 0
        for number, part in enumerate(track.parts):
            if part.first < first or part.last > last:
                time = self._read(track, part)[number > 0 :, _TIME]
                before, after = before + int((time < first).sum()), after + int((time > last).sum())
        return max(0, before - 1) + max(0, after - 1)

    def _at(self, track: _Track, time: np.ndarray) -> np.ndarray:
        """The track's rows at these times, with the label of the reading before; or else NaN."""
        found = np.full((len(time), track.width), np.nan)
        longest = longest_step(self._max_gap, track.rate)
        first = bisect_left(track.parts, time[0] - ROUNDING, key=lambda part: part.last)
        later = (track.parts[i] for i in range(first, len(track.parts)))
        for part in takewhile(lambda part: part.first <= time[-1] + ROUNDING, later):
            rows = self._read(track, part)
            inside = slice(*np.searchsorted(time, [part.first - ROUNDING, part.last + ROUNDING]))
            wanted, known = time[inside], rows[:, _TIME]
            place = (np.searchsorted(known, wanted + ROUNDING) - 1).clip(0)
            before, after = rows[place], rows[np.minimum(place + 1, len(rows) - 1)]
            since, step = wanted - before[:, _TIME], after[:, _TIME] - before[:, _TIME]
            between = (since > ROUNDING) & (step > 0)
            change = after[between, _VALUES:] - before[between, _VALUES:]
            before[between, _VALUES:] += change * (since[between] / step[between])[:, None]
            before[between & (step > longest)] = np.nan
            found[inside] = before
        return found
