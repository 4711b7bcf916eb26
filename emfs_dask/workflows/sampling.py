"""The little that a report takes from the rows: a seeded sample, and counts."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd
from dask.delayed import Delayed, delayed

from emfs_dask.emfs.plan import sample_rows
from emfs_dask.engine.graph import tree
from emfs_dask.engine.progress import Progress
from emfs_dask.engine.runner import Runner, active_client
from emfs_dask.model.base import steps
from emfs_dask.table.arrays import as_dense, in_memory
from emfs_dask.table.table import Part

_TASK_CELLS = 2**23
_MOST_TASK_ROWS = 2**20


@dataclass(frozen=True)
class Sample:
    """``rows`` are the sampled rows' places among all ``n_rows``."""

    n_rows: int
    rows: np.ndarray
    x: np.ndarray
    y: np.ndarray | None
    domain: np.ndarray

    @classmethod
    def of(cls, part: Part, seed: int) -> Sample:
        n_rows, n_columns = part.x.shape
        rows = choose(n_rows, sample_rows(n_columns), seed)
        y = None if part.y is None else take(part.y, rows)
        one_domain = not hasattr(part.domain, "shape")
        domain = np.full(len(rows), part.domain) if one_domain else take(part.domain, rows)
        return cls(n_rows, rows, as_dense(take(part.x, rows)), y, domain)

    def thinned(self, most: int) -> Sample:
        keep = choose(len(self.rows), most, seed=0)
        y = None if self.y is None else self.y[keep]
        return Sample(self.n_rows, self.rows[keep], self.x[keep], y, self.domain[keep])


def choose(total: int, most: int, seed: int) -> np.ndarray:
    """At most ``most`` of the numbers below ``total``, in order."""
    chosen = np.random.default_rng(seed).choice(total, min(total, most), replace=False)
    return np.sort(chosen)


def take(values: Any, rows: np.ndarray) -> Any:
    """The sorted ``rows`` of an array of any kind. Only they leave the workers."""
    if in_memory(values):
        return values[rows]
    tasks = []
    for piece, block in _pieces(values):
        low, high = np.searchsorted(rows, [piece.start, piece.stop])
        if high > low:
            tasks.append(delayed(_pick)(block, rows[low:high] - piece.start))
    return _compute(tasks, np.concatenate)


def count_values(values: Any) -> Counter[Any]:
    """How often each value occurs in a column of any kind."""
    if in_memory(values):
        return _count(values)
    return _compute([delayed(_count)(block) for _, block in _pieces(values)], _add)


def _pieces(values: Any) -> Iterator[tuple[slice, Delayed]]:
    """Ranges of rows, each with the task that reads it."""
    if isinstance(values, da.Array):
        whole_rows = values.rechunk({1: -1}) if values.ndim == 2 else values
        edges = pairwise(np.cumsum([0, *whole_rows.chunks[0]]))
        yield from zip(starmap(slice, edges), whole_rows.to_delayed().ravel(), strict=True)
        return
    held = delayed(values, traverse=False)
    step = min(_MOST_TASK_ROWS, max(1, _TASK_CELLS // int(np.prod(values.shape[1:]))))
    for piece in steps(0, values.shape[0], step):
        yield piece, held[piece]


def _compute(tasks: list[Delayed], combine: Callable[[list[Any]], Any]) -> Any:
    runner = Runner(active_client(), Progress())
    return runner.run("Sampling for the report", lambda graph: tree(delayed(combine), tasks))


def _pick(block: Any, rows: np.ndarray) -> np.ndarray:
    return as_dense(block[rows]) if block.ndim == 2 else np.asarray(block)[rows]


def _count(block: np.ndarray) -> Counter[Any]:
    return Counter(pd.Series(block).value_counts(sort=False).to_dict())


def _add(counts: list[Counter[Any]]) -> Counter[Any]:
    return sum(counts, Counter())
