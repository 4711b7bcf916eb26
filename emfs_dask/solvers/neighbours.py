"""Nearest rows by inner product, a few rows at a time, so that no rows x rows array is formed."""

from __future__ import annotations

import numpy as np

from emfs_dask.model.base import steps

_CELLS = 2**20
_GROUP = 16
_LEAST_GROUPED = 700  # rows for each neighbour, from which searching by groups pays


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
        if np.any(handicap):
            products -= handicap
        own = np.arange(len(products))
        if skip_self:
            products[own, some.start + own] = -np.inf
        found[some], values[some] = _largest(products, count)
    return found, values


def nearest_without_hubs(queries: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
    """As `nearest`, where a row's handicap is half the mean of its 2 * count largest products.

    A *hub* is close to many queries, and would else be among the nearest of most. The rows are
    taken a few at a time, so that the same products give their handicaps and their ranks.
    """
    n_near, count = min(2 * count, len(queries)), min(count, len(rows))
    found = np.zeros((len(queries), count), dtype=np.intp)
    values = np.full(found.shape, -np.inf, dtype=queries.dtype)
    for some in steps(0, len(rows), max(64, _CELLS // len(queries))):
        products = rows[some] @ queries.T
        places, largest = _largest(products, n_near)
        np.put_along_axis(products, places, largest, 1)
        products -= largest.mean(axis=1, keepdims=True) / 2
        better = np.flatnonzero(products.max(axis=0) > values[:, -1])
        best, values[better] = _largest(np.hstack([values[better], products.T[better]]), count)
        earlier = np.take_along_axis(found[better], best.clip(max=count - 1), 1)
        found[better] = np.where(best < count, earlier, some.start + best - count)
    return found


def _largest(products: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The places and the values of each row's largest entries, which it may overwrite."""
    if count > 2 and products.shape[1] > _LEAST_GROUPED * count:
        places = _in_best_groups(products, count)
        best, largest = _largest(np.take_along_axis(products, places, 1), count)
        return np.take_along_axis(places, best, 1), largest
    found, own = np.empty((len(products), count), dtype=np.intp), np.arange(len(products))
    values = np.empty(found.shape, dtype=products.dtype)
    for rank in range(count):  # for so few, faster than a partition
        best = products.argmax(axis=1)
        found[:, rank], values[:, rank] = best, products[own, best]
        products[own, best] = -np.inf
    return found, values


def _in_best_groups(products: np.ndarray, count: int) -> np.ndarray:
    """A few places that hold each row's largest entries, from one reading of the products.

    They lie in the ``count`` groups of columns with the largest maxima, or in the last columns.
    """
    n_rows, n_groups = len(products), products.shape[1] // _GROUP
    maxima = products[:, : _GROUP * n_groups].reshape(n_rows, _GROUP, n_groups).max(axis=1)
    members = _largest(maxima, count)[0][:, None] + n_groups * np.arange(_GROUP)[:, None]
    rest = np.tile(np.arange(_GROUP * n_groups, products.shape[1]), (n_rows, 1))
    return np.hstack([members.reshape(n_rows, -1), rest])
