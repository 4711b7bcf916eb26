"""Scoring a model on all the rows of a store, on the workers, or on a stream of batches.

A row whose label the fit was given as an answer counts as unlabelled.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from emfs_dask.checking.metrics import (
    ALL_ERROR_METRICS,
    ClassSums,
    Metrics,
    Sums,
    chunk,
    chunk_by_domain,
    combine,
    combine_by_domain,
)
from emfs_dask.data.readers import match_labels
from emfs_dask.engine.columns import count_values
from emfs_dask.engine.progress import Progress, current_progress
from emfs_dask.engine.runner import Graph, Runner, active_client, tree
from emfs_dask.estimators.base import LEAST_ROWS_TO_JUDGE
from emfs_dask.estimators.rowwise import map_rows, was_answered
from emfs_dask.model.base import steps
from emfs_dask.model.fitted import FittedModel
from emfs_dask.storage.rows import RowStore
from emfs_dask.table.arrays import cells_per_row
from emfs_dask.table.columns import Coded

_TASK_CELLS = 2**23


def sum_targets(model: FittedModel, store: RowStore, targets: Coded) -> dict[Any, Sums]:
    """The sums of each target's rows, by that target's model."""
    models = [model.only(name) for name in targets.values]
    step = max(1, _TASK_CELLS // max(cells_per_row(store.x), model.outputs.count))

    def build(graph: Graph) -> Delayed:
        task = graph.tasks("score", partial(_sum_rows, models, store, targets.codes))
        add = graph.tasks("add", combine_by_domain)
        return tree(add, [task(rows.start, rows.stop) for rows in steps(0, store.shape[0], step)])

    sums = Runner(active_client(), Progress()).run("Scoring", build)
    return {targets.values[code]: own for code, own in sums.items()}


def count_predictions(model: FittedModel, store: RowStore, targets: Coded) -> Counter[Any]:
    """The rows that get each of a classifier's classes."""
    sums = combine(sum_targets(model, store, targets).values())
    assert isinstance(sums, ClassSums)
    return sums.predicted_rows


class RunningScore:
    """The score of batches that are predicted one after another."""

    def __init__(self, classes: np.ndarray | None) -> None:
        self._classes, self._n_answered = classes, 0
        self._sums = chunk(np.zeros(0), np.zeros(0), classify=classes is not None)
        self.predicted_rows: Counter[Any] = Counter()

    def add(self, labels: np.ndarray | None, predicted: np.ndarray, seen: np.ndarray) -> None:
        """``seen`` marks the rows whose labels the fit used."""
        if self._classes is not None:
            self.predicted_rows += count_values(predicted)
        if labels is None:
            return
        self._n_answered += int(seen.sum())
        if self._classes is not None:
            labels = match_labels(labels, self._classes)
        if labels.size == predicted.size:  # one column of labels cannot score several outputs
            added = chunk(labels[~seen], predicted[~seen], classify=self._classes is not None)
            self._sums = combine([self._sums, added])

    def result(self) -> Metrics:
        undefined = ["accuracy", *(ALL_ERROR_METRICS if self._classes is None else [])]
        counts = {"labelled_rows": 0, "answered_rows": self._n_answered}
        return counts | dict.fromkeys(undefined) | (self._sums.finalize() or {})


def warn_if_one_class(predicted_rows: Mapping[Any, float]) -> None:
    """Rows that lie far from all of a model's sources tend to get one and the same class."""
    counts = {name: n_rows for name, n_rows in predicted_rows.items() if n_rows}
    if len(counts) == 1 and sum(counts.values()) >= LEAST_ROWS_TO_JUDGE:
        current_progress().note(
            f"warning: Every row gets the class {next(iter(counts))!r}. If you expected several, "
            "these rows may differ too much from the source. `emfs adapt` adapts to them."
        )


def _sum_rows(
    models: Sequence[FittedModel], store: RowStore, codes: Any, start: int, stop: int
) -> dict[int, Sums]:
    """By the ``codes`` of the rows' targets, which are the places of their ``models``."""
    piece = slice(start, stop)
    values, given = store.x[piece], store.labels
    if isinstance(given, Coded):  # spelt as the model's classes are
        labels = match_labels([*given.values, None], models[0].classes_)[given.codes[piece]]
    else:
        labels = None if given is None else given[piece]

    def sum_target(code: int, rows: np.ndarray) -> Sums:
        model, x = models[code], replace(store.matrix, values=values[np.flatnonzero(rows)])
        predicted = model.outputs.predictions(map_rows(model, model.best, x))
        truth = np.full(predicted.shape, np.nan) if labels is None else labels[rows]
        truth = np.where(was_answered(model, x), np.nan, truth.T).T
        return chunk(truth, predicted, classify=model.outputs.classes is not None)

    return chunk_by_domain(codes[piece], sum_target)
