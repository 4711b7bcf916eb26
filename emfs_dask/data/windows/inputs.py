"""From a user's files, or a loader's store, to stored recordings."""

from __future__ import annotations

from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.data.readers import Batch, ReadOptions, read_batches
from emfs_dask.data.readers.files import InputFile, PathLike, find_files
from emfs_dask.data.readers.labels import match_labels
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.readers.patterns import choose_files
from emfs_dask.data.windows.filling import Readings
from emfs_dask.data.windows.intervals import Intervals, interval_files
from emfs_dask.data.windows.layouts import (
    Layout,
    read_layouts,
    with_dialect_if_needed,
    without_notes,
)
from emfs_dask.data.windows.recipe import Columns
from emfs_dask.data.windows.recordings import INFO_KEY, Recordings, write_recordings
from emfs_dask.data.windows.sources import Source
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


@dataclass(frozen=True)
class Input:
    """An input's files of readings and of intervals, and the options that read the former."""

    layouts: list[Layout]
    intervals: list[InputFile]
    holds_intervals: bool
    options: ReadOptions

    @classmethod
    def find(
        cls, path: PathLike, options: ReadOptions, columns: Columns, *, needs_intervals: bool
    ) -> Input:
        found = find_files(path, options.storage_options)
        intervals = interval_files(columns.intervals, found, options, required=needs_intervals)
        others = [*intervals]
        for spec in outside_paths(options):
            others += find_files(spec, options.storage_options)
        apart = {file.path for file in others}
        if not (rest := [file for file in found if file.path not in apart]) and intervals:
            raise InputError(f"--intervals names the readings themselves, such as {found[0]}.")
        files = choose_files(rest or found, options)
        keep = filter(None, [columns.time, columns.sensor, *columns.recording, *columns.trial])
        options = replace(options, keep=tuple(keep), missing="pass", for_windows=True)
        options = with_dialect_if_needed(options, files[0], columns.dialect, columns.time)
        layouts = read_layouts(files, options, skip_empty=columns.join)
        layouts = without_notes(layouts, columns.time, joined=columns.join)
        among = bool({file.path for file in intervals} & {file.path for file in found})
        return cls(layouts, intervals, among, options)

    @property
    def options_for_readings(self) -> ReadOptions:
        """With intervals, ``label`` may name a column of theirs."""
        if self.intervals and not self.has(self.options.label):
            return replace(self.options, label=None)
        return self.options

    @property
    def locations(self) -> list[Location]:
        return [file.location for file in (*(one.file for one in self.layouts), *self.intervals)]

    def has(self, column: str | None) -> bool:
        """A file without a header may have the columns of the earlier input."""
        first, earlier = self.layouts[0], self.options.recipe.get("header", ())
        return bool(first.find(column)) or (not first.table.names and column in earlier)


def store_recordings(
    found: Input, source: Source, location: Location, renames: Mapping[str, str]
) -> Recordings:
    """Read the input once, label its rows, and store the complete ones.

    ``renames`` are those that the user gave for this input, each of which must find its name.
    """
    intervals = None
    if found.intervals:
        intervals = Intervals(found.intervals, found.options, source.columns, source.files)

    def prepared() -> Generator[Readings, None, None]:
        for readings in source.readings():
            if intervals:
                readings = intervals.label(readings, source.origins)
            label = _without_markers(readings.label, source.columns.unlabelled)
            yield replace(readings, x=_rounded(readings.x), label=label)
        titles = {title for layout in source.layouts for title in layout.titles}
        source.units.refuse_unused(renames, titles.union(intervals.titles if intervals else ()))
        if intervals:
            source.counts["unused_intervals"] = intervals.count_unused()
        if n_rows := sum(len(layout.table.units) for layout in source.layouts):
            source.counts["unit_rows"] = n_rows

    def info() -> dict[str, Any]:
        timestamps = any(group.times.are_timestamps for group in source.groups)
        return {"timestamps": timestamps, INFO_KEY: source.counts}

    with closing(prepared()) as batches:
        first = next(batches, None)
        if first is None:
            raise InputError("No row has a time.")
        present = {"label": True, "domain": True, "recording": pd.notna(first.recording).any()}
        store = write_recordings(
            chain([first], batches),
            location,
            source.channels,
            max_gap=source.max_gap,
            categories=[name for name in present if present[name]],
            info=info,
        )
    return Recordings(store)


def _without_markers(labels: np.ndarray, markers: tuple[str, ...]) -> np.ndarray:
    if not markers:
        return labels
    marked = pd.Series(match_labels(labels, markers), dtype=object).isin(markers)
    return np.where(marked, np.array(None), labels)


def _rounded(x: np.ndarray) -> np.ndarray:
    """Round as the store will, so that gaps are filled alike from float32 and from float64."""
    some_reading = np.nan_to_num(np.fmax.reduce(x, axis=0, initial=np.nan))
    _, offsets = Offsets(x.shape[1]).subtract(np.where(np.isnan(x), some_reading, x))
    return np.where(offsets != 0, x, x.astype(np.float32))
