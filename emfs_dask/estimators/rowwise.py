"""Applying a fitted function to each row: eagerly for data in memory, lazily for Dask."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from emfs_dask.deferred import da, dask, is_dask_array
from emfs_dask.errors import InputError
from emfs_dask.estimators.inputs import as_ids
from emfs_dask.estimators.matrices import as_matrix, known_lengths
from emfs_dask.estimators.routes import Routes
from emfs_dask.model.base import ROW_STEP, steps
from emfs_dask.model.schema import Schema
from emfs_dask.solvers.blas import single_blas_thread
from emfs_dask.table.arrays import (
    as_dask,
    as_dense,
    as_sparse,
    filled,
    finite_rows,
    in_memory,
    require_finite,
    sparse_rows,
)
from emfs_dask.table.columns import Matrix

RowFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]
"""From encoded float64 rows and their domain codes, to one result a row."""


def remember_schema(estimator: Any, schema: Schema) -> None:
    estimator._schema = schema
    estimator.n_features_in_ = schema.n_columns
    for of_an_earlier_fit in ("feature_names_in_", "input_recipe_"):
        vars(estimator).pop(of_an_earlier_fit, None)
    if schema.names is not None:
        estimator.feature_names_in_ = np.array(schema.names, dtype=object)


def encoded_names(estimator: Any, given: Sequence[str] | None = None) -> list[str]:
    """The names from which ``get_feature_names_out(given)`` builds its own."""
    check_is_fitted(estimator)
    schema: Schema = estimator._schema
    if given is None:
        given = schema.names or [f"x{i}" for i in range(schema.n_columns)]
    if schema.names is not None and list(given) != schema.names:
        raise InputError("input_features is not equal to feature_names_in_.")
    if len(given) != schema.n_columns:
        raise InputError(
            "input_features should have length equal to number of features "
            f"({schema.n_columns}), got {len(given)}."
        )
    return schema.encoded_names([str(name) for name in given])


def fitted_matrix(estimator: Any, X: Any, name: str = "X") -> Matrix:
    """X with the columns and the categories that the estimator was fitted on."""
    check_is_fitted(estimator)
    matrix = as_matrix(X, name, like=estimator._schema)
    if matrix.shape[1] != estimator.n_features_in_:
        raise InputError(
            f"{name} has {matrix.shape[1]} features, but {type(estimator).__name__} is expecting "
            f"{estimator.n_features_in_} features as input."
        )
    return matrix


def map_rows(function: RowFunction, estimator: Any, X: Any, sample_domain: Any = None) -> Any:
    """Rows are the target's unless ``sample_domain`` says otherwise.

    The arithmetic is float64, so that a result does not depend on the rows sent with it. With
    ``missing="drop"``, a row that lacks a value gets NaN.
    """
    x, ids = fitted_matrix(estimator, X).values, None
    schema, missing = estimator._schema, getattr(estimator, "missing", "error")
    if missing == "mean" and schema.means is None:
        raise InputError('This model has no means to fill with. Fit it with missing="mean".')
    if sample_domain is not None:
        x = known_lengths(x)
        ids = as_ids(sample_domain, x.shape[0])
    routes = getattr(estimator, "_routes", None) or Routes(getattr(estimator, "sources_", []))
    routes.warn_of_unknown_targets(ids)
    if ids is not None and not hasattr(ids, "shape"):
        ids = np.broadcast_to(ids, x.shape[0])
    apply = _ChunkFunction(function, schema, missing, routes)
    if not is_dask_array(x):
        return apply(x, ids, 0)
    x, example = as_dask(x), apply.example()
    if ids is not None:
        ids = da.asarray(ids[:]).rechunk((x.chunks[0],))
    firsts = da.from_array(np.cumsum([0, *x.chunks[0][:-1]], dtype=float), chunks=1)
    return da.blockwise(
        _apply_in_task,
        "ik"[: example.ndim],
        *(dask.delayed(apply.__call__, traverse=False, pure=False), None),
        *(x, "ij", ids, None if ids is None else "i", firsts, "i"),
        new_axes={"k": example.shape[1]} if example.ndim == 2 else None,
        adjust_chunks={"i": x.chunks[0]},
        align_arrays=False,
        meta=example[:0],
    )


def _apply_in_task(apply: Callable[..., Any], x: list[Any], ids: Any, first: np.ndarray) -> Any:
    with single_blas_thread():
        return apply(x[0], ids, None if np.isnan(first[0]) else int(first[0]))


@dataclass(frozen=True)
class _ChunkFunction:
    """A `RowFunction` for rows as they were given: it fills, encodes and checks them first."""

    function: RowFunction
    schema: Schema
    missing: str
    routes: Routes

    def example(self) -> np.ndarray:
        return self.function(np.zeros((1, self.schema.n_encoded)), self.routes.codes(None, 1))

    def __call__(self, x: Any, ids: Any, first_row: int | None) -> np.ndarray:
        if x.shape[0] == 0:
            return self.example()[:0]
        schema, out = self.schema, np.empty(0)
        where = "a chunk of X" if first_row is None else "X"
        columns = schema.encoded_names(schema.names) if schema.names else schema.numeric.tolist()
        if schema.reduction and not in_memory(x):
            x = sparse_rows(x)
        for piece in steps(0, x.shape[0], max(1, 2**22 // schema.n_encoded)):
            raw = as_sparse(x[piece]) if schema.reduction else as_dense(x[piece], np.float64)
            domain = self.routes.codes(None if ids is None else ids[piece], raw.shape[0])
            if self.missing != "error":
                raw, is_whole = self._filled(raw, domain), finite_rows(raw)
            first = (first_row or 0) + piece.start
            if schema.reduction:
                require_finite(raw, where, first, schema.titles)
            block = schema.encode(raw, np.float64)
            require_finite(block, where, first, columns)
            for rows in steps(0, len(block), ROW_STEP):
                found = self.function(block[rows], domain[rows])
                if not len(out):
                    out = np.empty((x.shape[0], *found.shape[1:]), dtype=found.dtype)
                out[piece][rows] = found
            if self.missing == "drop":
                out[piece][~is_whole] = np.nan
        return out

    def _filled(self, raw: Any, domain: np.ndarray) -> Any:
        if self.missing == "mean" and self.routes.means is not None:
            return filled(raw, self.routes.means, domain)
        fills: Any = self.schema.means if self.missing == "mean" else np.zeros(raw.shape[1])
        return filled(raw, fills[None], np.zeros_like(domain))
