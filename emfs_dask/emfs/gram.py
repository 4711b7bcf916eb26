"""The pass that adds a round's features to the sums from which the driver solves."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from emfs_dask.emfs.coding import Coding
from emfs_dask.engine.runner import Runner
from emfs_dask.model.base import ROW_STEP, steps
from emfs_dask.model.linear import LinearModel
from emfs_dask.table.block import Block
from emfs_dask.table.table import Table


@dataclass(frozen=True)
class GramSums:
    """Weighted sums over labelled rows of the selected features F and the coded labels Y.

    Both are less their means, which are zero if the fit does not centre.

    Attributes
    ----------
    gram : (K, K), F'F
    cross : (K, outputs), F'Y
    means, label_means : (K,) and (outputs,)
    label_energy : |Y|^2
    weight : of the rows
    """

    gram: np.ndarray
    cross: np.ndarray
    means: np.ndarray
    label_means: np.ndarray
    label_energy: float = 0.0
    weight: float = 0.0

    @classmethod
    def empty(cls, n_outputs: int) -> GramSums:
        return cls(np.zeros((0, 0)), np.zeros((0, n_outputs)), np.zeros(0), np.zeros(n_outputs))

    def subset(self, keep: np.ndarray) -> GramSums:
        gram = self.gram if keep.all() else self.gram[np.ix_(keep, keep)]
        return replace(self, gram=gram, cross=self.cross[keep], means=self.means[keep])

    def intercept(self, weights: np.ndarray) -> np.ndarray:
        return self.label_means - self.means @ weights

    def with_rows(self, features: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> GramSums:
        """The centred sums if these rows had been there too."""
        weight = self.weight + float(weights.sum(dtype=float))
        roots = np.sqrt(weights)[:, None]
        f, y = (features - self.means) * roots, (labels - self.label_means) * roots
        f_move, y_move = (f * roots).sum(axis=0, dtype=float) / weight, (y * roots).sum(0) / weight
        return GramSums(
            self.gram + f.T @ f - weight * np.outer(f_move, f_move),
            self.cross + f.T @ y - weight * np.outer(f_move, y_move),
            self.means + f_move,
            self.label_means + y_move,
            self.label_energy + float((y * y).sum() - weight * y_move @ y_move),
            weight,
        )


class _BlockSums(NamedTuple):
    """Not centred. The first three are of the new features only."""

    products: np.ndarray
    cross: np.ndarray
    totals: np.ndarray
    label_totals: np.ndarray
    label_energy: float
    weight: float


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
    """Append ``new_indices`` to the model's features. Only the new rows of F'F are computed."""
    new = _BlockSums(*runner.reduce(stage, table, partial(_sum_block, model, coding, new_indices)))
    new_means, label_means = (centre * t / new.weight for t in (new.totals, new.label_totals))
    means = np.concatenate([known.means, new_means])
    products = new.products - new.weight * np.outer(new_means, means)
    with_known, with_new = np.split(products, [len(model.indices)], axis=1)
    return GramSums(
        np.block([[known.gram, with_known.T], [with_known, (with_new + with_new.T) / 2]]),
        np.vstack([known.cross, new.cross - new.weight * np.outer(new_means, label_means)]),
        means,
        label_means,
        float(new.label_energy - new.weight * label_means @ label_means),
        float(new.weight),
    )


def _sum_block(
    model: LinearModel, coding: Coding, new_indices: np.ndarray, block: Block
) -> _BlockSums:
    indices = np.concatenate([model.indices, new_indices])
    products = np.zeros((len(new_indices), len(indices)))
    cross = np.zeros((len(new_indices), coding.n_outputs))
    totals, label_totals, energy = np.zeros(len(new_indices)), np.zeros(coding.n_outputs), 0.0
    # Linear terms of spectra take penalties below float32's rounding, and there are few of them.
    dtype = np.float64 if model.map.n_features <= model.map.lifted_width else np.float32
    counted = np.flatnonzero(block.labelled & (block.weight > 0))
    for some in steps(0, len(counted), ROW_STEP):
        rows = block.take(counted[some])
        lifted = model.lift(rows.x, rows.domain).astype(dtype, copy=False)
        features, labels = model.map.pick(lifted, indices), coding(rows.y)
        new = features[len(model.indices) :] * rows.weight
        products += new @ features.T
        cross += new @ labels
        totals += new.sum(axis=1)
        label_totals += rows.weight.astype(float) @ labels
        energy += rows.weight.astype(float) @ np.einsum("ij,ij->i", labels, labels)
    weight = block.weight[counted].sum(dtype=float)
    return _BlockSums(products, cross, totals, label_totals, energy, weight)
