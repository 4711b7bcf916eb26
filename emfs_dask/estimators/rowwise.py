"""Applying a function to each row: eagerly for data in memory, lazily for Dask."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from emfs_dask.checking.seen import first_copies, row_keys
from emfs_dask.deferred import da, dask, is_dask_array
from emfs_dask.engine.columns import count_values
from emfs_dask.errors import AdaptationWarning
from emfs_dask.estimators.inputs import as_column, as_ids
from emfs_dask.estimators.matrices import fitted_matrix, known_lengths
from emfs_dask.model.categories import is_one_id
from emfs_dask.model.fitted import FittedModel, RowFunction
from emfs_dask.model.rows import require_same_order
from emfs_dask.solvers.blas import single_blas_thread
from emfs_dask.table.arrays import as_dask, sparse_rows
from emfs_dask.table.columns import Matrix

ChunkFunction = Callable[[Any, Any, int | None], np.ndarray]
"""From some rows, their ``sample_domain`` and the first one's number, to one result a row."""


def matrix_for(
    model: FittedModel, X: Any, sample_domain: Any = None, name: str = "X", title: str = "the model"
) -> Matrix:
    """X in the source's columns. Those of its own may depend on whose rows it holds."""
    names = distinct_ids(sample_domain) if model.has_other_columns else []
    return fitted_matrix(model.schema_for(names), X, name, title)


def distinct_ids(ids: Any) -> list[Any]:
    """Of a column of any kind, or of one id or None."""
    if ids is None or is_one_id(ids):
        return [ids]
    return list(count_values(as_column(ids, "sample_domain", None))) or [None]


def map_rows(model: FittedModel, function: RowFunction, X: Any, sample_domain: Any = None) -> Any:
    """`FittedModel.apply` for rows of any kind. They are the default target's unless named."""
    x, ids = matrix_for(model, X, sample_domain).values, None
    if sample_domain is not None and model.takes_domains:
        require_same_order(X, sample_domain=sample_domain)
        x = known_lengths(x)
        ids = as_ids(sample_domain, x.shape[0])
    names = [ids]
    if getattr(ids, "shape", ()):
        names = list(count_values(ids)) if model.names_targets else [None]
    model.warn_of_unknown(names)  # here, and not in a task, where nobody would see the warning
    if model.schema.missing == "mean":
        model.means()
    x = sparse_rows(x) if model.schema.reduction else x
    return map_chunks(partial(model.apply, function), x, ids, next(iter(names), None))


def map_chunks(function: ChunkFunction, x: Any, ids: Any = None, one_id: Any = None) -> Any:
    """The function is tried on no rows of the domain ``one_id``, to learn its results' shape."""
    is_column = bool(getattr(ids, "shape", ()))
    if not is_dask_array(x):
        return function(x, np.asarray(ids[:]) if is_column else ids, 0)
    x, example = as_dask(x), function(np.zeros((0, x.shape[1])), one_id, 0)
    if is_column:
        ids = da.asarray(ids[:]).rechunk((x.chunks[0],))
    firsts = da.from_array(np.cumsum([0, *x.chunks[0][:-1]], dtype=float), chunks=1)
    return da.blockwise(
        _apply_in_task,
        "ikl"[: example.ndim],
        *(dask.delayed(function, traverse=False, pure=False), None),
        *(x, "ij", ids if is_column else [ids], "i" if is_column else None, firsts, "i"),
        new_axes=dict(zip("kl", example.shape[1:], strict=False)),
        adjust_chunks={"i": x.chunks[0]},
        align_arrays=False,
        meta=example,
    )


def _apply_in_task(function: ChunkFunction, x: list[Any], ids: Any, first: np.ndarray) -> Any:
    ids = ids[0] if isinstance(ids, list) else ids
    with single_blas_thread():
        return function(x[0], ids, None if np.isnan(first[0]) else int(first[0]))


def was_answered(model: FittedModel, X: Any, sample_domain: Any = None) -> np.ndarray:
    """A mask of the rows in memory whose labels a fit used. They count in no score.

    Each answer stands for one row, so any further copies of that row do count.
    """
    found = np.asarray(answer_of(model, X, sample_domain))
    counts = np.unique(model.answered, return_counts=True)[1]
    found = np.nan_to_num(found, nan=-1).astype(int)
    return first_copies(found, np.append(counts, 0)[found])


def answer_of(model: FittedModel, X: Any, sample_domain: Any = None) -> Any:
    """Each row's place among the distinct answered rows, or -1. It is lazy if X is."""
    with warnings.catch_warnings(action="ignore", category=AdaptationWarning):
        return map_rows(model, partial(_place_among, np.unique(model.answered)), X, sample_domain)


def _place_among(keys: np.ndarray, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
    """As floats, since a row that is left out gets NaN."""
    own = row_keys(x)
    return np.where(np.isin(own, keys), np.searchsorted(keys, own), -1.0)
