"""The rows of one domain, as ``check`` and ``suggest`` take them and sample from them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from emfs_dask.engine.columns import count_values, take
from emfs_dask.errors import InputError
from emfs_dask.estimators.inputs import as_ids
from emfs_dask.estimators.matrices import known_lengths
from emfs_dask.estimators.rowwise import fitted_matrix
from emfs_dask.table.arrays import finite_rows, require_finite
from emfs_dask.table.columns import Matrix


def batch_of(estimator: Any, X: Any, sample_domain: Any) -> tuple[Matrix, Any]:
    """The rows with the fit's columns, and the one id that they all have, or None."""
    matrix = fitted_matrix(estimator, X)
    matrix = replace(matrix, values=known_lengths(matrix.values))
    ids = None if sample_domain is None else as_ids(sample_domain, matrix.shape[0])
    if not getattr(ids, "shape", ()):
        return matrix, ids
    found = count_values(ids)
    if len(found) != 1 or found.total() < matrix.shape[0]:
        raise InputError(
            f"This takes one domain at a time, but sample_domain has {len(found)} ids, and "
            f"{matrix.shape[0] - found.total():,} rows with none. Give each domain's rows apart."
        )
    return matrix, next(iter(found))


def read_rows(
    estimator: Any, batch: Matrix, rows: np.ndarray, domain_id: Any
) -> tuple[Any, np.ndarray]:
    """The sorted ``rows`` of the batch in memory: as given, and encoded as a prediction sees them.

    An encoded row that ``missing="drop"`` leaves out is NaN.
    """
    raw = take(batch.values, rows, as_sparse_rows=bool(estimator._schema.reduction))
    if estimator.missing == "error":  # here, so that the error counts the batch's own rows
        first = int(finite_rows(raw).argmin())
        require_finite(raw[[first]], "X", rows[first], estimator._schema.titles)
    return raw, estimator._map_rows(lambda x, domain: x, replace(batch, values=raw), domain_id)
