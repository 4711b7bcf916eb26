"""What the driver knows of each target: a bounded sample of its rows, and the labelled ones."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from emfs_dask.emfs.plan import sample_rows
from emfs_dask.engine.census import block_check
from emfs_dask.engine.digest import hash_rows
from emfs_dask.engine.plan import MIB
from emfs_dask.engine.runner import Runner
from emfs_dask.engine.sample import Purpose, uniform_per_row
from emfs_dask.model.base import steps
from emfs_dask.table.block import Block
from emfs_dask.table.table import Table

_SAMPLES_AT_ONCE = 48 * MIB


class Answers(NamedTuple):
    """The rows of a target whose labels the user handed over."""

    x: np.ndarray
    """(rows, encoded columns) float32."""
    y: np.ndarray
    """(rows,) class codes, where new classes follow the source's; or (rows, outputs)."""


class Labels(NamedTuple):
    """`Answers` as positions among a target's sampled rows."""

    rows: np.ndarray
    y: np.ndarray


def with_answers(x: np.ndarray, answers: Answers) -> tuple[np.ndarray, Labels]:
    """The sampled rows ``x``, followed by the answered rows that are not among them."""
    sampled, wanted = row_keys(x), row_keys(answers.x)
    order = np.argsort(sampled, kind="stable")
    rows = order[np.searchsorted(sampled, wanted, sorter=order).clip(max=len(x) - 1)]
    absent = sampled[rows] != wanted
    rows[absent] = len(x) + np.arange(absent.sum())
    return np.vstack([x, answers.x[absent]]), Labels(rows, answers.y)


def row_keys(encoded: np.ndarray) -> np.ndarray:
    """An int64 by which each row is known again. A model stores those of its answered rows."""
    if len(encoded) == 0:
        return np.zeros(0, dtype=np.int64)
    return hash_rows(encoded.astype(np.float32) + np.float32(0)).view(np.int64)


def sample_targets(runner: Runner, table: Table, seed: int) -> Iterator[np.ndarray]:
    """Each target's sampled rows, in the order of `Table.targets`.

    A pass serves as many targets as fit in a bounded memory. It skips the inputs with no target.
    """
    table, n_columns = table.targets_apart(), table.schema.n_encoded
    most, first = sample_rows(n_columns), len(table.sources)
    at_once = len(table.targets)
    if 4 * n_columns * table.n_rows > _SAMPLES_AT_ONCE:
        at_once = max(1, _SAMPLES_AT_ONCE // (4 * n_columns * most))
    for codes in steps(first, first + len(table.targets), at_once):
        combine = partial(_first_drawn, most, seed)
        chunk = partial(_rows_of, block_check(table), codes, combine)
        rows: Block = runner.reduce("Sampling the targets", table, chunk, combine)
        yield from (rows.x[rows.domain == code] for code in range(codes.start, codes.stop))


def _rows_of(
    check: Callable[[Block], None],
    codes: slice,
    thin: Callable[[Sequence[Block]], Block],
    block: Block,
) -> Block:
    check(block)
    return thin([block.take((codes.start <= block.domain) & (block.domain < codes.stop))])


def _first_drawn(most: int, seed: int, blocks: Sequence[Block]) -> Block:
    """Of each domain, the ``most`` rows with the least random numbers, in their own order."""
    rows = Block.join(blocks)
    order = np.lexsort((uniform_per_row(rows.place, seed, Purpose.SAMPLE), rows.domain))
    domain = rows.domain[order]
    rank = np.arange(len(order)) - np.searchsorted(domain, domain)
    return rows.take(np.sort(order[rank < most]))
