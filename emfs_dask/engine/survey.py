"""The census and the sample from one pass.

A row's chance of being drawn depends on the census. But it only falls as more rows are counted, so
each partial result keeps the rows that its own counts would draw, and each merge thins them.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from emfs_dask.engine.census import Census, Tally, census_of, merge_tallies, tally_function
from emfs_dask.engine.runner import Runner
from emfs_dask.engine.sample import draw_sample, rates_by_domain, sample_block, sampling_rates
from emfs_dask.table.block import Block
from emfs_dask.table.table import Table


def survey(
    runner: Runner, table: Table, sizes: tuple[int, int], seed: int, *, digest: bool
) -> tuple[Census, Block]:
    """The census, and a sample with about these ``sizes`` from the sources and from the target."""
    n_target = table.n_unlabelled_rows
    thinning = _Thinning(table.n_rows - n_target, n_target, sizes, seed)
    chunk = partial(thinning.of_block, tally_function(table, digest=digest))
    tally, sample = runner.reduce("Checking the rows", table, chunk, thinning.merge)
    census = census_of(table, tally)
    if census.n_source_rows != thinning.n_source:  # target rows lay among the source's, uncounted
        sample = draw_sample(runner, table, rates_by_domain(census, *sizes), seed)
    return census, sample


@dataclass(frozen=True)
class _Thinning:
    n_source: int
    n_target: int
    sizes: tuple[int, int]
    seed: int

    def of_block(self, count: Callable[[Block], Tally], block: Block) -> tuple[Tally, Block]:
        return self._thinned(count(block), block)

    def merge(self, parts: Sequence[tuple[Tally, Block]]) -> tuple[Tally, Block]:
        tallies, rows = zip(*parts, strict=True)
        return self._thinned(merge_tallies(tallies), Block.join(rows))

    def _thinned(self, tally: Tally, rows: Block) -> tuple[Tally, Block]:
        sources = sampling_rates(tally.classes[0], self.sizes[0], self.n_source)
        target = min(1, self.sizes[1] / self.n_target) if self.n_target else 0
        rates = np.vstack([sources, np.full(sources.shape[1], target)])
        return tally, sample_block(rates, self.seed, rows)
