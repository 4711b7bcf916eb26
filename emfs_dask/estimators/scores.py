"""The estimators' ``score``. Rows that are wholly in Dask are summed where they lie."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, r2_score
from sklearn.utils import check_array

from emfs_dask.deferred import da, dask, is_dask_array
from emfs_dask.engine.runner import compute
from emfs_dask.errors import InputError
from emfs_dask.estimators.frames import is_dask_frame
from emfs_dask.estimators.inputs import as_column
from emfs_dask.estimators.matrices import known_lengths, with_chunks
from emfs_dask.estimators.missing import complete_rows
from emfs_dask.table.columns import Matrix

_Summary = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]
"""From a block's truth, predictions and weights to a few numbers."""
_Rows = Callable[[], Matrix]
"""Gives the rows that were predicted, which are cheaper to count than their predictions."""

_warning_filters = threading.Lock()  # scikit-learn's checks change them, which is not thread-safe


def accuracy(truth: Any, predicted: Any, weights: Any, rows: _Rows | None = None) -> float:
    if not _all_lazy(truth, predicted, weights):
        return _gathered(accuracy_score, truth, predicted, weights)
    totals, hits = _by_block(_hits, truth, _counted(predicted, rows), weights)
    return float(hits.sum() / totals.sum())


def r_squared(truth: Any, predicted: Any, weights: Any, rows: _Rows | None = None) -> float:
    """As scikit-learn's: averaged over the outputs, of which a constant one scores 1 or 0."""
    if not _all_lazy(truth, predicted, weights):
        return _gathered(r2_score, truth, predicted, weights)
    totals, found = _by_block(_squares, truth, _counted(predicted, rows), weights)
    errors, squares, means = found.swapaxes(0, 1)
    offsets = means - means[0]  # exactly zero for a constant output
    offsets -= np.average(offsets, axis=0, weights=totals)
    error, spread = errors.sum(axis=0), squares.sum(axis=0) + totals @ offsets**2
    unexplained = np.divide(error, spread, out=np.sign(error), where=spread > 0)
    return float(1 - unexplained.mean())


def _all_lazy(truth: Any, predicted: Any, weights: Any) -> bool:
    """Whether each is a Dask array or frame, and there are several blocks to sum."""
    given = [truth, predicted] if weights is None else [truth, predicted, weights]
    are_lazy = all(is_dask_array(values) or is_dask_frame(values) for values in given)
    return are_lazy and predicted.numblocks[0] > 1


def _gathered(metric: Callable[..., float], *columns: Any) -> float:
    # Dask warns of arrays and frames that are computed together.
    apart = [compute(values)[0] if is_dask_frame(values) else values for values in columns]
    truth, predicted, weights = compute(*apart)
    truth, predicted = np.asarray(truth), np.asarray(predicted)
    for name, values in {"y": truth, "sample_weight": weights}.items():
        if np.ndim(values) and len(values) != len(predicted):
            raise InputError(f"{name} has {len(values):,} rows, but X has {len(predicted):,}.")
    truth, predicted, weights = _predicted_rows(truth, predicted, weights)
    if len(predicted) == 0:
        raise InputError("There is nothing to score: no row has a prediction.")
    return float(metric(truth, predicted, sample_weight=weights))


def _predicted_rows(truth: np.ndarray, predicted: np.ndarray, weights: Any) -> tuple[Any, ...]:
    """Without the rows that ``missing="drop"`` gave no prediction."""
    if not (kept := complete_rows(predicted)).all():
        truth, predicted = truth[kept], predicted[kept]
        weights = None if weights is None else np.asarray(weights)[kept]
    if predicted.dtype == object:  # it may hold numbers, which scikit-learn would refuse
        predicted = pd.Series(predicted, dtype=object).infer_objects().to_numpy()
    return truth, predicted, weights


def _counted(predicted: da.Array, rows: _Rows | None) -> da.Array:
    if not np.isnan(predicted.shape[0]):
        return predicted
    counted = known_lengths(rows().values if rows else predicted)
    return with_chunks(predicted, (counted.chunks[0], *predicted.chunks[1:]))


def _by_block(
    summary: _Summary, truth: Any, predicted: da.Array, weights: Any
) -> tuple[np.ndarray, np.ndarray]:
    """The total weight and the summary of each block that has weight."""
    n_rows, cuts = predicted.shape[0], predicted.chunks[0]
    truth = as_column(truth, "y", n_rows, flat=False)
    n_given, n_outputs = (int(np.prod(values.shape[1:])) for values in (truth, predicted))
    if n_given != n_outputs:
        raise InputError(f"y has {n_given} column(s), but the model predicts {n_outputs}.")
    if weights is None:
        weights = da.ones(n_rows, chunks=(cuts,))
    columns = [truth, predicted, as_column(weights, "sample_weight", n_rows)]
    blocks = [c.rechunk((cuts, *c.shape[1:])).to_delayed().ravel() for c in columns]
    tasks = [dask.delayed(_weighed)(summary, *block) for block in zip(*blocks, strict=True)]
    found = [block for block in compute(dask.delayed(tasks))[0] if block]
    if not found:
        raise InputError("There is nothing to score: no row has any weight.")
    totals, summaries = zip(*found, strict=True)
    return np.array(totals), np.array(summaries)


def _weighed(
    summary: _Summary, truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray] | None:
    truth, predicted, weights = _predicted_rows(truth, predicted, np.asarray(weights, dtype=float))
    if not (np.isfinite(weights) & (weights >= 0)).all():
        raise InputError("sample_weight must be finite, and not negative.")
    return (weights.sum(), summary(truth, predicted, weights)) if weights.any() else None


def _hits(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    with _warning_filters:
        return np.array(accuracy_score(truth, predicted, sample_weight=weights, normalize=False))


def _squares(truth: np.ndarray, predicted: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(3, outputs): the squared errors, the squares about the block's mean, and that mean."""
    with _warning_filters:
        truth = check_array(truth.reshape(len(truth), -1), dtype=np.float64, input_name="y")
    anchor = truth[weights.argmax()]  # keeps a constant's mean exact
    mean = anchor + np.average(truth - anchor, axis=0, weights=weights)
    errors = truth - predicted.reshape(truth.shape)
    return np.array([weights @ errors**2, weights @ (truth - mean) ** 2, mean])
