"""The ways to get windows: from files or a frame, with new settings or an earlier recipe."""

from __future__ import annotations

import atexit
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, nullcontext
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from distributed import Client

from emfs_dask.cluster.waiting import check_workers
from emfs_dask.data.context import keeping_downloads
from emfs_dask.data.options import WindowSettings
from emfs_dask.data.options_file import explaining_flags, read_keywords
from emfs_dask.data.readers import OnRows, ReadOptions, read_batches
from emfs_dask.data.readers.files import PathLike, find_files
from emfs_dask.data.readers.labels import note_doubtful
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.safety import refuse_overwriting
from emfs_dask.data.windows.inputs import (
    Input,
    choose_columns,
    choose_durations,
    columns_as_found,
    columns_for_recipe,
    own_store,
    store_recordings,
)
from emfs_dask.data.windows.intervals import numbered_roles
from emfs_dask.data.windows.layouts import Units
from emfs_dask.data.windows.lazy import WindowBatch, Windows
from emfs_dask.data.windows.recipe import Columns, WindowRecipe
from emfs_dask.data.windows.recordings import Recordings, main_rates, read_clocks
from emfs_dask.data.windows.sources import Source
from emfs_dask.engine.runner import compute
from emfs_dask.errors import InputError
from emfs_dask.storage import format as fmt
from emfs_dask.storage.format import read_header
from emfs_dask.storage.location import Location
from emfs_dask.storage.lock import writer_lock
from emfs_dask.storage.rows import RowStore
from emfs_dask.storage.run import SavedModel

_ROWS_AT_ONCE = 2**16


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
    intervals_unit: str | None = None,
    markers: bool = False,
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
    intervals : a file of labels, with a start, a label and usually an end in each row
    intervals_from_start : whether those count seconds from each recording's first reading
    intervals_unit : that of their numbers, unless the header names it: "min", "h", a
        ``time_unit``, or a number of seconds, such as "1/30" for a video's frames
    markers : whether labels mark events, so that one window starts wherever a label begins. They
        do if labels are rare, and none lasts for more than a row.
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
    keywords = locals()
    given = {
        f.name: keywords[f.name]
        for f in fields(WindowSettings)
        if keywords[f.name] is not f.default
    }
    if options is not None:
        filed = read_keywords(options, WindowSettings, ReadOptions, _Others)
        given = filed[0] | given
        reading, others = filed[1] | reading, _Others(**filed[2])
        like, by_label = like or others.like, by_label and not others.target
    settings, how = WindowSettings(**given), ReadOptions(**reading)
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
    with keeping_downloads(), nullcontext(data) if is_path else _as_file(data) as path:
        return read_windows(path, settings, how, by_label=by_label, like=like, store=store)


@contextmanager
def _as_file(frame: Any) -> Iterator[Location]:
    """A temporary file of the frame's rows. A named index becomes a column."""
    if not hasattr(frame, "columns") or not hasattr(frame, "iloc"):
        raise InputError(
            f"Recordings must be a path, or a pandas or Dask DataFrame, not {type(frame).__name__}."
        )
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "frame.parquet"
        _write_frame(frame, path)
        yield Location(str(path), title="The frame")


def _write_frame(frame: Any, path: Path) -> None:
    in_memory = isinstance(frame, pd.DataFrame)
    with ExitStack() as stack:
        writer = None
        for part in [frame] if in_memory else (compute(lazy)[0] for lazy in frame.partitions):
            if part.empty:
                continue
            named = [name for name in part.index.names if name and name not in part.columns]
            part = (part.reset_index(named) if named else part).rename(columns=str)
            try:
                table = pa.Table.from_pandas(part, preserve_index=False).replace_schema_metadata()
                writer = writer or stack.enter_context(pq.ParquetWriter(path, table.schema))
                writer.write_table(table.cast(writer.schema), _ROWS_AT_ONCE)
            except (pa.ArrowException, ValueError) as error:
                raise InputError(
                    f"Each column of the frame needs its own name and one type: {error}"
                ) from None
    if writer is None:
        raise InputError("The frame has no rows.")


def stored_recipe(location: Location) -> WindowRecipe:
    """That of a store of windows, or of the model in a run or a model file."""
    kind = (read_header(location) or {}).get("kind")
    if kind in ("run", "model"):
        return _recipe_in(SavedModel.read(location, None).tree["input_recipe"], str(location))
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
    if options.unlabelled:  # they also hold for the labels of intervals
        settings = replace(settings, unlabelled=settings.unlabelled or options.unlabelled)
        options = replace(options, unlabelled=())
    length, step, max_gap = choose_durations(settings, like)
    given = options
    if like:
        options = replace(
            options.for_target(like.columns.reader, label=options.label), missing=None
        )
        options = replace(options, domain=options.domain or like.columns.reader.get("domain"))
    ready = own_store(path, options)
    columns = choose_columns(settings, options, like, ready)
    if columns.intervals and (roles := numbered_roles(given.rename, options.first_label)):
        columns = replace(columns, interval_roles=roles)
        given, options = (
            replace(own, rename={k: v for k, v in own.rename.items() if k not in roles})
            for own in (given, options)
        )
    names = like.channels if like else None
    if ready and (usable := _as_it_is(ready, settings, given, options, names)):
        recordings, (names, reader) = Recordings(ready), usable
        columns = like.columns if like else replace(columns, reader=reader)
        columns = replace(columns, markers=columns.markers or settings.markers)
    else:
        found = Input.find(path, options, columns, needs_intervals=bool(settings.intervals))
        location = Location.parse(store or _temporary_folder(), options.storage_options)
        refuse_overwriting(location, found.locations)
        source = Source(
            found.layouts,
            found.options_for_readings,
            columns_as_found(columns, found, settings, like) if like else columns,
            Units(columns.multiply, like.columns.multiply if like else {}),
            rate=settings.rate or (like.rate if like else None),
            length=length,
            max_gap=max_gap,
            wanted=names,
            inherits_times=not (settings.time_format or settings.date_order),
            progress=progress,
        )
        recordings = store_recordings(found, source, location, given.rename, settings)
        columns = columns_for_recipe(source, found, settings, given, like)
    clocks = read_clocks(recordings)
    if like:
        recipe = replace(like, step=step, max_gap=max_gap, columns=columns)
    else:
        # Every recording can be brought down to the slowest one's rate.
        if not (rate := float(settings.rate or min(main_rates(clocks, length), default=0))):
            raise InputError(
                "Time never advances within a recording. Sort the rows by time, and check --time, "
                "--domain and --recording."
            )
        note_doubtful(recordings.values("label"), "the recordings")
        channels = tuple(names or recordings.channels)
        recipe = WindowRecipe(length, step, rate, max_gap, channels, columns)
    return Windows(recordings, recipe, by_label=by_label, clocks=clocks, is_new=not like)


def _as_it_is(
    store: RowStore,
    settings: WindowSettings,
    given: ReadOptions,
    options: ReadOptions,
    channels: Sequence[str] | None,
) -> tuple[tuple[str, ...], dict[str, Any]] | None:
    """The channels in use and the reader's recipe, unless the rows must be stored anew."""
    same_roles = all(getattr(options, role) in (None, role) for role in ("label", "domain"))
    is_plain = replace(settings.columns(Columns()), markers=False) == Columns()
    if not (same_roles and is_plain) or given.handed_on():
        return None
    options = replace(options, rename={}, missing="pass", for_windows=True)
    with closing(read_batches(store.location, options)) as batches:
        reader = next(batches).recipe
    found = tuple(reader["features"])
    return (found, reader) if found == (channels or found) else None


def _temporary_folder() -> str:
    """Lazy arrays and running tasks outlive their `Windows`, so only Python's exit removes it."""
    folder = tempfile.mkdtemp(prefix="emfs-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def write_windows(
    path: PathLike,
    output: PathLike,
    settings: WindowSettings,
    options: ReadOptions,
    *,
    by_label: bool,
    like: WindowRecipe | PathLike | None,
    client: Client | None,
    progress: Callable[[str], AbstractContextManager[OnRows]],
    visit: Callable[[Windows], Any] = len,
) -> RowStore:
    """Store the windows. ``progress`` opens a titled bar. ``visit`` may read the raw rows first."""
    location = Location.parse(output, options.storage_options)
    paths = [path, *outside_paths(options), *settings.outside_paths(options.storage_options)]
    inputs = [file.location for one in paths for file in find_files(one, options.storage_options)]
    if not isinstance(like, WindowRecipe | None):
        inputs.append(model := Location.parse(like, options.storage_options))
        like = stored_recipe(model)
    refuse_overwriting(location, inputs)
    if client:
        check_workers(client, [])
    # The raw rows wait inside the output, where the workers can read. They are named like an
    # unfinished generation, so finishing the store removes them, and those of killed runs.
    raw = location / f"g{uuid.uuid4().hex[:12]}"
    is_new = not location.exists()
    fmt.claim(location, "rows")  # refuses someone else's folder before the input is read
    with writer_lock(location):
        try:
            with progress("Reading") as report:
                windows = read_windows(
                    path,
                    settings,
                    options,
                    by_label=by_label,
                    like=like,
                    store=raw,
                    progress=report,
                )
            if client:
                check_workers(client, [windows.source])
            visit(windows)
            with progress("Cutting") as report:
                return windows.write(location, report)
        except BaseException:
            (location if is_new else raw).remove()
            raise
