"""The rows of files of readings, each with its recording and its true time."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.data.cells import fold, quoted
from emfs_dask.data.readers import Batch, ReadOptions, read_batches
from emfs_dask.data.readers.files import InputFile
from emfs_dask.data.readers.labels import label_text
from emfs_dask.data.readers.stream import as_frame
from emfs_dask.data.windows.layouts import Layout
from emfs_dask.data.windows.recipe import Columns
from emfs_dask.data.windows.recordings import Readings, each_recording, group_rows
from emfs_dask.data.windows.times import TimeParser
from emfs_dask.errors import InputError
from emfs_dask.model.windows.clock import BLOCK, TrueClock
from emfs_dask.model.windows.recording import ROUNDING

_WAITING_ROWS = 8 * BLOCK  # so four interleaved recordings get the times that each would alone
_FEWEST_JUDGED, _MOST_JUDGED = 60, 2000


@dataclass(frozen=True)
class Origin:
    """Where a recording comes from: a file, and the values of the columns that identify it."""

    file: InputFile
    values: Mapping[str, Any]


Part = tuple[Layout, Batch, Readings, np.ndarray]
"""A batch with its file and its readings, and each reading's sensor or None."""


class FileGroup:
    """Files with the same columns, which are read in one pass.

    Attributes
    ----------
    origins : where each pair of a domain and a recording was first met
    """

    def __init__(
        self,
        layouts: Sequence[Layout],
        options: ReadOptions,
        columns: Columns,
        rate: float | None = None,
        expected: Sequence[str] | None = None,
        inherits_times: bool = False,
    ) -> None:
        """``rate`` spaces rows that have no time."""
        self._layouts = {str(layout.file): layout for layout in layouts}
        self._options, self._expected = replace(options, keep=columns.kept), expected
        # A date and a time of day may be two columns.
        self._n_times = max(1, len(layouts[0].find(columns.time))) if columns.time else 0
        self._n_before = self._n_times + bool(columns.sensor)
        self._rate = rate
        self._rows_seen: Counter[Hashable] = Counter()
        self.times = TimeParser(columns, self._time_columns, inherited=inherits_times)
        self.origins: dict[Hashable, Origin] = {}

    def read(self) -> Generator[Part, None, None]:
        for batch in self._batches():
            layout, usable = self._layouts[batch.file], np.flatnonzero(~batch.dropped)
            kept, rows = as_frame(batch.kept).reindex(usable), batch.rows[usable]
            nothing = np.full(len(rows), None)
            domain = nothing if batch.domains is None else batch.domains
            sensor = _joined(kept.iloc[:, self._n_times : self._n_before])
            recording = _joined(kept.iloc[:, self._n_before :])
            clocks = each_recording(domain, recording, sensor)
            if self._n_times:
                time = self.times.seconds(self._time(kept), batch.file, rows, batch.decimal, clocks)
            else:
                time = np.empty(len(rows))
                for key, at in clocks:
                    time[at] = self._rows_seen[key] + np.arange(len(at))
                    self._rows_seen[key] += len(at)
                time /= self._rate or np.nan
            label = nothing if batch.labels is None else batch.labels
            x = np.where(np.isfinite(batch.x), batch.x, np.nan)
            for key, at in each_recording(domain, recording):
                if key not in self.origins:
                    values = kept.iloc[at[0], self._n_before :].to_dict()
                    self.origins[key] = self._origin(layout, domain[at[0]], values)
            yield layout, batch, Readings(x, time, rows, label, domain, recording), sensor
        self.times.refuse_unsettled()

    def _batches(self) -> Iterator[Batch]:
        files = [layout.file for layout in self._layouts.values()]
        return read_batches(files, self._options, columns=self._expected)

    def _time_columns(self) -> Iterator[pd.Series]:
        return (self._time(as_frame(batch.kept)) for batch in self._batches())

    def _time(self, kept: pd.DataFrame) -> pd.Series:
        first, *others = (kept.iloc[:, i] for i in range(self._n_times))
        for other in others:
            first = first.astype("string").str.cat(other.astype("string").str.strip(), sep=" ")
        return first

    def _origin(self, layout: Layout, domain: Any, values: dict[Any, Any]) -> Origin:
        if domain is not None:
            titles = layout.find(*self._options.specs("domain"))
            parts = str(domain).split("/", len(titles) - 1) if titles else []
            values |= {"domain": domain, **dict(zip(titles, parts, strict=False))}
        values = {**layout.file.constants, **values}
        return Origin(layout.file, {fold(name): value for name, value in values.items()})


def _joined(columns: pd.DataFrame) -> np.ndarray:
    """A name for each row's combination of values, or None if there are no columns."""
    if not columns.shape[1]:
        return np.full(len(columns), None)
    codes = np.zeros(len(columns), dtype=np.int64)
    for _, column in columns.items():
        codes = pd.factorize(codes * (len(columns) + 1) + pd.factorize(column)[0])[0]
    distinct = columns.iloc[np.unique(codes, return_index=True)[1]].astype(object)
    names = [
        "/".join("" if pd.isna(value) else label_text(value) for value in values)
        for values in distinct.itertuples(index=False)
    ]
    return np.array(names, dtype=object)[codes]


def with_true_times(
    parts: Iterable[Part],
    length: float | None,
    max_gap: float,
    rate: float | None,
    counts: Counter[str],
) -> Iterator[Part]:
    """The rows keep their order, and wait only for so many more. Those out of order are left out.

    ``rate`` is the one that the user expects.
    """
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
