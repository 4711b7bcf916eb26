"""Putting the columns on one scale, whatever their units, outliers and tails, and finding axes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from emfs_dask.emfs.drift import source_offsets
from emfs_dask.emfs.recipe import Constants, Recipe
from emfs_dask.engine.census import Census, Moments
from emfs_dask.model.linear import Embedding, row_lengths, unit_rows
from emfs_dask.model.schema import Schema
from emfs_dask.solvers.geometry import whitened_axes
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
    cross_fitted, days, calendar : the schema's `effect_columns`, `day_columns` and
        `calendar_columns`
    """

    embedding: Embedding
    scale: str
    measured: np.ndarray
    target_mean: np.ndarray
    cross_fitted: Sequence[int] = ()
    days: Sequence[int] = ()
    calendar: Sequence[int] = ()

    @property
    def scaling(self) -> Embedding:
        """The embedding's first steps alone."""
        return replace(self.embedding, axes=None, radius=None, normalised=False)

    @property
    def pooled(self) -> Embedding:
        """As `scaling`, but the sources keep their offsets, which would blur a column's values."""
        origins = self.embedding.origins
        return replace(self.scaling, origins=np.tile(origins[-1], (len(origins), 1)))

    def scaled(self, rows: Block) -> Block:
        return rows._replace(x=self.scaling.scale(rows.x, rows.domain))

    def state(self) -> dict[str, Any]:
        return vars(self) | {
            "embedding": vars(self.embedding),
            "measured": self.measured.astype("i1"),
        }

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Preparation:
        embedding, measured = Embedding(**state["embedding"]), state["measured"].astype(bool)
        return replace(cls(**state), embedding=embedding, measured=measured)


def prepare(
    census: Census, sample: Block, offsets: np.ndarray, schema: Schema, recipe: Recipe
) -> Preparation:
    """``offsets`` are those that the table has subtracted from its columns.

    Only the ``schema``'s measurements can drift: other shops or another season are a real change.
    """
    constants, n_sources = recipe.constants, len(census.sources)
    scale, spreads, limits, measured = scale_columns(census, sample, offsets, recipe)
    means = clipped_means(census, sample, limits)
    if census.outputs and census.target:
        # A regression does not self-train, so the target has no say in what it learns.
        sample, sources = sample.take(sample.labelled), replace(census, domains=census.sources)
        _, spreads, _, measured = scale_columns(
            sources, sample, offsets, replace(recipe, scale=scale)
        )
    measured[schema.n_measured :] = False
    origin = np.average(means[:n_sources], 0, [source.weight for source in census.sources])
    if recipe.paper:
        origin = reduce(Moments.merge, census.domains).mean if scale == "standard" else -offsets
    embedding = Embedding(limits, np.tile(origin, (n_sources + 1, 1)), spreads)
    gaps = (means - origin) / spreads * (not recipe.paper)
    # With no target to align, a classifier keeps the offsets: they teach it what to ignore.
    if (
        n_sources > 1
        and not recipe.paper
        and (census.target or recipe.has_later_target or census.outputs)
    ):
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
    return Preparation(
        embedding,
        scale,
        measured,
        target_mean,
        schema.effect_columns,
        schema.day_columns,
        schema.calendar_columns,
    )


# Each column's scale


class Scaling(NamedTuple):
    name: str
    spreads: np.ndarray
    """Each column's divisor."""
    limits: np.ndarray | None
    """(2, columns), to which the values are clipped first."""
    measured: np.ndarray
    """Whether each column has more values than a flag or a code."""


def scale_columns(census: Census, sample: Block, offsets: np.ndarray, recipe: Recipe) -> Scaling:
    """`auto` clips heavy tails when most of many columns have them, as word counts do.

    Among few columns, or where few have one, a tail may be all that marks a rare class.
    """
    pooled, scale, limits = reduce(Moments.merge, census.domains), recipe.scale, None
    constants = recipe.constants
    *trimmed, n_values = np.array(
        [_survey(c, constants) for c in np.ascontiguousarray(sample.x.T)]
    ).T
    if scale == "standard":
        spreads = pooled.deviation
    elif scale != "none":
        ends = np.where(trimmed[1] > trimmed[0], trimmed, [pooled.low, pooled.high])
        limits = _covering_domains(ends, sample, constants.small_domain)
        limits = (limits + constants.wild_ranges * (ends - ends[::-1])).clip(-3e38, 3e38)
        if scale == "clipped" or (scale == "auto" and sample.x.shape[1] > constants.n_axes):
            is_heavy, cuts = _tails(sample, limits, ends[1] - ends[0], constants)
            if scale == "clipped" or 2 * is_heavy.sum() > (ends[1] > ends[0]).sum():
                scale, limits = "clipped", np.where(is_heavy, limits.clip(*cuts), limits)
                ends = np.where(is_heavy, np.clip([pooled.low, pooled.high], *limits), ends)
        spreads, limits = ends[1] - ends[0], limits.astype(np.float32)
    else:
        # Unit rows undo any common factor. This one keeps their squares within float32.
        low, high = pooled.low.astype(float), pooled.high.astype(float)
        largest = np.abs([low + offsets, high + offsets] if recipe.paper else high - low).max()
        spreads = np.full(len(pooled.mean), float(largest))
    spreads = _divisors(spreads)
    measured = n_values > constants.code_values
    if not recipe.paper:
        # A constant column counts for nothing, even if float32 has rounded it. Nor does a code
        # that is constant in the source, such as the flag of a category that only the target has.
        source = reduce(Moments.merge, census.sources)
        spreads[(pooled.high == pooled.low) | (~measured & (source.high == source.low))] = 1e38
    return Scaling("range" if scale == "auto" else scale, spreads, limits, measured)


def clipped_means(census: Census, sample: Block, limits: np.ndarray | None) -> np.ndarray:
    """Each domain's means: the census's, or the sample's in columns that have wild values."""
    means = np.array([domain.mean for domain in census.domains])
    if limits is None:
        return means
    for code, domain in enumerate(census.domains):
        wild = (domain.low < limits[0]) | (domain.high > limits[1])
        own = sample.domain == code
        values = sample.x[:, wild][own if own.any() else ...].clip(*limits[:, wild])
        means[code, wild] = values.mean(axis=0, dtype=float)
    return means


def _divisors(spreads: np.ndarray) -> np.ndarray:
    """Spreads by which float32 can divide."""
    return np.where(spreads > 1e-36, np.minimum(spreads, 1e38), 1.0)


def _survey(column: np.ndarray, constants: Constants) -> tuple[float, float, int]:
    """A column's range without its outliers, and its number of distinct values.

    The outer 1% of the distinct values go, so a rare flag stays. Among few values that is none, so
    the outer thousandth of the cells goes too if it lies far beyond all others, as a 9999 does.
    """
    values, counts = np.unique(column, return_counts=True)
    values, cut, few = values.astype(float), len(values) // 100, max(1, len(column) // 1000)
    low, high = values[cut], values[-1 - cut]
    inner = np.searchsorted(np.cumsum(counts), [few + 1, len(column) - few])
    first, last = values[inner.clip(0, len(values) - 1)]
    if (reach := constants.wild_ranges * (last - first)) > 0:
        low, high = first if low < first - reach else low, last if high > last + reach else high
    return low, high, len(values)


def _covering_domains(ends: np.ndarray, sample: Block, small_share: float) -> np.ndarray:
    """Widened to the middle of each small domain, which would else pass for outliers if far."""
    domains, counts = np.unique(sample.domain, return_counts=True)
    small = domains[counts < small_share * len(sample.x)]
    middles = [np.median(sample.x[sample.domain == domain], axis=0) for domain in small]
    return np.array([np.min([ends[0], *middles], axis=0), np.max([ends[1], *middles], axis=0)])


def _tails(
    sample: Block, limits: np.ndarray, ranges: np.ndarray, constants: Constants
) -> tuple[np.ndarray, np.ndarray]:
    """Which columns have heavy tails, as counts do, and the (2, columns) ends of their bodies.

    Each domain is measured from its own mean, so that a shifted one is not taken for a tail.
    """
    ends = np.outer([np.inf, -np.inf], np.ones(len(ranges)))
    second, fourth = np.zeros((2, len(ranges)))
    unit = _divisors(ranges).astype(np.float32)
    for domain in np.unique(sample.domain):
        x = sample.x[sample.domain == domain].clip(*limits.astype(np.float32)) / unit
        mean = x.mean(axis=0, dtype=np.float64)
        x -= mean.astype(np.float32)
        x *= x
        squares = x.sum(axis=0, dtype=np.float64)
        second += squares / len(sample.x)
        fourth += np.einsum("ij,ij->j", x, x) / len(sample.x)
        reach = constants.tail_deviations * np.sqrt(squares / len(x))
        ends[0] = np.minimum(ends[0], (mean - reach) * unit)
        ends[1] = np.maximum(ends[1], (mean + reach) * unit)
    return fourth > constants.heavy_kurtosis * second**2, ends
