"""Give streamed rows their true times. They keep their order, and wait only for so many more."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby

import numpy as np

from emfs_dask.data.cells import quoted
from emfs_dask.data.windows.layouts import Part
from emfs_dask.data.windows.recordings import each_recording, group_rows
from emfs_dask.errors import InputError
from emfs_dask.model.windows.clock import BLOCK, TrueClock
from emfs_dask.model.windows.recording import ROUNDING

_WAITING_ROWS = 8 * BLOCK  # so four interleaved recordings get the times that each would alone
_FEWEST_JUDGED, _MOST_JUDGED = 60, 2000


def with_true_times(
    parts: Iterable[Part],
    length: float | None,
    max_gap: float,
    rate: float | None,
    counts: Counter[str],
) -> Iterator[Part]:
    """Rows that are out of order are left out. ``rate`` is the one that the user expects."""
    clocks: dict[Hashable, tuple[int, TrueClock]] = {}
    for _, of_file in groupby(parts, key=lambda part: part[1].file):
        queue = _Queue(counts)
        for part in of_file:
            _, _, readings, sensor = part
            codes = np.full(len(readings), -1)
            for key, rows in each_recording(readings.domain, readings.recording, sensor):
                rows = rows[np.isfinite(readings.time[rows])]
                if key not in clocks:
                    clocks[key] = len(clocks), TrueClock(length, max_gap)
                    _refuse_interleaved(part, rows[:_MOST_JUDGED], TrueClock(length, max_gap), rate)
                codes[rows], queue.clocks[clocks[key][0]] = clocks[key]
            yield from queue.push(part, codes)
        yield from queue.release(np.inf)


class _Queue:
    """Settles a recording's rows when it has two blocks, or else at fixed places in the file.

    So the times do not depend on the batches.
    """

    def __init__(self, counts: Counter[str]) -> None:
        self.clocks: dict[int, TrueClock] = {}
        self._parts: deque[Part] = deque()
        self._times = np.empty(0)
        self._codes = np.empty(0, dtype=int)  # of each row's clock, until it is settled: then -1
        self._due = 2 * BLOCK
        self._counts = counts

    def push(self, part: Part, codes: np.ndarray) -> Iterator[Part]:
        self._parts.append(part)
        self._times = np.append(self._times, part[2].time)
        self._codes = np.append(self._codes, codes)
        while len(self._times) >= self._due + _WAITING_ROWS:
            self._settle(self._due, self._due + _WAITING_ROWS)
            self._due += 2 * BLOCK
        return self.release(0)

    def release(self, due: float) -> Iterator[Part]:
        self._settle(due, len(self._times))
        while self._parts and (self._codes[: (size := len(self._parts[0][2]))] < 0).all():
            layout, batch, readings, sensor = self._parts.popleft()
            time, self._times = np.split(self._times, [size])
            self._codes, self._due = self._codes[size:], self._due - size
            late = np.isnan(time) & np.isfinite(readings.time)
            moved = np.abs(time - readings.time) > ROUNDING
            self._counts += Counter(late_rows=int(late.sum()), retimed_rows=int(moved.sum()))
            kept = ~late if late.any() else slice(None)
            yield layout, batch, replace(readings, time=time)[kept], sensor[kept]

    def _settle(self, due: float, seen: int) -> None:
        for code, rows in group_rows(self._codes[:seen]):
            while code >= 0 and len(rows) and (rows[0] < due or len(rows) >= 2 * BLOCK):
                times = self.clocks[code].next_times(self._times[rows[: 2 * BLOCK]])
                done, rows = np.split(rows, [len(times)])
                self._times[done], self._codes[done] = times, -1


def _refuse_interleaved(part: Part, rows: np.ndarray, clock: TrueClock, rate: float | None) -> None:
    """Bunched rows may be several devices', and then each follows on the one a few rows before."""
    _, batch, readings, _ = part
    stamps, x = readings.time[rows], readings.x[rows]
    if len(rows) < _FEWEST_JUDGED or np.mean((times := clock.all_times(stamps)) != stamps) < 0.2:
        return
    found = 1 / np.median(np.diff(times[np.isfinite(times)]))
    if rate and abs(found / rate - 1) < 0.1:
        return
    near = np.nansum(np.abs(np.diff(x, axis=0)), axis=0)
    for size in sorted({2, 3, 4, round(len(rows) / len(np.unique(stamps)))} - {1}):
        turns = near > 3 * np.nansum(np.abs(x[size:] - x[:-size]), axis=0)
        if turns.any() and size < len(rows) / 8:
            raise InputError(
                f"{batch.file}: rows share their times, and in "
                f"{quoted(batch.recipe['features'][turns.argmax()])} they look like {size} signals "
                "that take turns. The column that tells them apart must be a --domain, "
                f"--recording or --sensor. If they are one signal, it has a --rate of {found:.4g}."
            )
