"""Finding the columns whose values share so many leading digits that float32 would blur them."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from emfs_dask.engine.columns import take
from emfs_dask.table.columns import Matrix

_LEAST_RATIO = 1024
"""Of a column's middle to its spread. Below it, float32 keeps four digits of the spread."""
_RUNS, _RUN_ROWS, _MOST_CELLS = 8, 32, 2**20


def find_offsets(matrix: Matrix) -> np.ndarray | None:
    """Those columns' medians, and 0 for the others; or None if no column needs an offset.

    A few runs of rows from all over the matrix tell. Medians ignore sentinels and outliers.
    """
    x, (n_rows, n_columns) = matrix.values, matrix.shape
    if sparse.issparse(x) or np.can_cast(getattr(x, "dtype", np.float32), np.float32):
        return None
    length = max(2, min(_RUN_ROWS, _MOST_CELLS // (_RUNS * n_columns)))
    starts = np.linspace(0, n_rows - length, _RUNS).astype(int)
    rows = take(x, np.unique((starts[:, None] + np.arange(length)).clip(0, n_rows - 1)))
    rows = np.where(np.abs(rows) < 1e300, rows, np.nan)
    middle = _median_or(0.0, rows)
    distances = np.abs(rows - middle)
    spread = _median_or(1.0, np.where(distances > 0, distances, np.nan))
    is_far = np.abs(middle) / _LEAST_RATIO > spread
    is_far[list(matrix.categories)] = False
    return np.where(is_far, middle, 0.0) if is_far.any() else None


def _median_or(default: float, rows: np.ndarray) -> np.ndarray:
    """Each column's lower median, leaving NaN out; ``default`` where nothing else is left."""
    counts = (~np.isnan(rows)).sum(axis=0)
    medians = np.sort(rows, axis=0)[(counts - 1) // 2, np.arange(rows.shape[1])]
    return np.where(counts > 0, medians, default)
