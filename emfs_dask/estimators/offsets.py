"""Finding the columns whose values share so many leading digits that float32 would blur them."""

from __future__ import annotations

import numpy as np

from emfs_dask.engine.columns import probe_rows
from emfs_dask.table.columns import Matrix

_LEAST_RATIO = 1024
"""Of a column's middle to its spread. Below it, float32 keeps four digits of the spread."""


def find_offsets(matrix: Matrix) -> np.ndarray | None:
    """Those columns' medians, and 0 for the others; or None if no column needs an offset.

    A few runs of rows from all over the matrix tell. Medians ignore sentinels and outliers.
    """
    if np.can_cast(getattr(matrix.values, "dtype", np.float32), np.float32):
        return None
    rows = probe_rows(matrix.values)
    used = np.setdiff1d(rows.indices, list(matrix.categories))
    rows = rows[:, used].toarray()
    rows = np.where(np.abs(rows) < 1e300, rows, np.nan)
    middle = _median_or(0.0, rows)
    distances = np.abs(rows - middle)
    spread = _median_or(1.0, np.where(distances > 0, distances, np.nan))
    is_far = np.abs(middle) / _LEAST_RATIO > spread
    offsets = np.zeros(matrix.shape[1])
    offsets[used[is_far]] = middle[is_far]
    return offsets if is_far.any() else None


def _median_or(default: float, rows: np.ndarray) -> np.ndarray:
    """Each column's lower median, leaving NaN out; ``default`` where nothing else is left."""
    counts = (~np.isnan(rows)).sum(axis=0)
    medians = np.sort(rows, axis=0)[(counts - 1) // 2, np.arange(rows.shape[1])]
    return np.where(counts > 0, medians, default)
