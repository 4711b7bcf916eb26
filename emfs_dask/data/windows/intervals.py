"""Labels from a list of intervals: a start, a label, and an end or a duration or neither."""

from __future__ import annotations

import re
import shlex
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from emfs_dask.data.cells import ambiguous_number, decimal_evidence, fold, listing, quoted
from emfs_dask.data.options import without_advice_for_data
from emfs_dask.data.readers import ReadOptions
from emfs_dask.data.readers.columns import Finder, words_of
from emfs_dask.data.readers.files import (
    DATA_NAME,
    FILE_COLUMN,
    InputFile,
    field_names,
    find_files,
    path_matches,
    stem,
)
from emfs_dask.data.readers.formats import open_file
from emfs_dask.data.readers.labels import Classes, id_text
from emfs_dask.data.readers.opened import Request
from emfs_dask.data.readers.stream import as_frame
from emfs_dask.data.windows.layouts import read_layout
from emfs_dask.data.windows.recipe import Columns, seconds_in
from emfs_dask.data.windows.recordings import Readings, each_recording
from emfs_dask.data.windows.rows import Origin
from emfs_dask.data.windows.sources import Source
from emfs_dask.data.windows.times import DAY, TimeParser, days_passed, describe_span, unit_in
from emfs_dask.errors import InputError
from emfs_dask.model.windows.recording import ROUNDING

_WORDS = {
    "start": {"start", "starts", "started", "starttime", "begin", "beginning", "onset", "from"},
    "end": {"end", "ends", "ended", "endtime", "stop", "finish", "offset", "to", "until"},
    "duration": {"duration", "length"},
    "label": {"label", "activity", "class", "annotation", "event", "behavior", "behaviour"},
}
_PATH_COLUMNS = ("file", "filename", "file name", "path", "folder", "session", "recording")
_BOUTS = {"start", "end", "class", "confidence"}
_TIME = re.compile(r"(time|timestamp|t)\b")
Words = tuple[str, ...]


def interval_files(
    spec: str | None, found: Sequence[InputFile], options: ReadOptions, *, required: bool
) -> list[InputFile]:
    """The files among the input whose paths end in ``spec``, or else those at that path."""
    among = [file for file in found if spec and path_matches(file, spec)]
    if among or not (spec and required):
        return among
    return find_files(spec, options.storage_options)


def interval_columns(titles: Sequence[str], label: str | None = None) -> dict[str, str]:
    """The titles of those columns that are named like a start, an end, a duration and a label."""
    named = [title for title in titles if label and fold(title) == fold(label)]
    found = {"label": named[0]} if named else {}
    for role, words in _WORDS.items():
        free = [title for title in titles if title not in found.values()]
        fitting = [title for title in free if fold(title) == role]
        fitting = fitting or [title for title in free if fold(title) in words]
        fitting = fitting or [t for t in free if not words.isdisjoint(words_of(t).split())]
        if len(fitting) == 1:
            found.setdefault(role, fitting[0])
    return found


def numbered_roles(renames: Mapping[str, str], label: str | None) -> dict[str, str]:
    """Those renames that are meant for intervals with no header, and not for the readings."""
    roles = {**{role: role for role in (*_WORDS, "note")}, fold(label or "label"): "label"}
    numbered = {old: fold(new) for old, new in renames.items() if old.isdecimal()}
    return {old: roles[new] for old, new in numbered.items() if new in roles}


class _IntervalFile:
    """One file's intervals, whole. ``others`` are its further columns, as text.

    ``end`` is None if there are starts alone.
    """

    def __init__(
        self,
        file: InputFile,
        options: ReadOptions,
        columns: Columns,
        classes: Classes,
        may_be_bouts: bool,
    ) -> None:
        self.file = file
        with without_advice_for_data("the intervals"):
            cells, self.rows, named = _read_cells(file, options, columns.interval_roles)
        self.titles, frame = cells.column_names, as_frame(cells)
        roles = self._roles(frame, options, columns, named)
        if may_be_bouts and _BOUTS.issubset(self.titles):  # the recipe describes other files
            columns = replace(columns, intervals_unit=None, intervals_from_start=False)
        seconds = {}
        for role in (role for role in ("duration", "end", "start") if role in roles):
            clock = replace(columns, time_unit="s") if columns.intervals_from_start else columns
            unit = unit_in(roles[role]) or columns.intervals_unit or clock.time_unit
            if role == "duration":
                clock, unit = Columns(), "s" if unit == "days" else unit
            is_date = unit == "days" and not columns.intervals_from_start
            both = [frame[title] for role, title in roles.items() if role in ("start", "end")]
            clock = replace(clock, time_unit="days" if is_date else "s")
            may_have_thousands = seconds_in(unit) < 0.01 and not options.decimal
            if may_have_thousands and (
                cell := decimal_evidence(map(str, frame[roles[role]]), ";")[1]
            ):
                raise ambiguous_number(file, cell)
            parser = TimeParser(clock, both.copy, inherited=True)
            found = parser.seconds(frame[roles[role]], str(file), self.rows, options.decimal)
            seconds[role] = found * (seconds_in(unit) if parser.are_numbers and not is_date else 1)
        self.from_start = columns.intervals_from_start and not parser.are_timestamps
        self.start, self.end = seconds["start"], seconds.get("end")
        self.by_day = parser.are_times_of_day and not self.from_start
        if self.end is not None and self.by_day:
            self.end = self.end + DAY * (self.end < self.start - DAY / 2)
        if "duration" in seconds:
            self.end = self.start + seconds["duration"]
        if columns.markers:
            self.end = None
        if (faulty := ~((self.start if self.end is None else self.end) >= self.start)).any():
            raise InputError(
                f"{file}, row {self.rows[faulty.argmax()]}: an interval needs a start, and an end "
                "that is no earlier."
            )
        ends = pd.to_numeric(frame[roles["label"]], errors="coerce")
        if len(roles) == 2 and len(ends) > 2 and ends.is_unique and (ends > self.start).all():
            raise InputError(f"{file} seems to hold starts and ends, and no labels.")
        where = f"{file}, column {quoted(roles['label'])}"
        self.label = classes.read(cells[roles["label"]].combine_chunks(), where, options.decimal)
        others = {fold(t): frame[t].map(id_text) for t in frame if t not in roles.values()}
        self.others = {name: keys for name, keys in others.items() if any(keys)}
        self.used = np.zeros(len(self.rows), dtype=bool)
        self._groups: dict[tuple[str, ...], dict[tuple[str, ...], list[int]]] = {}

    def _roles(
        self, frame: pd.DataFrame, options: ReadOptions, columns: Columns, named: bool
    ) -> dict[str, str]:
        titles = list(frame)
        times = [
            t for t in titles if re.match(r"[-+.]?\d|.*\d:\d\d", str(frame[t].iloc[0]).strip())
        ]
        if not named and len(titles) in (2, 3):  # as audio and video editors export them
            order = ["start", "end"][: len(titles) - 1]
            order.insert(len(order) if titles[0] in times else 0, "label")
            return dict(zip(order, titles, strict=True))
        roles = interval_columns(titles, options.first_label)
        naming = [*options.specs("domain"), *columns.kept, *field_names(options.pattern)]
        naming += [*_PATH_COLUMNS, "domain"]
        rest = [title for title in titles if title not in roles.values()]
        clocks = [title for title in rest if title in times and _TIME.match(words_of(title))]
        if "start" not in roles and len(clocks) == 1:
            roles["start"] = rest.pop(rest.index(clocks[0]))
        texts = [t for t in rest if t not in times and fold(t) not in map(fold, naming)]
        if "label" not in roles and len(candidates := texts or rest) == 1:
            roles["label"] = rest.pop(rest.index(candidates[0]))
        if "end" in roles:
            roles.pop("duration", None)
        if absent := [role for role in ("start", "label") if role not in roles]:
            example = next((t for t in rest if (t in times) == (absent[0] == "start")), "COLUMN")
            raise InputError(
                f"{self.file} has no column for the intervals' {absent[0]}, among "
                f"{listing(titles)}. Say which it is, as in --rename "
                f"{shlex.quote(f'{example}={absent[0]}')}."
            )
        harmless = {*map(fold, naming), "note", "id", "confidence"}
        unclear = [title for title in rest if title in times and fold(title) not in harmless]
        if len(roles) == 2 and unclear and not columns.markers:
            old = shlex.quote(unclear[0])
            raise InputError(
                f"{self.file} names no end. If {quoted(unclear[0])} is the end or the duration, "
                f"say so, as in --rename {old}=end. If each label lasts until the next, call it a "
                f"note: --rename {old}=note."
            )
        return roles

    def naming_columns(self, origin: Origin) -> tuple[str, ...]:
        """The further columns that can say whether an interval is this recording's."""
        return tuple(n for n in self.others if n in origin.values or n in _PATH_COLUMNS)

    def rows_for(self, origin: Origin, recording: str | None) -> np.ndarray:
        """The intervals whose further columns, if the recording has them too, agree with it."""
        if not (names := self.naming_columns(origin)):
            return np.arange(len(self.rows))
        if names not in self._groups:
            self._groups[names] = defaultdict(list)
            for row, key in enumerate(zip(*(self.others[name] for name in names), strict=True)):
                self._groups[names][key].append(row)
        keys: list[tuple[str, ...]] = [()]
        for name in names:
            own = [origin.values[name]] if name in origin.values else path_names(origin.file)
            own += [recording] * (name == "recording")  # as predictions and bouts name it
            keys = [(*key, value) for key in keys for value in {*map(id_text, own)}]
        return np.array([row for key in keys for row in self._groups[names].get(key, ())], np.intp)


class _Timeline(NamedTuple):
    """A recording's rows of a file in the order of time, with the latest end up to each."""

    file: _IntervalFile
    rows: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    zero: float


class Intervals:
    """Labels readings. An interval holds its start, and not its end."""

    def __init__(
        self, files: Sequence[InputFile], options: ReadOptions, source: Source, may_be_bouts: bool
    ) -> None:
        self._source, columns = source, source.columns
        classes = Classes(as_text=len(files) > 1)
        self._files = [
            _IntervalFile(file, options, columns, classes, may_be_bouts) for file in files
        ]
        self.titles = {title for own in self._files for title in own.titles}
        self._chosen: dict[Hashable, _Timeline | None] = {}
        self._latest: dict[Hashable, int] = {}
        self._span = [np.inf, -np.inf]

    def label(self, readings: Readings) -> Readings:
        labels = np.full(len(readings), None)
        has_time = np.isfinite(readings.time)
        for key, rows in each_recording(readings.domain, readings.recording):
            if not len(rows := rows[has_time[rows]]):
                continue
            time = readings.time[rows]
            if key not in self._chosen:
                self._chosen[key] = self._choose(key, time[0])
            if not (line := self._chosen[key]):
                continue
            time = time - line.zero
            self._span = [min(self._span[0], time.min()), max(self._span[1], time.max())]
            latest = np.searchsorted(line.starts, time + ROUNDING, side="right") - 1
            inside = (latest >= 0) & (time + ROUNDING < line.ends[latest])
            if self._source.columns.markers:  # an event is its first reading's
                inside &= np.diff(latest, prepend=self._latest.get(key, -1)) != 0
                self._latest[key] = latest[-1]
            labels[rows[inside]] = line.file.label[line.rows[latest[inside]]]
            line.file.used[line.rows[latest[inside]]] = True
        return replace(readings, label=labels)

    def count_unused(self) -> int:
        """How many intervals hold no reading. It is an error if none holds any."""
        if not any(own.used.any() for own in self._files):
            own = self._files[0]
            if not any(self._chosen.values()):
                raise InputError(
                    f"The intervals in {own.file} belong to none of the recordings. Their further "
                    "columns must agree with --domain, --recording and the files' names. A file "
                    "without them must lie in its recording's folder, or bear its name alone."
                )
            columns = self._source.columns
            last = (own.start if own.end is None else own.end).max()
            advice = {
                " If the intervals count from each recording's first reading, give "
                "--intervals-from-start.": columns.intervals_from_start,
                " For another unit, give --intervals-unit.": columns.intervals_unit,
                " If one of the clocks is local, give --time-zone.": columns.time_zone
                or last < 1e8,
            }
            raise InputError(
                f"No interval holds a reading: {own.file} covers "
                f"{describe_span(own.start.min(), last)}, and the readings cover "
                f"{describe_span(*self._span)}."
                + "".join(text for text, is_idle in advice.items() if not is_idle)
            )
        return sum(int((~own.used).sum()) for own in self._files)

    @cached_property
    def _pairing(self) -> Pairing:
        return Pairing([own.file for own in self._files], self._source.files())

    def _choose(self, key: tuple[Any, ...], first_time: float) -> _Timeline | None:
        origin = self._source.origins[key]
        if (place := self._pairing.nearest(origin.file)) is None:
            return None
        own = self._files[place]
        if not own.naming_columns(origin) and self._pairing.is_for_others(own.file, origin.file):
            return None
        rows = own.rows_for(origin, key[1])
        if not len(rows := rows if own.end is None else rows[own.end[rows] > own.start[rows]]):
            return None
        starts, ends = own.start[rows], None if own.end is None else own.end[rows]
        if own.by_day and self._source.groups[0].times.are_times_of_day:
            later = DAY * (days_passed(starts, first_time) if ends is None else ends <= first_time)
            starts, ends = starts + later, None if ends is None else ends + later
        order = np.argsort(starts, kind="stable")
        rows, starts = rows[order], starts[order]
        if ends is not None:
            ends = np.maximum.accumulate(ends[order])
        else:  # each lasts until a later one begins
            ends = np.append(starts, np.inf)[np.searchsorted(starts, starts, side="right")]
            if self._source.columns.markers:
                ends = np.minimum(ends, starts + self._source.max_gap + 2 * ROUNDING)
        overlaps = starts[1:] + ROUNDING < ends[:-1]
        if (clashes := overlaps & (own.label[rows[1:]] != own.label[rows[:-1]])).any():
            first, second = rows[ends[: clashes.argmax() + 1].argmax()], rows[clashes.argmax() + 1]
            raise InputError(
                f"{own.file}, rows {own.rows[first]} and {own.rows[second]}: the intervals "
                "overlap, and have different labels. If they are of different recordings, the "
                "column that says so needs the name that --domain, --recording or --pattern gives."
            )
        return _Timeline(own, rows, starts, ends, first_time if own.from_start else 0)


def _read_cells(
    file: InputFile, options: ReadOptions, roles: Mapping[str, str]
) -> tuple[pa.Table, np.ndarray, bool]:
    """A small table's cells, their rows' numbers, and whether its header or ``roles`` name any."""
    names = ("start", "end", *filter(None, [options.first_label]))
    renames = {old: new for old, new in options.rename.items() if not old.isdecimal()}
    own = ReadOptions(encoding=options.encoding, rename=renames, keep=names)
    if any(re.search(r"\d:\d\d", title) for title in read_layout(file, own).titles):
        own = replace(own, header=0)  # a first row of timestamps has no number to show what it is
    with open_file(file, Request(own, [file])) as table:
        finder = Finder(table, file)
        titles = [finder.titles[i] for i in finder.visible]
        named = bool(table.names)
        if not named and roles and roles.keys() <= {*titles}:
            titles, named = [roles.get(title, title) for title in titles], True
        pieces = [piece for piece in table.pieces([], [*finder.visible]) if len(piece.rows)]
    if not pieces:
        raise InputError(f"{file} has no intervals.")
    cells = pa.concat_tables(pa.table([p.side[i] for i in finder.visible], titles) for p in pieces)
    rows = np.concatenate([piece.rows for piece in pieces])
    return cells, rows, named


class Pairing:
    """Finds each recording's file of intervals, by their folders and names."""

    def __init__(self, intervals: Sequence[InputFile], recordings: Sequence[InputFile]) -> None:
        self._is_lone = len(intervals) == 1
        self._in_folder: dict[str, list[int]] = defaultdict(list)
        self._bearing: dict[Words, list[int]] = defaultdict(list)
        for place, file in enumerate(intervals):
            self._in_folder[_folder(file.path)].append(place)
            for phrase in _phrases(file):
                self._bearing[phrase].append(place)
        self._all_titles = {title for file in recordings for title in _titles(file)}
        self._titles_under: dict[str, set[Words]] = defaultdict(set)
        for file in recordings:
            for folder in _folders_above(file.path):
                self._titles_under[folder].update(_titles(file))

    def nearest(self, recording: InputFile) -> int | None:
        """The place of the only file; or of the one beside it, with its name, or above it."""
        if self._is_lone:
            return 0
        folder = _folder(recording.path)
        beside = self._in_folder.get(folder, [])
        if len(beside) == 1 and len(self._in_folder) > 1:
            return beside[0]
        for title in _titles(recording):
            named = self._bearing.get(title, [])
            if len(named := sorted({*named} & {*beside}) or named) == 1:
                return named[0]
        above = (self._in_folder.get(one, []) for one in _folders_above(folder))
        return next((places[0] for places in above if len(places) == 1), None)

    def is_for_others(self, intervals: InputFile, recording: InputFile) -> bool:
        """Whether the file lies with other recordings, or is named after another.

        The nearest file of a recording that nobody has labelled yet is some other recording's.
        Where each clock starts at 0, its intervals would fit.
        """
        folder = _folder(intervals.path)
        if folder in self._titles_under and folder not in _folders_above(recording.path):
            return True
        named_after = _phrases(intervals) & self._titles_under.get(folder, self._all_titles)
        own_words = {word for title in _titles(recording) for word in title}
        return not all(map(own_words.issuperset, named_after))


def path_names(file: InputFile) -> list[str]:
    """The ways in which a cell may name a recording by its path."""
    *folders, name = file.path.split("/")
    tails = ["/".join([*folders[-depth:], name]) for depth in (1, 2, 3)]
    return [file.constants[FILE_COLUMN], name, *folders[-1:], *tails]


def _titles(recording: InputFile) -> list[Words]:
    """What a file of intervals may be named after: the recording's file, session or folder."""
    session = DATA_NAME.sub("", recording.constants[FILE_COLUMN])
    return [*map(_words, (stem(recording.path), session, stem(_folder(recording.path))))]


def _phrases(file: InputFile) -> set[Words]:
    """Every run of words in the file's name."""
    words = _words(stem(file.path))
    return {words[first:end] for first, end in combinations(range(len(words) + 1), 2)}


def _words(name: str) -> Words:
    return tuple(re.findall(r"[^\W_]+", name.casefold()))


def _folder(path: str) -> str:
    return path.rpartition("/")[0]


def _folders_above(path: str) -> Iterator[str]:
    while path := _folder(path):
        yield path
