"""Read a time column as seconds."""

from __future__ import annotations

import numpy as np
import pandas as pd

from emfs_dask.data.readers.table import quoted
from emfs_dask.data.windows.recipe import SECONDS_IN
from emfs_dask.errors import InputError

_DATE = r"\d{4}-\d\d-\d\d"
_TIME_OF_DAY = r"\d+:\d\d:\d\d"


class TimeParser:
    """Parses one column, batch by batch. Its first value decides the kind of all the others."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self.kind: str | None = None

    def seconds(self, column: pd.Series, file: str, rows: np.ndarray) -> np.ndarray:
        """The times, with NaN for an empty cell. Timestamps count from 1970 in UTC."""
        if column.dtype.kind not in "iufmM":
            column = column.astype("string").str.strip().str.replace(",", ".")
            column = column.mask(column.str.lower().isin(["", "na", "nan", "nat", "null"]))
        given = column.notna().to_numpy()
        if not given.any():
            return np.full(len(column), np.nan)
        self.kind = self.kind or _kind_of(column[given][:1])
        seconds = self._convert(column).to_numpy(dtype=np.float64, na_value=np.nan)
        if (bad := given & ~np.isfinite(seconds)).any():
            at = int(bad.argmax())
            raise InputError(
                f"{file}, row {rows[at]}, column {quoted(str(column.name))}: "
                f"{quoted(str(column.iloc[at]))} is not a time. Times must all be numbers, or all "
                "be ISO 8601 timestamps such as 2024-03-31 10:00:00.02. For evenly spaced rows, "
                "--drop the column and give --rate instead."
            )
        return seconds

    def _convert(self, column: pd.Series) -> pd.Series:
        second = pd.Timedelta(seconds=1)
        if self.kind == "timestamp":
            moments = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
            return (moments - pd.Timestamp("1970-01-01", tz="UTC")) / second
        if self.kind == "duration":
            return pd.to_timedelta(column, errors="coerce") / second
        return pd.to_numeric(column, errors="coerce").astype("Float64") * SECONDS_IN[self._unit]


def _kind_of(first: pd.Series) -> str:
    text = first.astype("string")
    if first.dtype.kind == "M" or text.str.match(_DATE).all():
        return "timestamp"
    if first.dtype.kind == "m" or text.str.match(_TIME_OF_DAY).all():
        return "duration"
    return "number"
