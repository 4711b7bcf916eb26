"""Any kind of X as one matrix that slices by rows, with its columns matched by name."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
import zarr
from scipy import sparse
from sklearn.utils import check_array
from zarr.storage import LocalStore, MemoryStore

from emfs_dask.engine.runner import compute
from emfs_dask.errors import InputError
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore, StoredArray

MOST_COLUMNS = 100_000


@dataclass(frozen=True)
class Matrix:
    values: Any
    """A NumPy or Dask array, a CSR matrix, or a Zarr array."""
    names: list[str] | None

    @property
    def n_columns(self) -> int:
        return int(self.values.shape[1])


def as_matrix(X: Any, name: str, like: Sequence[str] | None = None) -> Matrix:
    """If X names its columns, ``like`` picks and orders them."""
    if isinstance(X, RowStore):
        matrix = Matrix(X.x, X.names)
        if like is not None and X.names is not None and X.names != list(like):
            order = [X.names.index(column) for column in _match(X.names, like, name)]
            matrix = Matrix(as_dask(X.x)[:, order], list(like))
    elif isinstance(X, pd.DataFrame) or is_dask_table(X):
        matrix = _from_frame(X, name, like)
    elif isinstance(X, zarr.Array):
        matrix = Matrix(checked_zarr(X, name), None)
    elif isinstance(X, da.Array):
        matrix = Matrix(X, None)
    else:
        if np.ma.is_masked(X):
            X = X.astype(float).filled(np.nan)
        values = check_array(X, accept_sparse="csr", ensure_all_finite=False, input_name=name)
        matrix = Matrix(values, None)
    return _checked(matrix, name)


def known_lengths(values: Any) -> Any:
    """A Dask array whose chunk sizes are known. The caller's array is left as it is."""
    if not (isinstance(values, da.Array) and np.isnan(values.shape).any()):
        return values
    # `compute_chunk_sizes` would wait for ever on a cluster that has lost its workers.
    tasks = [dask.delayed(np.shape)(block) for block in values.to_delayed().ravel()]
    shapes = np.reshape(compute(dask.delayed(tasks))[0], (*values.numblocks, values.ndim))
    chunks = [
        np.moveaxis(shapes[..., axis], axis, 0).reshape(n_blocks, -1)[:, 0].tolist()
        for axis, n_blocks in enumerate(values.numblocks)
    ]
    return with_chunks(values, tuple(map(tuple, chunks)))


def with_chunks(values: da.Array, chunks: tuple[tuple[int, ...], ...]) -> da.Array:
    """The same blocks, which are known to have these sizes."""
    return da.Array(values.dask, values.name, chunks, meta=values._meta)


def is_dask_table(value: Any) -> bool:
    """Whether this is a Dask frame or series, without paying for that import."""
    module = sys.modules.get("dask.dataframe")
    return module is not None and isinstance(value, module.DataFrame | module.Series)


def as_dask(values: Any) -> da.Array:
    if isinstance(values, da.Array):
        return values
    n_rows, *width = values.shape
    step = max(1, 2**23 // max(1, int(np.prod(width))))
    cuts = (*[step] * (n_rows // step), *([n_rows % step] if n_rows % step else []))
    first = _read_rows(values, None, 1)
    return da.map_blocks(
        _RowReader(values), chunks=(cuts, *[(w,) for w in width]), meta=first[:0], dtype=first.dtype
    )


def checked_zarr(array: zarr.Array, name: str) -> Any:
    """The array in a form that workers can read, once it is known to have all its chunks."""
    missing = array.nchunks - array.nchunks_initialized
    if missing > 0 and array.size:
        raise InputError(
            f"{missing:,} of the {array.nchunks:,} chunks of {name} are missing from its Zarr "
            f"store, and would be read as {array.fill_value}. If the store is whole and those "
            "chunks held only that value, pass dask.array.from_zarr(array) instead."
        )
    if isinstance(array.store, MemoryStore):
        return array[...]
    if isinstance(array.store, LocalStore):
        root = Path(array.store.root).absolute()
        return zarr.open_array(LocalStore(root, read_only=True), path=array.path, mode="r")
    return array


def store_of(values: Any) -> Location | None:
    """Where workers will look for these rows, if they are in a store."""
    if isinstance(values, StoredArray):
        return values.location
    if isinstance(values, zarr.Array) and isinstance(values.store, LocalStore):
        return Location.parse(Path(values.store.root) / values.path)
    return None


class _RowReader:
    def __init__(self, values: Any) -> None:
        self.values = values

    def __call__(self, block_info: Any = None) -> np.ndarray:
        return _read_rows(self.values, *block_info[None]["array-location"][0])


def _read_rows(values: Any, start: int | None, stop: int) -> np.ndarray:
    rows = values[start:stop]
    return rows.toarray() if sparse.issparse(rows) else np.asarray(rows)


def _from_frame(frame: Any, name: str, like: Sequence[str] | None) -> Matrix:
    some_named = any(isinstance(column, str) for column in frame.columns)
    if some_named and like is not None and list(frame.columns) != list(like):
        frame = frame[_match(list(frame.columns), like, name)]
    for column, dtype in frame.dtypes.items():
        numbers = pd.api.types.is_numeric_dtype(dtype) and not pd.api.types.is_complex_dtype(dtype)
        if not numbers and not pd.api.types.is_object_dtype(dtype):
            raise InputError(f"Column {column!r} of {name} holds {dtype}. Drop it or encode it.")
    named = all(isinstance(column, str) for column in frame.columns)
    names = list(frame.columns) if named else None
    if isinstance(frame, pd.DataFrame):
        return Matrix(_frame_values(frame, name), names)
    meta = np.zeros((0, len(frame.columns)))
    return Matrix(frame.map_partitions(_frame_values, name, meta=meta), names)


def _frame_values(frame: pd.DataFrame, name: str) -> np.ndarray:
    dtype = np.float32 if set(frame.dtypes) == {np.dtype("f4")} else np.float64
    try:
        return frame.to_numpy(dtype=dtype, na_value=np.nan)
    except (TypeError, ValueError) as error:
        text = [column for column, kind in frame.dtypes.items() if kind == np.dtype(object)]
        raise InputError(f"One of {name}'s columns {text} is not numbers: {error}.") from None


def _match(columns: list[str], like: Sequence[str], name: str) -> list[str]:
    present = set(columns)
    missing = [column for column in like if column not in present]
    if missing:
        shown = ", ".join(map(repr, missing[:10])) + (" and more" if len(missing) > 10 else "")
        raise InputError(f"{name} lacks {len(missing)} of the source's columns: {shown}.")
    if len(present) < len(columns) or len(set(like)) < len(like):
        raise InputError(f"{name} cannot be matched by name, because a column name is repeated.")
    return list(like)


def _checked(matrix: Matrix, name: str) -> Matrix:
    values = matrix.values
    if len(values.shape) != 2:
        raise InputError(f"{name} must have rows and columns, but its shape is {values.shape}.")
    if np.isnan(values.shape[1]):
        matrix = Matrix(known_lengths(values), matrix.names)
    if getattr(values, "dtype", np.dtype("f4")).kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {values.dtype}.")
    if 0 in matrix.values.shape:
        raise InputError(f"{name} is empty: its shape is {matrix.values.shape}.")
    if matrix.n_columns > MOST_COLUMNS:
        raise InputError(
            f"{name} has {matrix.n_columns:,} columns, and the limit is {MOST_COLUMNS:,}. "
            "Reduce them first, for instance with sklearn.decomposition.TruncatedSVD."
        )
    return matrix
