"""Spot numbers that are no measurements: columns of ids or times, and a device's first lines.

From an id or a time, a model would learn the order of the rows.
"""

from __future__ import annotations

import re
import shlex

import numpy as np

from emfs_dask.data.readers.columns import Roles
from emfs_dask.data.readers.names import quoted
from emfs_dask.data.readers.opened import FileRows
from emfs_dask.data.readers.options import ReadOptions
from emfs_dask.errors import InputError

_ID = re.compile(
    r"(.+ )?(id|uuid|guid)|id .+|index|idx|row|row (no|nr|num|number)|rowid|subject|user"
)
_TIME = re.compile(r"(.+ )?(timestamp|time stamp|datetime|date)( .+)?|time( (s|sec|ms|us|ns|utc))?")
_MAYBE_TIME = re.compile(r"(.+ )?(time|t|ts|epoch|seconds|elapsed|frame|sample|zeit)( .+)?")
_COUNTER = re.compile(r"(.+ )?(packet|counter|seq|sequence)( .+)?")
_FEWEST_ROWS = 10
_MOST_PREAMBLE_ROWS = 4
_EPOCH_2001 = 1e9


def refuse_ids_and_times(x: np.ndarray, roles: Roles, file: object, options: ReadOptions) -> None:
    """Judge the numeric features by their names and by the first rows, ``x``."""
    found = {}
    for place, column in enumerate(roles.numeric):
        if column not in roles.vouched:
            title = roles.titles[column]
            reason = suspicion(title, x[:, place], column == 0, readings=options.for_windows)
            if reason:
                found[title] = reason
    if found:
        reasons = "; ".join(f"{quoted(title)} {why}" for title, why in list(found.items())[:8])
        names = shlex.quote(",".join(found))
        other_use = f"--keep {names} to copy to the predictions"
        if options.for_windows:
            other_use = "--time, --domain or --recording if it is one of those"
        raise InputError(
            f"{file}: the column {reasons}. Ids and times make misleading features. Give "
            f"--drop {names} to ignore, {other_use}, or --use {names} if that is a measurement."
        )


def refuse_numeric_preamble(piece: FileRows, file: object) -> None:
    """A device may write its start time and its rate above the readings, as rows of numbers."""
    if n_rows := numeric_preamble(piece.x):
        first, last = piece.rows[0], piece.rows[n_rows - 1]
        lines = {1: f"line {first}", 2: f"lines {first} and {last}"}
        raise InputError(
            f"{file}, {lines.get(n_rows, f'lines {first} to {last}')}: these numbers look like a "
            "start time and the device's settings, not like the readings below. "
            f"Give --first-row {piece.rows[n_rows]} to skip them."
        )


def numeric_preamble(x: np.ndarray) -> int:
    """How many of a file's first rows are a time since 1970, and rows of one number below it."""
    top, rest = x[:_MOST_PREAMBLE_ROWS], np.abs(np.nan_to_num(x[_MOST_PREAMBLE_ROWS:]))
    if len(rest) < _FEWEST_ROWS:
        return 0
    is_time = (top >= _EPOCH_2001) & (top < 1e19) & (top > 1000 * rest.max(axis=0))
    if not is_time[0].any():
        return 0
    # A rate is written for each channel. In a single column, only one row can pass for it.
    is_setting = (top == top[:, :1]).all(axis=1) & (top[:, 0] > 0)
    is_setting[2:] &= x.shape[1] > 1 and np.ptp(rest, axis=1).all()
    return int(np.logical_and.accumulate(is_time.any(axis=1) | is_setting).sum())


def words_of(title: str) -> str:
    """``SampleTimeFine`` and ``sample_time (fine)`` are both ``sample time fine``."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def suspicion(title: str, values: np.ndarray, is_first: bool, *, readings: bool) -> str | None:
    """Why a column with these first ``values`` is no measurement, if it seems to be none."""
    words = words_of(title)
    if _ID.fullmatch(words):
        return "is named like an id"
    if _TIME.fullmatch(words):
        return "is named like a time"
    values = values[np.isfinite(values)].astype(np.float64)
    steps = np.diff(values)
    if len(values) < _FEWEST_ROWS:
        return None
    rise = values[-1] - values[0]
    if values[0] >= _EPOCH_2001 and rise >= 0.9 * np.abs(steps).sum():  # some rows may come late
        return "runs like a clock"
    # A device's counter skips the packets that were lost, and starts again when it overflows.
    share_of_ones = 0.3 if _COUNTER.fullmatch(words) else 0.7
    if readings and np.mean(steps == 1) >= share_of_ones and np.mean(steps < 0) <= 0.1:
        return "counts the rows"
    if (steps < 0).any():
        return None
    if (steps == 1).all():
        return "counts the rows"
    if rise and _MAYBE_TIME.fullmatch(words):
        return "runs like a clock"
    if is_first and rise and np.allclose(steps, steps[0], rtol=0.05, atol=0):
        return "rises in even steps"
    return None
