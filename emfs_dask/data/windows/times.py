"""Read a time column as seconds."""

from __future__ import annotations

import numpy as np
import pandas as pd

from emfs_dask.data.readers.cells import MISSING, decimal_evidence
from emfs_dask.data.readers.names import quoted
from emfs_dask.data.windows.recipe import SECONDS_IN
from emfs_dask.errors import InputError

_DATE = r"\d{4}-\d\d-\d\d"
_TIME_OF_DAY = r"\d+:\d\d:\d\d"
_THOUSANDS = {".": r",(\d{3})\b", ",": r"\.(\d{3})\b"}
_JUDGED_CELLS = 2000


class TimeParser:
    """Parses one column, batch by batch. Its first value decides the kind of all the others."""

    def __init__(self, unit: str) -> None:
        self._unit = unit
        self._marks: dict[str, str] = {}
        self.kind: str | None = None

    def seconds(
        self, column: pd.Series, file: str, rows: np.ndarray, decimal: str | None
    ) -> np.ndarray:
        """The times, with NaN for an empty cell. Timestamps count from 1970 in UTC.

        ``decimal`` is the mark of the file's other numbers. It settles times such as 1,234.
        """
        is_text = column.dtype.kind not in "iufmM"
        if is_text:
            column = column.astype("string").str.strip()
            column = column.mask(column.str.lower().isin([*MISSING, "nat"]))
        given = column.notna().to_numpy()
        if not given.any():
            return np.full(len(column), np.nan)
        self.kind = self.kind or _kind_of(column[given][:1])
        plain = self._with_points(column, file, decimal) if is_text else column
        seconds = self._convert(plain).to_numpy(dtype=np.float64, na_value=np.nan)
        if (bad := given & ~np.isfinite(seconds)).any():
            at = int(bad.argmax())
            raise InputError(
                f"{file}, row {rows[at]}, column {quoted(str(column.name))}: "
                f"{quoted(str(column.iloc[at]))} is not a time. Times must all be numbers, or all "
                "be ISO 8601 timestamps such as 2024-03-31 10:00:00.02. For evenly spaced rows, "
                "--drop the column and give --rate instead."
            )
        return seconds

    def _with_points(self, text: pd.Series, file: str, decimal: str | None) -> pd.Series:
        """Without thousands separators, and with a point as the decimal mark."""
        if self.kind == "number":
            if file not in self._marks:
                marked = text[text.str.contains("[.,]", na=False)]
                if own := decimal_evidence(marked.iloc[:_JUDGED_CELLS])[0]:
                    self._marks[file] = own
            if mark := self._marks.get(file, decimal):
                text = text.str.replace(_THOUSANDS[mark], r"\1", regex=True)
        return text.str.replace(",", ".")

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
