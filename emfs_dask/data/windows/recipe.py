"""Everything that decides a window's features, so that a model can cut new recordings alike."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import pandas as pd

from emfs_dask.data.cells import quoted
from emfs_dask.data.options import as_mapping, check_choice
from emfs_dask.errors import InputError, StoreError
from emfs_dask.model.windows.recording import FEWEST_SAMPLES, SECONDS_IN, WindowShape

MOST_SAMPLES = 2**17
DATE_ORDERS = ("dmy", "mdy", "ymd")
INTERVAL_UNITS = {**SECONDS_IN, "min": 60.0, "h": 3600.0}


@dataclass(frozen=True)
class Columns:
    """How a raw table says when a row was recorded, in which recording, and doing what.

    Attributes
    ----------
    time : the time column, or None if the rows are evenly spaced
    time_unit : the unit of a numeric time
    recording : the columns that tell recordings apart
    unlabelled : the labels that mean "no label"
    reader : the reader's own recipe, which finds the same columns in another file
    multiply : factors for channels. In a recipe, they go by the names that the files have.
    dialect : what the user said about the text, such as its decimal mark
    interval_roles : for intervals with no header, the roles of the columns with these numbers

    `cut_windows` describes the other fields.
    """

    time: str | None = None
    time_unit: str = "s"
    recording: tuple[str, ...] = ()
    unlabelled: tuple[str, ...] = ()
    reader: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    time_format: str | None = None
    date_order: str | None = None
    time_zone: str | None = None
    join: bool = False
    sensor: str | None = None
    sensor_rate: Mapping[str, float] = field(default_factory=dict, hash=False)
    trial: tuple[str, ...] = ()
    intervals: str | None = None
    intervals_from_start: bool = False
    multiply: Mapping[str, float] = field(default_factory=dict, hash=False)
    dialect: Mapping[str, Any] = field(default_factory=dict, repr=False, hash=False)
    intervals_unit: str | None = None
    interval_roles: Mapping[str, str] = field(default_factory=dict, hash=False)
    markers: bool = False

    def __post_init__(self) -> None:
        for name in ("recording", "unlabelled", "trial"):
            given = getattr(self, name)
            several = isinstance(given, list | tuple)
            object.__setattr__(self, name, tuple(map(str, given if several else [given])))
        check_choice("time_unit", self.time_unit, [*SECONDS_IN])
        check_choice("date_order", self.date_order, DATE_ORDERS)
        if self.intervals_unit is not None:
            seconds_in(self.intervals_unit)
        if self.time_zone:
            _check_zone(self.time_zone)
        object.__setattr__(self, "multiply", _numbers(self.multiply, "--multiply"))
        object.__setattr__(self, "sensor_rate", _numbers(self.sensor_rate, "--sensor-rate"))
        if min(self.sensor_rate.values(), default=1) < 0:
            raise InputError("--sensor-rate takes positive numbers.")

    @property
    def kept(self) -> tuple[str, ...]:
        """The columns that the reader hands on as typed."""
        return tuple(filter(None, [self.time, self.sensor, *self.recording, *self.trial]))


def _fraction(value: Any) -> float:
    above, _, below = str(value).partition("/")
    try:
        return float(above) / float(below or 1)
    except (ValueError, ZeroDivisionError):
        return math.nan


def seconds_in(unit: str) -> float:
    """A unit of intervals, which is a name, or a frame's or a sample's seconds."""
    if not 0 < (seconds := INTERVAL_UNITS.get(unit) or _fraction(unit)) < math.inf:
        raise InputError(
            f"--intervals-unit is {quoted(str(unit))}, but must be one of "
            f"{', '.join(INTERVAL_UNITS)}, or a number of seconds such as 1/30."
        )
    return seconds


def _numbers(given: Any, flag: str) -> dict[str, float]:
    """Names with numbers, which may be written as fractions such as ``1/64``."""
    numbers = {}
    for name, value in as_mapping(given, flag).items():
        numbers[name] = _fraction(value)
        if not (numbers[name] and math.isfinite(numbers[name])):
            raise InputError(
                f"{flag} has {quoted(str(value))} for {quoted(name)}, but needs a number other "
                "than 0, such as 9.81 or 1/64."
            )
    return numbers


@dataclass(frozen=True)
class WindowRecipe(WindowShape):
    """How recordings become windows: their shape, and the ``columns`` of the raw files."""

    columns: Columns = field(default_factory=Columns)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_settings(self.length, self.step, self.rate, self.max_gap)

    def to_json(self) -> dict[str, Any]:
        return dict(json.loads(json.dumps(asdict(self), default=float)))

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> WindowRecipe:
        try:
            # The shape comes first, since a newer feature set may bring newer settings.
            shape = {**fields, "channels": tuple(fields["channels"]), "columns": Columns()}
            return replace(cls(**shape), columns=Columns(**fields["columns"]))
        except (KeyError, TypeError) as error:
            raise StoreError(f"The stored window recipe is damaged: {error!r}.") from None


def check_settings(
    length: float | None, step: float | None, rate: float | None, max_gap: float
) -> None:
    """Refuse impossible settings. The rate may still be unknown."""
    for flag, value in {"--length": length, "--step": step, "--rate": rate}.items():
        if value is not None and not (math.isfinite(value) and value > 0):
            raise InputError(f"{flag} is {value}, but must be a positive number.")
    if length is None or step is None:
        if not 0 <= max_gap < math.inf:
            raise InputError(f"--max-gap is {max_gap}, but must be 0 or more.")
        return
    if not 0 <= max_gap <= length / 2:
        raise InputError(
            f"--max-gap is {max_gap}, but must be between 0 and half of --length, {length / 2:g}."
        )
    if rate is None:
        return
    if not FEWEST_SAMPLES - 0.5 <= length * rate <= MOST_SAMPLES:
        raise InputError(
            f"A window of {length:g} s at {rate:g} Hz has {length * rate:,.6g} samples, but must "
            f"have {FEWEST_SAMPLES} to {MOST_SAMPLES:,}. Change --length, which is in seconds, "
            "or --rate, or check --time-unit."
        )
    if step * rate > 2**40:
        raise InputError(f"--step is {step:g} s, which is longer than any recording.")


def _check_zone(zone: str) -> None:
    try:
        pd.Timestamp(0, tz=zone)
    except (KeyError, ValueError, OSError):
        raise InputError(
            f"--time-zone is {quoted(zone)}, but must be a name such as Europe/Paris, or an offset "
            "such as +02:00."
        ) from None


def needing_only(stored: Mapping[str, Any], features: Sequence[str] | None) -> dict[str, Any]:
    """The stored recipe, with just the channels that these features need.

    Columns without names are told apart by their places, so all of those stay.
    """
    recipe, wanted = WindowRecipe.from_json(stored), set(features or ())
    channels = list(recipe.channels)
    if not wanted or all(map(str.isdecimal, channels)):
        return dict(stored)
    for channel in recipe.channels:
        if f"{channel}_mean" not in wanted:  # or else it is needed, and no names must be listed
            rest = [other for other in channels if other != channel]
            if wanted.issubset(replace(recipe, channels=tuple(rest)).names):
                channels = rest
    return {**stored, "channels": channels}
