"""Missing values in a fit: leaving their rows out, or filling them. Infinity is missing too."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.engine.runner import Runner
from emfs_dask.errors import InputError
from emfs_dask.model.base import steps
from emfs_dask.table.arrays import as_dask, as_sparse, finite_rows, in_memory, is_sparse
from emfs_dask.table.block import Block
from emfs_dask.table.columns import Coded
from emfs_dask.table.table import Table

POLICIES = ("error", "drop", "mean", "zero")
_CELLS = 2**22


def complete_rows(values: Any) -> Any:
    """A NumPy or Dask mask of the rows that lack no value."""
    if isinstance(values, Coded):
        return as_dask(values.codes) >= 0
    if in_memory(values):
        return _complete(values)
    lazy = as_dask(values)
    return lazy.map_blocks(_complete, drop_axis=range(1, lazy.ndim), meta=np.zeros(0, dtype=bool))


def with_fills(runner: Runner, table: Table, policy: str) -> Table:
    """For "mean", the sources share one mean and each target has its own, which takes a pass.

    A target with no value in a column gets the sources' mean, or else that of a fitted schema.
    """
    schema, n_sources, n_targets = table.schema, len(table.sources), len(table.targets)
    fills = np.zeros((n_sources + n_targets, schema.n_columns))
    if policy != "mean":
        return replace(table, fills=fills) if policy == "zero" else table
    numeric, offsets = schema.numeric, schema.encoded_offsets[: len(schema.numeric)]
    chunk = partial(_sum_finite, len(numeric), n_sources, n_targets)
    with_gaps = replace(table, fills=np.full_like(fills, np.nan), pools_targets=False)
    block_rows = min(table.block_rows, max(1, 2 * _CELLS // schema.n_encoded))
    sums, counts = runner.reduce("Averaging the columns", with_gaps.in_blocks_of(block_rows), chunk)
    means = sums / np.maximum(counts, 1) + offsets
    if schema.means is not None:
        means[0] = schema.means[numeric]
    elif not counts[0].all():
        column = int(numeric[counts[0].argmin()])
        raise InputError(
            f"Column {schema.names[column] if schema.names else column!r} has no value in any "
            "source row, so it has no mean to fill with. Drop it."
        )
    means = np.where(counts > 0, means, means[0])
    fills[:, numeric] = means[np.maximum(np.arange(len(fills)) - n_sources + 1, 0)]
    return replace(
        table, fills=fills, schema=replace(schema, means=fills[-1 if n_targets == 1 else 0])
    )


def _complete(values: Any) -> np.ndarray:
    if is_sparse(values):
        return finite_rows(as_sparse(values))
    width = int(np.prod(values.shape[1:]))
    out = np.empty(values.shape[0], dtype=bool)
    for rows in steps(0, len(out), max(1, _CELLS // width)):
        cells = np.asarray(values[rows]).reshape(-1, width)
        out[rows] = (np.isfinite(cells) if cells.dtype.kind == "f" else pd.notna(cells)).all(axis=1)
    return out


def _sum_finite(
    n_numeric: int, n_sources: int, n_targets: int, block: Block
) -> tuple[np.ndarray, np.ndarray]:
    """(1 + targets, numeric columns) sums and counts: the sources', and then each target's."""
    sums, counts = np.zeros((2, 1 + n_targets, n_numeric))
    groups = np.maximum(block.domain - n_sources + 1, 0)
    for group in np.unique(groups).tolist():
        x = block.x[groups == group, :n_numeric]
        sums[group] = x.sum(axis=0, where=np.isfinite(x), dtype=float)
        counts[group] = np.isfinite(x).sum(axis=0)
    return sums, counts
