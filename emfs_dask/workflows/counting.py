"""Counting a model's predictions over all the rows of a store."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from dask.delayed import Delayed

from emfs_dask.data.readers import match_labels
from emfs_dask.engine.graph import Graph, add_up, tree
from emfs_dask.engine.progress import Progress, current_progress
from emfs_dask.engine.runner import Runner, active_client
from emfs_dask.model.base import steps
from emfs_dask.storage.rows import RowStore

_TASK_CELLS = 2**23


def count_predictions(model: Any, store: RowStore) -> np.ndarray:
    """(the store's label values + 1, the model's classes) rows. The last row has no label."""

    def build(graph: Graph) -> Delayed:
        count = graph.tasks("count", partial(_count_predictions, model, store))
        pieces = steps(0, store.shape[0], max(1, _TASK_CELLS // store.shape[1]))
        return tree(graph.tasks("add", add_up), [count(r.start, r.stop) for r in pieces])

    return np.asarray(Runner(active_client(), Progress()).run("Counting predictions", build))


def store_accuracy(model: Any, store: RowStore) -> float | None:
    """On the rows that have a label; None if none has."""
    labels = store.categories.get("label")
    if labels is None or not labels.values:
        return None
    current_progress().start("Scoring the target")
    counts = count_predictions(model, store)[:-1]
    right = match_labels(labels.values, model.classes_)[:, None] == model.classes_.astype(object)
    return float(counts[right].sum() / counts.sum())


def _count_predictions(model: Any, store: RowStore, start: int, stop: int) -> np.ndarray:
    labels = store.categories.get("label")
    predicted = pd.Index(model.classes_).get_indexer(model.predict(store.x[start:stop]))
    counts = np.zeros((len(labels.values) + 1 if labels else 1, len(model.classes_)), dtype=int)
    truth = labels.codes[start:stop] if labels else np.full(len(predicted), -1)
    np.add.at(counts, (truth, predicted), 1)
    return counts
