"""The arguments of ``fit`` as the engine's parts: labels, domains and the target."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
import zarr
from sklearn.utils import column_or_1d

from emfs_dask.engine.rows import TARGET, Part, in_memory, is_target_id
from emfs_dask.engine.runner import compute
from emfs_dask.errors import InputError
from emfs_dask.estimators.matrices import (
    as_dask,
    as_matrix,
    checked_zarr,
    is_dask_table,
    known_lengths,
)
from emfs_dask.storage.rows import StoredArray
from emfs_dask.table.columns import Coded


@dataclass(frozen=True)
class Inputs:
    parts: tuple[Part, ...]
    names: list[str] | None

    @property
    def n_columns(self) -> int:
        return int(self.parts[0].x.shape[1])

    def classes_as_given(self, classes: Sequence[Any]) -> np.ndarray:
        dtype = getattr(self.parts[0].y, "dtype", np.dtype(object))
        if dtype.kind in "OT":
            return np.array(classes, dtype=object if isinstance(classes[0], str) else None)
        return np.array(classes, dtype=dtype)


def gather_inputs(
    X: Any, y: Any, X_target: Any, sample_domain: Any, *, use_target: bool, one_output: bool = True
) -> Inputs:
    """Check the shapes. Values are checked later, by the census, wherever the rows are."""
    if y is None:
        raise InputError("This estimator requires y to be passed, but the target y is None.")
    matrix = as_matrix(X, "X")
    x = known_lengths(matrix.values)
    labels = as_column(y, "y", x.shape[0], flat=one_output)
    domain = 0 if sample_domain is None else as_column(sample_domain, "sample_domain", x.shape[0])
    parts = [Part("X", x, labels, domain)]
    if not use_target:
        parts = [without_target(parts[0])[0]]
    elif X_target is not None:
        target = as_matrix(X_target, "X_target", like=matrix.names)
        if target.n_columns != matrix.n_columns:
            raise InputError(
                f"X_target has {target.n_columns} columns, but X has {matrix.n_columns}."
            )
        if matrix.names is None:
            _require_same_order(X, X_target)
        parts.append(Part("X_target", known_lengths(target.values), None, TARGET))
    for part in parts:
        if part.x.shape[0] == 0:
            raise InputError(f"{part.name} has no rows to fit on.")
    return Inputs(tuple(parts), matrix.names)


def as_column(values: Any, name: str, n_rows: int, *, flat: bool = True) -> Any:
    """One value, or with ``flat=False`` one or several, for each row. Lazy input stays lazy."""
    if is_dask_table(values):
        values = values.map_partitions(_plain_values, meta=_plain_values(values._meta))
    elif isinstance(values, zarr.Array):
        values = checked_zarr(values, name)
    elif not isinstance(values, da.Array | Coded | StoredArray):
        values = _plain_values(values)
    values = known_lengths(values)
    if flat and len(values.shape) == 2 and values.shape[1] == 1:
        values = column_or_1d(values, warn=True) if in_memory(values) else as_dask(values)[:, 0]
    if not 1 <= len(values.shape) <= (1 if flat else 2):
        raise InputError(f"{name} should be a 1d array, but its shape is {values.shape}.")
    if values.shape[0] != n_rows:
        raise InputError(f"{name} has {values.shape[0]:,} rows, but X has {n_rows:,}.")
    return values


def without_target(part: Part) -> tuple[Part, Any]:
    """The sources' rows, and a NumPy or Dask mask of them; None if they are all the rows."""
    if not hasattr(part.domain, "shape"):
        return part, None
    if in_memory(part.domain):
        is_source = _is_source(part.domain)
    else:
        is_source = as_dask(part.domain).map_blocks(_is_source, dtype=bool)
    if compute(is_source.all())[0]:
        return part, None
    # An error about a row counts the rows that are left, and its name for them says so.
    named = replace(part, name=f"{part.name} (less its rows of a negative domain)")
    return take_rows(named, is_source), is_source


def take_rows(part: Part, keep: Any) -> Part:
    """The rows where the NumPy or Dask mask ``keep`` is true. Lazy fields stay lazy."""

    def take(field: Any) -> Any:
        if not hasattr(field, "shape"):
            return field
        if in_memory(field):
            return field[np.asarray(keep)]
        lazy = as_dask(field)
        mask = da.asarray(keep).rechunk((lazy.chunks[0],))
        chunks = (count_by_block(mask), *lazy.chunks[1:])
        mask = mask[:, None] if lazy.ndim == 2 else mask
        return da.map_blocks(_masked, lazy, mask, chunks=chunks, meta=lazy._meta)

    return Part(part.name, take(part.x), take(part.y), take(part.domain))


def count_by_block(mask: da.Array) -> tuple[int, ...]:
    """How many rows each block of the mask keeps."""
    (counts,) = compute(mask.map_blocks(np.sum, keepdims=True, dtype=int, chunks=(1,)))
    return tuple(counts.tolist())


def _masked(block: Any, mask: np.ndarray) -> Any:
    return block[mask.ravel()]


def _require_same_order(source: Any, target: Any) -> None:
    ours, theirs = (list(getattr(frame, "columns", ())) for frame in (source, target))
    if ours != theirs and set(ours) == set(theirs):
        raise InputError(
            "X_target has the columns of X in another order. Only text is matched by name, so "
            "rename them in both frames: frame.rename(columns=str)."
        )


def _is_source(ids: np.ndarray) -> np.ndarray:
    codes, distinct = pd.factorize(ids)
    return np.array([*(not is_target_id(value) for value in distinct), True])[codes]


def _plain_values(values: Any) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind == "U" and isinstance(values, list | tuple):
        as_given = np.array(values, dtype=object)
        if not all(isinstance(value, str) for value in as_given.ravel()):
            return as_given  # NumPy would turn the other values, NaN among them, into text
    if array.dtype.kind == "c":
        raise InputError("Complex data not supported.")
    return array
