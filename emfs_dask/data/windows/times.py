"""Read a time column as seconds."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from emfs_dask.data.readers.cells import MISSING, decimal_evidence
from emfs_dask.data.readers.names import quoted
from emfs_dask.data.windows.dates import DateReader
from emfs_dask.data.windows.recipe import SECONDS_IN, Columns
from emfs_dask.errors import InputError

_ISO_DATE = r"\d{4}-\d\d-\d\d"
_TIME_OF_DAY = r"\d+:\d\d:\d\d([.,:]\d+)?"
_TWELVE_HOURS = r"(?i)\d\d?:\d\d(:\d\d([.,:]\d+)?)?\s*[ap]\.?m\.?"
_THOUSANDS = {".": r",(\d{3})\b", ",": r"\.(\d{3})\b"}
_JUDGED_CELLS = 2000
_SPREADSHEET_1970 = 25569  # spreadsheets count days from the end of 1899
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
_SECOND = pd.Timedelta(seconds=1)


def describe_span(first: float, last: float) -> str:
    """Two times for a message, as dates if they may be seconds since 1970."""
    if not 1e8 < first <= last < 5e9:
        return f"{first:.10g} to {last:.10g} s"
    start, end = (f"{pd.Timestamp(time, unit='s'):%Y-%m-%d %H:%M:%S}" for time in (first, last))
    return f"{start} to {end} UTC"


class TimeParser:
    """Parses one column, batch by batch. Its first value decides the kind of all the others.

    ``look_ahead`` gives the whole column again, in case only a later date shows which of its
    numbers is the day. A format that is ``inherited`` from a recipe applies only if it fits.
    """

    def __init__(
        self,
        columns: Columns,
        look_ahead: Callable[[], Iterable[pd.Series]] = tuple,
        *,
        inherited: bool = False,
    ) -> None:
        self._unit, self._format, self._inherited = (
            columns.time_unit,
            columns.time_format,
            inherited,
        )
        self._marks: dict[str, str] = {}
        self._kind: str | None = None
        self.dates = DateReader(columns.date_order, columns.time_zone, look_ahead)

    @property
    def are_timestamps(self) -> bool:
        return self._kind == "timestamp" or (self._kind == "number" and self._unit == "days")

    def seconds(
        self, column: pd.Series, file: str, rows: np.ndarray, decimal: str | None
    ) -> np.ndarray:
        """The times, with NaN for an empty cell. Timestamps count from 1970 in UTC.

        ``decimal`` is the mark of the file's other numbers. It settles times such as 1,234.
        """
        may_be_plain = not self._format and self._kind in (None, "number")
        if may_be_plain and column.dtype.kind == "O" and self._marks.get(file, decimal) != ",":
            with suppress(pa.ArrowException):  # the quick way, for nothing but plain numbers
                numbers = pa.array(column, pa.string()).cast(pa.float64())
                column = pd.Series(numbers.to_numpy(zero_copy_only=False), name=column.name)
        is_text = column.dtype.kind not in "iufmM"
        if is_text or (self._format and column.dtype.kind in "iu"):
            column, is_text = column.astype("string").str.strip(), True
            column = column.mask(column.str.lower().isin([*MISSING, "nat"]))
        given = column.notna().to_numpy()
        if not given.any():
            return np.full(len(column), np.nan)
        where = f"column {quoted(str(column.name))}"
        try:
            self._kind = self._kind or self._kind_of(column[given][:1])
            plain = self._with_points(column, file, decimal) if is_text else column
            seconds = self._convert(plain).to_numpy(dtype=np.float64, na_value=np.nan)
        except InputError as error:
            raise InputError(f"{file}, {where}: {error}") from None
        if (bad := given & ~np.isfinite(seconds)).any():
            at = int(bad.argmax())
            value = quoted(str(column.iloc[at]))
            raise InputError(f"{file}, row {rows[at]}, {where}: {value} {self._fault()}")
        return seconds

    def _fault(self) -> str:
        if self._format:
            return f"does not fit --time-format {quoted(self._format)}."
        zone = ", or it occurs twice or never in --time-zone" if self.dates.zone else ""
        return (
            f"is not a time{zone}. Times must all be numbers, or all be timestamps such as "
            "2024-03-31 10:00:00.02. Describe another form with --time-format. For evenly spaced "
            "rows, --drop the column and give --rate instead."
        )

    def _kind_of(self, first: pd.Series) -> str:
        if first.dtype.kind in "mMf" or (
            self._inherited and self._format and not self._fits(first)
        ):
            self._format = None
        text = first.astype("string")
        if self._format or first.dtype.kind == "M":
            return "timestamp"
        if first.dtype.kind == "m" or text.str.fullmatch(_TIME_OF_DAY).all():
            return "duration"
        if text.str.fullmatch(_TWELVE_HOURS).all():
            return "twelve hours"
        return "timestamp" if text.str.contains(rf"\d:\d\d|^{_ISO_DATE}").all() else "number"

    def _fits(self, first: pd.Series) -> bool:
        return bool(self._formatted(first).notna().all())

    def _with_points(self, text: pd.Series, file: str, decimal: str | None) -> pd.Series:
        """Without thousands separators, and with a point before the fraction."""
        if self._format:
            return text
        if self._kind != "number":
            return text.str.replace(r"(:\d\d:\d\d)(?:,(\d)|:(\d{3}))", r"\1.\2\3", regex=True)
        text = text.str.normalize("NFKC") if text.str.contains("[\uff10-\uff19]").any() else text
        if file not in self._marks:
            marked = text[text.str.contains("[.,]", na=False)]
            if own := decimal_evidence(marked.iloc[:_JUDGED_CELLS])[0]:
                self._marks[file] = own
        if mark := self._marks.get(file, decimal):
            text = text.str.replace(_THOUSANDS[mark], r"\1", regex=True)
        return text.str.replace(",", ".")

    def _convert(self, column: pd.Series) -> pd.Series:
        if self._format:
            return self._formatted(column)
        if self._kind == "duration":
            return pd.to_timedelta(column, errors="coerce") / _SECOND
        if self._kind == "twelve hours":
            return DateReader().seconds("1970-01-01 " + column)
        if self._kind == "timestamp":
            return self._timestamps(column)
        numbers = pd.to_numeric(column, errors="coerce").astype("Float64")
        if self._unit != "days":
            return numbers * SECONDS_IN[self._unit]
        seconds = (numbers.where(numbers.abs() < 1e5) - _SPREADSHEET_1970) * SECONDS_IN["days"]
        return self._since_1970(_EPOCH.tz_localize(None) + pd.to_timedelta(seconds, unit="s"))

    def _timestamps(self, column: pd.Series) -> pd.Series:
        if column.dtype.kind == "M":
            return self._since_1970(column)
        if not self.dates.zone:  # the quick way
            moments = pd.to_datetime(column, format="ISO8601", utc=True, errors="coerce")
            if moments.count() == column.count():
                return self._since_1970(moments)
        return self.dates.seconds(column)

    def _formatted(self, column: pd.Series) -> pd.Series:
        zoned = "%z" in str(self._format).lower()
        try:
            moments = pd.to_datetime(column, format=self._format, utc=zoned, errors="coerce")
        except Exception as error:  # pandas lets the errors of `re` through
            raise InputError(f"--time-format cannot be used: {error}") from None
        return self._since_1970(moments)

    def _since_1970(self, moments: pd.Series) -> pd.Series:
        if moments.dt.tz is None:
            zone = self.dates.zone or "UTC"
            moments = moments.dt.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        return (moments - _EPOCH) / _SECOND
