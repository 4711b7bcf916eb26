"""Spot numeric columns that are ids or times. A model would learn the order of the rows."""

from __future__ import annotations

import re
import shlex

import numpy as np

from emfs_dask.data.readers.columns import Roles
from emfs_dask.data.readers.names import quoted
from emfs_dask.data.readers.options import ReadOptions
from emfs_dask.errors import InputError

_ID = re.compile(
    r"(.+ )?(id|uuid|guid)|id .+|index|idx|row|row (no|nr|num|number)|rowid|subject|user"
)
_TIME = re.compile(r"(.+ )?(timestamp|time stamp|datetime|date)( .+)?|time( (s|sec|ms|us|ns|utc))?")
_MAYBE_TIME = re.compile(r"(.+ )?(time|t|ts|epoch|seconds|elapsed|frame|sample|zeit)( .+)?")
_FEWEST_ROWS = 10
_EPOCH_2001 = 1e9


def refuse_ids_and_times(x: np.ndarray, roles: Roles, file: object, options: ReadOptions) -> None:
    """Judge the numeric features by their names and by the first rows, ``x``."""
    found = {}
    for place, column in enumerate(roles.numeric):
        if column not in roles.vouched:
            title = roles.titles[column]
            if reason := _suspicion(title, x[:, place], is_first=column == 0):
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


def _suspicion(title: str, values: np.ndarray, *, is_first: bool) -> str | None:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", title)
    words = " ".join(re.findall(r"[^\W_]+", spaced.lower()))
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
    if (steps < 0).any():
        return None
    if (steps == 1).all():
        return "counts the rows"
    if rise and _MAYBE_TIME.fullmatch(words):
        return "runs like a clock"
    if is_first and rise and np.allclose(steps, steps[0], rtol=0.05, atol=0):
        return "rises in even steps"
    return None
