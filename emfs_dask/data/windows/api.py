"""The ways to get windows: with new settings, or with the recipe of earlier ones."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Any

from emfs_dask.data.arguments import explaining_flags
from emfs_dask.data.downloads import keeping_downloads
from emfs_dask.data.readers import OnRows, ReadOptions
from emfs_dask.data.readers.files import PathLike
from emfs_dask.data.windows.frames import as_file
from emfs_dask.data.windows.inputs import (
    first_batch,
    has_column,
    own_store,
    store_recordings,
)
from emfs_dask.data.windows.lazy import WindowBatch, Windows
from emfs_dask.data.windows.rates import common_rate, read_clocks
from emfs_dask.data.windows.recipe import Columns, WindowRecipe, check_settings
from emfs_dask.data.windows.recordings import Recordings
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore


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

    def columns(self, defaults: Columns) -> Columns:
        names = ("time", "time_unit", "recording", "unlabelled")
        given = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return replace(defaults, **given)


@explaining_flags()
def cut_windows(
    data: Any,
    *,
    length: float | None = None,
    step: float | None = None,
    rate: float | None = None,
    max_gap: float | None = None,
    time: str | None = None,
    time_unit: str | None = None,
    recording: str | Sequence[str] | None = None,
    unlabelled: Any = None,
    by_label: bool = True,
    like: WindowRecipe | PathLike | None = None,
    store: PathLike | None = None,
    **reading: Any,
) -> Windows:
    """Cut raw recordings into windows, whose features are computed lazily.

    Parameters
    ----------
    data : a file, glob, folder or store, or a pandas or Dask frame, with a row for each reading
    length, step : a window's duration and the time between two starts, in seconds. By default
        the windows do not overlap.
    rate : samples a second in a window; by default the slowest recording's. With no ``time``
        column, it is the rate of the rows.
    max_gap : the longest time between two readings that is filled; by default a tenth of ``length``
    time, time_unit : the time column, and "s" (the default), "ms", "us" or "ns" if it is numeric
    recording : columns that tell a domain's recordings or devices apart
    unlabelled : labels that mean "no label"
    by_label : True for training windows, which stop at label changes and skip unlabelled rows.
        False for target and test windows, which are cut by time alone.
    like : the recipe or the store of earlier windows, whose features these must match
    store : where to keep the raw rows, which the workers must see. By default a temporary folder,
        until Python exits.
    **reading : ``label``, ``domain``, ``drop`` and the reader's other options
    """
    settings = WindowSettings(length, step, rate, max_gap, time, time_unit, recording, unlabelled)
    options = ReadOptions(**reading)
    is_path = isinstance(data, str | os.PathLike | Location)
    if isinstance(like, str | os.PathLike | Location):
        like = stored_recipe(Location.parse(like, options.storage_options))
    elif not isinstance(like, WindowRecipe | None):
        raise InputError(
            f"like must be the recipe or the path of earlier windows, not a {type(like).__name__}."
        )
    with keeping_downloads(), nullcontext(data) if is_path else as_file(data) as path:
        return read_windows(path, settings, options, by_label=by_label, like=like, store=store)


def stored_recipe(location: Location) -> WindowRecipe:
    info = RowStore.open(location).info
    if "windows" not in info:
        raise InputError(f"{location} holds no windows. `emfs windows` writes such a store.")
    return WindowRecipe.from_json(info["windows"])


def window_batches(
    recipe: Mapping[str, Any],
    path: PathLike,
    options: ReadOptions | None = None,
    settings: WindowSettings | None = None,
) -> Iterator[WindowBatch]:
    """The windows of new recordings for a model that stores ``recipe``, cut by time alone.

    The domain and recording columns that the training data had are used if the input has them.
    """
    with tempfile.TemporaryDirectory(prefix="emfs-") as folder:
        yield from read_windows(
            path,
            settings or WindowSettings(),
            options or ReadOptions(),
            by_label=False,
            like=WindowRecipe.from_json(recipe),
            store=folder,
        ).batches()


def read_windows(
    path: PathLike,
    settings: WindowSettings,
    options: ReadOptions,
    *,
    by_label: bool,
    like: WindowRecipe | None = None,
    store: PathLike | None = None,
    progress: OnRows | None = None,
) -> Windows:
    """`cut_windows` for the commands."""
    if options.missing or options.keep:
        raise InputError(
            "--missing and --keep do not apply to windows. Missing readings are filled up to "
            "--max-gap, and the columns named by --recording identify each window."
        )
    length, step, max_gap = _durations(settings, like)
    if like:
        options = replace(
            options.for_target(like.columns.reader, label=options.label), missing=None
        )
        options = replace(options, domain=options.domain or like.columns.reader.get("domain"))
    ready = own_store(path, options)
    columns = _columns(path, settings, options, like, ready)
    names = like.channels if like else None
    if ready and (usable := _as_it_is(ready, settings, options, names)):
        recordings, (names, reader) = Recordings(ready), usable
        columns = replace(columns, reader=reader)
    else:
        recordings, columns = store_recordings(
            path,
            options,
            columns,
            Location.parse(store or _temporary_folder(), options.storage_options),
            rate=settings.rate or (like.rate if like else None),
            max_gap=max_gap,
            channels=names,
            progress=progress,
        )
    clocks = read_clocks(recordings)
    if like:
        recipe = replace(like, step=step, max_gap=max_gap)
    else:
        rate = float(settings.rate or common_rate(clocks, length))
        channels = tuple(names or recordings.channels)
        recipe = WindowRecipe(length, step, rate, max_gap, channels, columns)
    return Windows(recordings, recipe, by_label=by_label, clocks=clocks)


def _durations(settings: WindowSettings, like: WindowRecipe | None) -> tuple[float, float, float]:
    if like and settings.length not in (None, like.length):
        raise InputError(f"The windows to match last {like.length:g} s, so leave out --length.")
    length = like.length if like else settings.length
    if length is None:
        raise InputError("Give the windows' duration in seconds with --length.")
    step, max_gap = (like.step, like.max_gap) if like else (length, length / 10)
    step = step if settings.step is None else settings.step
    max_gap = max_gap if settings.max_gap is None else settings.max_gap
    check_settings(length, step, settings.rate, max_gap)
    return float(length), float(step), float(max_gap)


def _columns(
    path: PathLike,
    settings: WindowSettings,
    options: ReadOptions,
    like: WindowRecipe | None,
    ready: RowStore | None,
) -> Columns:
    """The columns that the user names, or else those of the store or of the earlier input."""
    defaults = Columns()
    if ready:
        defaults = Columns("time", recording=("recording",) * ("recording" in ready.categories))
    elif like:
        known = like.columns
        recording = tuple(name for name in known.recording if has_column(path, options, name))
        defaults = replace(known, time=None if settings.rate else known.time, recording=recording)
    columns = settings.columns(defaults)
    if like and columns.time and settings.rate not in (None, like.rate):
        raise InputError(f"The windows to match have {like.rate:g} Hz, so leave out --rate.")
    if not (columns.time or settings.rate or like):
        raise InputError("Name the time column with --time, or give the rows a second with --rate.")
    return columns


def _as_it_is(
    store: RowStore, settings: WindowSettings, options: ReadOptions, channels: Sequence[str] | None
) -> tuple[tuple[str, ...], dict[str, Any]] | None:
    """The channels in use and the reader's recipe, unless the rows must be stored anew."""
    same_roles = all(getattr(options, role) in (None, role) for role in ("label", "domain"))
    if not same_roles or settings.columns(Columns()) != Columns():
        return None
    reader = first_batch(store.location, options).recipe
    found = tuple(reader["features"])
    return (found, reader) if found == (channels or found) else None


def _temporary_folder() -> str:
    """Lazy arrays and running tasks outlive their `Windows`, so only Python's exit removes it."""
    folder = tempfile.mkdtemp(prefix="emfs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
