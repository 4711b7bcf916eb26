"""From a user's files, or a loader's store, to stored recordings."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain

import numpy as np
import pandas as pd

from emfs_dask.data.readers import Batch, OnRows, ReadOptions, read_batches
from emfs_dask.data.readers.files import FILE_COLUMN, PathLike, find_files
from emfs_dask.data.readers.labels import label_text, match_labels
from emfs_dask.data.readers.stream import as_frame
from emfs_dask.data.safety import refuse_overwriting
from emfs_dask.data.windows.filling import Readings, each_recording
from emfs_dask.data.windows.recipe import Columns
from emfs_dask.data.windows.recordings import INFO_KEY, Recordings, write_recordings
from emfs_dask.data.windows.times import TimeParser
from emfs_dask.errors import InputError
from emfs_dask.storage.format import read_header
from emfs_dask.storage.location import Location
from emfs_dask.storage.offsets import Offsets
from emfs_dask.storage.rows import RowStore


def own_store(path: PathLike, options: ReadOptions) -> RowStore | None:
    """The store at ``path``, if it holds recordings that are ready to be cut."""
    files = find_files(path, options.storage_options)
    stores = [RowStore.open(f.location) for f in files if f.is_zarr and read_header(f.location)]
    for store in stores:
        if "windows" in store.info:
            raise InputError(f"{store.location} holds windows already. Give the raw recordings.")
    return stores[0] if len(files) == len(stores) == 1 and INFO_KEY in stores[0].info else None


def first_batch(path: PathLike, options: ReadOptions) -> Batch:
    with closing(read_batches(path, replace(options, missing="pass", for_windows=True))) as batches:
        return next(batches)


def has_column(path: PathLike, options: ReadOptions, name: str) -> bool:
    try:
        first_batch(path, replace(options, keep=(name,)))
    except InputError:  # any other fault is met again when the input is read
        return False
    return True


def store_recordings(
    path: PathLike,
    options: ReadOptions,
    columns: Columns,
    location: Location,
    *,
    rate: float | None,
    max_gap: float,
    channels: Sequence[str] | None = None,
    progress: OnRows | None = None,
) -> tuple[Recordings, Columns]:
    """Read the input once and store its complete rows. Each file is a recording of its own.

    ``rate`` spaces the rows if there is no time column. ``channels`` renames the signals.
    Returns the recordings, and ``columns`` with what the reader found.
    """
    files = find_files(path, options.storage_options)
    refuse_overwriting(location, [file.location for file in files])
    keep = [columns.time] if columns.time else []
    keep += [*([FILE_COLUMN] if len(files) > 1 else []), *columns.recording]
    options = replace(options, keep=tuple(keep), missing="pass", for_windows=True)
    converter = _Converter(columns, rate, progress)
    with closing(read_batches(path, options)) as batches:
        first = next(batches)
        present = {
            "label": first.labels is not None,
            "domain": first.domains is not None,
            "recording": len(keep) > bool(columns.time),
        }
        store = write_recordings(
            map(converter.readings, chain([first], batches)),
            location,
            channels or first.recipe["features"],
            max_gap=max_gap,
            categories=[name for name in present if present[name]],
            info=lambda: {"timestamps": converter.times.kind == "timestamp"},
        )
    return Recordings(store), replace(columns, reader=first.recipe)


class _Converter:
    """Turns batches into readings. Their kept columns are the time, then the recording."""

    def __init__(self, columns: Columns, rate: float | None, progress: OnRows | None) -> None:
        self._columns, self._rate, self._progress = columns, rate, progress
        self._rows_seen: Counter[Hashable] = Counter()
        self._rows_read = 0
        self.times = TimeParser(columns.time_unit)

    def readings(self, batch: Batch) -> Readings:
        usable = np.flatnonzero(~batch.dropped)
        kept, rows = as_frame(batch.kept).reindex(usable), batch.rows[usable]
        nothing = np.full(len(rows), None)
        domain = nothing if batch.domains is None else batch.domains
        names = kept.iloc[:, 1:] if self._columns.time else kept
        recording = _joined(names) if names.shape[1] else nothing
        if self._columns.time:
            time = self.times.seconds(kept.iloc[:, 0], batch.file, rows, batch.decimal)
        else:
            time = self._count_rows(domain, recording) / self._rate
        label = nothing if batch.labels is None else self._without_markers(batch.labels)
        x = _rounded(np.where(np.isfinite(batch.x), batch.x, np.nan))
        self._rows_read += len(rows)
        if self._progress:
            self._progress(self._rows_read, batch.done)
        return Readings(x, time, rows, label, domain, recording)

    def _count_rows(self, domain: np.ndarray, recording: np.ndarray) -> np.ndarray:
        position = np.empty(len(domain))
        for key, at in each_recording(domain, recording):
            position[at] = self._rows_seen[key] + np.arange(len(at))
            self._rows_seen[key] += len(at)
        return position

    def _without_markers(self, labels: np.ndarray) -> np.ndarray:
        markers = self._columns.unlabelled
        if not markers:
            return labels
        marked = pd.Series(match_labels(labels, markers), dtype=object).isin(markers)
        return np.where(marked, np.array(None), labels)


def _rounded(x: np.ndarray) -> np.ndarray:
    """Round as the store will, so that gaps are filled alike from float32 and from float64."""
    some_reading = np.nan_to_num(np.fmax.reduce(x, axis=0, initial=np.nan))
    _, offsets = Offsets(x.shape[1]).subtract(np.where(np.isnan(x), some_reading, x))
    return np.where(offsets != 0, x, x.astype(np.float32))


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
