"""Read a time column as seconds.

pandas' flexible parser of timestamps takes one text at a time, which is too slow for every reading.
So the seconds are set aside, and it parses each distinct minute once.
"""

from __future__ import annotations

import re
import zoneinfo
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from contextlib import suppress
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache

import numpy as np
import pandas as pd
import pyarrow as pa

from emfs_dask.data.cells import MISSING, decimal_evidence, quoted
from emfs_dask.data.readers.columns import words_of
from emfs_dask.data.windows.recipe import DATE_ORDERS, Columns
from emfs_dask.errors import InputError
from emfs_dask.model.windows.recording import SECONDS_IN

_ISO_DATE = r"\d{4}-\d\d-\d\d"
_TIME_OF_DAY = r"\d+:\d\d:\d\d([.,:]\d+)?"
_TWELVE_HOURS = r"(?i)\d\d?:\d\d(:\d\d([.,:]\d+)?)?\s*[ap]\.?m\.?"
_THOUSANDS = {".": r",(\d{3})\b", ",": r"\.(\d{3})\b"}
_UNITS = {
    "s": "s|secs?|seconds",
    "ms": "ms|msecs?|millis(econds)?",
    "us": "[uµμ]s|usecs?|micros(econds)?",
    "ns": "ns|nanos(econds)?",
    "min": "mins?|minutes",
    "h": "hours",
}
DAY = SECONDS_IN["days"]
_JUDGED_CELLS = 2000
_LONGEST_JITTER = 60  # seconds
_SPREADSHEET_1970 = 25569  # spreadsheets count days from the end of 1899
_EPOCH = pd.Timestamp("1970-01-01", tz="UTC")
_SECOND = pd.Timedelta(seconds=1)
_SECONDS = r"(\d:\d\d):[0-5]\d(?:\.\d+)?"
_BETWEEN = r"(?: ?[./\\_,-] ?| )"
# A date whose numbers may come in any order: 3/4/2022, 12. 2. 24 or 240205.
_NUMERIC_DATE = (
    rf"(?<![\d:.,/-])(\d\d?{_BETWEEN}\d\d?{_BETWEEN}(?:\d{{4}}|\d\d)|\d{{6}})(?![\d:])\.?"
)
_CLOCK = re.compile(r"\d\d?:\d\d")
_OFFSET = re.compile(r"(?:GMT|UTC)?([+-]\d\d?(?::?\d\d)?|(?<![A-Za-z])Z\b)")
_ZONE_NAME = re.compile(r"[\[(]?\b([A-Za-z]+(?:/[\w+-]+)+|[A-Z]{3,5})\b[\])]?")


def describe_span(first: float, last: float) -> str:
    """Two times for a message, as dates if they may be seconds since 1970."""
    if not 1e8 < first <= last < 5e9:
        return f"{first:.10g} to {last:.10g} s"
    start, end = (f"{pd.Timestamp(time, unit='s'):%Y-%m-%d %H:%M:%S}" for time in (first, last))
    return f"{start} to {end} UTC"


def unit_in(title: str) -> str | None:
    """The unit that a name such as ``Begin Time - msec`` ends in."""
    ending = words_of(title).rpartition(" ")[2]
    is_form = re.search(r"(?i)\bss\W", title)  # as in ss.msec, which counts seconds
    return next((u for u in _UNITS if re.fullmatch(_UNITS[u], ending) and not is_form), None)


def days_passed(time: np.ndarray, before: float) -> np.ndarray:
    """For times of day in order, the midnights since ``before``. Jitter may step back over one."""
    steps = np.diff(time, prepend=before)
    is_next_day = (steps >= -DAY) & (steps < -DAY / 2)
    is_day_before = (steps > DAY - _LONGEST_JITTER) & (time < DAY)
    return np.cumsum(is_next_day) - np.cumsum(is_day_before)


class TimeParser:
    """Parses one column, batch by batch. Its first value decides the kind of all the others.

    ``look_ahead`` gives the whole column again, in case only a later date shows which of its
    numbers is the day. A format or an order that is ``inherited`` applies only if it fits.
    """

    def __init__(
        self,
        columns: Columns,
        look_ahead: Callable[[], Iterable[pd.Series]] = tuple,
        *,
        inherited: bool = False,
    ) -> None:
        self._unit, self._format = columns.time_unit, columns.time_format
        self._inherited = inherited
        self._marks: dict[str, str] = {}
        self._kind: str | None = None
        self._latest: dict[Hashable, np.ndarray] = {}
        self._unsettled: dict[Hashable, str] = {}
        self.dates = DateReader(columns.date_order, columns.time_zone, look_ahead)
        if not inherited:
            self.dates.order = columns.date_order

    @property
    def are_timestamps(self) -> bool:
        return self._kind == "timestamp" or (self._kind == "number" and self._unit == "days")

    @property
    def are_times_of_day(self) -> bool:
        """Or durations, which look the same."""
        if self._format:
            return not re.search("%[djcx]", self._format)
        return self._kind in ("duration", "twelve hours")

    @property
    def are_numbers(self) -> bool:
        return self._kind == "number"

    def seconds(
        self,
        column: pd.Series,
        file: str,
        rows: np.ndarray,
        decimal: str | None,
        clocks: Iterable[tuple[Hashable, np.ndarray]] | None = None,
    ) -> np.ndarray:
        """The times, with NaN for an empty cell. Timestamps count from 1970 in UTC.

        ``decimal`` is the mark of the file's other numbers. It settles times such as 1,234.
        ``clocks`` are each recording's rows, whose order shows midnight and a repeated hour.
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
        if clocks is not None and (self.are_timestamps or self.are_times_of_day):
            seconds, shift = self._first_and_shift(plain, seconds, given)
            for key, own in clocks:
                if len(own := own[np.isfinite(seconds[own])]):
                    seconds[own] = self._unfold(key, seconds[own], shift[own], file, rows[own])
        if (bad := given & ~np.isfinite(seconds)).any():
            at = int(bad.argmax())
            value = quoted(str(column.iloc[at]))
            raise InputError(f"{file}, row {rows[at]}, {where}: {value} {self._fault()}")
        return seconds

    def _first_and_shift(
        self, column: pd.Series, seconds: np.ndarray, given: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """The first moment that each time may mean, and how much later its second is."""
        both = np.array([seconds, seconds])
        if (unclear := given & np.isnan(seconds)).any():
            for own, self.dates.in_summer in zip(both, (True, False), strict=True):
                own[unclear] = self._convert(column[unclear]).to_numpy(float, na_value=np.nan)
            self.dates.in_summer = "NaT"
        return both.min(axis=0), np.ptp(both, axis=0)

    def _unfold(
        self, key: Hashable, first: np.ndarray, shift: np.ndarray, file: str, rows: np.ndarray
    ) -> np.ndarray:
        """One recording's times, with what was added each time that the clock was set back."""
        before = self._latest.get(key, np.array([[np.nan] * 2, [0, 0]]))
        time, added = np.append(before[0], first), np.append(before[1], np.zeros(len(first)))
        if self.are_times_of_day:
            added[2:] = added[1] + DAY * days_passed(first, time[1])
        steps = np.diff(time, prepend=np.nan)
        for row in np.flatnonzero(shift):
            at, jump = row + 2, shift[row] - _LONGEST_JITTER
            if steps[at] < -_LONGEST_JITTER or (steps[at] == 0 and steps[at - 1] == shift[row]):
                added[at] = shift[row]
                self._unsettled.pop(key, None)
            elif steps[at] < jump:
                added[at] = added[at - 1]
            elif not steps[at] <= shift[row]:
                self._unsettled.setdefault(key, f"{file}, row {rows[row]}")
        self._latest[key] = np.array([time[-2:], added[-2:]])
        return (time + added)[2:]

    def refuse_unsettled(self) -> None:
        for where in self._unsettled.values():
            raise InputError(
                f"{where}: the readings begin in the hour that occurs twice when summer time "
                "ends, and do not show in which. Make --time-zone their offset, such as +01:00."
            )

    def _fault(self) -> str:
        if self._format:
            return f"does not fit --time-format {quoted(self._format)}."
        order = f" with --date-order {self.dates.order}" if self.dates.order else ""
        zone = ", or it occurs twice or never in --time-zone" if self.dates.zone else ""
        return (
            f"is not a time{order}{zone}. Times must all be numbers, or all be timestamps such as "
            "2024-03-31 10:00:00.02. Describe another form with --time-format."
        )

    def _kind_of(self, first: pd.Series) -> str:
        if first.dtype.kind in "mMf" or (
            self._inherited and self._format and self._formatted(first).isna().any()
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
        seconds = (numbers.where(numbers.abs() < 1e5) - _SPREADSHEET_1970) * DAY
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
            moments = moments.dt.tz_localize(
                zone, ambiguous=self.dates.in_summer, nonexistent="NaT"
            )
        return (moments - _EPOCH) / _SECOND


class DateReader:
    """Reads one column. ``order`` settles only what the column's first dates leave open."""

    def __init__(
        self,
        order: str | None = None,
        zone: str | None = None,
        look_ahead: Callable[[], Iterable[pd.Series]] = tuple,
    ) -> None:
        self.zone = zone
        self.order: str | None = None
        self.in_summer: bool | str = "NaT"  # for a time that occurs twice
        self._preferred, self._look_ahead = order, look_ahead

    def seconds(self, text: pd.Series) -> pd.Series:
        """Seconds since 1970 in UTC, with NaN for what is no timestamp."""
        codes, minutes = pd.factorize(text.str.replace(_SECONDS, r"\1", n=1, regex=True))
        seconds = text.str.replace(r"^.*?\d:\d\d:([0-5]\d(?:\.\d+)?).*$", r"\1", regex=True)
        self.order = self.order or self._choose_order(_numeric_dates(pd.Series(minutes)))
        starts = np.array([*map(self._minute, minutes), np.nan])
        return starts[codes] + pd.to_numeric(seconds, errors="coerce").fillna(0)

    def _choose_order(self, dates: list[str]) -> str | None:
        if not dates:
            return None
        if self._preferred in _fitting(DATE_ORDERS, dates):
            return self._preferred
        # Unless that is asked for, a year of two digits comes first only with dashes or nothing.
        year_last = all(re.search(r"[^\d-]", date) for date in dates)
        orders = _fitting(("dmy", "mdy") if year_last else DATE_ORDERS, dates)
        for column in self._look_ahead() if len(orders) > 1 else ():
            minutes = column.astype("string").str.replace(_SECONDS, r"\1", n=1, regex=True)
            later = _numeric_dates(minutes.drop_duplicates())
            orders, dates = _fitting(orders, later), list({*dates, *later})
            if len(orders) == 1:
                break
        for date in sorted(dates):
            if len({_iso_date(date, order) for order in orders}) > 1:
                choices = (f"--date-order {o} for {_iso_date(date, o)}" for o in orders)
                raise InputError(
                    f"the date {quoted(date)} can be read in several ways, and no other date "
                    f"settles it. Give {', or '.join(choices)}."
                )
        return orders[0] if len(orders) == 1 else None

    def _minute(self, text: str) -> float:
        clock = _CLOCK.search(text)
        day, rest = (text[: clock.start()], text[clock.start() :]) if clock else (text, "")
        if not re.search(r"\d", day):  # pandas would supply today's date
            return np.nan
        day = re.sub(_NUMERIC_DATE, lambda date: _iso_date(date[1], self.order or "dmy"), day)
        name = None
        if offset := _OFFSET.search(rest):  # then a name beside it says no more
            after = _ZONE_NAME.sub("", re.sub(r"[\[(].*[\])]", "", rest[offset.end() :]))
            rest = rest[: offset.start()] + offset[1] + after
        elif named := _ZONE_NAME.search(rest):
            name, rest = named[1], rest.replace(named[0], "")
        try:
            text = f"{day.rstrip('_-')}{'' if day.endswith('T') else ' '}{rest}"
            if self._preferred == "ymd":  # also beside a month's name, as in 24-Feb-05
                moment = pd.to_datetime(text, format="mixed", yearfirst=True)
            else:
                moment = pd.Timestamp(text)
        except (ValueError, OverflowError):
            return np.nan
        if moment is pd.NaT or moment.year < 1900:
            return np.nan
        if moment.tz is None:
            zone = _named_zone(name, moment.year, self.zone) if name else self.zone or "UTC"
            moment = moment.tz_localize(zone, ambiguous=self.in_summer, nonexistent="NaT")
        return np.nan if moment is pd.NaT else moment.timestamp()


def _numeric_dates(text: pd.Series) -> list[str]:
    return list(text.str.extract(_NUMERIC_DATE)[0].dropna().unique())


def _fitting(orders: Iterable[str], dates: list[str]) -> list[str]:
    """The orders that read the most dates. A date that fits none is reported with its row."""
    misfits = {order: sum(_iso_date(date, order) == "?" for date in dates) for order in orders}
    fewest = min(misfits.values())
    fitting = [order for order, count in misfits.items() if count == fewest]
    return fitting[:1] if dates and fewest == len(dates) else fitting


def _iso_date(date: str, order: str) -> str:
    """``date`` as year-month-day, or ``?``."""
    numbers = re.findall(r"\d\d" if date.isdecimal() else r"\d+", date)
    year = "%Y" if len(numbers[2]) == 4 else "%y"
    if order == "ymd" and year == "%Y":
        return "?"
    layout = " ".join({"d": "%d", "m": "%m", "y": year}[letter] for letter in order)
    moment = pd.to_datetime(" ".join(numbers), format=layout, errors="coerce")
    return "?" if moment is pd.NaT else str(moment.date())


def _named_zone(name: str, year: int, given: str | None) -> tzinfo:
    """The zone of a name such as Europe/Paris, or of an abbreviation such as CEST."""
    if "/" in name:
        try:
            return zoneinfo.ZoneInfo(name)
        except (KeyError, ValueError, OSError):
            raise InputError(f"{quoted(name)} is no time zone that this system knows.") from None
    offsets = _abbreviations(year).get(name, {})
    is_clear = len(set(offsets.values())) == 1
    if given in offsets:
        return timezone(offsets[given])
    if given and name not in ("UTC", "GMT"):
        # The database has no letters for many places: Riyadh's AST and Dhaka's BST are not in it.
        local = pd.Timestamp(year=year, month=1, day=15).tz_localize(given)
        if is_clear and "/" in given and local.tzname().isalpha():
            raise InputError(
                f"{quoted(name)} is not the time of --time-zone {given}. Leave that option out, or "
                "give it the offset that the letters mean, such as +10:00."
            )
        return local.tz
    if is_clear:
        return timezone(next(iter(offsets.values())))
    raise InputError(
        f"the time zone {quoted(name)} {'has several meanings' if offsets else 'is unknown'}. "
        "Name the place with --time-zone, such as America/Chicago."
    )


@cache
def _abbreviations(year: int) -> dict[str, dict[str, timedelta]]:
    """For each abbreviation in the system's database of zones, its offset in each of them."""
    found: dict[str, dict[str, timedelta]] = defaultdict(dict)
    for name in zoneinfo.available_timezones():
        for month in (1, 7):
            moment = datetime(year, month, 15, tzinfo=zoneinfo.ZoneInfo(name))
            found[str(moment.tzname())][name] = moment.utcoffset() or timedelta()
    return found
