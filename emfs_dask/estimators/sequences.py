"""Rows in the order of time: learning their smoothing, and decoding them wherever they lie."""

from __future__ import annotations

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from pandas.util import hash_array

from emfs_dask.checking.smoothing import (
    MOST_CLASSES,
    Labelled,
    Sequences,
    gather_sequences,
    validate_smoothing,
)
from emfs_dask.deferred import da, dask, is_dask_array
from emfs_dask.engine.columns import count_values, take
from emfs_dask.engine.progress import current_progress
from emfs_dask.engine.runner import compute
from emfs_dask.errors import InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.inputs import as_column, as_keys
from emfs_dask.estimators.rowwise import map_rows
from emfs_dask.model.base import steps
from emfs_dask.model.categories import category_text, is_one_id
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.smoothing import NO_RECORDING, Filter, Messages, Series
from emfs_dask.solvers.blas import single_blas_thread
from emfs_dask.table.arrays import as_dask, cells_per_row, is_sparse
from emfs_dask.table.columns import Coded, Matrix

_ROWS_AT_ONCE = 2**18
Arrays = dict[str, Any]
"""Arrays of numbers, by name."""


def as_recordings(X: Any, recording: Any, n_rows: int) -> Any:
    """A key for each row's recording, one for all rows, or None. Windows bring their own."""
    if recording is None and is_dask_array(X):
        recording = getattr(X, "recording", None)
    if recording is None or is_one_id(recording):
        return None if recording is None else 0.0
    return as_keys(as_column(recording, "recording", n_rows))


def read_slices(columns: Sequence[Any], step: int = _ROWS_AT_ONCE) -> Iterator[list[Any]]:
    """The rows' places, and then each column. The first is a column, and others may be a value."""
    for rows in steps(0, columns[0].shape[0], step):
        places = np.arange(rows.start, rows.stop)
        found = compute(*(own[rows] if getattr(own, "shape", ()) else own for own in columns))
        yield [places, *(own if np.ndim(own) else np.full(len(places), own) for own in found)]


def joint_keys(recordings: np.ndarray, domains: np.ndarray) -> np.ndarray:
    """Two people may each have a recording of the same name."""
    if np.isnan(recordings).any():
        raise InputError(NO_RECORDING)
    return hash_array(hash_array(recordings.astype(float)) + np.nan_to_num(domains).astype("u8"))


# Learning


@dataclass(frozen=True)
class SourceSequences:
    """All that a smoothing is learnt from: sums, and a bounded sample with its rows ``x``."""

    sample: Sequences
    x: Matrix
    classes: list[Any] | None

    @classmethod
    def of(
        cls,
        x: Matrix,
        y: Any,
        recordings: Any,
        domains: Any,
        groups: Any = None,
        counts: Any = True,
    ) -> SourceSequences | None:
        """None if there is nothing to learn from.

        ``y`` is `Coded`, or a regression's outputs. ``domains`` are codes, and ``recordings`` and
        ``groups`` keys. The rows that have no label, or that ``counts`` masks out, are passed over.
        """
        classes = y.values if isinstance(y, Coded) else None
        if len(classes or ()) > MOST_CLASSES:
            current_progress().note(f"Smoothing takes at most {MOST_CLASSES} classes.")
            return None
        groups = 0.0 if groups is None else groups
        columns = [y.codes if classes else y, recordings, domains, groups, counts]

        def pieces() -> Iterator[Labelled]:
            for places, y, keys, domain, group, kept in read_slices(columns):
                y = y if classes else y.reshape(len(y), -1)
                kept = kept & (y >= 0 if classes else np.all(y == y, axis=1))
                y = y[kept].astype(np.intp if classes else float)
                keys = joint_keys(keys[kept], domain[kept])
                yield Labelled(places[kept], y, keys, domain[kept], np.abs(group[kept]))

        current_progress().start("Reading the order of the labels")
        is_narrow = is_dask_array(x.values) or not is_sparse(x.values)
        width = x.shape[1] if is_narrow else cells_per_row(x.values)
        sample = gather_sequences(pieces(), len(classes) if classes else None, width)
        if not len(places := sample.rows.place):
            return None
        rows = take(x.values, places, as_sparse_rows=is_sparse(x.values))
        return cls(sample, replace(x, values=rows), classes)

    def with_smoothing(
        self, model: FittedModel, class_weight: Any, labels: Any = None
    ) -> FittedModel:
        """The model with its smoothing. Rows that it cannot take, or has no class for, are out.

        ``labels`` are those that the model learnt from, if its rows were not these.
        """
        current_progress().start("Validating the smoothing")
        sample, shared, learnt, weights = self.sample, model.only(None), None, None
        x = map_rows(shared, lambda x, _: x, self.x)
        is_usable = np.isfinite(x).all(axis=1)
        if self.classes is not None and sample.counts is not None:
            classes = model.outputs.source_classes
            texts = [*map(category_text, classes)]
            same: Any = np.array([[category_text(own) == t for t in texts] for own in self.classes])
            is_usable &= same.any(axis=1)[sample.rows.y]
            rows = sample.rows._replace(y=same.argmax(axis=1)[sample.rows.y])
            sample = replace(sample, counts=(counts := same.T @ sample.counts @ same), rows=rows)
            totals = None if labels is None else count_values(labels)
            learnt = np.array([totals[own] for own in classes]) if totals else counts.sum(axis=1)
            given = settings.class_weight(class_weight, classes)
            weights = learnt.mean() / learnt.clip(1) if isinstance(given, str) else given
        sample = Sequences(sample.counts, sample.rows.take(is_usable), sample.stretches[is_usable])
        with single_blas_thread():
            centre = model.adapts and self.classes is not None
            found = validate_smoothing(sample, x[is_usable], weights, centre=centre)
        return replace(model, smoothing=replace(found, learnt=learnt))


# Decoding


def decode_rows(smoother: Filter, values: Any, recordings: Any, domains: Any, causal: bool) -> Any:
    """Lazy ``values`` give a lazy result, whose chunks hand their messages on to one another."""
    columns = [
        own if getattr(own, "shape", ()) else np.broadcast_to(own or 0.0, values.shape[0])
        for own in (recordings, domains)
    ]
    if not is_dask_array(values):
        return smoother.decode(_series(values, *compute(*(c[:] for c in columns))), causal=causal)
    sizes, sweep = values.chunks[0], dask.delayed(_sweep, nout=2, pure=False)
    lazy = [values, *(da.asarray(as_dask(own)).rechunk((sizes,)) for own in columns)]
    blocks = zip(*(own.to_delayed().ravel() for own in lazy), strict=True)
    pieces, shared = [dask.delayed(_series)(*own) for own in blocks], dask.delayed(smoother)
    found: dict[bool, list[Any]] = {way: [None] * len(pieces) for way in (False, True)}
    for backwards in (False,) if causal else (False, True):
        messages: Any = {}
        for i in sorted(range(len(pieces)), reverse=backwards):
            found[backwards][i], messages = sweep(shared, pieces[i], messages, backwards)
    results = map(shared.result, pieces, found[False], found[True])
    shapes = ((size, values.shape[1]) for size in sizes)
    return da.concatenate(
        [da.from_delayed(*own, float) for own in zip(results, shapes, strict=True)]
    )


def _series(values: np.ndarray, recordings: np.ndarray, domains: np.ndarray) -> Series:
    return Series(values, joint_keys(recordings, domains))


def _sweep(smoother: Filter, rows: Series, messages: Messages, backwards: bool) -> tuple[Any, ...]:
    messages = dict(messages)  # a task that is run again must find them as they were
    return smoother.sweep(rows, messages, backwards=backwards), messages


class Decoded(NamedTuple):
    """Some rows: their smoothed ``values``, whether each ends its run, and what came along."""

    values: np.ndarray
    is_last: np.ndarray
    given: Arrays


@contextmanager
def decoding(
    smoother: Filter, pieces: Iterable[Arrays], *, causal: bool
) -> Iterator[Iterator[Decoded]]:
    """Decode a stream of pieces exactly, in the memory of one. They wait on the disk meanwhile.

    Each piece has its rows' ``values`` and ``runs``, and any other arrays of numbers.
    """
    with tempfile.TemporaryDirectory(prefix="emfs-") as folder:
        files: list[Path] = []
        messages: Messages = {}
        for piece in pieces:
            files.append(Path(folder, f"{len(files)}.npz"))
            past = smoother.sweep(Series(piece["values"], piece["runs"]), messages)
            np.savez(files[-1], **piece, past=past)
        messages, later_runs = {}, set[int]()
        for file in reversed(files):
            piece = _load(file)
            rows = Series(piece["values"], piece["runs"])
            future = None if causal else smoother.sweep(rows, messages, backwards=True)
            runs, from_end = np.unique(rows.runs[::-1], return_index=True)
            is_last = np.zeros(len(rows.runs), dtype=bool)
            is_last[-1 - from_end] = [run not in later_runs for run in runs.tolist()]
            later_runs.update(runs.tolist())
            smoothed = smoother.result(rows, piece.pop("past"), future)
            np.savez(file, **piece, smoothed=smoothed, is_last=is_last)
        yield (Decoded(own.pop("smoothed"), own.pop("is_last"), own) for own in map(_load, files))


def _load(file: Path) -> Arrays:
    with np.load(file) as arrays:
        return dict(arrays)


class Runs:
    """Numbers the stretches that have no gap, as the pieces of rows come.

    Windows follow each other if their starts are a ``step`` apart, to within ``slack`` seconds.
    """

    def __init__(self, step: float = 0.0, slack: float = 0.5) -> None:
        self._step, self._slack = step, slack
        self._open: dict[Any, tuple[int, float]] = {}
        self._count = 0

    @classmethod
    def of_windows(cls, recipe: Mapping[str, Any]) -> Runs:
        rate = recipe["rate"]
        return cls(max(1, round(recipe["step"] * rate)) / rate, 0.5 / rate)

    def __call__(self, recordings: np.ndarray, starts: np.ndarray) -> np.ndarray:
        """A row whose start is NaN is a gap."""
        runs, order = np.empty(len(starts), dtype=np.int64), np.argsort(recordings, kind="stable")
        edges = np.flatnonzero(recordings[order][1:] != recordings[order][:-1]) + 1
        for at in sorted(np.split(order, edges) if len(order) else [], key=lambda at: at[0]):
            run, last = self._open.get(key := recordings[at[0]].item(), (-1, np.nan))
            follows = np.abs(np.diff(starts[at], prepend=last) - self._step) < self._slack
            n_new = np.cumsum(~follows)
            runs[at] = np.where(n_new > 0, self._count + n_new - 1, run)
            self._open[key], self._count = (runs[at[-1]], starts[at[-1]]), self._count + n_new[-1]
        return runs
