"""Learning the embedding: column scales, each domain's means, and the principal axes."""

from __future__ import annotations

from dataclasses import replace
from functools import partial, reduce

import numpy as np
from scipy import linalg
from sklearn.utils.extmath import randomized_svd

from emfs_dask.engine.census import Census, Moments
from emfs_dask.engine.rows import Block, Rows
from emfs_dask.engine.runner import Runner
from emfs_dask.maps.embedding import Embedding, row_lengths
from emfs_dask.methods.recipe import Recipe

N_AXES = 128
_MOST_EXACT_COLUMNS = 2048


def embedded_width(n_columns: int, recipe: Recipe) -> int:
    if _projects(n_columns, recipe):
        return N_AXES
    return n_columns + (not recipe.paper)


def learn_embedding(
    runner: Runner, rows: Rows, census: Census, sample: Block, recipe: Recipe
) -> tuple[Embedding, str]:
    """The embedding, and the name of the column scaling that it uses."""
    pooled = reduce(Moments.merge, census.domains)
    domains = [*census.sources, census.target or pooled]
    column_means = np.array([domain.mean for domain in domains])
    scale = choose_scale(pooled) if recipe.scale == "auto" else recipe.scale
    if scale == "standard":
        origins, spreads = np.tile(pooled.mean, (len(domains), 1)), pooled.deviation
    elif scale == "range":
        origins = np.tile(pooled.low.astype(float), (len(domains), 1))
        spreads = pooled.high.astype(float) - pooled.low
    else:
        # Unit rows undo any common factor. This one keeps their squares within float32.
        largest = max(np.abs(pooled.low).max(), np.abs(pooled.high).max())
        origins, spreads = np.zeros_like(column_means), np.full(rows.n_columns, float(largest))
    embedding = Embedding(origins, np.where(spreads > 1e-30, spreads, 1.0))
    if not recipe.paper:
        centres = (column_means - origins) / embedding.spreads
        distances = row_lengths(embedding.scale(sample.x, sample.domain) - centres[sample.domain])
        embedding = replace(embedding, centres=centres, radius=float(np.median(distances)) or 1.0)
        totals = runner.reduce("Centring each domain", rows, partial(_domain_totals, embedding))
        if census.target is None:
            totals[-1] = totals.sum(axis=0)
        embedding = replace(embedding, means=totals / [[domain.count] for domain in domains])
    if _projects(rows.n_columns, recipe):
        axes = principal_axes(embedding(sample.x, sample.domain), recipe.seed)
        embedding = replace(embedding, axes=axes)
    return embedding, scale


def choose_scale(pooled: Moments) -> str:
    ranges = (pooled.high - pooled.low)[pooled.deviation > 0]
    return "standard" if len(ranges) and ranges.max() > 10 * np.median(ranges) else "none"


def principal_axes(z: np.ndarray, seed: int) -> np.ndarray:
    """(columns, `N_AXES`), largest first. Axes that the rows do not span are zero."""
    n_columns = z.shape[1]
    if n_columns <= _MOST_EXACT_COLUMNS:
        top = (n_columns - N_AXES, n_columns - 1)
        energies, axes = linalg.eigh((z.T @ z).astype(np.float64), subset_by_index=top)
        energies, axes = energies[::-1], axes[:, ::-1]
    else:
        _, lengths, found = randomized_svd(z, min(N_AXES, len(z)), random_state=seed)
        energies, axes = np.zeros(N_AXES), np.zeros((n_columns, N_AXES))
        energies[: len(found)], axes[:, : len(found)] = lengths**2, found.T
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(N_AXES)])
    return (axes * signs * (energies > 1e-6 * energies[0])).astype(np.float32)


def _projects(n_columns: int, recipe: Recipe) -> bool:
    return recipe.basis == "pca" and n_columns > N_AXES


def _domain_totals(embedding: Embedding, block: Block) -> np.ndarray:
    z = embedding(block.x, block.domain)
    totals = np.zeros((len(embedding.origins), z.shape[1]))
    for domain in np.unique(block.domain):
        totals[domain] = z.sum(axis=0, dtype=np.float64, where=(block.domain == domain)[:, None])
    return totals
