"""Raw recordings as a table of rows: filling their missing readings, and measuring their rates.

Every stored row is complete, so NaN still means a lost chunk. A row that could not be completed
is left out and counted, and the time column shows the gap.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.errors import InputError
from emfs_dask.model.windows.recording import FEWEST_SAMPLES, ROUNDING, fill_holes
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import Category, RowStore, writing

# Only a clock that stands still can put more rows than this inside the longest gap.
_MOST_WAITING_ROWS = 2**17
INFO_KEY = "recordings"
_BINS_AN_OCTAVE = 16
_MOST_REPEATED_SHARE = 0.4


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


def each_recording(*names: np.ndarray) -> Iterator[tuple[tuple[Any, ...], np.ndarray]]:
    """Each distinct combination of a domain, a recording and so on, with its positions in order."""
    keys = np.zeros(len(names[0]), dtype=np.int64)
    for own in names:
        keys = keys * (len(own) + 1) + pd.factorize(own)[0]
    for _, rows in group_rows(keys):
        yield tuple(own[rows[0]] for own in names), rows


# Filling and storing


class Filler:
    """Turn batches with missing readings into complete rows.

    A row that `fill_holes` cannot complete within its recording is dropped, which leaves a gap.
    A row comes out when the last reading that it needs comes in, so neither the values nor their
    order depend on the batches.
    """

    def __init__(self, n_channels: int, max_gap: float) -> None:
        self._max_gap = max_gap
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
            absent = np.isnan(readings.x)
            self._tails[key] = readings[self._still_needed(readings.time, absent)]
            last_needed = fill_holes(readings.time, readings.x, self._max_gap)
            ready = ~np.isnan(readings.x).any(axis=1) & (last_needed >= len(tail))
            self.filled += int(absent[ready].sum())
            parts.append(readings[ready])
            released_by.append(readings.row[last_needed[ready]])
        done = Readings.join(parts)
        self.rows_out += len(done)
        return done[np.argsort(np.concatenate(released_by), kind="stable")]

    def _still_needed(self, time: np.ndarray, absent: np.ndarray) -> np.ndarray:
        """The rows that a later reading may complete, and the rows that they are filled from."""
        restart = np.flatnonzero(np.diff(time) < 0).max(initial=-1) + 1
        recent = restart + np.searchsorted(
            time[restart:], time[-1] - 2 * (self._max_gap + ROUNDING)
        )
        last_complete = np.flatnonzero(~absent.any(axis=1)).max(initial=0)
        return np.arange(max(recent, last_complete, len(time) - _MOST_WAITING_ROWS), len(time))


def write_recordings(
    batches: Iterable[Readings],
    location: Location,
    channels: Sequence[str],
    *,
    max_gap: float,
    categories: Sequence[str] = ("label", "domain", "recording"),
    info: Callable[[], Mapping[str, Any]] = dict,
) -> RowStore:
    """Fill what can be filled, and store the complete rows with the named ``categories``.

    ``info`` is called after the last batch, and may add to the counts.
    """
    filler = Filler(len(channels), max_gap)
    with writing(location, len(channels), channels) as writer:
        for batch in batches:
            rows = filler.push(batch)
            if len(rows):
                named = {name: getattr(rows, name) for name in categories}
                writer.append(rows.x, named, {"time": rows.time, "row": rows.row})
        missing = {name: int(n) for name, n in zip(channels, filler.missing, strict=True) if n}
        if filler.rows_in and not filler.rows_out:
            cause = describe_missing(missing) if missing else "No row has a time."
            raise InputError(f"None of the {filler.rows_in:,} rows is complete. {cause}")
        counts = {
            "input_rows": filler.rows_in,
            "filled_readings": filler.filled,
            "incomplete_rows": filler.rows_in - filler.rows_out,
            "missing_by_channel": missing,
        }
        more = info()
        return writer.finish({**more, INFO_KEY: {**counts, **more.get(INFO_KEY, {})}})


def describe_missing(missing: Mapping[str, int]) -> str:
    worst = max(missing, key=missing.__getitem__)
    return (
        f"The channel {worst!r} lacks the most readings, {missing[worst]:,}: "
        "leave it out with --drop, or raise --max-gap."
    )


@dataclass(frozen=True)
class Recordings:
    """A stored table of raw rows, read a chunk at a time.

    A *stream* is one recording of one domain, as an integer.
    """

    store: RowStore

    @property
    def channels(self) -> list[str]:
        return list(self.store.names or [])

    @property
    def counts(self) -> dict[str, Any]:
        return dict(self.store.info[INFO_KEY])

    def values(self, name: str) -> list[Category]:
        column = self.store.categories.get(name)
        return [] if column is None else column.values

    def codes(self, name: str, rows: slice) -> np.ndarray:
        """A category's codes, all -1 if the table does not have it."""
        column = self.store.categories.get(name)
        if column is None:
            return np.full(rows.stop - rows.start, -1, dtype=np.int32)
        return column.codes[rows]

    def time(self, rows: slice) -> np.ndarray:
        return self.store.numbers["time"][rows]

    def streams(self, rows: slice) -> np.ndarray:
        domain = self.codes("domain", rows).astype(np.int64)
        return ((domain + 1) << 32) + self.codes("recording", rows) + 1


def stream_codes(stream: int) -> tuple[int, int]:
    """The codes of a stream's domain and recording."""
    return (stream >> 32) - 1, (stream & 0xFFFFFFFF) - 1


# Rates


@dataclass
class Clock:
    """The steps between one recording's times, as a histogram on a log scale."""

    last: float = np.nan
    rows: int = 0
    repeats: int = 0
    reversals: int = 0
    bins: dict[int, tuple[int, float]] = field(default_factory=dict)  # count and sum

    def add(self, time: np.ndarray) -> None:
        steps = np.diff(time, prepend=self.last)
        self.last, self.rows = time[-1], self.rows + len(time)
        self.repeats += int((steps == 0).sum())
        self.reversals += int((steps < 0).sum())
        steps = steps[steps > 0]
        for key, at in group_rows(np.rint(np.log2(steps) * _BINS_AN_OCTAVE).astype(np.int64)):
            count, total = self.bins.get(key, (0, 0.0))
            self.bins[key] = count + len(at), total + float(steps[at].sum())

    def _histogram(self) -> tuple[np.ndarray, np.ndarray]:
        counts, totals = np.array([self.bins[key] for key in sorted(self.bins)]).T
        return counts, totals / counts

    def rate(self) -> float:
        """Rows a second, from the usual steps: gaps and lost rows do not lower it."""
        counts, steps = self._histogram()
        middle = steps[np.searchsorted(np.cumsum(counts), counts.sum() / 2)]
        usual = (steps > 0.4 * middle) & (steps < 1.6 * middle)
        rate = float(1 / np.average(steps[usual], weights=counts[usual]))
        return (
            float(round(rate)) if abs(round(rate) - rate) < 0.003 * rate else float(f"{rate:.4g}")
        )

    def duration(self, longest_step: float) -> float:
        """The time that the recording covers, without its gaps."""
        counts, steps = self._histogram()
        return float((counts * steps)[steps <= longest_step].sum())

    def gaps(self, longest_step: float) -> int:
        counts, steps = self._histogram()
        return int(counts[steps > longest_step].sum())

    def absent_rows(self, longest_step: float) -> int:
        """How many rows the clock skips in steps that are too short to be gaps."""
        counts, steps = self._histogram()
        skipped = np.maximum(np.floor(steps * self.rate() + 0.4) - 1, 0)
        return int((counts * skipped)[steps <= longest_step].sum())


def read_clocks(recordings: Recordings) -> list[Clock]:
    """A clock for each recording."""
    clocks: dict[int, Clock] = defaultdict(Clock)
    for rows in recordings.store.slices():
        time = recordings.time(rows)
        for stream, at in group_rows(recordings.streams(rows)):
            clocks[stream].add(time[at])
    repeats = sum(clock.repeats for clock in clocks.values())
    refuse_repeats(repeats, recordings.store.shape[0])
    return list(clocks.values())


def refuse_repeats(repeats: int, n_rows: int, what: str = "rows") -> None:
    if repeats > _MOST_REPEATED_SHARE * n_rows:
        raise InputError(
            f"{repeats:,} of {n_rows:,} {what} have the time of the row before, and the clock "
            "ticks too seldom to count them by. Without --time, rows are spaced by a --rate."
        )


def main_rates(clocks: list[Clock], length: float | None) -> list[float]:
    """The recordings' rates, without those too short or too sparse to matter if others remain."""
    running = [clock for clock in clocks if clock.bins]
    long = [clock for clock in running if length and clock.duration(length / 10) >= length / 2]
    long = long or [clock for clock in running if not length and clock.rows >= FEWEST_SAMPLES]
    return [clock.rate() for clock in long or running]
