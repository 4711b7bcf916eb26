"""Fill a channel's missing readings from its neighbours in time, as the rows stream by."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from emfs_dask.data.windows.recipe import with_slack

# Only a clock that stands still can put more rows than this inside the longest gap.
_MOST_WAITING_ROWS = 2**17


@dataclass(frozen=True)
class Readings:
    """Raw rows. ``x`` is (rows, channels) with NaN for a missing reading; the rest are (rows,).

    ``time`` is in seconds, and ``row`` is the position in the input. ``label``, ``domain`` and
    ``recording`` are object arrays, with None where there is no value.
    """

    x: np.ndarray
    time: np.ndarray
    row: np.ndarray
    label: np.ndarray
    domain: np.ndarray
    recording: np.ndarray

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: slice | np.ndarray) -> Readings:
        return Readings(*(getattr(self, field.name)[rows] for field in fields(self)))

    @classmethod
    def join(cls, parts: list[Readings]) -> Readings:
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))


def group_rows(keys: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Each distinct integer key, with its positions in order."""
    order = np.argsort(keys, kind="stable")
    if len(order):
        for rows in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1):
            yield int(keys[rows[0]]), rows


def each_recording(
    domain: np.ndarray, recording: np.ndarray
) -> Iterator[tuple[Hashable, np.ndarray]]:
    """Each distinct pair of a domain and a recording, with its positions in order."""
    pairs = pd.factorize(domain)[0] * (len(domain) + 1) + pd.factorize(recording)[0]
    for _, rows in group_rows(pairs):
        yield (domain[rows[0]], recording[rows[0]]), rows


class Filler:
    """Turn batches with missing readings into complete rows.

    A missing reading is interpolated if its channel has readings before and after it, in the same
    recording, at most ``max_gap`` apart. Otherwise its row is dropped, which leaves a gap in time.
    A row comes out when the last reading that it needs comes in, so neither the values nor their
    order depend on the batches.
    """

    def __init__(self, n_channels: int, max_gap: float) -> None:
        self._limit = with_slack(max_gap)
        self._tails: dict[Hashable, Readings] = {}
        self.rows_in = self.rows_out = self.filled = 0
        self.missing = np.zeros(n_channels, dtype=np.int64)

    def push(self, batch: Readings) -> Readings:
        self.rows_in += len(batch)
        self.missing += np.isnan(batch.x).sum(axis=0)
        batch = batch[np.isfinite(batch.time)]
        parts, released_by = [batch[:0]], [batch.row[:0]]
        for key, rows in each_recording(batch.domain, batch.recording):
            tail = self._tails.get(key, batch[:0])
            readings = Readings.join([tail, batch[rows]])
            stretch = np.concatenate([[0], np.cumsum(np.diff(readings.time) < 0)])
            absent = np.isnan(readings.x)
            self._tails[key] = readings[self._still_needed(readings.time, stretch, absent)]
            complete, last_needed = self._fill(readings, stretch, absent)
            ready = complete & (last_needed >= len(tail))
            self.filled += int(absent[ready].sum())
            parts.append(readings[ready])
            released_by.append(readings.row[last_needed[ready]])
        done = Readings.join(parts)
        self.rows_out += len(done)
        return done[np.argsort(np.concatenate(released_by), kind="stable")]

    def _still_needed(
        self, time: np.ndarray, stretch: np.ndarray, absent: np.ndarray
    ) -> np.ndarray:
        """The rows that a later reading may complete, and the rows that they are filled from."""
        recent = (stretch == stretch[-1]) & (time >= time[-1] - 2 * self._limit)
        last_complete = np.flatnonzero(~absent.any(axis=1)).max(initial=0)
        first = max(int(recent.argmax()), last_complete, len(time) - _MOST_WAITING_ROWS)
        return np.arange(first, len(time))

    def _fill(
        self, readings: Readings, stretch: np.ndarray, absent: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Fill in place. Returns which rows are complete, and the last row that each one needs."""
        x, time = readings.x, readings.time
        complete = np.ones(len(x), dtype=bool)
        last_needed = np.arange(len(x))
        for channel in np.flatnonzero(absent.any(axis=0)):
            holes, known = np.flatnonzero(absent[:, channel]), np.flatnonzero(~absent[:, channel])
            following = np.searchsorted(known, holes)
            inside = (following > 0) & (following < len(known))
            complete[holes[~inside]] = False
            holes, following = holes[inside], following[inside]
            before, after = known[following - 1], known[following]
            span = time[after] - time[before]
            near = (stretch[before] == stretch[after]) & (span <= self._limit)
            complete[holes[~near]] = False
            share = np.divide(
                time[holes] - time[before], span, out=np.zeros(len(span)), where=near & (span > 0)
            )
            x[holes, channel] = (1 - share) * x[before, channel] + share * x[after, channel]
            last_needed[holes] = np.maximum(last_needed[holes], after)
        return complete, last_needed
