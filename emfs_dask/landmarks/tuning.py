"""Choosing the scaling and the bandwidth on the driver's sample, by leaving sources out."""

from __future__ import annotations

from functools import reduce

import numpy as np

from emfs_dask.engine.census import Census, Moments
from emfs_dask.landmarks.recipe import LandmarkRecipe
from emfs_dask.landmarks.rule import random_folds
from emfs_dask.model.fourier import median_distance
from emfs_dask.model.kernels import FourierKernel
from emfs_dask.model.scaled_fourier import ColumnScaling, ScaledFourier
from emfs_dask.solvers.folded_ridge import FoldedRidge, descend
from emfs_dask.table.block import Block

FIRST_STRENGTH = 4.0**-7
TUNING_FOLDS = 4
_TUNING_ROWS = 1000
_WIDTH_EXPONENTS = range(-5, 3)
_WIDTH_GAIN = 0.02
_SCALING_GAIN = 0.1


def validation_folds(rows: Block, trusted: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Folds of whole sources, or random ones if the ``trusted`` sources share too few classes."""
    sources = np.unique(rows.domain[trusted])
    folds = np.searchsorted(sources, rows.domain) % most
    counts = np.zeros((most, rows.y.max() + 1), dtype=int)
    np.add.at(counts, (folds[trusted], rows.y[trusted]), 1)
    is_shared = (counts.sum(axis=0) > counts)[folds, rows.y]
    if is_shared[trusted].mean() > 0.5:
        return folds
    return random_folds(rows.place, seed, most)


def learn_features(sample: Block, census: Census, recipe: LandmarkRecipe) -> ScaledFourier:
    """Losses on so few rows are noisy, so a choice leaves its start only for a clear gain.

    The start is z-scores and twice the median bandwidth, which random features approximate better.
    """
    rng = np.random.default_rng(recipe.seed)
    few = sample.take(np.sort(rng.permutation(len(sample.x))[:_TUNING_ROWS]))
    pooled = reduce(Moments.merge, census.sources)
    names = [recipe.scale]
    if recipe.scale == "auto":  # a bandwidth in given units needs a known scaling
        names = ["standard", "none"] if isinstance(recipe.sigma, str) else ["standard"]
    search = _Search(few, len(census.class_shares), recipe)
    options = [search.features(column_scaling(name, pooled), None) for name in names]
    best = options[0]
    if len(options) > 1 and search.loss(options[1]) < (1 - _SCALING_GAIN) * search.loss(best):
        best = options[1]
    if recipe.sigma != "auto":
        return best

    def widened(exponent: int) -> ScaledFourier:
        return search.features(best.scaling, best.sigma * 2.0**exponent) if exponent else best

    exponent, _ = descend(lambda e: search.loss(widened(e)), _WIDTH_EXPONENTS, 1, gain=_WIDTH_GAIN)
    return widened(exponent)


def column_scaling(name: str, pooled: Moments) -> ColumnScaling:
    """A column that never varies is switched off, so that a new domain cannot upset the rest."""
    ranges = pooled.high.astype(float) - pooled.low
    spreads = {"standard": pooled.deviation, "range": ranges, "none": np.ones_like(ranges)}[name]
    varies = (ranges > 0) & (spreads > 1e-30)
    factors = np.divide(1, spreads, out=np.zeros_like(ranges), where=varies)
    return ColumnScaling(
        name, pooled.low.astype(float) if name == "range" else pooled.mean, factors
    )


class _Search:
    def __init__(self, rows: Block, n_classes: int, recipe: LandmarkRecipe) -> None:
        self._rows, self._n_classes, self._recipe = rows, n_classes, recipe
        self._all = np.ones(len(rows.x), dtype=bool)
        self._folds = validation_folds(rows, self._all, TUNING_FOLDS, recipe.seed)
        self._strength = 16 * FIRST_STRENGTH
        self._losses: dict[tuple[str, float], float] = {}

    def features(self, scaling: ColumnScaling, sigma: float | None) -> ScaledFourier:
        recipe, scaled = self._recipe, scaling(self._rows.x)
        if not isinstance(recipe.sigma, str):
            sigma = recipe.sigma
        elif sigma is None:
            sigma = median_distance(scaled, np.random.default_rng(recipe.seed)) / 2**0.5
        feature_map = FourierKernel(recipe.n_components, sigma, recipe.seed).build(scaled)
        return ScaledFourier.around(self._rows.x, scaling, sigma, feature_map)

    def loss(self, features: ScaledFourier) -> float:
        key = features.scaling.name, features.sigma
        if key not in self._losses:
            mapped = features(self._rows.x)
            ridge = FoldedRidge(mapped, self._rows.y, self._n_classes, self._folds, self._all)
            self._strength, self._losses[key] = ridge.tune(self._all, self._strength)
        return self._losses[key]
