"""Solving for the sources' weights: one task for each source, on the workers."""

from __future__ import annotations

import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed
from sklearn.exceptions import ConvergenceWarning

from emfs_dask.engine.graph import Graph, tree
from emfs_dask.engine.runner import Runner
from emfs_dask.engine.sample import (
    sample_block,
    sampling_rates,
)
from emfs_dask.landmarks.rule import Consensus, Weighting
from emfs_dask.model.base import ROW_STEP, steps
from emfs_dask.model.scaled_fourier import ScaledFourier
from emfs_dask.solvers.folded_ridge import group_sums
from emfs_dask.solvers.simplex import solve_simplex
from emfs_dask.table.block import Block
from emfs_dask.table.table import Table

SMOOTHING = 1e-3
"""As a share of the squared distance at equal weights."""
_NOISE_SMOOTHING = 1.0  # over the rows of a sample: the squared error of their mean
_LEAST_SHIFT = 1e-5  # a shorter one is the rounding of float32 features
_WORST_GAP = 1e-3
_THRESHOLD_SLACK = 0.25


class Aim(NamedTuple):
    """What one source's weights must do. `solvers.simplex.solve_simplex` describes the fields."""

    source: int
    shares: np.ndarray
    keep: np.ndarray
    shift: np.ndarray


def solve_sources(
    runner: Runner,
    table: Table,
    features: ScaledFourier,
    consensus: Consensus | None,
    aims: list[Aim],
    class_counts: np.ndarray,
    *,
    source_rows: int,
    batch_rows: int,
    seed: int,
) -> Weighting:
    """A source with more than ``source_rows`` is solved on a stratified sample of that size.

    Each pass gathers on a worker about ``batch_rows`` unmapped rows, of as many sources as fit.
    """
    keep = np.array([aim.keep for aim in aims])
    directions = np.zeros((len(aims), features.map.n_features), dtype=np.float32)
    slopes, drawn = np.zeros(keep.shape, dtype=np.int8), np.ones(keep.shape, dtype=np.int8)
    weighting = Weighting(directions, slopes, -keep, drawn)
    movable = [
        aim
        for aim in aims
        if np.linalg.norm(aim.shift) > _LEAST_SHIFT and (aim.keep[aim.shares > 0] < 1).any()
    ]
    sizes = class_counts.sum(axis=1)
    solver = _Solver(features, consensus, sizes > source_rows)
    for batch in _batches(movable, np.minimum(sizes, source_rows), batch_rows):
        rates = np.zeros(keep.shape)
        for aim in batch:
            rates[aim.source] = sampling_rates(class_counts[aim.source], source_rows)
        build = partial(_build, table, partial(sample_block, rates, seed), solver)
        solved = runner.run("Weighing each source's rows", partial(build, batch))
        for aim, (own, gap) in zip(batch, solved, strict=True):
            for field, values in zip(weighting, own, strict=True):
                field[aim.source] = values
            if gap > _WORST_GAP:
                warnings.warn(
                    f"A source's landmark weights did not converge: the gap is {gap:.1g}.",
                    ConvergenceWarning,
                    stacklevel=2,
                )
    return weighting


def _batches(aims: list[Aim], sizes: np.ndarray, most: int) -> Iterator[list[Aim]]:
    batch: list[Aim] = []
    for aim in aims:
        if batch and sizes[[other.source for other in (*batch, aim)]].sum() > most:
            yield batch
            batch = []
        batch.append(aim)
    if batch:
        yield batch


def _build(
    table: Table, sample: partial[Block], solver: _Solver, batch: list[Aim], graph: Graph
) -> Delayed:
    take = graph.block_tasks("sample", table, sample)
    gathered = tree(graph.tasks("join", Block.join), [take(n) for n in range(table.n_blocks)])
    solve = graph.tasks("solve-source", solver)
    return graph.tasks("list", list)([solve(gathered, graph.share(aim)) for aim in batch])


@dataclass(frozen=True)
class _Solver:
    features: ScaledFourier
    consensus: Consensus | None
    is_sampled: np.ndarray

    def __call__(self, gathered: Block, aim: Aim) -> tuple[Weighting, float]:
        features, classes = self._agreed(gathered, aim.source)
        n_classes = len(aim.keep)
        counts = np.bincount(classes, minlength=n_classes)
        if len(classes) == 0:
            return Weighting(0 * aim.shift, counts, -aim.keep, 1 - counts), 0.0
        # Centring changes no weight, but keeps the scores small, and so exact enough in float32.
        means = group_sums(features, classes, n_classes) / np.maximum(counts, 1)[:, None]
        for some in steps(0, len(classes), ROW_STEP):
            features[some] -= means[classes[some]]
        smoothing = SMOOTHING * float(aim.shift @ aim.shift)
        if self.is_sampled[aim.source]:
            smoothing = max(smoothing, _NOISE_SMOOTHING / len(classes))
        solution = solve_simplex(features, classes, aim.shares, aim.keep, aim.shift, smoothing)
        heavy = features @ solution.direction - solution.offsets[classes] > 0.5
        kept = np.bincount(classes, heavy, n_classes) / np.maximum(counts, 1)
        solved = (counts > 0) & (aim.keep < 1)
        offsets = np.where(solved, solution.offsets + means @ solution.direction, -aim.keep)
        drawn = ~solved | (np.abs(kept / aim.keep - 1) > _THRESHOLD_SLACK)
        return Weighting(solution.direction, solved, offsets, drawn), solution.gap

    def _agreed(self, gathered: Block, source: int) -> tuple[np.ndarray, np.ndarray]:
        """The features and classes of the source's rows that pass the filter."""
        own = np.flatnonzero(gathered.domain == source)
        features = np.empty((len(own), self.features.map.n_features), dtype=np.float32)
        classes, n_kept = np.empty(len(own), dtype=np.intp), 0
        for some in steps(0, len(own), ROW_STEP):
            rows = gathered.take(own[some])
            mapped = self.features(rows.x)
            passed = (
                ~self.consensus(mapped, rows)[1] if self.consensus else np.ones(len(mapped), "?")
            )
            place = slice(n_kept, n_kept + passed.sum())
            features[place], classes[place], n_kept = mapped[passed], rows.y[passed], place.stop
        return features[:n_kept], classes[:n_kept]
