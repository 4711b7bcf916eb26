"""Plan the windows from the times, streams and labels alone, and compute a block of them.

A *run* is a stretch of one stream with no gap in time and, for training, one label. Its windows
start at its first row and follow at the recipe's step. So they do not depend on the chunks, which
only decide which task computes them. With *markers*, labels end no run, and a window starts
wherever one begins.

A *trial* is a whole recording that makes one row. It is sampled at the recipe's rate and is not
stretched, so that a frequency means the same in a long trial and a short one.
"""

from __future__ import annotations

import math
from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from emfs_dask.data.cells import listing, quoted
from emfs_dask.data.windows.recipe import MOST_SAMPLES, WindowRecipe
from emfs_dask.data.windows.recordings import Recordings, group_rows, stream_codes
from emfs_dask.errors import InputError
from emfs_dask.model.windows.recording import (
    FEWEST_SAMPLES,
    MARGIN,
    count_samples,
    sliding_features,
    trial_features,
)
from emfs_dask.table.groups import stretch_keys

Arrays = dict[str, np.ndarray]


@dataclass(frozen=True)
class Piece:
    """Consecutive windows of one run that start in one chunk.

    Attributes
    ----------
    rows : the run's first and last stored row. Rows of other streams may lie between them.
    origin, period : the run's first time, and its mean time between rows
    windows, n_windows : the windows' numbers in the run, and how many the run has
    times : the span of time that they are computed from
    chunks : the chunks that hold that span
    marker : the label's code and the run's first time, if the one window starts at a marker. That
        is then the ``origin``.
    """

    stream: int
    rows: tuple[int, int]
    origin: float
    period: float
    windows: range
    n_windows: int
    times: tuple[float, float]
    chunks: tuple[int, ...]
    marker: tuple[int, float] | None = None


Cut = tuple[list[list[Piece]], dict[str, int]]
"""The pieces, in a block for each chunk in which windows start, and counts of what was left out."""


# Planning


@dataclass
class _Run:
    stream: int
    label: int
    first_row: int
    last_row: int = 0
    n_rows: int = 0
    marks: list[tuple[int, float, float]] = field(default_factory=list)  # chunk, first, last time

    def extend(self, chunk: int, rows: np.ndarray, time: np.ndarray) -> None:
        self.last_row = int(rows[-1])
        self.n_rows += len(rows)
        self.marks.append((chunk, float(time[0]), float(time[-1])))


def earliness(period: float, recipe: WindowRecipe) -> float:
    """How much earlier than a window's start a row may be, and still count as its first."""
    return 0.1 * min(period, 1 / recipe.rate)


def cut(recordings: Recordings, recipe: WindowRecipe, *, by_label: bool) -> Cut:
    """Plan the windows or trials in one pass over the side columns."""
    at_markers = recipe.columns.markers and recordings.values("label")
    kind = _TrialCutter if recipe.is_trial else _MarkerCutter if at_markers else _Cutter
    cutter = kind(recordings, recipe)
    for chunk, rows in enumerate(recordings.store.slices()):
        time = recordings.time(rows)
        labels = np.zeros(len(time), np.int32)
        labels = recordings.codes("label", rows) if by_label or at_markers else labels
        for stream, at in group_rows(recordings.streams(rows)):
            cutter.add(stream, chunk, rows.start + at, time[at], labels[at])
    return cutter.finish()


class _Cutter:
    def __init__(self, recordings: Recordings, recipe: WindowRecipe) -> None:
        self._recordings, self._recipe = recordings, recipe
        self._open: dict[int, _Run] = {}
        self._blocks: dict[int, list[Piece]] = defaultdict(list)
        self._counts: Counter[str] = Counter()

    def add(
        self, stream: int, chunk: int, rows: np.ndarray, time: np.ndarray, labels: np.ndarray
    ) -> None:
        run = self._open.get(stream) or _Run(stream, int(labels[0]), int(rows[0]))
        steps = np.diff(time, prepend=run.marks[-1][2] if run.marks else time[0])
        gaps, jumps = steps > self._recipe.longest_step, steps < 0
        self._counts.update(gaps=int(gaps.sum()), time_reversals=int(jumps.sum()))
        starts = np.flatnonzero(gaps | jumps | (np.diff(labels, prepend=run.label) != 0))
        head = starts[0] if len(starts) else len(rows)
        if head:
            run.extend(chunk, rows[:head], time[:head])
        if len(starts):
            # Noisy labels can make every row a run, so the hopeless ones are counted in bulk.
            stops = np.append(starts[1:], len(rows))
            hopeless = self._n_windows(time[stops - 1] - time[starts]) < 1
            hopeless[-1] = False  # it may go on in the next chunk
            self._skip((stops - starts)[hopeless], labels[starts[hopeless]])
            for start, stop in zip(starts[~hopeless], stops[~hopeless], strict=True):
                self._close(run)
                run = _Run(stream, int(labels[start]), int(rows[start]))
                run.extend(chunk, rows[start:stop], time[start:stop])
        self._open[stream] = run

    def finish(self) -> Cut:
        for run in self._open.values():
            self._close(run)
        pieces = [piece for block in self._blocks.values() for piece in block]
        totals = ("gaps", "time_reversals", "unlabelled_rows", "short_stretches", "short_rows")
        return [self._blocks[chunk] for chunk in sorted(self._blocks)], {
            "windows": sum(len(piece.windows) for piece in pieces),
            "recordings": len(self._open),
            "recordings_without_window": len(self._open) - len({p.stream for p in pieces}),
            **dict.fromkeys(totals, 0),
            **self._counts,
        }

    def _n_windows(self, duration: np.ndarray | float) -> np.ndarray:
        return self._recipe.count_windows(count_samples(duration, self._recipe.rate))

    def _skip(self, n_rows: np.ndarray, labels: np.ndarray) -> None:
        self._counts.update(
            unlabelled_rows=int(n_rows[labels < 0].sum()),
            short_stretches=int((labels >= 0).sum()),
            short_rows=int(n_rows[labels >= 0].sum()),
        )

    def _close(self, run: _Run) -> None:
        origin = run.marks[0][1]
        duration = run.marks[-1][2] - origin
        n_windows = int(self._n_windows(duration))
        if n_windows < 1 or run.label < 0:
            self._skip(np.array([run.n_rows]), np.array([run.label]))
            return
        period, rows = duration / (run.n_rows - 1), (run.first_row, run.last_row)
        whole = Piece(run.stream, rows, origin, period, range(n_windows), n_windows, (0, 0), ())
        recipe, margin = self._recipe, (MARGIN + 1) / self._recipe.rate
        chunks, firsts, lasts = map(np.array, zip(*run.marks, strict=True))
        for place, piece in self._pieces(whole, lasts):
            low = piece.origin + piece.windows[0] * recipe.stride / recipe.rate - margin
            high = piece.origin + (piece.windows[-1] * recipe.stride + recipe.samples) / recipe.rate
            high += margin
            first = max(0, int(np.searchsorted(firsts, low, side="right")) - 1)
            needed = tuple(chunks[first : np.searchsorted(lasts, high) + 1].tolist())
            self._blocks[int(chunks[place])].append(
                replace(piece, times=(low, high), chunks=needed)
            )

    def _pieces(self, whole: Piece, lasts: np.ndarray) -> Iterator[tuple[int, Piece]]:
        """A run's windows, by the place of the chunk that they start in. ``lasts`` end those."""
        done, recipe = 0, self._recipe
        for place, last in enumerate(lasts):
            elapsed = last - whole.origin + earliness(whole.period, recipe)
            reached = math.floor(elapsed * recipe.rate / recipe.stride) + 1
            if windows := whole.windows[done:reached]:
                yield place, replace(whole, windows=windows)
                done = reached


class _MarkerCutter(_Cutter):
    def __init__(self, recordings: Recordings, recipe: WindowRecipe) -> None:
        super().__init__(recordings, recipe)
        self._last_label: dict[int, int] = {}
        self._markers: dict[int, list[tuple[int, float, int]]] = defaultdict(list)

    def add(
        self, stream: int, chunk: int, rows: np.ndarray, time: np.ndarray, labels: np.ndarray
    ) -> None:
        begins = (np.diff(labels, prepend=self._last_label.get(stream, -1)) != 0) & (labels >= 0)
        self._last_label[stream] = labels[-1]
        self._markers[stream] += zip(
            *(v[begins].tolist() for v in (rows, time, labels)), strict=True
        )
        self._counts.update(markers=int(begins.sum()), markers_without_window=int(begins.sum()))
        super().add(stream, chunk, rows, time, np.zeros_like(labels))

    def _pieces(self, whole: Piece, lasts: np.ndarray) -> Iterator[tuple[int, Piece]]:
        markers, before = self._markers[whole.stream], -math.inf
        first, stop = (bisect_left(markers, (row,)) for row in whole.rows)
        for _, time, label in markers[first:stop]:
            if self._n_windows(lasts[-1] - time) >= 1:
                apart = count_samples(time - before, self._recipe.rate)
                self._counts["overlapping_markers"] += int(apart <= self._recipe.samples)
                self._counts["markers_without_window"] -= 1
                piece = replace(whole, origin=time, windows=range(1), marker=(label, whole.origin))
                yield int(np.searchsorted(lasts, time)), piece
                before = time


class _TrialCutter(_Cutter):
    """Each stream is one run. For training, it needs one label."""

    def add(
        self, stream: int, chunk: int, rows: np.ndarray, time: np.ndarray, labels: np.ndarray
    ) -> None:
        run = self._open.setdefault(stream, _Run(stream, -1, int(rows[0])))
        steps = np.diff(time, prepend=run.marks[-1][2] if run.marks else time[0])
        if (breaks := (steps < 0) | (steps > self._recipe.longest_step)).any():
            row = int(rows[breaks.argmax()])
            line = int(self._recordings.store.numbers["row"][row : row + 1][0])
            raise InputError(
                f"{self._title(run)} jumps by {steps[breaks.argmax()]:.3g} s at row {line}. If "
                "several trials share the name, tell them apart with --domain or a second --trial. "
                "To fill a gap, raise --max-gap."
            )
        if len(codes := np.setdiff1d([run.label, *np.unique(labels)], -1)) > 1:
            names = (str(self._recordings.values("label")[code]) for code in codes)
            raise InputError(
                f"{self._title(run)} has the labels {listing(names)}. Name those that mean none "
                "with --unlabelled, or tell the trials apart with a second --trial."
            )
        run.label = int(codes.max(initial=-1))
        run.extend(chunk, rows, time)

    def _close(self, run: _Run) -> None:
        first, last = run.marks[0][1], run.marks[-1][2]
        if (samples := count_samples(last - first, self._recipe.rate)) > MOST_SAMPLES:
            raise InputError(
                f"{self._title(run)} has {samples:,.0f} samples, and the limit is "
                f"{MOST_SAMPLES:,}. Lower --rate, or cut it into windows with --length."
            )
        if run.label < 0 or samples < FEWEST_SAMPLES:
            self._skip(np.array([run.n_rows]), np.array([run.label]))
            return
        rows, chunks = (run.first_row, run.last_row), tuple(mark[0] for mark in run.marks)
        period = (last - first) / (run.n_rows - 1)
        piece = Piece(run.stream, rows, first, period, range(1), 1, (first, last), chunks)
        self._blocks[chunks[0]].append(piece)

    def _title(self, run: _Run) -> str:
        code, names = stream_codes(run.stream)[1], self._recordings.values("recording")
        return "The trial" + (f" {quoted(str(names[code]))}" if code >= 0 else "")


# Computing


@dataclass(frozen=True)
class BlockTask:
    """Computes blocks of windows, each in the order of their first rows."""

    recordings: Recordings
    recipe: WindowRecipe

    def compute(self, pieces: list[Piece], with_features: bool = True) -> Arrays:
        """The windows' features ``x``, their categories' codes, and their first and last rows
        and times.
        """
        parts = []
        for piece, rows in zip(pieces, self._read(pieces, with_features), strict=True):
            part = self._describe(piece, rows)
            if with_features:
                part["x"] = self._features(piece, rows)
            parts.append(part)
        block = _join(parts)
        order = np.argsort(block.pop("position"), kind="stable")
        return {name: values[order] for name, values in block.items()}

    def one(self, pieces: list[Piece], name: str, lookup: np.ndarray | None = None) -> np.ndarray:
        """One of those arrays, or what its codes stand for. Only ``x`` needs the signals."""
        found = self.compute(pieces, with_features=name == "x")[name]
        return found if lookup is None else lookup[found]

    def _read(self, pieces: list[Piece], with_signals: bool) -> list[Arrays]:
        """Each piece's rows. A chunk is read once, and only the rows in use are kept."""
        store = self.recordings.store
        size = store.x.array.chunks[0]
        channels = [self.recordings.channels.index(name) for name in self.recipe.channels]
        readers = defaultdict(list)
        for number, piece in enumerate(pieces):
            for chunk in piece.chunks:
                readers[chunk].append(number)
        found: list[list[Arrays]] = [[] for _ in pieces]
        for chunk in sorted(readers):
            rows = slice(chunk * size, min((chunk + 1) * size, store.shape[0]))
            table = {
                "position": np.arange(rows.start, rows.stop),
                "row": store.numbers["row"][rows].astype(np.int64),
                "time": self.recordings.time(rows),
                "label": self.recordings.codes("label", rows),
            }
            if with_signals:
                table["x"] = store.x[rows].take(channels, axis=1)
            streams = dict(group_rows(self.recordings.streams(rows)))
            for number in readers[chunk]:
                piece = pieces[number]
                at = streams[piece.stream]
                first, last = np.array(piece.rows) - rows.start
                at = at[np.searchsorted(at, first) : np.searchsorted(at, last, side="right")]
                low, high = np.searchsorted(table["time"][at], piece.times)
                at = at[max(0, low - 1) : high + 1]
                found[number].append({name: values[at] for name, values in table.items()})
        return [_join(parts) for parts in found]

    def _spans(self, piece: Piece, rows: Arrays) -> tuple[np.ndarray, ...]:
        """Each window's range of rows, its start and end in the run, and its label."""
        recipe = self.recipe
        offsets = np.array(piece.windows) * recipe.stride
        start, end = offsets / recipe.rate, (offsets + recipe.samples) / recipe.rate
        elapsed = rows["time"] - piece.origin + earliness(piece.period, recipe)
        first, stop = np.searchsorted(elapsed, start), np.searchsorted(elapsed, end)
        return first, stop, start, end, commonest(rows["label"], first, stop)

    def _describe(self, piece: Piece, rows: Arrays) -> Arrays:
        first, stop, start, end, label = self._spans(piece, rows)
        domain, recording = stream_codes(piece.stream)
        origin, numbers = piece.origin, np.array(piece.windows)
        n_windows, n_overlaps = piece.n_windows, self.recipe.n_overlaps
        if piece.marker:  # it is grouped by the number of windows' lengths since the run began
            label[0], origin = piece.marker
            numbers += int((piece.origin - origin) / end[0])
            n_windows, n_overlaps = numbers[0] + 2, 1
        run = piece.stream, piece.rows, origin
        return {
            "position": rows["position"][first],
            "label": label,
            "domain": np.full(len(first), domain),
            "recording": np.full(len(first), recording),
            "stream": np.full(len(first), piece.stream),
            "run": np.full(len(first), piece.rows[0]),
            "first_row": rows["row"][first],
            "last_row": rows["row"][stop - 1],
            "start": piece.origin + start,
            "end": piece.origin + end,
            "groups": stretch_keys(run, numbers, n_windows, n_overlaps),
        }

    def _features(self, piece: Piece, rows: Arrays) -> np.ndarray:
        elapsed = rows["time"] - piece.origin
        return sliding_features(self.recipe, elapsed, rows["x"], piece.period, piece.windows)


class TrialTask(BlockTask):
    """Computes blocks of trials. The last feature is the duration."""

    def _samples(self, piece: Piece) -> int:
        return int(count_samples(piece.times[1] - piece.origin, self.recipe.rate))

    def _spans(self, piece: Piece, rows: Arrays) -> tuple[np.ndarray, ...]:
        labels, zero = rows["label"][rows["label"] >= 0], np.array([0])
        stop, end = zero + len(rows["row"]), zero + self._samples(piece) / self.recipe.rate
        return zero, stop, np.zeros(1), end, commonest(labels, zero, zero + len(labels))

    def _features(self, piece: Piece, rows: Arrays) -> np.ndarray:
        elapsed = rows["time"] - piece.origin
        return trial_features(self.recipe, elapsed, rows["x"], piece.period, self._samples(piece))


def commonest(codes: np.ndarray, first: np.ndarray, stop: np.ndarray) -> np.ndarray:
    """The commonest code in each range of rows. Having no label (-1) competes too."""
    best, most = np.full(len(first), -1), np.zeros(len(first), dtype=np.intp)
    for code, at in group_rows(codes):
        count = np.searchsorted(at, stop) - np.searchsorted(at, first)
        best[count > most] = code
        most = np.maximum(most, count)
    return best


def _join(parts: list[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
