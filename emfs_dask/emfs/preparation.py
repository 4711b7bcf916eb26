"""Learning the embedding from the census and the sample: scales, origins and principal axes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from emfs_dask.emfs.recipe import Recipe
from emfs_dask.emfs.scaling import clipped_means, scale_columns
from emfs_dask.engine.blas import factorising
from emfs_dask.engine.census import Census, Moments
from emfs_dask.model.embedding import Embedding, row_lengths, unit_rows
from emfs_dask.table.block import Block

N_AXES = 128
WHITENING = 0.2
_MOST_EXACT_COLUMNS = 2048


@dataclass(frozen=True)
class Preparation:
    embedding: Embedding
    scale: str


def embedded_width(n_columns: int, recipe: Recipe) -> int:
    return (N_AXES if _projects(n_columns, recipe) else n_columns) + (not recipe.paper)


def prepare(census: Census, sample: Block, offsets: np.ndarray, recipe: Recipe) -> Preparation:
    """Each domain is centred on its own mean. The guard may move the target's origin later."""
    scale, spreads, limits = scale_columns(census, sample, offsets, recipe)
    means = clipped_means(census, sample, limits)
    source_mean = np.average(means[: len(census.sources)], 0, [s.weight for s in census.sources])
    origins = np.vstack([means[: len(census.sources)], means[-1] if census.target else source_mean])
    if recipe.paper:
        origins[:] = reduce(Moments.merge, census.domains).mean if scale == "standard" else -offsets
    embedding = Embedding(limits, origins, spreads)
    if _projects(len(source_mean), recipe):
        embedding = projecting(embedding, sample, recipe.seed)
    if not recipe.paper:
        radius = median_length(embedding.coordinates(sample.x, sample.domain))
        embedding = replace(embedding, radius=radius)
    return Preparation(embedding, scale)


def whitened_axes(z: np.ndarray, seed: int) -> np.ndarray:
    """(columns, `N_AXES`), largest first, each lengthened by its variance ^ -`WHITENING`."""
    n_columns = z.shape[1]
    if n_columns <= _MOST_EXACT_COLUMNS:
        top = (max(0, n_columns - N_AXES), n_columns - 1)
        scatter = (z.T @ z).astype(np.float64)
        with factorising(n_columns):
            energies, axes = linalg.eigh(scatter, subset_by_index=top)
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


def projecting(embedding: Embedding, sample: Block, seed: int) -> Embedding:
    rows = unit_rows(embedding.coordinates(sample.x, sample.domain))
    return replace(embedding, axes=whitened_axes(rows, seed))


def median_length(points: np.ndarray) -> float:
    return max(float(np.median(row_lengths(points))), 1e-6)
