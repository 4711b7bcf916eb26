"""Scoring a model's smoothed predictions on left-out recordings, and counting their events."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from emfs_dask.checking.events import EventScore
from emfs_dask.checking.metrics import ClassSums, ErrorSums, Sums, combine
from emfs_dask.engine.columns import select
from emfs_dask.estimators.rowwise import map_rows
from emfs_dask.estimators.sequences import (
    Arrays,
    Runs,
    SourceSequences,
    decoding,
    joint_keys,
    read_slices,
)
from emfs_dask.evaluation.scores import EVENT_COUNTS
from emfs_dask.evaluation.splits import Rows, Split
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.smoothing import UNSMOOTHED
from emfs_dask.table.columns import Coded

_CELLS = 2**21


@dataclass(frozen=True)
class Order:
    """Where some rows lie in time.

    Attributes
    ----------
    recordings : a key for each row, or one for all
    starts, runs : the windows' times, and what finds the gaps in them. Other rows have no gaps.
    """

    recordings: Any
    starts: Any = 0.0
    runs: Callable[[], Runs] = Runs

    def with_smoothing(
        self, model: FittedModel, rows: Rows, learnt: Any, class_weight: Any, labels: Any
    ) -> FittedModel:
        """Learnt from the rows in the mask ``learnt``. The model was fitted to ``labels``."""
        domains = 0 if rows.domains is None else rows.domains.codes
        columns = rows.y, self.recordings, domains, rows.groups, learnt
        found = SourceSequences.of(rows.matrix, *columns)
        return found.with_smoothing(model, class_weight, labels) if found else model

    def score(
        self, model: FittedModel, rows: Rows, split: Split
    ) -> tuple[Sums, dict[str, int], dict[str, int]]:
        """The smoothed predictions' sums, and the events without smoothing and with it."""
        outputs, classes = model.outputs, rows.classes
        sums: list[Sums] = []
        events = EventScore(), EventScore()
        smoother = model.smoother(causal=False) if model.smoothing else UNSMOOTHED
        with decoding(smoother, self._pieces(model, rows, split), causal=False) as decoded:
            for values, is_last, given in decoded:
                y, counts = given["y"], given["scored"]
                if classes:
                    known = model.classes_.tolist()
                    codes = np.array([classes.index(label) for label in known])
                    for score, own in zip(events, (given["values"], values), strict=True):
                        predicted = codes[own.argmax(axis=1)]
                        score.add(given["runs"], is_last, np.where(counts, y, -1), predicted)
                if not counts.any():
                    continue
                values, y = values[counts], y[counts]
                if classes:
                    truth, guesses = Coded(y, classes)[:], outputs.choose(values)
                    sums.append(ClassSums.chunk(truth, guesses, None, values, classes=known))
                else:
                    sums.append(ErrorSums.chunk(y, outputs.choose(values)))
                sums = [combine(sums)]
        plain, smoothed = (_counts(score.result(classes or [])) for score in events)
        return sums[0], plain, smoothed

    def _pieces(self, model: FittedModel, rows: Rows, split: Split) -> Iterator[Arrays]:
        values = map_rows(model, model.values, rows.features_where(split.left_out))
        y, runs = rows.y.codes if rows.classes else rows.y, self.runs()
        beside = y, split.scored, self.recordings, self.starts
        columns = [values, *(select(own, split.left_out) for own in beside)]
        for _, own, y, scored, keys, starts in read_slices(columns, 1 + _CELLS // values.shape[1]):
            starts = np.where(np.isnan(own).any(axis=1), np.nan, starts)
            numbers = runs(joint_keys(keys, np.zeros(len(keys))), starts)
            yield {"values": own, "y": y, "scored": scored, "runs": numbers}


def _counts(events: dict[str, Any] | None) -> dict[str, int]:
    return {name: events[name.removeprefix("events_")] for name in EVENT_COUNTS} if events else {}
