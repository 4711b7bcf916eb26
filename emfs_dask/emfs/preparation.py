"""Learning the embedding from the census and the sample: scales, origins and principal axes."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import reduce
from typing import Any

import numpy as np

from emfs_dask.emfs.recipe import Recipe
from emfs_dask.emfs.scaling import clipped_means, scale_columns
from emfs_dask.emfs.source_offsets import source_offsets
from emfs_dask.engine.census import Census, Moments
from emfs_dask.model.embedding import Embedding, row_lengths, unit_rows
from emfs_dask.solvers.axes import whitened_axes
from emfs_dask.table.block import Block


@dataclass(frozen=True)
class Preparation:
    """Scaled, the sources have the mean 0 together, and no offsets between them.

    Attributes
    ----------
    embedding : for the kernel's map. It takes the target for one more source with no offset.
    scale : the name of the scaling
    measured : (columns,) bool. The other columns are flags or codes, which do not drift.
    target_mean : (columns,), scaled; 0 if there is no target
    """

    embedding: Embedding
    scale: str
    measured: np.ndarray
    target_mean: np.ndarray

    @property
    def scaling(self) -> Embedding:
        """The embedding's first steps alone."""
        return replace(self.embedding, axes=None, radius=None, normalised=False)

    def state(self) -> dict[str, Any]:
        return vars(self) | {
            "embedding": vars(self.embedding),
            "measured": self.measured.astype("i1"),
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Preparation:
        embedding, measured = Embedding(**state["embedding"]), state["measured"].astype(bool)
        return cls(embedding, state["scale"], measured, state["target_mean"])


def prepare(census: Census, sample: Block, offsets: np.ndarray, recipe: Recipe) -> Preparation:
    """``offsets`` are those that the table has subtracted from its columns."""
    constants, n_sources = recipe.constants, len(census.sources)
    scale, spreads, limits, measured = scale_columns(census, sample, offsets, recipe)
    means = clipped_means(census, sample, limits)
    if census.outputs and census.target:
        # A regression does not self-train, so the target has no say in what it learns.
        sample, sources = sample.take(sample.labelled), replace(census, domains=census.sources)
        _, spreads, _, measured = scale_columns(
            sources, sample, offsets, replace(recipe, scale=scale)
        )
    origin = np.average(means[:n_sources], 0, [source.weight for source in census.sources])
    if recipe.paper:
        origin = reduce(Moments.merge, census.domains).mean if scale == "standard" else -offsets
    embedding = Embedding(limits, np.tile(origin, (n_sources + 1, 1)), spreads)
    gaps = (means - origin) / spreads * (not recipe.paper)
    # With no target to align, a classifier keeps the offsets: they teach it what to ignore.
    if n_sources > 1 and not recipe.paper and (census.target or census.outputs):
        rows = sample.take(sample.labelled)
        rows = rows._replace(x=embedding.scale(rows.x, rows.domain))
        found = source_offsets(rows, gaps[:n_sources], measured, constants)
        embedding.origins[:n_sources] += found * spreads
    target_mean = gaps[-1] * (census.target is not None)

    points = embedding.aligned(np.ones(1), -target_mean).scale(sample.x, sample.domain)
    if recipe.basis == "pca" and len(origin) > constants.n_axes:
        axes = whitened_axes(unit_rows(points), constants.n_axes, constants.whitening, recipe.seed)
        embedding = replace(embedding, axes=axes)
    if not recipe.paper:
        radius = max(float(np.median(row_lengths(embedding.project(points)))), 1e-6)
        embedding = replace(embedding, radius=radius)
    return Preparation(embedding, scale, measured, target_mean)
