"""Look at an input's files, and find the options that would read it."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from emfs_dask.data.inspection.names import are_sensors, guess_pattern
from emfs_dask.data.inspection.roles import (
    Column,
    Preamble,
    guess_roles,
    guess_time,
    guess_time_unit,
    sample_columns,
)
from emfs_dask.data.readers import ReadOptions
from emfs_dask.data.readers.files import FILE_COLUMN, InputFile, PathLike, find_files
from emfs_dask.data.readers.patterns import choose_files, field_names
from emfs_dask.data.windows import WindowSettings
from emfs_dask.data.windows.channels import sensor_of, stem
from emfs_dask.data.windows.converting import FileGroup
from emfs_dask.data.windows.filling import each_recording
from emfs_dask.data.windows.intervals import interval_columns, interval_files
from emfs_dask.data.windows.layouts import Layout, read_layout
from emfs_dask.data.windows.rates import Clock
from emfs_dask.data.windows.recipe import FEWEST_SAMPLES, Columns
from emfs_dask.data.windows.times import describe_span
from emfs_dask.errors import InputError

MOST_FILES = 40
MOST_ROWS = 500_000
_USUAL_LENGTH = 2  # seconds
_GUESSED = ("label", "domain", "recording", "trial", "sensor", "categorical", "drop")


@dataclass
class _Kind:
    """Files with the same columns. ``what`` they hold is readings, rows, intervals or notes."""

    layouts: list[Layout]
    columns: list[Column] = field(default_factory=list)
    preamble: Preamble | None = None
    what: str = "readings"

    def titles(self, *roles: str) -> list[str]:
        return [column.title for column in self.columns if column.role in roles]


def inspect_input(path: PathLike, settings: WindowSettings, options: ReadOptions) -> dict[str, Any]:
    """JSON values: the ``kinds`` of file, any ``problems``, and the ``suggested`` options.

    Only the first `MOST_FILES` files are opened, and `MOST_ROWS` rows of each are read.
    """
    return _Survey(path, settings, options).result()


class _Survey:
    def __init__(self, path: PathLike, settings: WindowSettings, options: ReadOptions) -> None:
        self.settings, self.options, self.given = settings, options, settings.columns(Columns())
        self.suggested: dict[str, Any] = {}
        self.problems: list[str] = []
        self.unreadable: list[InputFile] = []
        found = find_files(path, options.storage_options)
        self.intervals = interval_files(self.given.intervals, found, options, required=True)
        apart = {file.path for file in self.intervals}
        self.files = choose_files([f for f in found if f.path not in apart] or found, options)
        named = (self.given.time, self.given.sensor, *self.given.recording, *self.given.trial)
        self.as_readings = replace(
            options,
            **dict.fromkeys(("categorical", "weight", "task")),  # type: ignore[arg-type]
            keep=tuple(filter(None, named)),
            missing="pass",
            for_windows=True,
        )

    def result(self) -> dict[str, Any]:
        kinds = self._kinds()
        for kind in kinds:
            self._apply_options(kind)
        timed = any(kind.titles("time") for kind in kinds)
        readings = timed or self.settings != WindowSettings() or any(k.preamble for k in kinds)
        for kind in kinds:
            self._guess(kind, timed=timed, readings=readings)
        data = [kind for kind in kinds if kind.what in ("readings", "rows")]
        fields = self._suggest_pattern(data)
        described = [self._describe(kind) for kind in kinds]
        if readings and data:
            self._suggest_cutting(kinds, [f for kind in described for f in kind["files"]])
        return {
            "n_files": len(self.files),
            "kinds": described,
            "name_parts": fields,
            "problems": list(dict.fromkeys(self.problems)),
            "command": "windows" if readings else "ingest",
            "suggested": self.suggested,
        }

    def _kinds(self) -> list[_Kind]:
        kinds: dict[Hashable, _Kind] = {}
        for file in self.files[:MOST_FILES]:
            try:
                layout = read_layout(file, self.as_readings)
                if (key := (layout.table.is_empty, *layout.titles)) not in kinds:
                    kinds[key] = _Kind([], *sample_columns(layout, self.as_readings))
                kinds[key].layouts.append(layout)
            except InputError as error:
                self.unreadable.append(file)
                self.problems.append(str(error))
        return list(kinds.values())

    def _apply_options(self, kind: _Kind) -> None:
        """The roles that the user gave, and the time."""
        given, options = self.given, self.options
        specs = {role: options.specs(role) for role in ("label", "domain", "weight")}
        specs |= {role: getattr(options, role) for role in ("keep", "use", "categorical")}
        specs |= {"recording": given.recording, "trial": given.trial}
        specs |= {role: tuple(filter(None, [getattr(given, role)])) for role in ("time", "sensor")}
        for role, own in {"drop": options.drop, **specs}.items():
            titles = set(kind.layouts[0].find(*own))
            for column in (column for column in kind.columns if column.title in titles):
                column.role = role
        if {"start"} < interval_columns(kind.layouts[0].titles).keys() - {"label"}:
            kind.what = "intervals" if len(kind.columns) <= 8 else kind.what
        if kind.what == "readings" and not (given.time or self.settings.rate):
            for column in guess_time([c for c in kind.columns if c.role == "signal"]):
                column.role, column.reason = "time", "runs like a clock"

    def _guess(self, kind: _Kind, *, timed: bool, readings: bool) -> None:
        if kind.what == "intervals":
            roles = interval_columns(kind.layouts[0].titles, self.options.label)
            for column in kind.columns:
                column.role = next((r for r in roles if roles[r] == column.title), "recording")
            return
        if not kind.columns or (timed and not kind.titles("time")):
            kind.what = "notes"
            return
        kind.what = "readings" if readings else "rows"
        taken = {column.role for column in kind.columns} | set(field_names(self.options.pattern))
        taken |= {"label"} if self.options.label or self.intervals else set()
        taken |= {"trial"} if self.settings.length else set()
        guess_roles(kind.columns, taken | set(kind.layouts[0].table.implied), readings=readings)
        for column in kind.columns:
            if column.reason and column.role in _GUESSED:
                own = self.suggested.setdefault(column.role, [])
                own += [column.title] * (column.title not in own)
        if (times := [c for c in kind.columns if c.role == "time"]) and not self.given.time:
            name = ",".join(c.title for c in sorted(times, key=lambda c: ":" in c.cells.iloc[0]))
            if self.suggested.setdefault("time", name) != name:
                self.suggested.setdefault("rename", []).append(f"{name}={self.suggested['time']}")
        if times and not self.settings.time_unit and guess_time_unit(times[0]) != "s":
            self.suggested.setdefault("time-unit", guess_time_unit(times[0]))
        if kind.preamble:
            self.suggested["first-row"] = kind.preamble.first_row
        elif not readings and (units := kind.layouts[0].table.units):
            self.problems.append(f"Give --first-row, to skip the units {', '.join(units[0])}.")

    def _suggest_pattern(self, kinds: list[_Kind]) -> dict[str, list[str]]:
        files = [layout.file for kind in kinds for layout in kind.layouts]
        if self.options.pattern:
            names = field_names(self.options.pattern)
            return {name: list(dict.fromkeys(f.fields[name] for f in files)) for name in names}
        pattern, fields = guess_pattern(files) if len(files) > 1 else (None, {})
        if pattern and len(files) == len(self.files):
            self.suggested["pattern"] = pattern
            return fields
        return {}

    def _suggest_cutting(self, kinds: list[_Kind], files: list[dict[str, Any]]) -> None:
        settings, suggested = self.settings, self.suggested
        data = [kind for kind in kinds if kind.what == "readings"]
        names = {stem(layout.file.path) for kind in data for layout in kind.layouts}
        pattern = field_names(suggested.get("pattern", self.options.pattern))
        several = len(data) > 1 or are_sensors([*names])
        if several and not (settings.join or "sensor" in pattern):
            suggested["join"] = True
            suggested.pop("pattern", None)
        lists = [layout.file for k in kinds if k.what == "intervals" for layout in k.layouts]
        if lists and not settings.intervals:
            suggested["intervals"] = _common_ending([f.path.rpartition("/")[2] for f in lists])
        # Files without readings are skipped unasked only if their header lacks the time column.
        notes = [layout for kind in kinds if kind.what == "notes" for layout in kind.layouts]
        is_timed = settings.time or "time" in suggested
        unwanted = [one.file for one in notes if not (is_timed and one.table.names)]
        if unwanted := [*unwanted, *self.unreadable]:
            suggested["exclude"] = list(dict.fromkeys(f.path.rpartition("/")[2] for f in unwanted))
        stated = {name: file["rate"] for file in files if (name := file.get("sensor"))}
        if stated and not (settings.rate or settings.sensor_rate):
            if several:
                suggested["sensor-rate"] = [f"{name}={rate:g}" for name, rate in stated.items()]
            else:
                suggested["rate"] = max(stated.values())
        if not (settings.length or settings.trial or "trial" in suggested):
            rate = max((file.get("rate") or 0 for file in files), default=0) or settings.rate
            suggested["length"] = max(_USUAL_LENGTH, math.ceil(FEWEST_SAMPLES / (rate or math.inf)))
        labelled = self.options.label or settings.intervals or "label" in pattern
        if not (
            labelled or data[0].layouts[0].table.implied or {"label", "intervals"} & {*suggested}
        ):
            suggested["target"] = True

    def _describe(self, kind: _Kind) -> dict[str, Any]:
        files = []
        for layout in kind.layouts:
            file: dict[str, Any] = {"name": _name(layout.file)}
            try:
                file |= self._measure(kind, layout) if kind.what == "readings" else {}
            except InputError as error:
                self.problems.append(str(error))
            files.append(file)
        columns = [
            {"name": c.title, "role": c.role, "guessed": c.reason, "unit": c.unit}
            | {"examples": c.cells.drop_duplicates().head(3).tolist()}
            for c in kind.columns
        ]
        return {"holds": kind.what, "files": files, "columns": columns}

    def _measure(self, kind: _Kind, layout: Layout) -> dict[str, Any]:
        """A file's rows, rate, span and gaps, as the guessed options would read it."""
        if not (times := kind.titles("time")):
            top = sample_columns(layout, self.as_readings)[1] if kind.preamble else None
            return {"sensor": sensor_of(layout.file), "rate": top.rate} if top and top.rate else {}
        signals, aside = kind.titles("signal", "use"), kind.titles("drop", "label", "categorical")
        options = replace(
            self.as_readings, label=None, domain=None, drop=tuple(aside), use=tuple(signals)
        )
        columns = replace(
            self.given,
            time=self.given.time or (self.suggested["time"] if len(times) > 1 else times[0]),
            time_unit=self.suggested.get("time-unit", self.given.time_unit),
            recording=tuple(kind.titles("domain", "recording", "trial", "sensor")),
            trial=(),
            sensor=None,
        )
        group = FileGroup(
            [layout], options, columns, rate=None, by_file=False, inherited_format=False
        )
        clocks: dict[Hashable, Clock] = defaultdict(Clock)
        n_rows, missing, span, whole = 0, 0, [math.inf, -math.inf], True
        with closing(group.read()) as batches:
            for _, batch, readings, _ in batches:
                n_rows, missing = n_rows + len(readings), missing + int(np.isnan(readings.x).sum())
                readings = readings[np.isfinite(readings.time)]
                for key, rows in each_recording(readings.domain, readings.recording):
                    time = readings.time[rows]
                    clocks[key].add(time)
                    span = [min(span[0], time.min()), max(span[1], time.max())]
                if n_rows >= MOST_ROWS and batch.done < 1:
                    whole = False
                    break
        found: dict[str, Any] = {"rows": n_rows, "read_whole": whole, "missing_readings": missing}
        if not (running := [clock for clock in clocks.values() if clock.bins]):
            return found
        max_gap = self.settings.max_gap
        max_gap = (self.settings.length or _USUAL_LENGTH) / 10 if max_gap is None else max_gap
        rates = [clock.rate() for clock in running]
        return found | {
            "rate": max(rates),
            "rates": [min(rates), max(rates)],
            "span": describe_span(*span),
            "gaps": sum(c.gaps(max(max_gap + 1e-6, 1.5 / c.rate())) for c in running),
            "time_reversals": sum(clock.reversals for clock in clocks.values()),
            "repeated_times": sum(clock.repeats for clock in clocks.values()),
        }


def _name(file: InputFile) -> str:
    return file.constants[FILE_COLUMN]


def _common_ending(names: list[str]) -> str:
    """A glob for these names: the name itself, or ``*`` and what they all end in."""
    ending = names[0]
    while not all(name.endswith(ending) for name in names):
        ending = ending[1:]
    return ending if len(set(names)) == 1 else f"*{ending}"
