"""Applying a fitted function to each row: eagerly for data in memory, lazily for Dask."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
from sklearn.utils.validation import check_is_fitted

from emfs_dask.engine.blas import single_blas_thread
from emfs_dask.engine.census import require_finite
from emfs_dask.engine.rows import TARGET, as_dense, factorize_ids, is_target_id
from emfs_dask.errors import InputError
from emfs_dask.estimators.inputs import as_column
from emfs_dask.estimators.matrices import Matrix, as_matrix, known_lengths
from emfs_dask.model.base import ROW_STEP, steps

RowFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From float64 rows and their domain codes, to one result a row."""


def remember_columns(estimator: Any, n_columns: int, names: Sequence[str] | None) -> None:
    estimator.n_features_in_ = n_columns
    for of_an_earlier_fit in ("feature_names_in_", "input_recipe_"):
        vars(estimator).pop(of_an_earlier_fit, None)
    if names is not None:
        estimator.feature_names_in_ = np.array(names, dtype=object)


def input_names(estimator: Any, given: Sequence[str] | None) -> list[str]:
    """The names from which ``get_feature_names_out(given)`` builds its own."""
    check_is_fitted(estimator)
    known = getattr(estimator, "feature_names_in_", None)
    if given is None:
        return [f"x{i}" for i in range(estimator.n_features_in_)] if known is None else list(known)
    if known is not None and list(given) != list(known):
        raise InputError("input_features is not equal to feature_names_in_.")
    if len(given) != estimator.n_features_in_:
        raise InputError(
            "input_features should have length equal to number of features "
            f"({estimator.n_features_in_}), got {len(given)}."
        )
    return [str(name) for name in given]


def fitted_matrix(estimator: Any, X: Any) -> Matrix:
    """X with the columns that the estimator was fitted on."""
    check_is_fitted(estimator)
    matrix = as_matrix(X, "X", like=getattr(estimator, "feature_names_in_", None))
    if matrix.n_columns != estimator.n_features_in_:
        raise InputError(
            f"X has {matrix.n_columns} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input."
        )
    return matrix


def map_rows(
    function: RowFunction, matrix: Matrix, sample_domain: Any = None, sources: Sequence[Any] = ()
) -> Any:
    """Rows are the target's unless ``sample_domain`` says otherwise.

    The arithmetic is float64, so that a result does not depend on the rows sent with it.
    """
    x, ids = matrix.values, None
    if sample_domain is not None:
        x = known_lengths(x)
        ids = as_column(sample_domain, "sample_domain", x.shape[0])
    apply = partial(_apply, function, matrix.names, sources)
    if not isinstance(x, da.Array):
        return apply(x, ids, 0)
    if x.numblocks[1] > 1:
        x = x.rechunk({1: -1})
    example = function(np.zeros((1, x.shape[1])), np.array([TARGET]))
    if ids is not None:
        ids = da.asarray(ids[:]).rechunk((x.chunks[0],))
    firsts = da.from_array(np.cumsum([0, *x.chunks[0][:-1]], dtype=float), chunks=1)
    return da.blockwise(
        _apply_in_task,
        "ik"[: example.ndim],
        *(dask.delayed(apply, traverse=False, pure=False), None),
        *(x, "ij", ids, None if ids is None else "i", firsts, "i"),
        new_axes={"k": example.shape[1]} if example.ndim == 2 else None,
        adjust_chunks={"i": x.chunks[0]},
        align_arrays=False,
        meta=example[:0],
    )


def _apply_in_task(apply: Callable[..., Any], x: list[Any], ids: Any, first: np.ndarray) -> Any:
    with single_blas_thread():
        return apply(x[0], ids, None if np.isnan(first[0]) else int(first[0]))


def _apply(
    function: RowFunction,
    names: Sequence[str] | None,
    sources: Sequence[Any],
    x: Any,
    ids: Any,
    first_row: int | None,
) -> np.ndarray:
    example = function(np.zeros((1, x.shape[1])), np.array([TARGET]))
    out = np.empty((x.shape[0], *example.shape[1:]), dtype=example.dtype)
    for piece in steps(0, x.shape[0], max(1, 2**22 // x.shape[1])):
        block = as_dense(x[piece], np.float64)
        where = "a chunk of X" if first_row is None else "X"
        require_finite(as_dense(block), where, (first_row or 0) + piece.start, names)
        domain = np.full(len(block), TARGET) if ids is None else _codes(ids[piece], sources)
        for rows in steps(0, len(block), ROW_STEP):
            out[piece][rows] = function(block[rows], domain[rows])
    return out


def _codes(ids: Any, sources: Sequence[Any]) -> np.ndarray:
    of_row, distinct = factorize_ids(np.asarray(ids))
    if (of_row < 0).any():
        raise InputError("sample_domain lacks the domain of some rows.")
    known = {source: code for code, source in enumerate(sources)}
    for value in distinct.tolist():
        if not is_target_id(value) and value not in known:
            raise InputError(
                f"sample_domain holds the source {value!r}, but the fit saw only {list(sources)}. "
                "A negative id means the target. A new domain needs a new fit."
            )
    return np.array([known.get(value, TARGET) for value in distinct.tolist()])[of_row]
