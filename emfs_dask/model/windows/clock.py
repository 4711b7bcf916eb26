"""The times at which samples were taken, from stamps that may only say when they arrived.

A sensor samples evenly, so its rows' times lie on a line over their count. A *packet* is rows whose
stamps are bunched, and its *offset* is how far its stamp lies above that line. A packet that comes
late raises the offset until the next ones catch up, and one that is lost raises it for good.
"""

from __future__ import annotations

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from emfs_dask.model.windows.recording import ROUNDING

BLOCK = 2**13  # rows that get one rate. As many again are looked at.
_LONGEST_BURST = 0.1  # seconds between a packet's first and last stamp
_LONGEST_JITTER = 1.0  # seconds. Further back, rows repeat a stretch, as two downloads do.
_FEWEST_PACKETS = 4
_CELL = 32  # packets, over which delays even out
_CATCHING_UP = 0.95  # rows that come faster than this share of the period were late


class TrueClock:
    """Gives one recording's rows their times, a block at a time. Even stamps are kept as they are.

    ``length`` and ``max_gap`` are the windows'. Rows that last half a window are never a packet,
    and a step back of more than ``max_gap`` is a clock that starts again.
    """

    def __init__(self, length: float | None, max_gap: float) -> None:
        self._burst = min(_LONGEST_BURST, (length or np.inf) / 2)
        self._back = (max_gap if length else min(max_gap, _LONGEST_BURST)) + ROUNDING
        self._stamp = self._time = np.nan  # of the last row
        self._at_end: bool | None = None

    def all_times(self, stamps: np.ndarray) -> np.ndarray:
        times, done = np.empty(len(stamps)), 0
        while done < len(stamps):
            some = self.next_times(stamps[done:])
            times[done : done + len(some)] = some
            done += len(some)
        return times

    def next_times(self, stamps: np.ndarray) -> np.ndarray:
        """The times of the first of these rows, with NaN for a row that is out of order."""
        stamps = stamps[: 2 * BLOCK]
        steps = np.diff(stamps)
        if not stamps[0] >= self._stamp - self._back:
            self._time = np.nan
        if len(restarts := np.flatnonzero(steps < -self._back) + 1):
            is_long = np.diff(restarts, prepend=0) > _FEWEST_PACKETS
            if not is_long[0]:  # rows in no order pass as they are, and not one call each
                self._stamp = np.nan
                return stamps[: restarts[is_long.argmax() - 1]]
            stamps, steps = stamps[: restarts[0]], steps[: restarts[0] - 1]
        is_even = not len(steps) or 0 < steps.max() < 1.9 * steps.min()
        times = None if is_even else self._spread(stamps)
        if times is None:
            times = stamps[:BLOCK] if len(stamps) == 2 * BLOCK else stamps
        latest = np.fmax(np.maximum.accumulate(times), self._time)
        self._stamp, self._time = stamps[len(times) - 1], latest[-1]
        is_late = (times < latest) & (latest - times <= self._back) & (stamps[-1] >= stamps[0])
        return np.where(is_late, np.nan, times)

    def _spread(self, stamps: np.ndarray) -> np.ndarray | None:
        """Times on a line, or None if the stamps are better."""
        since = stamps - stamps[0]
        period = _rough_period(since, self._burst)
        for _ in range(2):  # the packets and the period are found from each other
            packets = _Packets(since, period)
            if period <= 0 or not packets.are_enough or packets.share_over(self._burst) > 0.5:
                return None
            line = _Line(packets, packets.end_at_stamp() if self._at_end is None else self._at_end)
            period = line.period
        if period <= 0 or packets.share_over(self._burst) > 0.2 or not line.beats(since):
            return None
        self._at_end = line.at_end
        times = stamps[0] + line.times()
        if len(stamps) == 2 * BLOCK:  # the rest is fitted again, with what follows it
            times = times[: packets.firsts[max(1, len(packets.firsts) // 2 - 1)]]
        miss = self._time + period - times[0]  # the block before had a line of its own
        if -line.least_loss < miss < len(times) * period / 2:
            times += miss * np.linspace(1, 0, len(times))
        return times


class _Packets:
    """Rows that are less than half a ``period`` apart: their first rows, sizes and stamps."""

    def __init__(self, stamps: np.ndarray, period: float) -> None:
        self.firsts = np.flatnonzero(np.diff(stamps, prepend=-np.inf) >= period / 2)
        self.sizes = np.diff(self.firsts, append=len(stamps))
        self.stamps = stamps[self.firsts]
        self._spans = stamps[self.firsts + self.sizes - 1] - self.stamps
        self.fall = -np.diff(stamps).min(initial=0)
        # A coarse clock needs only one whole tick.
        fewest = _FEWEST_PACKETS if self._spans.any() else 2 + bool(np.ptp(self.sizes))
        self.are_enough = len(self.firsts) >= fewest

    def share_over(self, seconds: float) -> float:
        """Of the rows, those in packets that take longer."""
        return np.average(self._spans > seconds, weights=self.sizes)

    def end_at_stamp(self) -> bool:
        """Whether a wait is as long as the packet after it, and not as the one before."""
        waits, sizes = np.diff(self.stamps[1:-1]), self.sizes[1:-1]  # the ends may be cut short
        if len(waits) < _FEWEST_PACKETS:
            return False
        after, before = np.quantile([waits / sizes[1:], waits / sizes[:-1]], [0.2, 0.8], axis=1).T
        return bool(np.ptp(after) + ROUNDING < 0.7 * np.ptp(before))

    def starts(self) -> np.ndarray:
        """The stamps, but later where recording began between two ticks of a coarse clock."""
        waits, usual = np.diff(self.stamps), np.median(self.sizes[1 : max(2, len(self.sizes) - 1)])
        tick = np.median(waits)
        if np.median(np.abs(waits - tick)) > ROUNDING:
            return self.stamps
        begins = np.append(True, waits > 1.5 * tick)
        return self.stamps + begins * tick * (1 - self.sizes / usual).clip(0)


class _Line:
    """Rows that are a ``period`` apart, except where more than ``least_loss`` seconds are lost."""

    def __init__(self, packets: _Packets, at_end: bool) -> None:
        self.at_end, self._packets = at_end, packets
        time = self._time = packets.stamps if at_end else packets.starts()
        count = self._count = packets.firsts + at_end * (packets.sizes - 1)
        # Losses hide in a period that is too long, so the search starts from a short one.
        lag = min(4, len(time) // 2)
        periods = (time[lag:] - time[:-lag]) / (count[lag:] - count[:-lag])
        disorder = packets.fall + np.median(periods) if packets.fall > 0 else 0
        self._fit(np.quantile(periods, 0.05), disorder)
        # Losses that come like clockwork are the beat of the sensor's clock against the radio's.
        lost = np.flatnonzero(np.diff(self._levels))
        if len(lost) >= 8 and not self._is_whole:
            low, usual, high = np.quantile(np.diff(count[lost]), [0.25, 0.5, 0.75])
            if high - low < 0.6 * usual:
                rise = np.median(np.diff(self._levels)[lost])
                self._fit(self.period + rise / usual, 2 * rise)

    def _fit(self, period: float, least_loss: float) -> None:
        time, count = self._time, self._count
        for reach in (0, 0, 2, 2, 2):  # until the period is close, small rises are everywhere
            # A loss only raises the offset, so its falls show the jitter however much is lost.
            changes = np.diff(time - period * count)
            falls = changes[changes < max(0, changes.min()) + ROUNDING]
            jitter = self._jitter = np.median(np.abs(falls))
            least = min(np.median(self._packets.sizes) * period / 2, 1.5 * period + 3 * jitter)
            self.least_loss = max(least, least_loss)
            quickest = _CATCHING_UP * period * count
            prompt = np.minimum.accumulate((time - quickest)[::-1])[::-1] + quickest
            part = _between_losses(prompt - period * count, self.least_loss, jitter, reach)
            centred = count - (np.bincount(part, count) / np.bincount(part))[part]
            period = centred @ prompt / (centred @ centred or 1) or period
        # A rate that the stamps cannot tell from a whole number is that number.
        whole = 1 / max(1, round(1 / period)) if period > 0 else np.inf
        error = abs(whole - period) * count[-1] / self.least_loss
        self.period = whole if error < (1 + part[-1]) ** 0.5 else period
        self._is_whole = abs(whole - period) < 0.05 * whole * period  # to 0.05 Hz
        self._offsets = time - self.period * count
        self._levels = np.maximum.accumulate(_medians(prompt - self.period * count, part))[part]

    def times(self) -> np.ndarray:
        """Each row's. The line bends where a drifting rate takes the stamps too far from it."""
        rows, cells = np.arange(self._packets.sizes.sum()), np.arange(len(self._count)) // _CELL
        away, near = _medians(self._offsets - self._levels, cells), self.least_loss + self._jitter
        bend = np.interp(rows, _medians(self._count, cells), away - away.clip(-near, near))
        return self.period * rows + np.repeat(self._levels, self._packets.sizes) + bend

    def beats(self, stamps: np.ndarray) -> bool:
        """Whether these stamps mislead. Samples may well be taken, or lost, at random."""
        steps, fall = np.diff(stamps), self._packets.fall
        if (bunched := np.mean(steps < self.period / 4)) >= 0.4:
            return True
        lost = np.mean(np.diff(self._levels) > 0)
        # Rows that are merely out of order have even stamps, once they are sorted.
        if 0 < fall < _LONGEST_JITTER and np.diff(np.sort(stamps)).min() < 0.6 * self.period:
            strays = np.quantile(np.abs(self._offsets - self._levels), 0.95)
            if strays < 2 * self.least_loss and lost < 0.02:
                return True
        middle = np.quantile(steps, 0.5, method="lower")
        usual = steps[np.abs(steps - middle) <= 0.6 * abs(middle)].mean()
        # Or the usual step is a tick of the radio or of the clock, and not a rate that is chosen.
        is_tick = usual < 1e-3 + ROUNDING or abs(1 / usual - round(1 / usual)) > 0.1
        is_tick = is_tick and abs(usual / self.period - 1) > 0.15
        if len(self._count) < 2 * _CELL or not (bunched >= 0.05 or is_tick):
            return False
        # Delays do not add up as random steps do: far packets' offsets are as alike as near ones'.
        changes = np.diff(self._offsets)
        changes[np.diff(self._levels) > 10 * self.least_loss] = 0
        walk = np.cumsum(changes)
        near, far = (
            np.mean([np.abs(walk[lag:] - walk[:-lag]).mean() for lag in (first, first + 1)])
            for first in (1, _CELL)
        )
        return far < 1.7 * near and lost < 0.1


def _rough_period(stamps: np.ndarray, burst: float) -> float:
    """The mean step, without the gaps: those are waits after more than a packet."""
    steps = np.diff(stamps)
    while len(steps) and (period := steps.mean()) > 0:
        if _Packets(stamps, period).share_over(burst) < 0.2:
            return period
        steps = steps[steps < period / 2]
    return 0.0


def _between_losses(offsets: np.ndarray, least: float, jitter: float, reach: int) -> np.ndarray:
    """For each packet, how many lasting rises came before it, by isotonic regression."""
    edges, totals = np.arange(len(offsets) + 1), np.append(0, np.cumsum(offsets))
    while (rises := np.diff(np.diff(totals[edges]) / np.diff(edges))).min(initial=1) <= 0:
        edges = edges[np.concatenate([[True], rises > 0, [True]])]
    at = edges[1:-1]
    # Jitter splits a rise over packets within reach. The largest part stands for all.
    around = sliding_window_view(
        np.pad(np.bincount(at, rises, len(offsets)), reach), 2 * reach + 1
    )[at]
    rises = np.where(rises == around.max(axis=1), around.sum(axis=1), rises)
    # Near an end, too few packets are left to show that a rise lasts.
    lost = at[rises > least + 4 * jitter / np.minimum(at, len(offsets) - at)]
    return np.searchsorted(lost, np.arange(len(offsets)), side="right")


def _medians(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Of each group. They are numbered in order, from 0."""
    sizes = np.bincount(groups)
    return values[np.lexsort([values, groups])][np.cumsum(sizes) - (sizes + 1) // 2]
