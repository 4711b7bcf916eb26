"""Comparing a model's predictions with the labels of all the rows in a store, on the workers.

A row whose label the fit was given as an answer counts as unlabelled.
"""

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
from emfs_dask.table.arrays import cells_per_row
from emfs_dask.table.columns import Coded, Matrix
from emfs_dask.workflows.metrics import count_outcomes, measure
from emfs_dask.workflows.routing import answered, model_for

_TASK_CELLS = 2**23

_Tally = Callable[[Any, Matrix, np.ndarray], Any]
"""From a model, some rows, and their label codes or outputs, to sums."""
_Combine = Callable[[Sequence[Any]], Any]


def score_store(model: Any, store: RowStore, domain: int | None = None) -> dict[str, Any] | None:
    """The number of ``labelled_rows`` and the task's metrics, or None if no row has a label.

    ``domain`` is the code of the only domain to score.
    """
    if store.labels is None:
        return None
    codes = None if domain is None else store.categories["domain"].codes
    (tally, combine, finish), code = _scorer(model, store), domain or 0
    sums = _reduce({code: model}, store, codes, tally, combine)
    return finish(sums[code]) if sums else None


def score_targets(model: Any, store: RowStore, targets: Coded) -> tuple[Any, dict[Any, Any]]:
    """As `score_store` for all rows, each with its target's model; and the score of each target."""
    if store.labels is None:
        return None, {}
    tally, combine, finish = _scorer(model, store, with_auc=False)
    sums = _reduce(_models(model, targets), store, targets.codes, tally, combine)
    each = {targets.values[code]: finish(own) for code, own in sums.items()}
    return finish(_combined(combine, list(sums.values()))), each


def count_predictions(model: Any, store: RowStore, targets: Coded) -> np.ndarray:
    """(the store's labels + 1, the model's classes) counts. The last row is for no label."""
    n_labels = len(store.labels.values) if isinstance(store.labels, Coded) else 0
    tally = partial(_count_predictions, n_labels, model.classes_)
    counts = _reduce(_models(model, targets), store, targets.codes, tally, add_up)
    return np.sum(list(counts.values()), axis=0)


def warn_if_one_class(predicted_rows: Mapping[Any, int]) -> None:
    """Rows that lie far from all of a model's sources tend to get one and the same class."""
    counts = {name: n_rows for name, n_rows in predicted_rows.items() if n_rows}
    if len(counts) == 1 and sum(counts.values()) >= LEAST_ROWS_TO_JUDGE:
        current_progress().note(
            f"warning: Every row gets the class {next(iter(counts))!r}. If you expected several, "
            "these rows may differ too much from the source. `emfs adapt` adapts to them."
        )


def _models(model: Any, targets: Coded) -> dict[int, Any]:
    return {code: model_for(model, name) for code, name in enumerate(targets.values)}


def _scorer(
    model: Any, store: RowStore, *, with_auc: bool = True
) -> tuple[_Tally, _Combine, Callable[[Any], dict[str, Any] | None]]:
    """How to sum some rows, how to add sums, and how to make a score of them."""
    if not is_classifier(model):
        return _sum_errors, merge_errors, measure_errors
    numbers = number_labels(store.categories["label"].values, model.classes_)
    if with_auc:
        return partial(_count_outcomes, numbers), add_up, _measure_outcomes
    return partial(_count_right, numbers, model.classes_), add_up, _measure_accuracy


def _reduce(
    models: Mapping[int, Any], store: RowStore, codes: Any, tally: _Tally, combine: _Combine
) -> dict[int, Any]:
    """The sums of the rows with each code that has a model. Without ``codes``, all rows have 0."""
    n_classes = max(len(getattr(model, "classes_", ())) for model in models.values())
    step = max(1, _TASK_CELLS // max(cells_per_row(store.x), n_classes))
    pieces = list(steps(0, store.shape[0], step))

    def build(graph: Graph) -> Delayed:
        task = graph.tasks("score", partial(_tally_rows, tally, models, store, codes))
        add = graph.tasks("add", partial(_combine_by_code, combine))
        return tree(add, [task(rows.start, rows.stop) for rows in pieces])

    return dict(Runner(active_client(), Progress()).run("Scoring", build))


def _tally_rows(
    tally: _Tally, models: Mapping[int, Any], store: RowStore, codes: Any, start: int, stop: int
) -> dict[int, Any]:
    rows, sums = slice(start, stop), {}
    of_row = np.zeros(stop - start, dtype=int) if codes is None else codes[rows]
    if not (present := [code for code in np.unique(of_row).tolist() if code in models]):
        return {}
    column = store.labels.codes if isinstance(store.labels, Coded) else store.labels
    values, labels = store.x[rows], np.full(stop - start, -1) if column is None else column[rows]
    no_label = np.nan if labels.dtype.kind == "f" else -1
    for code in present:
        model, x = models[code], replace(store.matrix, values=values[of_row == code])
        sums[code] = tally(model, x, np.where(answered(model, x), no_label, labels[of_row == code]))
    return sums


def _combine_by_code(combine: _Combine, tallies: Sequence[dict[int, Any]]) -> dict[int, Any]:
    codes = sorted({code for sums in tallies for code in sums})
    return {c: _combined(combine, [sums[c] for sums in tallies if c in sums]) for c in codes}


def _combined(combine: _Combine, sums: Sequence[Any]) -> Any:
    return combine(sums) if len(sums) > 1 else sums[0]


def _sum_errors(model: Any, x: Matrix, outputs: np.ndarray) -> Any:
    return sum_errors(outputs, model.predict(x))


def _count_outcomes(numbers: np.ndarray, model: Any, x: Matrix, codes: np.ndarray) -> Any:
    n_classes = max(len(model.classes_), numbers.max(initial=0) + 1)
    return count_outcomes(model.predict_proba(x), np.append(numbers, -1)[codes], n_classes)


def _measure_outcomes(sums: tuple[np.ndarray, np.ndarray]) -> dict[str, Any] | None:
    n_labelled = int(sums[0][0].sum())
    return {"labelled_rows": n_labelled, **measure(*sums)} if n_labelled else None


def _count_right(
    numbers: np.ndarray, classes: np.ndarray, model: Any, x: Matrix, codes: np.ndarray
) -> np.ndarray:
    truth = np.append(numbers, -1)[codes]
    right = truth == pd.Index(classes).get_indexer(model.predict(x))
    return np.array([(truth >= 0).sum(), right.sum()])


def _measure_accuracy(counts: np.ndarray) -> dict[str, Any] | None:
    n_labelled, n_right = counts.tolist()
    return {"labelled_rows": n_labelled, "accuracy": n_right / n_labelled} if n_labelled else None


def _count_predictions(
    n_labels: int, classes: np.ndarray, model: Any, x: Matrix, codes: np.ndarray
) -> np.ndarray:
    counts = np.zeros((n_labels + 1, len(classes)), dtype=int)
    np.add.at(counts, (codes, pd.Index(classes).get_indexer(model.predict(x))), 1)
    return counts
