"""Cutting a recording into windows while it arrives. The steps and the results are a file's.

A *run* is a stretch with no gap in time. Its windows start at its first reading.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from emfs_dask.errors import InputError
from emfs_dask.model.rows import LARGEST
from emfs_dask.model.windows.recording import (
    MARGIN,
    MOST_UPSAMPLING,
    ROUNDING,
    WindowInput,
    as_stored,
    count_samples,
    fill_holes,
    oversampling,
    sliding_features,
)
from emfs_dask.model.windows.samples import read_packet

_EARLY = 1e-3  # of a sample: a reading that much before a sample's time is that sample
_MOST_DOWNSAMPLING = 1000  # it bounds the readings that are held
_MOST_LONE_READINGS = 20  # at the start. Times in milliseconds would never complete a window.
_BUNCHED = 0.4  # of the steps in time, that are far shorter than the mean one


class Ready(NamedTuple):
    """Some windows of one run: the model's columns, and their starts in seconds."""

    features: np.ndarray
    starts: np.ndarray
    run: int


class LiveWindows:
    """It holds the readings of the next window, and those that wait for a hole to be filled."""

    def __init__(self, windows: WindowInput, rate: float | None) -> None:
        self._shape, self._is_rate_given = windows, rate is not None
        self._period = 1 / (rate or windows.rate)
        self._longest = max(windows.longest_step, 1.5 * self._period)
        self._factors = windows.factors(windows.channels)
        self._require_rate(self._period)
        self._n_pushed, self._has_times, self._run = 0, False, 0
        self._latest, self._has_neighbours = np.nan, False
        self._unseen: list[np.ndarray] = []
        self._start_afresh()

    def push(self, samples: Any, time: Any) -> list[Ready]:
        """A packet that is refused changes nothing."""
        x, time = self._read(samples, time)
        if not len(x):
            return []
        if time is not None and not self._has_neighbours:
            self._has_neighbours = bool(
                (np.diff(time, prepend=self._latest) <= self._longest).any()
            )
            if not self._has_neighbours and self._n_pushed + len(x) >= _MOST_LONE_READINGS:
                raise InputError(
                    "Every reading so far follows a gap. The times must be in seconds."
                )
        self._has_times = time is not None
        self._n_pushed += len(x)
        if time is None:
            self._unseen.append(x)
            duration = self._n_pushed * self._period - self._origin
            return self._catch_up() if self._may_complete(duration) else []
        ready = []
        before = np.fmax.accumulate(np.r_[self._latest, time[:-1]])
        while (resets := time < before - self._shape.max_gap - ROUNDING).any():
            at = int(resets.argmax())
            in_order = ~(time[:at] < before[:at])
            ready += self._extend(*self._filled(time[:at][in_order], x[:at][in_order]))
            ready += self.flush()
            time, x = time[at:], x[at:]
            before = np.fmax.accumulate(np.r_[np.nan, time[:-1]])
        self._latest, in_order = np.fmax(before[-1], time[-1]), ~(time < before)
        return ready + self._extend(*self._filled(time[in_order], x[in_order]))

    def flush(self) -> list[Ready]:
        ready = self._catch_up()
        ready += self._extend(*self._filled(np.zeros(0), self._held[1][:0], is_last=True))
        ready += self._cut(is_last=True)
        self._start_afresh()
        return ready

    def _catch_up(self) -> list[Ready]:
        """With the packets that have no times. They wait until they may complete a window."""
        if not self._unseen:
            return []
        x, self._unseen = np.concatenate(self._unseen), []
        time = np.arange(self._n_pushed - len(x), self._n_pushed) * self._period
        return self._extend(*self._filled(time, x))

    def _may_complete(self, duration: float) -> bool:
        shape = self._shape
        return duration * shape.rate + 2 >= self._n_windows * shape.stride + shape.samples

    def _start_afresh(self) -> None:
        self._latest, self._n_released = np.nan, 0
        self._held = np.zeros(0), np.zeros((0, len(self._shape.channels)))
        self._start_run()

    def _start_run(self) -> None:
        self._run += 1
        self._times: list[np.ndarray] = []
        self._readings: list[np.ndarray] = []
        self._origin, self._n_rows, self._n_kept, self._n_windows = 0.0, 0, 0, 0

    def _read(self, samples: Any, time: Any) -> tuple[np.ndarray, np.ndarray | None]:
        is_plain = type(samples) is np.ndarray and samples.dtype.kind in "fiu" and time is None
        if is_plain and samples.ndim < 3 and samples.shape[-1:] == self._factors.shape:
            x = (samples * self._factors).reshape(-1, len(self._factors))
        else:
            x, time = read_packet(samples, self._shape, time, has_rate=self._is_rate_given)
        if len(x) and self._n_pushed and self._has_times != (time is not None):
            raise InputError("Give the times of every packet of a stream, or of none.")
        if not np.abs(x).max(initial=0) <= LARGEST:
            x[~np.isfinite(x)] = np.nan
            if (np.abs(x) > LARGEST).any():
                raise InputError("A sample is too large for float32.")
        return x, time

    def _filled(
        self, time: np.ndarray, x: np.ndarray, *, is_last: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The rows that are settled, less those with a hole that cannot be filled.

        `_held` has the others, after the last `_n_released` rows, from which holes are filled.
        """
        if len(x) and self._n_released == len(self._held[0]) and not np.isnan(x.sum()):
            self._held, self._n_released = (time[-1:], x[-1:]), 1
            return time, x
        time, raw = (np.concatenate(own) for own in zip(self._held, (time, x), strict=True))
        x, reach, settled = raw.copy(), self._shape.max_gap + ROUNDING, len(raw)
        if not settled:
            return time, x
        fill_holes(time, x, self._shape.max_gap)
        if not is_last:  # the holes after a channel's last reading may yet be filled
            ends = len(raw) - np.isnan(raw[::-1]).argmin(axis=0)
            settled = ends[time[-1] - time[ends - 1] <= reach].min(initial=settled)
        settled = max(settled, self._n_released)
        rows = np.arange(self._n_released, settled)
        first = int(np.searchsorted(time, time[max(settled - 1, 0)] - reach))
        self._held, self._n_released = (time[first:], raw[first:]), settled - first
        self._require_few(len(self._held[0]))
        rows = rows[~np.isnan(x[rows]).any(axis=1)]
        return time[rows], x[rows]

    def _extend(self, time: np.ndarray, x: np.ndarray) -> list[Ready]:
        if not len(time):
            return []
        gaps: list[int] = []
        ready = []
        if time[-1] - (last := self._times[-1][-1] if self._times else time[0]) > self._longest:
            steps = time - np.concatenate([[last], time[:-1]])
            gaps = np.flatnonzero(steps > self._longest).tolist()
        for first, stop in zip([0, *gaps], [*gaps, None], strict=True):
            if len(own := time[first:stop]):
                self._origin = self._origin if self._n_rows else own[0]
                self._times.append(own)
                self._readings.append(x[first:stop])
                self._n_rows, self._n_kept = self._n_rows + len(own), self._n_kept + len(own)
            ready += self._cut(is_last=stop is not None)
            if stop is not None:
                self._start_run()
        return ready

    def _cut(self, *, is_last: bool) -> list[Ready]:
        """The windows whose samples will not change. Then only the readings after them are kept."""
        shape = self._shape
        if self._n_rows < 2:
            return []
        duration = float(self._times[-1][-1] - self._origin)
        if not self._may_complete(duration):
            self._require_few(self._n_kept)
            return []
        period = duration / (self._n_rows - 1)
        margin = MARGIN * (oversampling(period, shape.rate) > 1)
        n_samples = int(duration * shape.rate + _EARLY) + 1 - margin
        n_samples = int(count_samples(duration, shape.rate)) if is_last else n_samples
        numbers = range(self._n_windows, shape.count_windows(n_samples))
        if not numbers:
            return []
        time, x = np.concatenate(self._times), np.concatenate(self._readings)
        if self._has_times:
            self._require_rate(period)
            _require_unbunched(time, period)
        elapsed = time - self._origin
        features = sliding_features(shape, elapsed, as_stored(x), period, numbers)[:, shape.places]
        needed = (numbers.stop * shape.stride - MARGIN) / shape.rate
        first = max(0, int(elapsed.searchsorted(needed)) - 1)
        self._times, self._readings = [time[first:].copy()], [x[first:].copy()]
        self._n_windows, self._n_kept = numbers.stop, len(time) - first
        starts = self._origin + np.arange(numbers.start, numbers.stop) * (shape.stride / shape.rate)
        return [Ready(features, starts, self._run)]

    def _require_rate(self, period: float) -> None:
        if not 1 / _MOST_DOWNSAMPLING <= period * self._shape.rate <= MOST_UPSAMPLING:
            raise InputError(
                f"The rows' rate is too far from the windows' {self._shape.rate:g} Hz."
            )

    def _require_few(self, n_rows: int) -> None:
        """A clock that stands still would otherwise fill the memory."""
        if n_rows > _MOST_DOWNSAMPLING * (self._shape.samples + self._shape.stride + 2 * MARGIN):
            self._start_afresh()
            raise InputError("The times hardly advance. They must be in seconds, or timestamps.")


def _require_unbunched(time: np.ndarray, period: float) -> None:
    if np.mean(time[1:] - time[:-1] < period / 4) >= _BUNCHED:
        raise InputError(
            "These times are bunched, as if packets were stamped on arrival. A stream cannot wait "
            "to find their true clock: give it the device's rate, with stream(rate=...)."
        )
