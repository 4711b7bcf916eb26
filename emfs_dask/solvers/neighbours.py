"""Nearest rows by inner product, a few rows at a time, so that no rows x rows array is formed."""

from __future__ import annotations

import numpy as np

from emfs_dask.model.base import steps

_CELLS = 2**20


def nearest(
    queries: np.ndarray,
    rows: np.ndarray,
    count: int,
    *,
    handicap: np.ndarray | float = 0.0,
    skip_self: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """For each query, the rows with the largest <query, row> - handicap, and those values."""
    count = min(count, len(rows) - skip_self)
    found = np.empty((len(queries), count), dtype=np.intp)
    values = np.empty((len(queries), count), dtype=queries.dtype)
    for some in steps(0, len(queries), max(64, _CELLS // len(rows))):
        products = queries[some] @ rows.T
        products -= handicap
        own = np.arange(len(products))
        if skip_self:
            products[own, some.start + own] = -np.inf
        for rank in range(count):  # for so few, faster than a partition
            best = products.argmax(axis=1)
            found[some, rank], values[some, rank] = best, products[own, best]
            products[own, best] = -np.inf
    return found, values
