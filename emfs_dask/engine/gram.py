"""The pass that adds a round's features to the sums from which the driver solves."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from emfs_dask.engine.coding import Coding
from emfs_dask.engine.rows import TARGET, Block, Rows
from emfs_dask.engine.runner import Runner
from emfs_dask.maps.base import ROW_STEP, steps
from emfs_dask.maps.linear import LinearModel


@dataclass(frozen=True)
class GramSums:
    """Sums over the source rows of the selected features F, each less its domain's ``means``.

    Attributes
    ----------
    gram : (K, K), F'F
    cross : (K, outputs), F'Y
    means : (sources + 1, K). The last row is the target's, or the sources' pooled if there is no
        target. All zero when the features are not centred.
    """

    gram: np.ndarray
    cross: np.ndarray
    means: np.ndarray

    @classmethod
    def empty(cls, n_sources: int, n_outputs: int) -> GramSums:
        return cls(np.zeros((0, 0)), np.zeros((0, n_outputs)), np.zeros((n_sources + 1, 0)))

    def subset(self, keep: np.ndarray) -> GramSums:
        return GramSums(self.gram[np.ix_(keep, keep)], self.cross[keep], self.means[:, keep])


def extend_gram(
    runner: Runner,
    rows: Rows,
    model: LinearModel,
    coding: Coding,
    known: GramSums,
    new_indices: np.ndarray,
    *,
    centre: bool,
    stage: str,
) -> GramSums:
    """Append ``new_indices`` to the model's features. Only the new rows of F'F are computed."""
    n_known = len(model.indices)
    chunk = partial(_sum_block, model, coding, new_indices)
    products, cross, totals, y_totals, counts = runner.reduce(stage, rows, chunk)
    means = np.zeros_like(totals)
    if centre:
        means = totals / np.maximum(counts, 1)[:, None]
        if counts[TARGET] == 0:
            means[TARGET] = totals.sum(axis=0) / counts.sum()
    all_means = np.hstack([known.means, means])
    products -= (counts[:-1, None] * means[:-1]).T @ all_means[:-1]
    cross -= means[:-1].T @ y_totals[:-1]
    with_known, with_new = products[:, :n_known], products[:, n_known:]
    gram = np.block([[known.gram, with_known.T], [with_known, (with_new + with_new.T) / 2]])
    return GramSums(gram, np.vstack([known.cross, cross]), all_means)


def _sum_block(
    model: LinearModel, coding: Coding, new_indices: np.ndarray, block: Block
) -> tuple[np.ndarray, ...]:
    indices = np.concatenate([model.indices, new_indices])
    n_new, n_domains = len(new_indices), len(model.means)
    products = np.zeros((n_new, len(indices)))
    cross = np.zeros((n_new, coding.n_outputs))
    totals = np.zeros((n_domains, n_new))
    y_totals = np.zeros((n_domains, coding.n_outputs))
    counts = np.zeros(n_domains)
    for domain in np.unique(block.domain):
        members = np.flatnonzero(block.domain == domain)
        counts[domain] = len(members)
        for some in steps(0, len(members), ROW_STEP):
            rows = members[some]
            lifted = model.lift(block.x[rows], block.domain[rows])
            features = model.map.pick(lifted, new_indices if domain == TARGET else indices)
            new = features[-n_new:]
            totals[domain] += new.sum(axis=1)
            if domain != TARGET:
                y = coding(block.y[rows])
                products += new @ features.T
                cross += new @ y
                y_totals[domain] += y.sum(axis=0, dtype=np.float64)
    return products, cross, totals, y_totals, counts
