"""Decide where the windows lie, from the times, streams and labels alone.

A *run* is a stretch of one stream with no gap in time and, for training, one label. Its windows
start at its first row and follow at the recipe's step. So they do not depend on the chunks, which
only decide which task computes them.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from emfs_dask.data.windows.filling import group_rows
from emfs_dask.data.windows.recipe import WindowRecipe
from emfs_dask.data.windows.recordings import Recordings
from emfs_dask.model.windows.recording import count_samples
from emfs_dask.model.windows.resampling import MARGIN


@dataclass(frozen=True)
class Piece:
    """Consecutive windows of one run that start in one chunk.

    Attributes
    ----------
    rows : the run's first and last stored row. Rows of other streams may lie between them.
    origin, period : the run's first time, and its mean time between rows
    windows : the windows' numbers in the run
    times : the span of time that they are computed from
    chunks : the chunks that hold that span
    """

    stream: int
    rows: tuple[int, int]
    origin: float
    period: float
    windows: range
    times: tuple[float, float]
    chunks: tuple[int, ...]


Cut = tuple[list[list[Piece]], dict[str, int]]
"""The pieces, in a block for each chunk in which windows start, and counts of what was left out."""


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
    """Plan the windows in one pass over the side columns. Only ``by_label`` reads labels."""
    cutter = _Cutter(recipe)
    for chunk, rows in enumerate(recordings.store.slices()):
        time = recordings.time(rows)
        labels = recordings.codes("label", rows) if by_label else np.zeros(len(time), np.int32)
        for stream, at in group_rows(recordings.streams(rows)):
            cutter.add(stream, chunk, rows.start + at, time[at], labels[at])
    return cutter.finish()


class _Cutter:
    def __init__(self, recipe: WindowRecipe) -> None:
        self._recipe = recipe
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
        blocks = [self._blocks[chunk] for chunk in sorted(self._blocks)]
        used = {piece.stream for block in blocks for piece in block}
        totals = ("gaps", "time_reversals", "unlabelled_rows", "short_stretches", "short_rows")
        counts = {
            "windows": sum(len(piece.windows) for block in blocks for piece in block),
            "recordings": len(self._open),
            "recordings_without_window": len(self._open) - len(used),
            **{name: self._counts[name] for name in totals},
        }
        return blocks, counts

    def _n_windows(self, duration: np.ndarray | float) -> np.ndarray:
        samples = count_samples(duration, self._recipe.rate)
        return (samples - self._recipe.samples) // self._recipe.stride + 1

    def _skip(self, n_rows: np.ndarray, labels: np.ndarray) -> None:
        self._counts.update(
            unlabelled_rows=int(n_rows[labels < 0].sum()),
            short_stretches=int((labels >= 0).sum()),
            short_rows=int(n_rows[labels >= 0].sum()),
        )

    def _close(self, run: _Run) -> None:
        recipe = self._recipe
        chunks, firsts, lasts = map(np.array, zip(*run.marks, strict=True))
        origin, duration = float(firsts[0]), float(lasts[-1] - firsts[0])
        n_windows = int(self._n_windows(duration))
        if n_windows < 1 or run.label < 0:
            self._skip(np.array([run.n_rows]), np.array([run.label]))
            return
        period = duration / (run.n_rows - 1)
        margin = (MARGIN + 1) / recipe.rate
        done = 0
        for chunk, last in zip(chunks, lasts, strict=True):
            reached = min(n_windows, _started_by(last, origin, period, recipe))
            if reached > done:
                low = origin + done * recipe.stride / recipe.rate - margin
                high = origin + ((reached - 1) * recipe.stride + recipe.samples) / recipe.rate
                high += margin
                first = max(0, int(np.searchsorted(firsts, low, side="right")) - 1)
                needed = tuple(chunks[first : np.searchsorted(lasts, high) + 1].tolist())
                rows, windows = (run.first_row, run.last_row), range(done, reached)
                piece = Piece(run.stream, rows, origin, period, windows, (low, high), needed)
                self._blocks[int(chunk)].append(piece)
                done = reached


def _started_by(time: float, origin: float, period: float, recipe: WindowRecipe) -> int:
    """How many of a run's windows have their first row at ``time`` or before."""
    elapsed = time - origin + earliness(period, recipe)
    return math.floor(elapsed * recipe.rate / recipe.stride) + 1
