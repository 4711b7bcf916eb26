"""Choosing the columns' scaling, the frequencies and the bandwidth on the driver's sample."""

from __future__ import annotations

from functools import cache, reduce

import numpy as np

from emfs_dask.engine.census import Census, Moments
from emfs_dask.engine.sample import thin
from emfs_dask.landmarks.recipe import LandmarkConstants, LandmarkRecipe
from emfs_dask.landmarks.validation import tune_strength, validation_folds
from emfs_dask.model.fourier import FourierMap, median_distance
from emfs_dask.model.scaled_fourier import ColumnScaling, ScaledFourier
from emfs_dask.solvers.folded_ridge import FoldedRidge, descend
from emfs_dask.table.block import Block


def learn_features(sample: Block, census: Census, recipe: LandmarkRecipe) -> ScaledFourier:
    """Take "standard" scaling and the median bandwidth, unless another is clearly better."""
    constants = recipe.constants
    rows = thin(sample, constants.tuning_rows, recipe.seed)
    pooled = reduce(Moments.merge, census.sources)
    everyone = np.ones(len(rows.x), dtype=bool)
    folds = validation_folds(rows, everyone, constants.validation_folds, recipe.seed)
    strength = 16 * constants.first_strength  # few rows need more of it

    def features(scale: str, exponent: int) -> ScaledFourier:
        return _draw_features(rows.x, pooled, scale, 2.0**exponent, recipe)

    @cache
    def loss(scale: str, exponent: int) -> float:
        nonlocal strength
        mapped = features(scale, exponent)(rows.x)
        ridge = FoldedRidge(mapped, rows.y, rows.weight, len(census.class_shares), folds, everyone)
        strength, least = tune_strength(ridge, everyone, strength, constants)
        return least

    scale = "standard" if recipe.scale == "auto" else recipe.scale
    # A bandwidth that is given as a number needs a known scaling.
    may_choose = recipe.scale == "auto" and isinstance(recipe.sigma, str)
    if may_choose and (1 - constants.scaling_gain) * loss("standard", 0) > loss("none", 0):
        scale = "none"
    if recipe.sigma != "auto":
        return features(scale, 0)
    exponent, _ = descend(
        lambda exponent: loss(scale, exponent),
        constants.bandwidth_exponents,
        0,
        gain=constants.bandwidth_gain,
    )
    return features(scale, exponent)


def _draw_features(
    x: np.ndarray, pooled: Moments, scale: str, widening: float, recipe: LandmarkRecipe
) -> ScaledFourier:
    ranges = pooled.high.astype(float) - pooled.low
    varies = ranges > 1e-30  # the others are switched off, so that a new domain cannot upset them
    origin, units = pooled.mean, np.ones_like(ranges)
    if scale == "range":
        origin, units = pooled.low.astype(float), ranges
    elif scale == "standard":
        origin, widths = _densest_half(x, ranges, recipe.constants)
        units = widths / 2  # the scaling is 2 asinh(z / 2), which then bends one width away
    scaling = ColumnScaling(scale, origin, varies / np.maximum(units, 1e-30))
    scaled = scaling(x)
    spreads = _spreads(scaled, recipe.constants) if scale == "standard" else np.ones_like(x[0])

    sigma = recipe.sigma
    if isinstance(sigma, str):
        rng = np.random.default_rng(recipe.seed)
        sigma = widening * median_distance(scaled / spreads, rng) / 2**0.5
    rng = np.random.default_rng([recipe.seed, 1])
    cosines = FourierMap.draw(x.shape[1], recipe.n_components, sigma, rng)
    cosines.frequencies /= spreads
    if not recipe.paper and varies.any():
        _restrict_to_subsets(cosines.frequencies, np.flatnonzero(varies), rng)
    return ScaledFourier.around(x, scaling, sigma, cosines)


def _densest_half(
    x: np.ndarray, ranges: np.ndarray, constants: LandmarkConstants
) -> tuple[np.ndarray, np.ndarray]:
    """The median and the width of the shortest interval that holds half of each column.

    asinh is linear near this origin and logarithmic far from it. So a symmetric column only has
    its tails damped, while a skewed one, such as an amplitude, comes out much like its logarithm.
    """
    ordered = np.sort(x, axis=0).astype(float)
    half, columns = len(x) // 2, np.arange(x.shape[1])
    spans = ordered[half:] - ordered[: len(x) - half]
    first = spans.argmin(axis=0)
    origin, widths = ordered[first + half // 2, columns], spans[first, columns]
    for column in np.flatnonzero(widths == 0):  # mostly one value, as an indicator or a count is
        steps = np.abs(ordered[:, column] - origin[column])
        widths[column] = np.median(steps[steps > 0]) if steps.any() else ranges[column]
    tail = int(constants.tail_share * len(x) + 1) % len(x)
    return origin, np.maximum(widths, constants.least_width * (ordered[-1 - tail] - ordered[tail]))


def _spreads(scaled: np.ndarray, constants: LandmarkConstants) -> np.ndarray:
    """The columns' deviations without their wildest values, but at least a balanced indicator's.

    So the two values of every 0/1 column lie 2 apart, and a rare category weighs no more than
    a common one.
    """
    low, high = np.quantile(scaled, [constants.tail_share, 1 - constants.tail_share], axis=0)
    return np.maximum(scaled.clip(low, high).std(axis=0), np.arcsinh(1)).astype(np.float32)


def _restrict_to_subsets(
    frequencies: np.ndarray, columns: np.ndarray, rng: np.random.Generator
) -> None:
    """Let each cosine see a random subset of the ``columns``, whose size is log-uniform.

    The kernel becomes a mean of Gaussian kernels on the subsets. As in a forest, many features
    then ignore the columns that are noise, or that a new domain has shifted.
    """
    sizes = np.exp(rng.uniform(0, np.log(len(columns) + 1), len(frequencies))).astype(int)
    for frequency, size in zip(frequencies, sizes, strict=True):
        seen = rng.choice(columns, size, replace=False)
        kept = frequency[seen] * (len(columns) / size) ** 0.5  # the same length, on average
        frequency[:] = 0
        frequency[seen] = kept
