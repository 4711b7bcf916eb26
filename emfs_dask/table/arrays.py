"""Treating NumPy, sparse, Dask and stored arrays alike, as things that slice by rows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from emfs_dask.deferred import da, is_dask_array
from emfs_dask.model.base import steps

_CHUNK_CELLS = 2**23


def in_memory(array: Any) -> bool:
    return isinstance(array, np.ndarray) or sparse.issparse(array)


def as_dense(x: Any, dtype: type | None = None) -> np.ndarray:
    """A NumPy array. A number too large for the dtype becomes infinite, which callers check."""
    with np.errstate(over="ignore"):
        if sparse.issparse(x):
            return x.astype(dtype or x.dtype).toarray()
        return np.asarray(x, dtype=dtype)


def as_dask(values: Any) -> da.Array:
    """A Dask array whose chunks hold whole rows."""
    if is_dask_array(values):
        return values if values.numblocks[1:] in ((), (1,)) else values.rechunk({1: -1})
    n_rows, *width = values.shape
    step = max(1, _CHUNK_CELLS // max(1, int(np.prod(width))))
    lengths = tuple(rows.stop - rows.start for rows in steps(0, n_rows, step))
    meta = as_dense(values[:1])[:0]
    chunks = (lengths, *[(size,) for size in width])
    return da.map_blocks(_ChunkReader(values), chunks=chunks, meta=meta, dtype=meta.dtype)


def derive(function: Callable[[np.ndarray], np.ndarray], values: Any, dtype: Any) -> Any:
    """Apply a function that keeps the shape: at once in memory, or else as rows are read."""
    if in_memory(values):
        return function(values)
    if is_dask_array(values):
        return as_dask(values).map_blocks(function, meta=np.zeros((0,) * values.ndim, dtype))
    return Derived(function, values, np.dtype(dtype))


@dataclass(frozen=True)
class Derived:
    """A stored array seen through a function of its rows."""

    function: Callable[[np.ndarray], np.ndarray]
    stored: Any
    dtype: np.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stored.shape

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.function(self.stored[rows])


class _ChunkReader:
    def __init__(self, values: Any) -> None:
        self.values = values

    def __call__(self, block_info: Any = None) -> np.ndarray:
        return as_dense(self.values[slice(*block_info[None]["array-location"][0])])
