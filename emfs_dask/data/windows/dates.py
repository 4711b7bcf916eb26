"""Timestamps in any form that pandas understands, with their order of day and month, and zone.

pandas' flexible parser takes one text at a time, which is too slow for every reading. So the
seconds are set aside, and it parses each distinct minute once.
"""

from __future__ import annotations

import re
import zoneinfo
from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import datetime, timedelta, timezone, tzinfo
from functools import cache

import numpy as np
import pandas as pd

from emfs_dask.data.readers.names import quoted
from emfs_dask.errors import InputError

DATE_ORDERS = ("dmy", "mdy", "ymd")

_SECONDS = r"(\d:\d\d):[0-5]\d(?:\.\d+)?"
_NUMERIC_DATE = r"(?<![\d:./-])(\d\d?[./-]\d\d?[./-](?:\d{4}|\d\d))(?![\d:])"
_CLOCK = re.compile(r"\d\d?:\d\d")
_OFFSET = re.compile(r"(?:GMT|UTC)?([+-]\d\d?(?::?\d\d)?|(?<![A-Za-z])Z\b)")
_ZONE_NAME = re.compile(r"[\[(]?\b([A-Za-z]+(?:/[\w+-]+)+|[A-Z]{3,5})\b[\])]?")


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
        orders = _fitting(DATE_ORDERS, dates)
        if self._preferred in orders:
            return self._preferred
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
        day = re.sub(_NUMERIC_DATE, lambda date: _iso_date(date[0], self.order or "dmy"), day)
        name = None
        if offset := _OFFSET.search(rest):  # then a name beside it says no more
            after = _ZONE_NAME.sub("", re.sub(r"[\[(].*[\])]", "", rest[offset.end() :]))
            rest = rest[: offset.start()] + offset[1] + after
        elif named := _ZONE_NAME.search(rest):
            name, rest = named[1], rest.replace(named[0], "")
        try:
            moment = pd.Timestamp(f"{day.rstrip('_-')}{'' if day.endswith('T') else ' '}{rest}")
        except (ValueError, OverflowError):
            return np.nan
        if moment is pd.NaT or moment.year < 1900:
            return np.nan
        if moment.tz is None:
            zone = _named_zone(name, moment.year, self.zone) if name else self.zone or "UTC"
            moment = moment.tz_localize(zone, ambiguous="NaT", nonexistent="NaT")
        return np.nan if moment is pd.NaT else moment.timestamp()


def check_zone(zone: str) -> None:
    try:
        pd.Timestamp(0, tz=zone)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"--time-zone is {quoted(zone)}, but must be a name such as Europe/Paris, or an offset "
            "such as +02:00."
        ) from None


def _numeric_dates(text: pd.Series) -> list[str]:
    return list(text.str.extract(_NUMERIC_DATE)[0].dropna().unique())


def _fitting(orders: Iterable[str], dates: list[str]) -> list[str]:
    """The orders that read the most dates. A date that fits none is reported with its row."""
    misfits = {order: sum(_iso_date(date, order) == "?" for date in dates) for order in orders}
    fewest = min(misfits.values())
    fitting = [order for order, count in misfits.items() if count == fewest]
    return fitting[:1] if dates and fewest == len(dates) else fitting


def _iso_date(date: str, order: str) -> str:
    """``date`` as year-month-day, or ``?``. Only dashes follow a year of two digits."""
    numbers = re.split("[./-]", date)
    year = "%Y" if len(numbers[2]) == 4 else "%y"
    if order == "ymd" and (year == "%Y" or "-" not in date):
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
    if len(set(offsets.values())) == 1:
        return timezone(next(iter(offsets.values())))
    if given:
        return timezone(offsets[given]) if given in offsets else pd.Timestamp(0, tz=given).tz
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
