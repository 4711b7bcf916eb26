"""Learning the embedding from the census and the sample: scales, origins and principal axes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from emfs_dask.engine.census import Census, Moments
from emfs_dask.engine.rows import TARGET, Block
from emfs_dask.maps.embedding import Embedding, on_sphere, row_lengths, unit_rows
from emfs_dask.methods.recipe import COEF0, Recipe
from emfs_dask.solvers.centring import Centring, choose_centring

N_AXES = 128
WHITENING = 0.2
_CLIP = 3
"""How many ranges beyond its range a value may lie."""
_MOST_EXACT_COLUMNS = 2048
_MOST_JUDGED_CLASSES = 200


@dataclass(frozen=True)
class Preparation:
    embedding: Embedding
    scale: str
    centring: Centring = "full"


def embedded_width(n_columns: int, recipe: Recipe) -> int:
    return (N_AXES if _projects(n_columns, recipe) else n_columns) + (not recipe.paper)


def prepare(
    census: Census, sample: Block, recipe: Recipe, target_shares: np.ndarray | None
) -> Preparation:
    pooled = reduce(Moments.merge, census.domains)
    scale = "range" if recipe.scale == "auto" else recipe.scale
    spreads, limits = _scaling(scale, pooled, sample.x)
    if limits is not None:
        sample = sample._replace(x=sample.x.clip(*limits))
    means = _clipped_means(census, sample, limits)
    source_mean = np.average(means[: len(census.sources)], 0, [s.count for s in census.sources])
    origins = np.vstack([means[: len(census.sources)], means[-1] if census.target else source_mean])
    if recipe.paper:
        origins[:] = pooled.mean if scale == "standard" else 0
    embedding = Embedding(limits, origins, spreads)
    if _projects(len(source_mean), recipe):
        embedding = _projecting(embedding, sample, recipe.seed)
    if recipe.paper:
        return Preparation(embedding, scale)
    embedding = replace(embedding, radius=_radius(embedding.coordinates(sample.x, sample.domain)))
    if census.target is None:
        return Preparation(embedding, scale)

    centring: Centring = "partial"
    shares = target_shares
    if shares is None:
        centring, shares = _judge_centring(embedding, sample, source_mean, census, recipe)
    origins = origins.copy()
    if centring == "partial":
        origins[TARGET] -= _class_drift(sample, origins, shares - census.class_shares)
    elif centring == "none":
        origins[TARGET] = source_mean
    return Preparation(replace(embedding, origins=origins), scale, centring)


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


def _projecting(embedding: Embedding, sample: Block, seed: int) -> Embedding:
    rows = unit_rows(embedding.coordinates(sample.x, sample.domain))
    return replace(embedding, axes=whitened_axes(rows, seed))


def _radius(points: np.ndarray) -> float:
    return max(float(np.median(row_lengths(points))), 1e-6)


def _scaling(
    scale: str, pooled: Moments, sample: np.ndarray
) -> tuple[np.ndarray, np.ndarray | None]:
    """Each column's divisor, and the limits of its values."""
    limits = None
    if scale == "standard":
        spreads = pooled.deviation
    elif scale == "range":
        low, high = np.array([_trimmed_range(c) for c in np.ascontiguousarray(sample.T)]).T
        low, high = np.where(high > low, [low, high], [pooled.low, pooled.high])
        spreads = high - low
        limits = np.clip([low - _CLIP * spreads, high + _CLIP * spreads], -3e38, 3e38).astype("f4")
    else:
        # Unit rows undo any common factor. This one keeps their squares within float32.
        largest = max(np.abs(pooled.low).max(), np.abs(pooled.high).max())
        spreads = np.full(len(pooled.mean), float(largest))
    return np.where(spreads > 1e-36, np.minimum(spreads, 1e38), 1.0), limits


def _trimmed_range(column: np.ndarray) -> tuple[float, float]:
    """Without the outer 1% of the distinct values: outliers go, and a rare flag stays."""
    values = np.unique(column)
    cut = len(values) // 100
    return float(values[cut]), float(values[-1 - cut])


def _clipped_means(census: Census, sample: Block, limits: np.ndarray | None) -> np.ndarray:
    """Each domain's means: the census's, or the sample's in columns that have wild values."""
    means = np.array([domain.mean for domain in census.domains])
    if limits is None:
        return means
    for code, domain in enumerate(census.domains):
        wild = (domain.low < limits[0]) | (domain.high > limits[1])
        own = sample.domain == (code if code < len(census.sources) else TARGET)
        means[code, wild] = sample.x[:, wild][own if own.any() else ...].mean(axis=0, dtype=float)
    return means


def _judge_centring(
    embedding: Embedding, sample: Block, source_mean: np.ndarray, census: Census, recipe: Recipe
) -> tuple[Centring, np.ndarray]:
    if embedding.n_coordinates > N_AXES:
        embedding = _projecting(embedding, sample, recipe.seed)
    points, is_source = embedding.coordinates(sample.x, sample.domain), sample.domain != TARGET
    gap = -embedding.coordinates(source_mean[None], np.array([TARGET]))[0]
    radius = _radius(points)

    def mapped_mean(rows: np.ndarray) -> np.ndarray:
        """The degree-2 map's mean, as the matrix of second moments."""
        z = np.column_stack([on_sphere(rows, radius), np.full(len(rows), COEF0**0.5, rows.dtype)])
        return (z.T @ z).ravel() / len(z)

    by_class = census.outputs is None and len(census.class_shares) <= _MOST_JUDGED_CLASSES
    labels = sample.y[is_source] if by_class else np.zeros(is_source.sum(), dtype=int)
    present, classes = np.unique(labels, return_inverse=True)
    centring, found = choose_centring(
        points[is_source], classes, points[~is_source], gap, mapped_mean
    )
    shares = np.zeros_like(census.class_shares)
    shares[present] = found
    return ("full" if centring == "partial" and not by_class else centring), shares


def _class_drift(sample: Block, origins: np.ndarray, surplus: np.ndarray) -> np.ndarray:
    """How far the mean of the source would move if its class shares changed by ``surplus``."""
    is_source = sample.domain != TARGET
    classes = sample.y[is_source]
    weights = surplus[classes] / np.bincount(classes)[classes]
    centred = sample.x[is_source] - origins.astype(np.float32)[sample.domain[is_source]]
    return weights.astype(np.float32) @ centred
