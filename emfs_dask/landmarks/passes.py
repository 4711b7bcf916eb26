"""The landmark method's two passes over all features, and its lazy results for each row."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple

import dask
import dask.array as da
import numpy as np

from emfs_dask.engine.blas import single_blas_thread
from emfs_dask.engine.runner import Runner
from emfs_dask.engine.stored import StoredSource
from emfs_dask.landmarks.rule import Consensus, LandmarkRule
from emfs_dask.model.base import ROW_STEP, steps
from emfs_dask.model.scaled_fourier import ScaledFourier
from emfs_dask.solvers.folded_ridge import RidgeSums, group_sums
from emfs_dask.table.block import Block
from emfs_dask.table.table import BlockLoader, Reference, Table

ROW_RESULT = np.dtype([("weight", "f8"), ("group", "i4"), ("landmark", "?"), ("suspect", "?")])
"""``group`` numbers the (source, class) pairs."""


@dataclass(frozen=True)
class Reader:
    """Gives a block's features a few rows at a time, from the stored map if there is one."""

    features: ScaledFourier
    groups: tuple[int, int]
    """(sources, classes)"""
    stored: StoredSource | None = None

    def pieces(self, block: Block) -> Iterator[tuple[np.ndarray, Block, np.ndarray]]:
        """The features, the rows, and the number of each row's (source, class) pair."""
        for some, features in self._features(block):
            rows = block.take(some)
            yield features, rows, rows.domain * self.groups[1] + rows.y

    def count(self, group: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(group, weights, self.groups[0] * self.groups[1]).reshape(self.groups)

    def _features(self, block: Block) -> Iterator[tuple[slice, np.ndarray]]:
        if self.stored is None:
            for some in steps(0, len(block.x), ROW_STEP):
                yield some, self.features(block.x[some])
            return
        columns = self.stored.feature_tiles(slice(0, self.features.map.n_features))
        for i, some in self.stored.row_tiles(block.place[0], len(block.x)):
            lifted = self.features.map.lift(self.features.scaling(block.x[some]))
            tiles = [self.stored.read(i, j, lifted) for j, _ in columns]
            yield some, self.features.normalize(np.hstack(tiles))


class Agreed(NamedTuple):
    """For each (source, class): the rows that pass the filter, and the rows that disagree."""

    sums: np.ndarray
    counts: np.ndarray
    disagreeing: np.ndarray


def sum_agreed(runner: Runner, table: Table, reader: Reader, consensus: Consensus | None) -> Agreed:
    chunk = partial(_sum_agreed, reader, consensus)
    return Agreed(*runner.reduce("Comparing the sources", table, chunk))


def _sum_agreed(reader: Reader, consensus: Consensus | None, block: Block) -> Agreed:
    sums = np.zeros((*reader.groups, reader.features.map.n_features))
    by_group = sums.reshape(-1, sums.shape[-1])
    counts, disagreeing = np.zeros((2, *reader.groups), dtype=np.int64)
    for features, rows, group in reader.pieces(block):
        if consensus:
            disagrees, suspect = consensus(features, rows)
            disagreeing += reader.count(group[disagrees])
            features[suspect] = 0
            counts -= reader.count(group[suspect])
        counts += reader.count(group)
        present, codes = np.unique(group, return_inverse=True)
        by_group[present] += group_sums(features, codes, len(present))
    return Agreed(sums, counts, disagreeing)


@dataclass
class Harvest:
    """The landmarks, in the form that the head needs.

    Attributes
    ----------
    fills, counts : (sources, classes), the sum of the fills and the number of landmarks
    results : a `ROW_RESULT` for each row, with the fill as its weight; empty unless asked for
    """

    fills: np.ndarray
    counts: np.ndarray
    sums: RidgeSums | None
    landmarks: list[Block]
    results: list[np.ndarray]


Wanted = Literal["sums", "rows", "nothing"]


def harvest(
    runner: Runner,
    table: Table,
    reader: Reader,
    rule: LandmarkRule,
    wanted: Wanted,
    *,
    results: bool,
) -> Harvest:
    chunk = partial(_harvest_block, reader, rule, wanted, results)
    return runner.reduce("Collecting the landmarks", table, chunk, _merge)


def _harvest_block(
    reader: Reader, rule: LandmarkRule, wanted: Wanted, results: bool, block: Block
) -> Harvest:
    n_features, n_classes = reader.features.map.n_features, reader.groups[1]
    sums = RidgeSums.zero(n_features, n_classes) if wanted == "sums" else None
    found = Harvest(np.zeros(reader.groups), np.zeros(reader.groups, dtype=np.int64), sums, [], [])
    for features, rows, group in reader.pieces(block):
        fill, chosen, suspect = rule(features, rows)
        found.fills += reader.count(group, fill)
        found.counts += reader.count(group[chosen])
        if found.sums:
            found.sums += RidgeSums.of(features[chosen], rows.y[chosen], n_classes)
        if wanted == "rows":
            found.landmarks.append(rows.take(chosen))
        if results:
            columns = [fill, group, chosen, suspect]
            found.results.append(np.asarray(np.rec.fromarrays(columns, dtype=ROW_RESULT)))
    found.landmarks = [Block.join(found.landmarks)] if found.landmarks else []
    return found


def _merge(parts: Sequence[Harvest]) -> Harvest:
    sums = None
    for part in parts:
        if part.sums:
            sums = sums or RidgeSums.zero(*part.sums.class_sums.shape[::-1])
            sums += part.sums
    return Harvest(
        np.sum([part.fills for part in parts], axis=0),
        np.sum([part.counts for part in parts], axis=0),
        sums,
        [rows for part in parts for rows in part.landmarks],
        [results for part in parts for results in part.results],
    )


def weighed(results: Sequence[np.ndarray], factors: np.ndarray) -> np.ndarray:
    """Join a harvest's results, and turn fills into weights by (sources, classes) ``factors``."""
    joined = np.concatenate(results)
    joined["weight"] *= factors.ravel()[joined["group"]]
    return joined


def lazy_results(table: Table, reader: Reader, rule: LandmarkRule, factors: np.ndarray) -> da.Array:
    """A `ROW_RESULT` for each row, computed from the rows when it is asked for."""
    function = partial(_block_results, table.loader(), reader, rule, factors)
    shared, call = dask.delayed(function, traverse=False, pure=False), dask.delayed(_call)
    ranges = steps(0, table.n_rows, table.block_rows)
    blocks = [
        da.from_delayed(call(shared, reference), (some.stop - some.start,), ROW_RESULT)
        for some, reference in zip(ranges, table.references(), strict=True)
    ]
    return da.concatenate(blocks)


def _call(function: partial[np.ndarray], reference: Reference) -> np.ndarray:
    with single_blas_thread():
        return function(reference)


def _block_results(
    load: BlockLoader,
    reader: Reader,
    rule: LandmarkRule,
    factors: np.ndarray,
    reference: Reference,
) -> np.ndarray:
    block = load(reference)
    return weighed(_harvest_block(reader, rule, "nothing", True, block).results, factors)
