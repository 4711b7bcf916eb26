"""The only rows that reach the driver: a bounded, seeded sample of the sources and the target."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from emfs_dask.engine.census import Census
from emfs_dask.engine.rows import TARGET, Block, Rows
from emfs_dask.engine.runner import Runner


def draw_sample(runner: Runner, rows: Rows, census: Census, most: int, seed: int) -> Block:
    """Up to ``most`` source rows and ``most`` target rows, whatever the size of the blocks."""
    totals = census.block_counts.sum(axis=0)
    ranks = [_choose(int(total), most, seed + side) for side, total in enumerate(totals)]
    firsts = np.cumsum(census.block_counts, axis=0) - census.block_counts
    return runner.reduce("Sampling rows", rows, partial(_take, ranks, firsts), _join)


def _choose(total: int, most: int, seed: int) -> np.ndarray:
    if total <= most:
        return np.arange(total)
    return np.sort(np.random.default_rng(seed).choice(total, most, replace=False, shuffle=False))


def _take(ranks: list[np.ndarray], firsts: np.ndarray, block: Block) -> Block:
    sides = (np.flatnonzero(block.domain != TARGET), np.flatnonzero(block.domain == TARGET))
    chosen = []
    for side, wanted, first in zip(sides, ranks, firsts[block.number], strict=True):
        low, high = np.searchsorted(wanted, [first, first + len(side)])
        chosen.append(side[wanted[low:high] - first])
    keep = np.concatenate(chosen)
    return Block(0, block.x[keep], block.y[keep], block.domain[keep])


def _join(blocks: Sequence[Block]) -> Block:
    shape = max(block.y.shape[1:] for block in blocks)  # a block of target rows has no outputs
    y = [b.y if b.y.shape[1:] == shape else np.zeros((len(b.y), *shape), b.y.dtype) for b in blocks]
    x, domain = [block.x for block in blocks], [block.domain for block in blocks]
    return Block(0, np.concatenate(x), np.concatenate(y), np.concatenate(domain))
