"""What the user says about the windows, combined with what an earlier recipe says."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any

from emfs_dask.data.readers import ReadOptions
from emfs_dask.data.readers.files import find_files
from emfs_dask.data.readers.names import fold
from emfs_dask.data.readers.patterns import field_names
from emfs_dask.data.windows.inputs import Input
from emfs_dask.data.windows.recipe import Columns, WindowRecipe, check_settings
from emfs_dask.data.windows.sources import Source
from emfs_dask.errors import InputError
from emfs_dask.storage.rows import RowStore

_DIALECT = ("delimiter", "decimal", "encoding", "header", "first_row", "key", "layout")
_TRIAL_GAP = 1.0  # seconds


@dataclass(frozen=True)
class WindowSettings:
    """What the user said about the windows. `cut_windows` describes the fields."""

    length: float | None = None
    step: float | None = None
    rate: float | None = None
    max_gap: float | None = None
    time: str | None = None
    time_unit: str | None = None
    recording: Sequence[str] | None = None
    unlabelled: Sequence[Any] | None = None
    time_format: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    join: bool = False
    sensor: str | None = None
    sensor_rate: Mapping[str, float] | Sequence[str] | None = None
    trial: Sequence[str] | None = None
    intervals: str | os.PathLike[str] | None = None
    intervals_from_start: bool = False
    multiply: Mapping[str, float] | Sequence[str] | None = None

    def outside_paths(self, storage_options: Mapping[str, Any]) -> list[str]:
        """The intervals, if they are a path of their own and so an input too."""
        with suppress(InputError):  # they may also name files among the recordings
            if self.intervals and find_files(self.intervals, storage_options):
                return [os.fspath(self.intervals)]
        return []

    def columns(self, defaults: Columns) -> Columns:
        given = {f.name: getattr(self, f.name, None) for f in fields(Columns)}
        given["intervals"] = self.intervals and os.fspath(self.intervals)
        return replace(
            defaults, **{k: v for k, v in given.items() if not (v is None or v is False)}
        )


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
        if settings.length is not None or settings.step is not None:
            raise InputError("Each trial makes one row, so leave out --length and --step.")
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
        multiply=source.units.by_old_name,
        dialect={**columns.dialect, **dialect},
    )
