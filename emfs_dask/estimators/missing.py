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
from emfs_dask.table.arrays import as_dask, as_dense, in_memory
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
    """For "mean", the sources share one mean and the target has its own, which takes a pass."""
    schema = table.schema
    fills = np.zeros((len(table.domains), schema.n_columns))
    if policy != "mean":
        return replace(table, fills=fills) if policy == "zero" else table
    chunk = partial(_sum_finite, len(schema.numeric))
    sums, counts = runner.reduce("Averaging the columns", table, chunk)
    if not counts[0].all():
        column = int(schema.numeric[counts[0].argmin()])
        raise InputError(
            f"Column {schema.names[column] if schema.names else column!r} has no value in any "
            "source row, so it has no mean to fill with. Drop it."
        )
    means = sums / np.maximum(counts, 1)
    means[1] = np.where(counts[1] > 0, means[1], means[0])
    is_target = [int(domain.is_target) for domain in table.domains]
    fills[:, schema.numeric] = means[is_target] + schema.encoded_offsets[: len(schema.numeric)]
    return replace(table, fills=fills, schema=replace(schema, means=fills[-1]))


def _complete(values: Any) -> np.ndarray:
    width = int(np.prod(values.shape[1:]))
    out = np.empty(values.shape[0], dtype=bool)
    for rows in steps(0, len(out), max(1, _CELLS // width)):
        cells = as_dense(values[rows]).reshape(-1, width)
        out[rows] = (np.isfinite(cells) if cells.dtype.kind == "f" else pd.notna(cells)).all(axis=1)
    return out


def _sum_finite(n_numeric: int, block: Block) -> tuple[np.ndarray, np.ndarray]:
    """(2, numeric columns) sums and counts: the sources', and then the target's."""
    x = block.x[:, :n_numeric]
    masks = [np.isfinite(x) & side[:, None] for side in (block.labelled, ~block.labelled)]
    sums = [x.sum(axis=0, where=mask, dtype=float) for mask in masks]
    return np.array(sums), np.array([mask.sum(axis=0) for mask in masks])
