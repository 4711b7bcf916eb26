"""Comparing a model's predictions with the labels of all the rows in a store, on the workers."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dask.delayed import Delayed
from sklearn.base import is_classifier

from emfs_dask.engine.graph import Graph, add_up, tree
from emfs_dask.engine.progress import Progress, current_progress
from emfs_dask.engine.runner import Runner, active_client
from emfs_dask.estimators.classifier import LEAST_ROWS_TO_JUDGE
from emfs_dask.model.base import steps
from emfs_dask.report.classification import number_labels
from emfs_dask.report.regression import measure_errors, merge_errors, sum_errors
from emfs_dask.storage.rows import RowStore
from emfs_dask.table.columns import Coded, Matrix
from emfs_dask.workflows.metrics import count_outcomes, measure

_TASK_CELLS = 2**23

_Tally = Callable[[Any, Matrix, np.ndarray], Any]
"""From a model, some rows, and their label codes or outputs, to sums."""


def score_store(model: Any, store: RowStore, domain: int | None = None) -> dict[str, Any] | None:
    """The number of ``labelled_rows`` and the task's metrics, or None if no row has a label.

    ``domain`` is the code of the only domain to score.
    """
    if store.labels is None:
        return None
    if not is_classifier(model):
        return measure_errors(_reduce(model, store, _sum_errors, merge_errors, domain))
    numbers = number_labels(store.categories["label"].values, model.classes_)
    totals, histograms = _reduce(model, store, partial(_count_outcomes, numbers), add_up, domain)
    n_labelled = int(totals[0].sum())
    return {"labelled_rows": n_labelled, **measure(totals, histograms)} if n_labelled else None


def count_predictions(model: Any, store: RowStore) -> np.ndarray:
    """(the store's labels + 1, the model's classes) counts. The last row is for no label."""
    n_labels = len(store.labels.values) if isinstance(store.labels, Coded) else 0
    return _reduce(model, store, partial(_count_predictions, n_labels), add_up, None)


def warn_if_one_class(predicted_rows: Mapping[Any, int]) -> None:
    """Rows that lie far from all of a model's sources tend to get one and the same class."""
    counts = {name: n_rows for name, n_rows in predicted_rows.items() if n_rows}
    if len(counts) == 1 and sum(counts.values()) >= LEAST_ROWS_TO_JUDGE:
        current_progress().note(
            f"warning: Every row gets the class {next(iter(counts))!r}. If you expected several, "
            "these rows may differ too much from the source. `emfs fit` can adapt to them."
        )


def _reduce(
    model: Any,
    store: RowStore,
    tally: _Tally,
    combine: Callable[[Sequence[Any]], Any],
    domain: int | None,
) -> Any:
    width = max(store.shape[1], len(getattr(model, "classes_", ())))
    pieces = list(steps(0, store.shape[0], max(1, _TASK_CELLS // width)))

    def build(graph: Graph) -> Delayed:
        task = graph.tasks("score", partial(_tally_rows, tally, model, store, domain))
        add = graph.tasks("add", partial(_combine_present, combine))
        return tree(add, [task(rows.start, rows.stop) for rows in pieces])

    return Runner(active_client(), Progress()).run("Scoring", build)


def _tally_rows(
    tally: _Tally, model: Any, store: RowStore, domain: int | None, start: int, stop: int
) -> Any:
    """None if none of these rows is in the domain."""
    rows, wanted = slice(start, stop), np.ones(stop - start, dtype=bool)
    if domain is not None:
        wanted = store.categories["domain"].codes[rows] == domain
    if not wanted.any():
        return None
    column = store.labels.codes if isinstance(store.labels, Coded) else store.labels
    labels = np.full(len(wanted), -1) if column is None else column[rows]
    return tally(model, replace(store.matrix, values=store.x[rows][wanted]), labels[wanted])


def _combine_present(combine: Callable[[Sequence[Any]], Any], tallies: Sequence[Any]) -> Any:
    present = [tally for tally in tallies if tally is not None]
    return combine(present) if len(present) > 1 else next(iter(present), None)


def _sum_errors(model: Any, x: Matrix, outputs: np.ndarray) -> Any:
    return sum_errors(outputs, model.predict(x))


def _count_outcomes(numbers: np.ndarray, model: Any, x: Matrix, codes: np.ndarray) -> Any:
    n_classes = max(len(model.classes_), numbers.max(initial=0) + 1)
    return count_outcomes(model.predict_proba(x), np.append(numbers, -1)[codes], n_classes)


def _count_predictions(n_labels: int, model: Any, x: Matrix, codes: np.ndarray) -> np.ndarray:
    counts = np.zeros((n_labels + 1, len(model.classes_)), dtype=int)
    np.add.at(counts, (codes, pd.Index(model.classes_).get_indexer(model.predict(x))), 1)
    return counts
