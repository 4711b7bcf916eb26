"""Any kind of X as one matrix that slices by rows, with its columns matched by name."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import zarr
from scipy import sparse
from sklearn.utils import check_array
from zarr.storage import LocalStore, MemoryStore

from emfs_dask.deferred import da, dask, is_dask_array
from emfs_dask.engine.runner import active_client, compute
from emfs_dask.errors import InputError
from emfs_dask.estimators.frames import frame_matrix, is_dask_frame, recode, with_dates, with_other
from emfs_dask.model.categories import EMPTY
from emfs_dask.model.dates import DateColumn
from emfs_dask.model.layout import OTHER_COLUMNS, Layout, require_columns
from emfs_dask.model.rows import column_order, laid_out, layout_of, other_frame, require_width
from emfs_dask.model.schema import Schema
from emfs_dask.storage.arrays import StoredArray, count_unwritten_chunks
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore
from emfs_dask.table.arrays import Derived, as_dask, as_sparse, in_memory, is_sparse, sparse_rows
from emfs_dask.table.columns import Matrix

MOST_COLUMNS = 100_000
MOST_SPARSE_COLUMNS = 2**21


def as_matrix(X: Any, name: str, like: Schema | None = None) -> Matrix:
    """``like`` picks and orders the columns if X names them, and gives the categories."""
    most_dense_columns = max(MOST_COLUMNS, like.n_columns if like else 0)
    if isinstance(X, RowStore):
        X = X.matrix
    if (other := other_frame(X)) is not None:
        X = other.to_pandas()
    if like and (like.categories or like.dates):
        X = _frame_if_text(X)
    if like and (layout := layout_of(X, like, name)):
        return _laid_out(as_matrix(X, name, layout.schema), layout, name)
    if isinstance(X, Matrix):
        if like and X.absent:
            require_columns(X.absent, like, name)
        matrix = _picked(X, like, name) if like else X
    elif isinstance(X, pd.DataFrame) or is_dask_frame(X):
        matrix = frame_matrix(X, name, like)
    elif isinstance(X, zarr.Array):
        matrix = Matrix(checked_zarr(X, name))
    elif is_dask_array(X):
        matrix = Matrix(_with_sliceable_chunks(X, most_dense_columns) if X.ndim == 2 else X)
    else:
        matrix = Matrix(_in_memory(X, name))
    matrix = _checked(matrix, name, like.n_columns if like else 0)
    if like is None or like.n_columns != matrix.shape[1]:
        return matrix
    return recode(with_dates(matrix, list(like.dates)), like.categories)


def fitted_matrix(schema: Schema, X: Any, name: str = "X", model: str = "the model") -> Matrix:
    """X with the columns and the categories that a model was fitted on."""
    matrix = as_matrix(X, name, like=schema)
    require_width(matrix.shape[1], schema, name, model)
    return matrix


def like_source(source: Matrix, X_target: Any, name: str, columns: str) -> Matrix:
    """A fit's target, with the columns of its ``source``."""
    categories = {
        column: list(dict.fromkeys([*values, EMPTY]))
        for column, values in source.categories.items()
    }
    dates = dict.fromkeys(source.dates, DateColumn())
    like = Schema(source.shape[1], source.names, categories, numbered=source.numbered, dates=dates)
    target = as_matrix(X_target, name, replace(like, columns=columns, missing="drop"))
    if target.shape[1] != source.shape[1]:
        raise InputError(
            f"{name} has {target.shape[1]} columns, but X has {source.shape[1]}. Only names "
            f"can tell which are which. {OTHER_COLUMNS}"
        )
    return target


def known_lengths(values: Any) -> Any:
    """A Dask array whose chunk sizes are known. The caller's array is left as it is."""
    if not (is_dask_array(values) and np.isnan(values.shape).any()):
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
    return da.Array(values.dask, values.name, chunks, meta=da.utils.meta_from_array(values))


def checked_zarr(array: zarr.Array, name: str) -> Any:
    """The array in a form that workers can read, once it is known to have all its chunks."""
    if array.shards:
        missing = count_unwritten_chunks(array)
    else:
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
    if isinstance(values, Derived):
        return store_of(values.stored)
    if isinstance(values, StoredArray):
        return values.location
    if isinstance(values, zarr.Array) and isinstance(values.store, LocalStore):
        return Location.parse(Path(values.store.root) / values.path)
    return None


def _frame_if_text(X: Any) -> Any:
    """Rows that may hold text become a frame, whose columns can then be coded one by one."""
    if isinstance(X, list | tuple):
        rows = np.array(X, dtype=object)  # as objects, so that numbers do not become text
        return pd.DataFrame(rows) if rows.ndim == 2 else X
    return pd.DataFrame(X) if getattr(X, "dtype", np.dtype(float)).kind in "OUTM" else X


def _with_sliceable_chunks(X: da.Array, most_dense_columns: int) -> da.Array:
    """Sparse chunks of any format become CSR.

    Dask describes chunks that it cannot slice, such as a ``coo_matrix``, as NumPy arrays. So each
    chunk is looked at as it is read. The first is read now only if the kind must be known ahead:
    to allow more columns, or to join chunks on a cluster, whose usual way needs dense ones.
    """
    needs_kind = most_dense_columns < X.shape[1] <= MOST_SPARSE_COLUMNS or (
        X.numblocks[1] > 1 and active_client() is not None
    )
    if is_sparse(X) or (needs_kind and _first_chunk_is_sparse(X)):
        return sparse_rows(X)
    return X.map_blocks(_csr_if_sparse, meta=da.utils.meta_from_array(X))


def _first_chunk_is_sparse(X: da.Array) -> bool:
    return compute(dask.delayed(is_sparse)(X.blocks[0, 0]))[0]


def _csr_if_sparse(chunk: Any) -> Any:
    return as_sparse(chunk) if is_sparse(chunk) else chunk


def _in_memory(X: Any, name: str) -> Any:
    is_list_of_tables = isinstance(X, list | tuple) and len(X) and getattr(X[0], "ndim", 0) == 2
    if is_list_of_tables or (isinstance(X, Mapping) and not sparse.issparse(X)):
        raise InputError(
            f"{name} is a {type(X).__name__} of tables, but must be one. Stack several sources "
            "with numpy.vstack or pandas.concat, and tell them apart with sample_domain."
        )
    if np.ma.is_masked(X):
        X = X.astype(float).filled(np.nan)
    as_array = partial(
        check_array, accept_sparse="csr", ensure_all_finite=False, allow_nd=True, input_name=name
    )
    values = as_array(X)
    return as_array(values, dtype=float) if values.dtype == object else values  # lists with None


def _laid_out(own: Matrix, layout: Layout, name: str) -> Matrix:
    source = layout.source
    if in_memory(own.values):
        values = laid_out(layout, name, own.values)
    else:
        lazy, convert = as_dask(own.values), partial(laid_out, layout, f"a chunk of {name}")
        chunks = lazy.chunks[0], (source.n_columns,)
        values = lazy.map_blocks(convert, chunks=chunks, meta=np.zeros((0, 0)))
    return Matrix(values, source.names, with_other(source.categories), dates=list(source.dates))


def _picked(matrix: Matrix, like: Schema, name: str) -> Matrix:
    if not (order := matrix.names and column_order(matrix.names, like, name)):
        return matrix
    known = matrix.categories
    categories = {new: known[old] for new, old in enumerate(order) if old in known}
    values = matrix.values if in_memory(matrix.values) else as_dask(matrix.values)
    dates = [new for new, old in enumerate(order) if old in matrix.dates]
    return Matrix(values[:, order], like.names, categories, dates=dates)


def _checked(matrix: Matrix, name: str, fitted_columns: int) -> Matrix:
    values = matrix.values
    if len(values.shape) != 2:
        raise InputError(
            f"{name} must have rows and columns, but its shape is {values.shape}. Flatten images "
            f"with {name}.reshape(len({name}), -1). For recordings, see cut_windows."
        )
    if np.isnan(values.shape[1]):
        matrix = replace(matrix, values=known_lengths(values))
    if getattr(values, "dtype", np.dtype("f4")).kind not in "biuf":
        raise InputError(f"{name} must hold real numbers, not {values.dtype}.")
    if 0 in matrix.values.shape:
        raise InputError(f"{name} is empty: its shape is {matrix.values.shape}.")
    limit = MOST_SPARSE_COLUMNS if is_sparse(values) else MOST_COLUMNS
    if matrix.shape[1] > max(limit, fitted_columns):
        raise InputError(
            f"{name} has {matrix.shape[1]:,} columns, and the limit is {limit:,}. "
            "Reduce them first, for instance with sklearn.decomposition.TruncatedSVD."
        )
    return matrix
