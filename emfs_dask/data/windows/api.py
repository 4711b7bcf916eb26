"""The ways to get windows: with new settings, or with the recipe of earlier ones."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, fields, replace
from typing import Any

from emfs_dask.data.arguments import explaining_flags
from emfs_dask.data.downloads import keeping_downloads
from emfs_dask.data.options_file import read_keywords
from emfs_dask.data.readers import OnRows, ReadOptions
from emfs_dask.data.readers.files import PathLike
from emfs_dask.data.readers.names import fold
from emfs_dask.data.readers.patterns import field_names
from emfs_dask.data.safety import refuse_overwriting
from emfs_dask.data.windows.channels import Units
from emfs_dask.data.windows.frames import as_file
from emfs_dask.data.windows.inputs import Input, first_batch, own_store, store_recordings
from emfs_dask.data.windows.lazy import WindowBatch, Windows
from emfs_dask.data.windows.rates import common_rate, read_clocks
from emfs_dask.data.windows.recipe import Columns, WindowRecipe, check_settings
from emfs_dask.data.windows.recordings import Recordings
from emfs_dask.data.windows.sources import Source
from emfs_dask.errors import InputError
from emfs_dask.storage.format import open_generation, read_header
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore
from emfs_dask.storage.workspace import Workspace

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

    def columns(self, defaults: Columns) -> Columns:
        given = {f.name: getattr(self, f.name, None) for f in fields(Columns)}
        given["intervals"] = self.intervals and os.fspath(self.intervals)
        return replace(
            defaults, **{k: v for k, v in given.items() if not (v is None or v is False)}
        )


@dataclass(frozen=True)
class _Others:
    """The command's other options that a file may hold, and that apply in Python too."""

    like: str | None = None
    target: bool = False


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
    time_format: str | None = None,
    date_order: str | None = None,
    time_zone: str | None = None,
    join: bool = False,
    sensor: str | None = None,
    sensor_rate: Mapping[str, float] | None = None,
    trial: str | Sequence[str] | None = None,
    intervals: str | os.PathLike[str] | None = None,
    intervals_from_start: bool = False,
    multiply: Mapping[str, float] | None = None,
    options: str | os.PathLike[str] | None = None,
    by_label: bool = True,
    like: Any = None,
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
    time, time_unit : the time column, and "s" (the default), "ms", "us", "ns" or a
        spreadsheet's "days" if it is numeric
    recording : columns that tell a domain's recordings or devices apart
    unlabelled : labels that mean "no label"
    time_format : the form of unusual timestamps, as for ``strptime``
    date_order : "dmy", "mdy" or "ymd", for dates that leave it open
    time_zone : that of timestamps which have none; by default UTC
    join : whether each file holds one sensor, and each folder's files are joined by time
    sensor : in the long format, the column that names each row's sensor or channel
    sensor_rate : each joined sensor's rate, if the files have no time column
    trial : columns that name each trial. A trial makes one row, and there is no ``length``.
    intervals : a file of labels, with a start, an end and a label in each row
    intervals_from_start : whether those count seconds from each recording's first reading
    multiply : a factor for each channel, sensor or pattern of names, to convert units
    options : a YAML file of the command's options. Keywords win over it.
    by_label : True for training windows, which stop at label changes and skip unlabelled rows.
        False for target and test windows, which are cut by time alone.
    like : the recipe or the store of earlier windows, whose features these must match; or a run,
        a model file or a loaded model that a command fitted on windows
    store : where to keep the raw rows, which the workers must see. By default a temporary folder,
        until Python exits.
    **reading : ``label``, ``domain``, ``drop``, ``pattern``, ``exclude``, ``rename`` and the
        reader's other options
    """
    settings = WindowSettings(
        *(length, step, rate, max_gap, time, time_unit, recording, unlabelled),
        *(time_format, date_order, time_zone, join, sensor, sensor_rate, trial),
        *(intervals, intervals_from_start, multiply),
    )
    if options is not None:
        filed = read_keywords(options, WindowSettings, ReadOptions, _Others)
        settings = replace(
            settings,
            **{
                k: v
                for k, v in filed[0].items()
                if getattr(settings, k) is getattr(WindowSettings, k)
            },
        )
        reading, others = filed[1] | reading, _Others(**filed[2])
        like, by_label = like or others.like, by_label and not others.target
    how = ReadOptions(**reading)
    is_path = isinstance(data, str | os.PathLike | Location)
    if isinstance(like, str | os.PathLike | Location):
        like = stored_recipe(Location.parse(like, how.storage_options))
    elif hasattr(like, "predict"):
        like = _recipe_in(getattr(like, "input_recipe_", None), "This model")
    elif not isinstance(like, WindowRecipe | None):
        raise InputError(
            "like must be the recipe or the path of earlier windows, or a run or a model, not a "
            f"{type(like).__name__}."
        )
    with keeping_downloads(), nullcontext(data) if is_path else as_file(data) as path:
        return read_windows(path, settings, how, by_label=by_label, like=like, store=store)


def stored_recipe(location: Location) -> WindowRecipe:
    """That of a store of windows, or of the model in a run or a model file."""
    kind = (read_header(location) or {}).get("kind")
    if kind in ("run", "model"):
        header, _ = open_generation(
            Workspace(location).model if kind == "run" else location, "model"
        )
        return _recipe_in(header["content"]["input_recipe"], str(location))
    info = RowStore.open(location).info
    if "windows" not in info:
        raise InputError(f"{location} holds no windows. `emfs windows` writes such a store.")
    return WindowRecipe.from_json(info["windows"])


def _recipe_in(input_recipe: Mapping[str, Any] | None, model: str) -> WindowRecipe:
    if not (input_recipe and input_recipe.get("windows")):
        raise InputError(
            f"{model} was not fitted on windows by `emfs fit` or `emfs landmarks`, so it has no "
            "recipe. Give the windows that it was fitted on."
        )
    return WindowRecipe.from_json(input_recipe["windows"])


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
    given = options
    if like:
        options = replace(
            options.for_target(like.columns.reader, label=options.label), missing=None
        )
        options = replace(options, domain=options.domain or like.columns.reader.get("domain"))
    ready = own_store(path, options)
    columns = _columns(settings, options, like, ready)
    names = like.channels if like else None
    if ready and (usable := _as_it_is(ready, settings, given, options, names)):
        recordings, (names, reader) = Recordings(ready), usable
        columns = like.columns if like else replace(columns, reader=reader)
    else:
        found = Input.find(path, options, columns, needs_intervals=bool(settings.intervals))
        location = Location.parse(store or _temporary_folder(), options.storage_options)
        refuse_overwriting(location, found.locations)
        source = Source(
            found.layouts,
            found.options_for_readings,
            _as_found(columns, found, settings, like) if like else columns,
            Units(columns.multiply, like.columns.multiply if like else {}),
            rate=settings.rate or (like.rate if like else None),
            max_gap=max_gap,
            wanted=names,
            inherited_format=settings.time_format is None,
            progress=progress,
        )
        recordings = store_recordings(found, source, location, given.rename)
        columns = _to_hand_on(source, found, settings, given, like)
    clocks = read_clocks(recordings)
    if like:
        recipe = replace(like, step=step, max_gap=max_gap, columns=columns)
    else:
        rate = float(settings.rate or common_rate(clocks, length))
        channels = tuple(names or recordings.channels)
        recipe = WindowRecipe(length, step, rate, max_gap, channels, columns)
    return Windows(recordings, recipe, by_label=by_label, clocks=clocks)


def _durations(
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


def _columns(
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


def _as_found(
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


def _to_hand_on(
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


def _as_it_is(
    store: RowStore,
    settings: WindowSettings,
    given: ReadOptions,
    options: ReadOptions,
    channels: Sequence[str] | None,
) -> tuple[tuple[str, ...], dict[str, Any]] | None:
    """The channels in use and the reader's recipe, unless the rows must be stored anew."""
    same_roles = all(getattr(options, role) in (None, role) for role in ("label", "domain"))
    if not same_roles or given.handed_on() or settings.columns(Columns()) != Columns():
        return None
    reader = first_batch(store.location, replace(options, rename={})).recipe
    found = tuple(reader["features"])
    return (found, reader) if found == (channels or found) else None


def _temporary_folder() -> str:
    """Lazy arrays and running tasks outlive their `Windows`, so only Python's exit removes it."""
    folder = tempfile.mkdtemp(prefix="emfs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder
