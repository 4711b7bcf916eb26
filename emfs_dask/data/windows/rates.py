"""Measure each recording's sampling rate from its times."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field

import numpy as np

from emfs_dask.data.windows.filling import group_rows
from emfs_dask.data.windows.recipe import FEWEST_SAMPLES
from emfs_dask.data.windows.recordings import Recordings
from emfs_dask.errors import InputError

_BINS_AN_OCTAVE = 16
_MOST_REPEATED_SHARE = 0.4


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
            f"{repeats:,} of {n_rows:,} {what} have the time of the row before. "
            "If several people or devices share the file, name their columns with --domain and "
            "--recording. If a column names each row's channel, give --sensor. If the clock is "
            "coarser than the samples, use --rate without --time."
        )


def main_rates(clocks: list[Clock], length: float | None) -> list[float]:
    """The recordings' rates, without those too short or too sparse to matter if others remain."""
    running = [clock for clock in clocks if clock.bins]
    long = [clock for clock in running if length and clock.duration(length / 10) >= length / 2]
    long = long or [clock for clock in running if not length and clock.rows >= FEWEST_SAMPLES]
    return [clock.rate() for clock in long or running]


def common_rate(clocks: list[Clock], length: float | None) -> float:
    """The slowest recording's rate, which every other can be brought down to."""
    rates = main_rates(clocks, length)
    if not rates:
        raise InputError(
            "Time never advances within a recording. Sort the rows by time, and check --time, "
            "--domain and --recording."
        )
    return min(rates)
