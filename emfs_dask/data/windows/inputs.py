"""From a user's files and settings, and any earlier recipe, to stored recordings."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.data.cells import fold
from emfs_dask.data.options import WindowSettings
from emfs_dask.data.readers import ReadOptions
from emfs_dask.data.readers.files import InputFile, PathLike, choose_files, field_names, find_files
from emfs_dask.data.readers.labels import match_labels
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.readers.stored import row_stores
from emfs_dask.data.windows.intervals import Intervals, interval_files
from emfs_dask.data.windows.layouts import (
    Layout,
    read_layouts,
    with_dialect_if_needed,
    without_notes,
)
from emfs_dask.data.windows.recipe import Columns, WindowRecipe, check_settings
from emfs_dask.data.windows.recordings import INFO_KEY, Readings, Recordings, write_recordings
from emfs_dask.data.windows.sources import Source
from emfs_dask.data.windows.times import TimeParser
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.model.offsets import Offsets
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore

_DIALECT = ("delimiter", "decimal", "encoding", "header", "first_row", "key", "layout")
_TRIAL_GAP = 1.0  # seconds


def choose_durations(
    settings: WindowSettings, like: WindowRecipe | None
) -> tuple[float | None, float | None, float]:
    """The length, the step and the longest gap. Trials have no length and no step."""
    if like and like.length and settings.length not in (None, like.length):
        raise InputError(f"The windows to match last {like.length:g} s, so leave out --length.")
    if like and like.length and settings.trial:
        raise InputError(f"The windows to match last {like.length:g} s, so leave out --trial.")
    length = like.length if like else settings.length
    if settings.trial or (like and not length):
        if settings.length is not None or settings.step is not None or settings.markers:
            raise InputError(
                "Each trial makes one row, so leave out --length, --step and --markers."
            )
        step, max_gap = None, like.max_gap if like else _TRIAL_GAP
    elif length is None:
        raise InputError(
            "Give the windows' duration in seconds with --length, or the column that names each "
            "trial with --trial."
        )
    else:
        step, max_gap = (like.step, like.max_gap) if like else (length, length / 10)
    step = step if settings.step is None else settings.step
    max_gap = max_gap if settings.max_gap is None else settings.max_gap
    check_settings(length, step, settings.rate, max_gap)
    return length and float(length), step and float(step), float(max_gap)


def choose_columns(
    settings: WindowSettings,
    options: ReadOptions,
    like: WindowRecipe | None,
    ready: RowStore | None,
) -> Columns:
    """What the user says about the columns, or else what the store or the earlier input had."""
    defaults = Columns()
    if ready:
        defaults = Columns("time", recording=("recording",) * ("recording" in ready.categories))
    elif like:
        has_own_rate = settings.sensor_rate or settings.rate
        defaults = replace(
            like.columns, time=None if has_own_rate else like.columns.time, multiply={}
        )
        if settings.date_order or settings.time_format:  # either describes this input's times anew
            defaults = replace(defaults, date_order=None, time_format=None)
    columns = settings.columns(defaults)
    if columns.sensor_rate and (
        settings.time or not (columns.join or "sensor" in field_names(options.pattern))
    ):
        if settings.sensor_rate:
            raise InputError("--sensor-rate is for --join, where the files have no --time.")
        columns = replace(columns, sensor_rate={})
    if like and columns.time and settings.rate not in (None, like.rate):
        raise InputError(f"The windows to match have {like.rate:g} Hz, so leave out --rate.")
    if not (columns.time or settings.rate or columns.sensor_rate or like):
        raise InputError("Name the time column with --time, or give the rows a second with --rate.")
    return replace(columns, join=columns.join or "sensor" in field_names(options.pattern))


def own_store(path: PathLike, options: ReadOptions) -> RowStore | None:
    """The store at ``path``, if it holds recordings that are ready to be cut."""
    files = find_files(path, options.storage_options)
    stores = row_stores(files)
    for store in stores:
        if "windows" in store.info:
            raise InputError(f"{store.location} holds windows already. Give the raw recordings.")
    return stores[0] if len(files) == len(stores) == 1 and INFO_KEY in stores[0].info else None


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
        options = replace(options, keep=columns.kept, missing="pass", for_windows=True)
        options = with_dialect_if_needed(options, files[0], columns.dialect, columns.time)
        layouts = read_layouts(files, options, skip_empty=columns.join)
        layouts = without_notes(layouts, columns.time, joined=columns.join)
        among = bool({file.path for file in intervals} & {file.path for file in found})
        return cls(layouts, intervals, among, options)

    @property
    def options_for_readings(self) -> ReadOptions:
        """With intervals, ``label`` may name a column of theirs."""
        if self.intervals and not self.has(self.options.first_label):
            return replace(self.options, label=None)
        return self.options

    @property
    def locations(self) -> list[Location]:
        return [file.location for file in (*(one.file for one in self.layouts), *self.intervals)]

    def has(self, column: str | None) -> bool:
        """A file without a header may have the columns of the earlier input."""
        first, earlier = self.layouts[0], self.options.recipe.get("header", ())
        return bool(first.find(column)) or (not first.table.names and column in earlier)


def columns_as_found(
    columns: Columns, found: Input, settings: WindowSettings, like: WindowRecipe
) -> Columns:
    """Without what the earlier input had, and this one does not have or need."""
    changes: dict[str, Any] = {
        name: tuple(filter(found.has, getattr(columns, name)))
        for name in ("recording", "trial")
        if getattr(settings, name) is None
    }
    if columns.sensor and not (settings.sensor or found.has(columns.sensor)):
        changes["sensor"] = None
    titles = set(map(fold, found.layouts[0].titles))
    if not settings.join and titles.issuperset(map(fold, like.channels)):
        changes["join"] = False
    return replace(columns, **changes)


def store_recordings(
    found: Input,
    source: Source,
    location: Location,
    renames: Mapping[str, str],
    settings: WindowSettings,
) -> Recordings:
    """Read the input once, label its rows, and store the complete ones.

    ``renames`` are those that the user gave for this input, each of which must find its name.
    """
    intervals = None
    if found.intervals:
        is_described = settings.intervals_unit or settings.intervals_from_start
        may_be_bouts = bool(settings.intervals and not is_described)
        intervals = Intervals(found.intervals, found.options, source, may_be_bouts)

    def prepared() -> Generator[Readings, None, None]:
        for readings in source.readings():
            if intervals:
                readings = intervals.label(readings)
            label = _without(readings.label, source.columns.unlabelled)
            yield replace(readings, x=_rounded(readings.x), label=label)
        titles = {title for layout in source.layouts for title in layout.titles}
        source.units.refuse_unused(renames, titles.union(intervals.titles if intervals else ()))
        if intervals:
            source.counts["unused_intervals"] = intervals.count_unused()
        elif not source.wanted:
            _warn_of_idle(settings, source.groups[0].times)
        if n_rows := sum(len(layout.table.units) for layout in source.layouts):
            source.counts["unit_rows"] = n_rows

    def info() -> dict[str, Any]:
        timestamps = any(group.times.are_timestamps for group in source.groups)
        return {"timestamps": timestamps, INFO_KEY: {**source.counts, **source.tally}}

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


def _warn_of_idle(settings: WindowSettings, times: TimeParser) -> None:
    """For readings without intervals. It is no error, since a target may need the option."""
    idle = ["intervals_unit", "intervals_from_start"] + ["time_unit"] * (not times.are_numbers)
    idle += [] if times.are_timestamps else ["time_format", "date_order", "time_zone"]
    if flags := [f"--{name.replace('_', '-')}" for name in idle if getattr(settings, name)]:
        text = f"{', '.join(flags)} had no effect: these readings have no such times or intervals."
        warnings.warn(text, AdaptationWarning, stacklevel=2)


def _without(labels: np.ndarray, unlabelled: tuple[str, ...]) -> np.ndarray:
    if not unlabelled:
        return labels
    marked = pd.Series(match_labels(labels, unlabelled), dtype=object).isin(unlabelled)
    return np.where(marked, np.array(None), labels)


def _rounded(x: np.ndarray) -> np.ndarray:
    """Round as the store will, so that gaps are filled alike from float32 and from float64."""
    some_reading = np.nan_to_num(np.fmax.reduce(x, axis=0, initial=np.nan))
    _, offsets = Offsets(x.shape[1]).subtract(np.where(np.isnan(x), some_reading, x))
    return np.where(offsets != 0, x, x.astype(np.float32))


def columns_for_recipe(
    source: Source,
    found: Input,
    settings: WindowSettings,
    given: ReadOptions,
    like: WindowRecipe | None,
) -> Columns:
    """The columns for the recipe. It reads more files like these, and like the earlier ones."""
    columns = settings.columns(like.columns) if like else source.columns
    reader = {**(like.columns.reader if like else source.reader), **found.options.handed_on()}
    if found.intervals and given.label:
        reader["label"] = given.label
    dialect = {name: getattr(given, name) for name in _DIALECT if getattr(given, name) is not None}
    orders = (group.times.dates.order for group in source.groups)
    intervals = like.columns.intervals if like else None  # a file elsewhere describes one input
    return replace(
        columns,
        reader=reader,
        join=columns.join or source.columns.join,
        date_order=next(filter(None, orders), columns.date_order),
        intervals=columns.intervals if found.holds_intervals else intervals,
        interval_roles=source.columns.interval_roles,
        multiply=source.units.by_old_name,
        dialect={**columns.dialect, **dialect},
    )
