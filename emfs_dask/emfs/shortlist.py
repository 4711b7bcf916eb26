"""Scoring a wide quadratic map through a shortlist.

A class's products of all features with its residuals form the matrix X' diag(residuals) X. Rows
lie close to a few axes U, so that matrix is close to U B U', where B is the same matrix of the
projected rows and costs little. The features with the largest estimated fit are then scored
exactly. The distance takes no part in the estimate, since it can only make a score worse.
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from sklearn.utils.extmath import randomized_svd

from emfs_dask.emfs.scoring import (
    Balance,
    Criterion,
    Ranking,
    RowSums,
    SumsAndCounts,
    best_of,
    merge_rankings,
)
from emfs_dask.engine.graph import Graph, tree
from emfs_dask.engine.plan import Plan
from emfs_dask.engine.runner import Runner
from emfs_dask.engine.sources import FeatureSource
from emfs_dask.model.base import ExplicitMap, steps, sum_tiles
from emfs_dask.model.polynomial import MonomialMap
from emfs_dask.table.table import Table

if TYPE_CHECKING:
    from dask.delayed import Delayed

_RANK = 144
_PROBES = 32
"""Of those, the random directions that stand in for all other axes in the statistics' totals."""
_LENGTH = 20
"""Of the shortlist, as a multiple of the features wanted."""
_LEAST_COLUMNS = 400
_ESTIMATED_AT_ONCE = 2**19
_COMPACT = MonomialMap.polynomial(_RANK - 1, 2, 1.0, 1.0)
"""All products of `_RANK` variables, weighted so that their squares sum as a matrix's do."""


def suits_shortlist(degree: int, n_rows: int, n_inputs: int) -> bool:
    """Whether a map of monomials is quadratic, and has the rows and the width to gain."""
    return degree == 2 and n_rows >= _RANK and n_inputs > _LEAST_COLUMNS


@dataclass(frozen=True)
class Shortlist:
    """``project`` (rank, width) takes lifted rows to the axes, and ``expand`` takes them back."""

    map: MonomialMap
    project: np.ndarray
    expand: np.ndarray

    @classmethod
    def of(cls, feature_map: ExplicitMap, sample: np.ndarray) -> Shortlist | None:
        """None unless the map is quadratic, and wide enough to gain."""
        if not isinstance(feature_map, MonomialMap):
            return None
        if not suits_shortlist(feature_map.degree, *sample.shape):
            return None
        # With these factors on the constant and on the columns, the kernel is a plain square.
        _, linear, quadratic = feature_map.degree_weights
        factors = np.full(feature_map.lifted_width, (quadratic / 2) ** 0.25, dtype=np.float32)
        factors[0] = (linear / 2) ** 0.5 / factors[1]
        lifted = factors[:, None] * feature_map.lift(sample)
        axes = randomized_svd(lifted, _RANK - _PROBES, random_state=0)[0]
        probes = np.random.default_rng(0).standard_normal((len(axes), _PROBES), dtype=np.float32)
        probes = (probes - axes @ (axes.T @ probes)) / _PROBES**0.5
        project = np.hstack([axes, probes]).T * factors
        return cls(feature_map, project, np.hstack([axes, np.zeros_like(probes)]))

    def rank_features(
        self,
        runner: Runner,
        table: Table,
        plan: Plan,
        source: FeatureSource,
        criterion: Criterion,
        balance: Balance,
        n_best: int,
        stage: str,
    ) -> Ranking:
        """As `scoring.rank_features`. The totals that weigh the statistics are estimates too."""
        length, taken = _LENGTH * n_best, criterion.model.indices

        def build(graph: Graph) -> Delayed:
            row_sums = RowSums(graph, table, plan, source, criterion)
            compact = row_sums.of(self._compact_sums)(slice(0, _COMPACT.n_features))
            estimate = graph.tasks("estimate", partial(self._best_estimates, taken, length))
            bands = steps(0, plan.n_features, _ESTIMATED_AT_ONCE)
            merge = graph.tasks("merge", partial(merge_rankings, length))
            listed = tree(merge, [estimate(compact, band) for band in bands])
            exact = row_sums.of(self._listed_sums)(listed)
            finish = partial(_rank_listed, criterion, balance, n_best)
            return graph.tasks("best", finish)(compact, listed, exact)

        ranking: Ranking = runner.run(stage, build)
        return ranking

    def _compact_sums(self, arranged: Any, features: slice) -> np.ndarray:
        lifted, weights, bounds = arranged
        return _COMPACT.sums(self.project @ lifted, features, weights, bounds)

    def _listed_sums(self, arranged: Any, listed: Ranking) -> np.ndarray:
        lifted, weights, bounds = arranged

        def tile(part: np.ndarray, some: slice) -> np.ndarray:
            return self.map.pick(part, listed.indices[some])

        return sum_tiles(tile, lifted, slice(0, len(listed.indices)), weights, bounds)

    def _best_estimates(
        self, taken: np.ndarray, length: int, compact: SumsAndCounts, band: slice
    ) -> Ranking:
        sums, counts = compact
        upper = np.triu_indices(_RANK)
        products = sums[: len(sums) - len(counts)] / np.where(upper[0] == upper[1], 1, 2**0.5)
        matrices = np.empty((len(products), _RANK, _RANK), dtype=np.float32)
        matrices[:, upper[0], upper[1]] = matrices[:, upper[1], upper[0]] = products
        first, last = self.map.variables(np.array([band.start, band.stop - 1])).T
        fits = []
        for some in steps(first[0], last[0] + 1, 16):
            left = (self.expand[some] @ matrices).reshape(-1, _RANK)
            estimates = (left @ self.expand[some.start :].T).reshape(len(matrices), -1)
            squares = np.einsum("cj,cj->j", estimates, estimates)
            for skip, row in enumerate(squares.reshape(some.stop - some.start, -1)):
                fits += [row[skip : skip + 1], 2 * row[skip + 1 :]]
        fit = np.concatenate(fits)[first[1] - first[0] :][: band.stop - band.start]
        statistics = np.stack([np.zeros_like(fit), fit])
        return best_of(lambda *_: (0, 1), taken, length, statistics, band, np.zeros(2))


def _rank_listed(
    criterion: Criterion,
    balance: Balance,
    n_best: int,
    compact: SumsAndCounts,
    listed: Ranking,
    exact: SumsAndCounts,
) -> Ranking:
    totals = criterion.statistics(compact).sum(axis=1)
    taken = criterion.model.indices
    return best_of(balance, taken, n_best, criterion.statistics(exact), listed.indices, totals)
