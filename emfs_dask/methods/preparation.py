"""Learning the embedding from the census and the sample: scales, origins and principal axes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from emfs_dask.engine.census import Census, Moments
from emfs_dask.engine.rows import TARGET, Block
from emfs_dask.maps.embedding import Embedding, row_lengths, unit_rows
from emfs_dask.methods.recipe import Recipe
from emfs_dask.solvers.neighbours import mean_gap

N_AXES = 128
WHITENING = 0.2
_MOST_EXACT_COLUMNS = 2048


@dataclass(frozen=True)
class Preparation:
    embedding: Embedding
    scale: str
    held_back: str | None = None


def embedded_width(n_columns: int, recipe: Recipe) -> int:
    return (N_AXES if _projects(n_columns, recipe) else n_columns) + (not recipe.paper)


def prepare(
    census: Census, sample: Block, recipe: Recipe, target_shares: np.ndarray | None
) -> Preparation:
    pooled = reduce(Moments.merge, census.domains)
    scale = "range" if recipe.scale == "auto" else recipe.scale
    source_mean = reduce(Moments.merge, census.sources).mean
    origins = np.array([*(source.mean for source in census.sources), source_mean])
    if recipe.paper:
        origins[:] = pooled.mean if scale == "standard" else 0
    elif census.target:
        origins[TARGET] = census.target.mean
        if target_shares is not None:
            origins[TARGET] -= _class_drift(sample, origins, target_shares - census.class_shares)
    embedding = Embedding(origins, _spreads(scale, pooled, sample.x))
    if _projects(len(source_mean), recipe):
        rows = unit_rows(embedding.coordinates(sample.x, sample.domain))
        embedding = replace(embedding, axes=whitened_axes(rows, recipe.seed))
    if recipe.paper:
        return Preparation(embedding, scale)
    points = embedding.coordinates(sample.x, sample.domain)
    embedding = replace(embedding, radius=max(float(np.median(row_lengths(points))), 1e-6))
    if census.target:
        # A target with other class shares has another mean, though nothing has moved.
        unmoved = replace(embedding, origins=np.vstack([origins[:TARGET], source_mean]))
        is_target = sample.domain == TARGET
        as_found = unmoved.coordinates(sample.x[is_target], sample.domain[is_target])
        if mean_gap(as_found, points[~is_target]) < mean_gap(points[is_target], points[~is_target]):
            reason = "The target was not centred on its own mean: it is nearer the source as it is."
            return Preparation(unmoved, scale, reason)
    return Preparation(embedding, scale)


def whitened_axes(z: np.ndarray, seed: int) -> np.ndarray:
    """(columns, `N_AXES`), largest first, each lengthened by its variance ^ -`WHITENING`."""
    n_columns = z.shape[1]
    if n_columns <= _MOST_EXACT_COLUMNS:
        top = (max(0, n_columns - N_AXES), n_columns - 1)
        energies, axes = linalg.eigh((z.T @ z).astype(np.float64), subset_by_index=top)
        energies, axes = energies[::-1], axes[:, ::-1]
    else:
        _, lengths, found = randomized_svd(z, min(N_AXES, len(z)), random_state=seed)
        energies, axes = np.zeros(N_AXES), np.zeros((n_columns, N_AXES))
        energies[: len(found)], axes[:, : len(found)] = lengths**2, found.T
    shares = energies / (energies[0] or 1)
    spanned = shares > 1e-6
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return (axes * signs * spanned * np.where(spanned, shares, 1) ** -WHITENING).astype(np.float32)


def _projects(n_columns: int, recipe: Recipe) -> bool:
    return recipe.basis == "pca" and n_columns > N_AXES


def _spreads(scale: str, pooled: Moments, sample: np.ndarray) -> np.ndarray:
    if scale == "standard":
        spreads = pooled.deviation
    elif scale == "range":
        trimmed = np.array([_trimmed_range(column) for column in np.ascontiguousarray(sample.T)])
        spreads = np.where(trimmed > 0, trimmed, pooled.high.astype(float) - pooled.low)
    else:
        # Unit rows undo any common factor. This one keeps their squares within float32.
        largest = max(np.abs(pooled.low).max(), np.abs(pooled.high).max())
        spreads = np.full(len(pooled.mean), float(largest))
    return np.where(spreads > 1e-36, np.minimum(spreads, 1e38), 1.0)


def _trimmed_range(column: np.ndarray) -> float:
    """Without the outer 1% of the distinct values: outliers go, and a rare flag stays."""
    values = np.unique(column)
    cut = len(values) // 100
    return float(values[-1 - cut]) - float(values[cut])


def _class_drift(sample: Block, origins: np.ndarray, surplus: np.ndarray) -> np.ndarray:
    """How far the mean of the source would move if its class shares changed by ``surplus``."""
    is_source = sample.domain != TARGET
    classes = sample.y[is_source]
    weights = surplus[classes] / np.bincount(classes)[classes]
    centred = sample.x[is_source] - origins.astype(np.float32)[sample.domain[is_source]]
    return weights.astype(np.float32) @ centred
