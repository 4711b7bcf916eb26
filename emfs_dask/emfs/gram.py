"""The pass that adds a round's features to the sums from which the driver solves."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np

from emfs_dask.emfs.coding import Coding
from emfs_dask.engine.runner import Runner
from emfs_dask.model.base import ROW_STEP, steps
from emfs_dask.model.linear import LinearModel
from emfs_dask.table.block import Block
from emfs_dask.table.table import Table


@dataclass(frozen=True)
class GramSums:
    """Weighted sums over the source rows of the selected features F, less their ``means``.

    Attributes
    ----------
    gram : (K, K), F'F
    cross : (K, outputs), F'Y
    means : (K,); zero when the features are not centred
    """

    gram: np.ndarray
    cross: np.ndarray
    means: np.ndarray

    @classmethod
    def empty(cls, n_outputs: int) -> GramSums:
        return cls(np.zeros((0, 0)), np.zeros((0, n_outputs)), np.zeros(0))

    def subset(self, keep: np.ndarray) -> GramSums:
        return GramSums(self.gram[np.ix_(keep, keep)], self.cross[keep], self.means[keep])


def extend_gram(
    runner: Runner,
    table: Table,
    model: LinearModel,
    coding: Coding,
    known: GramSums,
    new_indices: np.ndarray,
    *,
    centre: bool,
    stage: str,
) -> GramSums:
    """Append ``new_indices`` to the model's features. Only the new rows of F'F are computed.

    With ``centre``, the coding must be centred too.
    """
    chunk = partial(_sum_block, model, coding, new_indices)
    products, cross, totals, weight = runner.reduce(stage, table, chunk)
    new_means = totals / weight if centre else np.zeros_like(totals)
    means = np.concatenate([known.means, new_means])
    products -= weight * np.outer(new_means, means)
    with_known, with_new = np.split(products, [len(model.indices)], axis=1)
    gram = np.block([[known.gram, with_known.T], [with_known, (with_new + with_new.T) / 2]])
    return GramSums(gram, np.vstack([known.cross, cross]), means)


def _sum_block(
    model: LinearModel, coding: Coding, new_indices: np.ndarray, block: Block
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    indices = np.concatenate([model.indices, new_indices])
    products = np.zeros((len(new_indices), len(indices)))
    cross = np.zeros((len(new_indices), coding.n_outputs))
    totals = np.zeros(len(new_indices))
    source = np.flatnonzero(block.labelled)
    for some in steps(0, len(source), ROW_STEP):
        rows = source[some]
        features = model.map.pick(model.lift(block.x[rows], block.domain[rows]), indices)
        new = features[len(model.indices) :] * block.weight[rows]
        products += new @ features.T
        cross += new @ coding(block.y[rows])
        totals += new.sum(axis=1)
    return products, cross, totals, block.weight[source].sum(dtype=float)
