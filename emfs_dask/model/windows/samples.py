"""Predicting from raw samples in memory. The steps are a file's, so the results are too."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from emfs_dask.errors import InputError
from emfs_dask.model.rows import LARGEST, other_frame
from emfs_dask.model.schema import Schema
from emfs_dask.model.windows.clock import TrueClock
from emfs_dask.model.windows.recording import (
    FEWEST_SAMPLES,
    MOST_DOWNSAMPLING,
    MOST_UPSAMPLING,
    SECONDS_IN,
    WindowInput,
    as_stored,
    count_samples,
    fill_holes,
    sliding_features,
    trial_features,
)

_CUT_WINDOWS = "Predict each part by itself, or use cut_windows."


def window_input(input_recipe: Mapping[str, Any], schema: Schema, like: Any) -> WindowInput:
    """By the recipe ``like``, or else by the model's own."""
    if like is not None and not hasattr(like, "to_json"):
        raise InputError(f"A window recipe is needed, not a {type(like).__name__}.")
    if not (recipe := input_recipe.get("windows") if like is None else like.to_json()):
        raise InputError(
            "This model has no window recipe. It gets one when a command fits it on windows. "
            "After a fit in Python, pass the recipe of the windows from cut_windows."
        )
    return WindowInput.of(recipe, schema.names, schema.n_columns)


def features_of_samples(
    samples: Any, windows: WindowInput, time: Any, rate: float | None
) -> np.ndarray:
    """The arguments are those of `FittedModel.window_features`."""
    x, time = _in_units(samples, windows, time, has_rate=rate is not None)
    seconds = _seconds(time, windows.rate if rate is None else rate, x.shape[1], windows)
    timed = np.isfinite(seconds)
    return np.concatenate([_features(one[timed], seconds[timed], windows) for one in x])


def read_packet(
    samples: Any, windows: WindowInput, time: Any, *, has_rate: bool
) -> tuple[np.ndarray, np.ndarray | None]:
    """A stream's (rows, channels) and their seconds, if any. There may be one row, or none."""
    if not hasattr(samples, "__len__"):
        samples = [samples]
    if hasattr(samples, "to_frame") and isinstance(
        next(iter(getattr(samples, "index", ())), None), str
    ):
        samples = samples.to_frame().T.infer_objects()  # a frame's row, which names its channels
    if not len(samples):
        return np.zeros((0, len(windows.channels))), None
    if (
        len(windows.channels) > 1
        and not hasattr(samples, "columns")
        and np.isscalar(next(iter(samples)))
    ):
        samples = np.asanyarray(samples)[None]
    x, time = _in_units(samples, windows, time, has_rate=has_rate)
    if len(x) > 1:
        raise InputError("A stream is one recording, so a packet has a row for each reading.")
    seconds = None if time is None else np.atleast_1d(_as_seconds(time))
    if seconds is not None and (seconds.shape != x.shape[1:2] or not np.isfinite(seconds).all()):
        raise InputError(f"time needs a value for each of the {x.shape[1]:,} rows.")
    return x[0], seconds


def _in_units(
    samples: Any, windows: WindowInput, time: Any, *, has_rate: bool
) -> tuple[np.ndarray, Any]:
    """(recordings, rows, channels), and the ``time``, which a frame may bring."""
    names = None
    if time is not None and has_rate:
        raise InputError("Give either time or rate.")
    if (other := other_frame(samples)) is not None:
        samples = other.to_pandas()
    if hasattr(samples, "columns") and hasattr(samples, "iloc"):
        time = _time_column(samples, windows) if time is None and not has_rate else time
        names = _channel_columns(samples, windows)
        _require_one_recording(samples, windows)
        samples = samples if list(samples.columns) == names else samples[names]
    factors = windows.factors([*map(str, names or windows.channels)])
    return _readings(samples, windows) * factors, time


def _channel_columns(frame: Any, windows: WindowInput) -> list[Any]:
    """A column goes by its own name, or by the one that the recipe renames it to."""
    renames = windows.columns.get("reader", {}).get("rename", {})
    found: dict[str, list[Any]] = {}
    for column in frame.columns:
        name = str(column).strip()
        found.setdefault(renames.get(name, name), []).append(column)
    for channel in windows.channels:
        if len(found.get(channel, [])) != 1:
            problem = "repeats" if channel in found else "lacks"
            raise InputError(
                f"The frame {problem} the channel {channel!r}. The model takes "
                f"{', '.join(windows.channels)}."
            )
    return [found[channel][0] for channel in windows.channels]


def _require_one_recording(frame: Any, windows: WindowInput) -> None:
    columns = windows.columns
    domain = columns.get("reader", {}).get("domain") or []
    roles = [*columns["recording"], *columns.get("trial", []), *np.atleast_1d(domain)]
    for name in roles:
        if name in frame.columns and (count := frame[name].nunique(dropna=False)) > 1:
            raise InputError(f"The column {str(name)!r} names {count:,} recordings. {_CUT_WINDOWS}")


def _time_column(frame: Any, windows: WindowInput) -> Any:
    """In seconds, unless it holds timestamps or text. None if the frame has none."""
    name = windows.columns["time"]
    if name is None or name not in [*frame.columns, *frame.index.names]:
        return None
    column = frame[name] if name in frame.columns else frame.index.get_level_values(name)
    if column.dtype.kind not in "iuf":
        return column
    return column.to_numpy(float, na_value=np.nan) * SECONDS_IN[windows.columns["time_unit"]]


def _readings(samples: Any, windows: WindowInput) -> np.ndarray:
    """(recordings, rows, channels) float64."""
    n_channels = len(windows.channels)
    try:
        if hasattr(samples, "iloc"):
            samples = samples.to_numpy(float, na_value=np.nan)
        if np.iscomplexobj(samples):
            raise ValueError("they are complex")
        x = np.ma.filled(np.asanyarray(samples, dtype=float), np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(f"The samples must be an array of real numbers: {error}.") from None
    x = x[:, None] if x.ndim == n_channels == 1 else x
    if x.ndim not in (2, 3) or x.shape[-1] != n_channels or not x.size:
        raise InputError(
            f"The samples have the shape {x.shape}, but must have a row for each reading, and "
            f"these {n_channels} columns: {', '.join(windows.channels)}."
        )
    return np.asarray(x).reshape(-1, *x.shape[-2:])


def _seconds(time: Any, rate: float, n_rows: int, windows: WindowInput) -> np.ndarray:
    if time is None and not 0 < rate < math.inf:
        raise InputError(f"rate must be a positive number, not {rate!r}.")
    seconds = np.arange(n_rows) / rate if time is None else _as_seconds(time)
    if seconds.shape != (n_rows,) or not np.isfinite(seconds).all():
        raise InputError(f"time needs a value for each of the {n_rows:,} rows.")
    if time is not None:
        seconds = TrueClock(windows.length, windows.max_gap).all_times(seconds)
    in_order = np.fmax.accumulate(seconds)  # a row that is out of order has no time
    steps = np.diff(np.where(np.isnan(seconds), in_order, seconds))
    longest = windows.longest_step
    if (breaks := (steps < 0) | (steps > longest)).any():
        row = int(breaks.argmax())
        raise InputError(
            f"Row {row + 1} (counting from 0) comes {steps[row]:.3g} s after the row before, but "
            f"a step must be 0 to {longest:.3g} s. {_CUT_WINDOWS}"
        )
    periods = (in_order[-1] - seconds[0]) * windows.rate  # of the windows
    if not (n_rows - 1) / MOST_DOWNSAMPLING <= periods <= MOST_UPSAMPLING * (n_rows - 1):
        raise InputError(f"The rows' rate is too far from the windows' {windows.rate:g} Hz.")
    return seconds


def _as_seconds(time: Any) -> np.ndarray:
    if getattr(getattr(time, "dtype", None), "tz", None):
        time = time.to_numpy("datetime64[ns]")
    values = np.asarray(time)
    if values.dtype.kind in "mM":
        since = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
        return since / np.timedelta64(1, "s")
    if values.dtype.kind not in "iuf":
        raise InputError(
            "time must hold seconds or timestamps. Convert text with pandas.to_datetime."
        )
    return values.astype(float)


def _features(x: np.ndarray, seconds: np.ndarray, windows: WindowInput) -> np.ndarray:
    """A row for each window of one recording."""
    x[np.isinf(x)] = np.nan
    fill_holes(seconds, x, windows.max_gap)
    if np.isnan(x).any():
        row, channel = np.argwhere(np.isnan(x))[0]
        raise InputError(
            f"The channel {windows.channels[channel]!r} has no value in row {row} (counting from "
            f"0), and none within {windows.max_gap:g} s on both sides to fill it from. "
            + _CUT_WINDOWS
        )
    if np.abs(x).max() > LARGEST:
        raise InputError("A sample is too large for float32.")
    x, elapsed, rate = as_stored(x), seconds - seconds[0], windows.rate
    n_samples = int(count_samples(elapsed[-1], rate))
    if n_samples < (least := FEWEST_SAMPLES if windows.is_trial else windows.samples):
        raise InputError(
            f"These {len(x):,} rows last {n_samples / rate:g} s, but the model needs "
            f"{least / rate:g} s, which is {least:,} rows at {rate:g} Hz."
        )
    period = elapsed[-1] / (len(x) - 1)
    if windows.is_trial:
        return trial_features(windows, elapsed, x, period, n_samples)[:, windows.places]
    numbers = range(windows.count_windows(n_samples))
    return sliding_features(windows, elapsed, x, period, numbers)[:, windows.places]
