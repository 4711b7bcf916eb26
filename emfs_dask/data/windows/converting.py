"""Turn the reader's batches into readings, with a time, a label and a recording for each row."""

from __future__ import annotations

from collections import Counter
from collections.abc import Generator, Hashable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.data.readers import Batch, ReadOptions, read_batches
from emfs_dask.data.readers.files import FILE_COLUMN
from emfs_dask.data.readers.labels import label_text
from emfs_dask.data.readers.names import fold
from emfs_dask.data.readers.stream import as_frame
from emfs_dask.data.windows.filling import Readings, each_recording
from emfs_dask.data.windows.intervals import Origin
from emfs_dask.data.windows.layouts import Layout
from emfs_dask.data.windows.recipe import Columns
from emfs_dask.data.windows.times import TimeParser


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
        *,
        rate: float | None,
        by_file: bool,
        inherited_format: bool,
        expected: Sequence[str] | None = None,
    ) -> None:
        """``rate`` spaces rows that have no time. ``by_file`` makes each file a recording."""
        self._layouts = {str(layout.file): layout for layout in layouts}
        recording = [*([FILE_COLUMN] if by_file else []), *columns.recording, *columns.trial]
        keep = filter(None, [columns.time, columns.sensor, *recording])
        self._options, self._expected = replace(options, keep=tuple(keep)), expected
        # A date and a time of day may be two columns.
        self._n_times = max(1, len(layouts[0].find(columns.time))) if columns.time else 0
        self._n_before = self._n_times + bool(columns.sensor)
        self._rate = rate
        self._rows_seen: Counter[Hashable] = Counter()
        self.times = TimeParser(columns, self._time_columns, inherited=inherited_format)
        self.origins: dict[Hashable, Origin] = {}

    def read(self) -> Generator[tuple[Layout, Batch, Readings, np.ndarray], None, None]:
        """Each batch with its file and its readings, and each reading's sensor or None."""
        for batch in self._batches():
            layout, usable = self._layouts[batch.file], np.flatnonzero(~batch.dropped)
            kept, rows = as_frame(batch.kept).reindex(usable), batch.rows[usable]
            nothing = np.full(len(rows), None)
            domain = nothing if batch.domains is None else batch.domains
            sensor, recording = (
                _joined(names) if names.shape[1] else nothing
                for names in (
                    kept.iloc[:, self._n_times : self._n_before],
                    kept.iloc[:, self._n_before :],
                )
            )
            if self._n_times:
                time = self.times.seconds(self._time(kept), batch.file, rows, batch.decimal)
            else:
                time = self._count_rows(domain, recording, sensor) / self._rate
            label = nothing if batch.labels is None else batch.labels
            x = np.where(np.isfinite(batch.x), batch.x, np.nan)
            for key, at in each_recording(domain, recording):
                if key not in self.origins:
                    values = kept.iloc[at[0], self._n_before :].to_dict()
                    self.origins[key] = self._origin(layout, domain[at[0]], values)
            yield layout, batch, Readings(x, time, rows, label, domain, recording), sensor

    def _batches(self) -> Iterator[Batch]:
        files = [layout.file for layout in self._layouts.values()]
        with closing(read_batches(files, self._options, columns=self._expected)) as batches:
            yield from batches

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

    def _count_rows(
        self, domain: np.ndarray, recording: np.ndarray, sensor: np.ndarray
    ) -> np.ndarray:
        position = np.empty(len(domain))
        for key, rows in each_recording(domain, recording):
            for own, at in each_recording(sensor[rows], sensor[rows]):
                position[rows[at]] = self._rows_seen[key, own] + np.arange(len(at))
                self._rows_seen[key, own] += len(at)
        return position


def _joined(columns: pd.DataFrame) -> np.ndarray:
    """A name for each row's combination of values."""
    codes = np.zeros(len(columns), dtype=np.int64)
    for _, column in columns.items():
        codes = pd.factorize(codes * (len(columns) + 1) + pd.factorize(column)[0])[0]
    distinct = columns.iloc[np.unique(codes, return_index=True)[1]].astype(object)
    names = [
        "/".join("" if pd.isna(value) else label_text(value) for value in values)
        for values in distinct.itertuples(index=False)
    ]
    return np.array(names, dtype=object)[codes]
