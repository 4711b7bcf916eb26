"""Show how an input would be read, and suggest the options, from a bounded part of it.

It guesses what the files' names and each column hold, and then measures the clocks.
Only this command guesses: the others stop and ask.
"""

from __future__ import annotations

import math
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.data.cells import decimal_evidence, is_missing, listing, parse_number, quoted
from emfs_dask.data.options import ROLES
from emfs_dask.data.readers import ReadOptions, label_text
from emfs_dask.data.readers.columns import numeric_preamble, suspicion, words_of
from emfs_dask.data.readers.files import (
    FILE_COLUMN,
    InputFile,
    PathLike,
    choose_files,
    field_names,
    find_files,
    stem,
)
from emfs_dask.data.readers.formats import open_file
from emfs_dask.data.readers.opened import Request
from emfs_dask.data.windows import WindowSettings
from emfs_dask.data.windows.intervals import interval_columns, interval_files
from emfs_dask.data.windows.layouts import Layout, read_layout, sensor_of
from emfs_dask.data.windows.lazy import describe_rates
from emfs_dask.data.windows.recipe import Columns
from emfs_dask.data.windows.recordings import Clock, each_recording
from emfs_dask.data.windows.rows import FileGroup, with_true_times
from emfs_dask.data.windows.times import describe_span, unit_in
from emfs_dask.errors import InputError
from emfs_dask.model.dates import are_dates
from emfs_dask.model.windows.recording import FEWEST_SAMPLES, longest_step

MOST_FILES = 40
MOST_ROWS = 500_000
_USUAL_LENGTH = 2  # seconds
_GUESSED = ("label", "domain", "recording", "trial", "sensor", "categorical", "drop")


def inspect_input(path: PathLike, settings: WindowSettings, options: ReadOptions) -> dict[str, Any]:
    """JSON values: the ``kinds`` of file, any ``problems``, and the ``suggested`` options.

    Only the first `MOST_FILES` files are opened, and `MOST_ROWS` rows of each are read.
    """
    return _Survey(path, settings, options).result()


@dataclass
class _Kind:
    """Files with the same columns. ``what`` they hold is readings, rows, intervals or notes."""

    layouts: list[Layout]
    columns: list[Column] = field(default_factory=list)
    preamble: Preamble | None = None
    what: str = "readings"

    def titles(self, *roles: str) -> list[str]:
        return [column.title for column in self.columns if column.role in roles]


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
        self.as_readings = replace(
            options,
            **dict.fromkeys(("categorical", "weight", "groups", "task")),  # type: ignore[arg-type]
            label=options.first_label,
            keep=self.given.kept,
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
        specs = {role: options.specs(role) for role in ROLES}
        specs |= {role: getattr(options, role) for role in ("keep", "use", "categorical")}
        specs |= {"recording": given.recording, "trial": given.trial}
        specs |= {role: tuple(filter(None, [getattr(given, role)])) for role in ("time", "sensor")}
        for role, own in {"drop": options.drop, **specs}.items():
            titles = set(kind.layouts[0].find(*own))
            for column in (column for column in kind.columns if column.title in titles):
                column.role = role
        roles = interval_columns(kind.layouts[0].titles).keys()
        if {"start"} < roles - {"label"} or ("start" in roles and len(roles) == len(kind.columns)):
            kind.what = "intervals" if len(kind.columns) <= 8 else kind.what
        if kind.what == "readings" and not (given.time or self.settings.rate):
            for column in guess_time([c for c in kind.columns if c.role == "signal"]):
                column.role, column.reason = "time", "runs like a clock"

    def _guess(self, kind: _Kind, *, timed: bool, readings: bool) -> None:
        if kind.what == "intervals":
            roles = interval_columns(kind.layouts[0].titles, self.options.first_label)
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
            file: dict[str, Any] = {"name": layout.file.constants[FILE_COLUMN]}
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
        group = FileGroup([layout], options, columns)
        clocks: dict[Hashable, Clock] = defaultdict(Clock)
        n_rows, missing, span, whole = 0, 0, [math.inf, -math.inf], True
        max_gap = self.settings.max_gap
        max_gap = (self.settings.length or _USUAL_LENGTH) / 10 if max_gap is None else max_gap
        timing = self.settings.length or _USUAL_LENGTH, max_gap, self.settings.rate
        tally: Counter[str] = Counter()
        with closing(group.read()) as batches:
            for _, batch, readings, _ in with_true_times(batches, *timing, tally):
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
        rates = [clock.rate() for clock in running]
        return found | {
            **tally,
            "rate": max(rates),
            "rates": [min(rates), max(rates)],
            "span": describe_span(*span),
            "gaps": sum(c.gaps(longest_step(max_gap, c.rate())) for c in running),
            "time_reversals": sum(clock.reversals for clock in clocks.values()),
            "repeated_times": sum(clock.repeats for clock in clocks.values()),
        }


def _common_ending(names: list[str]) -> str:
    """A glob for these names: the name itself, or ``*`` and what they all end in."""
    ending = names[0]
    while not all(name.endswith(ending) for name in names):
        ending = ending[1:]
    return ending if len(set(names)) == 1 else f"*{ending}"


# Guessing what the files' names hold


_SENSOR = re.compile(
    r"(linear ?)?acc(el\w*)?|gyro?(scope)?|mag(n\w*)?|baro\w*|gravity|orientation|pressure|"
    r"hr|heart ?rate|eda|gsr|bvp|ppg|ecg|emg|temp(erature)?",
    re.IGNORECASE,
)


def are_sensors(names: Sequence[str]) -> bool:
    """Whether several of these names are those of common sensors."""
    return len({name.lower() for name in names if _SENSOR.fullmatch(name)}) > 1


def guess_pattern(files: Sequence[InputFile]) -> tuple[str | None, dict[str, list[str]]]:
    """A pattern for names of several parts that all have the same form, and its fields' values."""
    names = [file.path.rpartition("/")[2] for file in files]
    parts = [re.split(r"([-_ ])", stem(name)) for name in names]
    forms = {
        (tuple(own[1::2]), name[len(stem(name)) :]) for own, name in zip(parts, names, strict=True)
    }
    if len(forms) > 1 or len(parts[0]) == 1:
        return None, {}
    pattern, fields = "", dict[str, list[str]]()
    sensors: Sequence[str] = ()
    for place, values in enumerate(zip(*parts, strict=True)):
        distinct = list(dict.fromkeys(values))
        if len(distinct) == 1:
            pattern += distinct[0] if place % 2 else "*"
        elif "sensor" in fields and len({*zip(values, sensors, strict=True)}) == len(
            fields["sensor"]
        ):
            pattern += "*"  # it goes with the sensor, as its rate does
        else:
            name = f"part{place // 2 + 1}"
            if "sensor" not in fields and are_sensors(distinct):
                name, sensors = "sensor", values
            pattern, fields[name] = pattern + f"{{{name}}}", distinct
    return (pattern + forms.pop()[1], fields) if fields else (None, {})


# Guessing what each column holds


_SAMPLE_CELLS = 100_000
_SAMPLE_ROWS = 2000
_ROLE_NAMES = {
    "label": r"(.+ )?(label|activity|class|gt|target|gesture|exercise)( .+)?",
    "domain": r"(subject|user|person|participant|patient|domain)( (id|no|name))?",
    "trial": r"(trial|repetition|rep)( (id|no))?",
    "recording": r"(session|recording|take|device)( (id|no|name))?",
    "sensor": r"(sensor|channel|signal|variable|metric)( (id|name|type))?",
}
_TIME_NAME = re.compile(r"(.+ )?(time|timestamp|t|ts|epoch|seconds|elapsed|millis)( .+)?")


@dataclass
class Column:
    """A column's first ``cells``, and their ``numbers`` unless it holds text.

    ``role`` is the option that names it, without dashes, or "signal" if none does.
    """

    title: str
    cells: pd.Series
    numbers: np.ndarray | None
    unit: str | None = None
    role: str = "signal"
    reason: str | None = None


@dataclass(frozen=True)
class Preamble:
    """Numbers above the readings: the line below them, and the rate if they seem to give it."""

    first_row: int
    rate: float | None


def sample_columns(layout: Layout, options: ReadOptions) -> tuple[list[Column], Preamble | None]:
    """The file's columns, without any numeric preamble."""
    file, finder = layout.file, layout.finder
    with (
        open_file(file, Request(options, [file])) as table,
        closing(table.pieces([], [*finder.visible])) as pieces,
    ):
        piece = next((piece for piece in pieces if len(piece.rows)), None)
    if piece is None:
        return [], None
    n_rows = min(_SAMPLE_ROWS, max(20, _SAMPLE_CELLS // len(finder.visible)))
    columns = []
    for i in finder.visible:
        values = piece.side[i][:n_rows].to_pylist()
        cells = pd.Series(["" if value is None else str(value).strip() for value in values])
        mark = options.decimal or decimal_evidence(cells)[0] or "."
        numbers = [parse_number(cell, mark) for cell in cells]
        is_text = 2 * numbers.count(None) > sum(not is_missing(cell) for cell in cells)
        unit = next((row[i] for row in layout.table.units[::-1] if i < len(row)), None)
        parsed = None if is_text else np.array(numbers, dtype=float)
        columns.append(Column(finder.titles[i], cells, parsed, unit))
    numeric = [column.numbers for column in columns if column.numbers is not None]
    if not (numeric and (n_top := numeric_preamble(np.column_stack(numeric)))):
        return columns, None
    for column in columns:
        column.cells = column.cells[n_top:]
        column.numbers = None if column.numbers is None else column.numbers[n_top:]
    return columns, Preamble(int(piece.rows[n_top]), float(numeric[0][1]) if n_top > 1 else None)


def guess_time(columns: list[Column]) -> list[Column]:
    """The column of times, or those of dates and of times of day, or none."""
    for column in columns:
        if column.numbers is None and _mostly(column, r".*\d:\d\d"):
            dates = [c for c in columns if c.numbers is None and _mostly(c, r"(\d+[./-]){2}\d+$")]
            return [*dates[:1], column] if _mostly(column, r"\d+:\d\d") else [column]
        if column.numbers is not None and _is_clock(column, column is columns[0]):
            return [column]
    return []


def guess_time_unit(column: Column) -> str:
    """By its name, or else the unit that makes the times recent or the rate a usual one."""
    if column.numbers is None:
        return "s"
    if (named := unit_in(column.unit or column.title)) in ("s", "ms", "us", "ns"):
        return named
    steps = np.diff(column.numbers)
    start, step = np.nanmin(column.numbers), np.median(steps[steps > 0]) if (steps > 0).any() else 0
    if 2e4 < start < 8e4 and step < 1e-4:
        return "days"
    for unit, each_second in {"s": 1, "ms": 1e3, "us": 1e6, "ns": 1e9}.items():
        if 1e9 < start / each_second < 2.2e9 and step / each_second > 1e-5:
            return unit
    return "s" if step <= 1 else "ms" if step < 1e3 else "us" if step < 1e6 else "ns"


def guess_roles(columns: list[Column], taken: set[str], *, readings: bool) -> None:
    """Give a role to each column that is no measurement. The roles ``taken`` are filled."""
    roles = _ROLE_NAMES if readings else {role: _ROLE_NAMES[role] for role in ("label", "domain")}
    free = [column for column in columns if column.role == "signal"]
    for role, names in roles.items():
        fitting = (c for c in free if c.role == "signal" and re.fullmatch(names, words_of(c.title)))
        if role not in taken and (column := next(fitting, None)):
            column.role, column.reason = role, "by its name"
            taken.add(role)
    if not readings and "label" not in taken and free and free[-1].title.lower() == "y":
        free[-1].role, free[-1].reason = "label", "by its name"
        taken.add("label")
    for column in (column for column in free[::-1] if column.role == "signal"):  # labels come last
        if column.numbers is not None:
            is_first = column is columns[0]
            if reason := suspicion(column.title, column.numbers, is_first, readings=readings):
                column.role, column.reason = "drop", reason
            elif readings and is_first and "domain" not in taken and _is_code(column):
                column.role, column.reason = "domain", "seldom changes"
        elif not readings and are_dates(column.cells.unique().tolist()):
            continue  # a table's dates are features
        elif 2 * column.cells.nunique() > len(column.cells):
            column.role, column.reason = "drop", "holds text that seldom recurs"
        else:
            role = "drop" if readings else "categorical"
            alternates = (column.cells != column.cells.shift()).mean() > 0.9
            wanted = "sensor" if readings and alternates else "label"
            column.role, column.reason = role if wanted in taken else wanted, "holds text"
            taken.add(wanted)


def _is_code(column: Column) -> bool:
    """Whether the column holds whole numbers that stay for fifty rows or more, as ids do."""
    n_runs = (column.cells != column.cells.shift()).sum()
    return _mostly(column, r"\d+$") and 50 * n_runs <= len(column.cells)


def _mostly(column: Column, pattern: str) -> bool:
    return bool(column.cells.str.match(pattern).mean() > 0.5)


def _is_clock(column: Column, is_first: bool) -> bool:
    assert column.numbers is not None
    steps = np.diff(column.numbers)
    if not (steps > 0).any() or np.mean(steps < 0) > 0.1:
        return False
    reason = suspicion(column.title, column.numbers, is_first, readings=True)
    named = _TIME_NAME.fullmatch(words_of(column.title))
    return bool(named) or reason in ("runs like a clock", "rises in even steps")


# In words


_MOST_LISTED_FILES = 8
_MOST_LISTED_SIGNALS = 12
_HOLDS = {
    "readings": "Readings",
    "rows": "A table",
    "intervals": "Labels as intervals",
    "notes": "No readings",
}
_COUNTS = {
    "gaps": "gaps",
    "time_reversals": "steps back in time",
    "repeated_times": "repeated times",
    "retimed_rows": "rows timed by their count",
    "late_rows": "rows out of order",
    "missing_readings": "missing readings",
}


def describe_inspection(found: Mapping[str, Any]) -> str:
    lines = []
    if found["n_files"] > MOST_FILES:
        lines += [f"{found['n_files']:,} files, of which the first {MOST_FILES} were opened.", ""]
    for kind in found["kinds"]:
        files = kind["files"]
        lines.append(f"{_HOLDS[kind['holds']]}:")
        lines += [f"  {_describe_file(file)}" for file in files[:_MOST_LISTED_FILES]]
        if len(files) > _MOST_LISTED_FILES:
            lines.append(f"  and {len(files) - _MOST_LISTED_FILES} more, which --json lists")
        lines += [*(_describe_columns(kind) if kind["holds"] != "notes" else ()), ""]
    if parts := found["name_parts"]:
        lines.append("The names hold:")
        lines += [f"  {{{name}}}: {listing(values)}" for name, values in parts.items()]
        if any(name.startswith("part") for name in parts):
            lines.append("In --pattern, write {label} for a class, and {domain} for a person.")
        lines.append("")
    lines += [f"Problem: {problem}" for problem in found["problems"]]
    lines.append(f"Suggested for `emfs {found['command']}`, beside any options that you gave:")
    lines.append(f"  {shlex.join(as_arguments(found['suggested'])) or '(nothing more)'}")
    if found["command"] == "ingest":
        lines.append("There is no time column. If the rows are readings, give --rate HZ.")
    return "\n".join(lines)


def as_arguments(options: Mapping[str, Any]) -> list[str]:
    """Options such as ``{"drop": ["a", "b"], "join": True}`` as the words of a command."""
    words = []
    for name, given in options.items():
        for value in given if isinstance(given, list) else [given]:
            words += [f"--{name}"] if value is True else [f"--{name}", label_text(value)]
    return words


def _describe_file(file: Mapping[str, Any]) -> str:
    facts = []
    if "rows" in file:
        facts.append(f"{'' if file['read_whole'] else 'in the first '}{file['rows']:,} rows")
    if "rate" in file:
        facts.append(describe_rates(file.get("rates", [file["rate"]])))
    facts += [file["span"]] if "span" in file else []
    facts += [f"{title}: {file[name]:,}" for name, title in _COUNTS.items() if file.get(name)]
    return f"{file['name']!r}  {', '.join(facts)}".rstrip()


def _describe_columns(kind: Mapping[str, Any]) -> list[str]:
    signals = [column for column in kind["columns"] if column["role"] == "signal"]
    hidden = {column["name"] for column in signals[_MOST_LISTED_SIGNALS:]}
    signal = "channel" if kind["holds"] == "readings" else "feature"
    rows = [("Column", "Role", "First values")]
    for column in (column for column in kind["columns"] if column["name"] not in hidden):
        name = quoted(column["name"]) + (f" in {quoted(column['unit'])}" if column["unit"] else "")
        role = signal if column["role"] == "signal" else column["role"]
        role += f"? ({column['guessed']})" if column["guessed"] else ""
        cells = (re.sub(r"^(-?\d+\.\d{7})\d{6,}$", r"\1", cell) for cell in column["examples"])
        rows.append((name, role, ", ".join(quoted(cell)[1:-1] for cell in cells)))
    first, second = (max(len(row[i]) for row in rows) for i in (0, 1))
    lines = [f"    {name:{first}}  {role:{second}}  {values}" for name, role, values in rows]
    return lines + [f"    and {len(hidden):,} more {signal}s"] * bool(hidden)
