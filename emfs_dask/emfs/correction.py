"""Finding what `correct` does to a domain's rows. A column that has not shifted is left alone."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
from scipy import special, stats

from emfs_dask.emfs.adaptation import Comparison
from emfs_dask.emfs.drift import given_classes
from emfs_dask.emfs.recipe import Constants
from emfs_dask.emfs.scaling import Preparation
from emfs_dask.emfs.task import Target
from emfs_dask.model.alignment import Alignment
from emfs_dask.model.correction import Correction
from emfs_dask.model.linear import Ensemble
from emfs_dask.solvers.geometry import group_sums
from emfs_dask.table.block import Block

_ROWS, _JUDGING_ROWS = 2000, 1000
_ROUNDS = 5
_LEVELS = (np.arange(20) + 0.5) / 20
_REAL = "The rows were not corrected, since their shift looks like a real change in the population"


def by_quantiles(target: Target, x: np.ndarray, source: Block, model: Ensemble) -> Correction:
    """Each shifted column gets the quantiles that the source would have with the target's classes.

    ``x`` is encoded, ``source`` is corrected too, and ``model`` is the adapted one. The correction
    is kept unless the source's own model then agrees less with that.
    """
    constants, prepared, n_known = target.constants, target.prepared, target.source.task.n_outputs
    rng = np.random.default_rng(0)
    x, source = x[rng.permutation(len(x))[:_ROWS]], source.take(rng.permutation(len(source.x)))
    judged, domain = x[:_JUDGING_ROWS], len(prepared.embedding.origins) - 1
    guesses = model.scores(judged, np.full(len(judged), domain)).argmax(axis=1)
    priors = (
        np.bincount(guesses, minlength=n_known)[:n_known] if target.known is None else target.known
    )
    if not priors.any():
        return Correction(held_back="The rows were not corrected: none is of a source's class.")

    # A class that is rare in the source may be common in the target, so each has its own quota.
    rank = pd.Series(source.y).groupby(source.y).cumcount().to_numpy()
    source = source.take(rank < _ROWS * priors[source.y] / priors.sum())
    weights = priors[source.y] * source.weight / np.bincount(source.y, source.weight)[source.y]
    correction = _matching(source.x, weights / weights.sum(), x, prepared.measured, constants)
    if not correction.columns:
        return correction

    before, after = (
        prepared.scaling.scale(rows, np.full(len(rows), domain))
        for rows in (judged, correction(judged))
    )
    as_is, corrected = (target.source.scores(rows).argmax(axis=1) for rows in (before, after))
    lost = np.mean(as_is == guesses) - np.mean(corrected == guesses)
    if lost <= constants.lost_agreement[0]:
        return correction
    comparison = Comparison(target.source, before, prepared, constants)
    if (
        lost <= constants.lost_agreement[1]
        and comparison.neighbour_test(after, corrected) < constants.clear_lead
    ):
        return correction
    return Correction(held_back=f"{_REAL}: a model of the source would do worse without it.")


def _matching(
    ours: np.ndarray, weights: np.ndarray, x: np.ndarray, measured: np.ndarray, constants: Constants
) -> Correction:
    """By a straight line, unless a column's shape has changed too."""
    columns = np.flatnonzero(measured)
    ours, x = ours[:, columns], x[:, columns]
    wanted = np.quantile(ours, _LEVELS, axis=0, weights=weights, method="inverted_cdf").astype(
        float
    )
    given = np.quantile(x, _LEVELS, axis=0, method="inverted_cdf").astype(float)
    below = np.array([weights.astype(np.float32) @ (ours <= own) for own in wanted.astype("f4")])
    error = np.sqrt(1 / len(x) + weights @ weights)

    def chances(ends: np.ndarray) -> np.ndarray:
        """Kolmogorov and Smirnov's, if these values of the target were the source's quantiles."""
        shares = np.array([(x <= own).mean(axis=0) for own in ends.astype(np.float32)])
        return special.kolmogorov(np.abs(shares - below).max(axis=0) / error)

    moved = _shifted(chances(wanted), constants)
    varies = (
        (given.std(axis=0) > 0) & (wanted.std(axis=0) > 0) & (len(x) >= constants.least_target_rows)
    )
    gains = np.divide(
        wanted.std(axis=0), given.std(axis=0), out=np.ones(len(columns)), where=varies
    )
    is_bent = _shifted(
        chances((wanted - wanted.mean(axis=0)) / gains + given.mean(axis=0)), constants
    )
    wanted = np.where(is_bent, wanted, (given - given.mean(axis=0)) * gains + wanted.mean(axis=0))
    # Equal values, such as the zeros of a count, all become the middle one of their quantiles.
    first, last = (
        (compare(given, given[:, None])).sum(axis=1) for compare in (np.less, np.less_equal)
    )
    wanted = np.take_along_axis(wanted, (first + last) // 2, axis=0)
    floored = columns[moved & (ours.min(axis=0) >= 0)]
    return Correction(
        columns[moved].tolist(), np.array([given, wanted])[:, :, moved], floored.tolist()
    )


def by_alignment(target: Target, alignment: Alignment) -> Correction:
    """In the shifted columns, where the ``alignment`` removes a real part of the shift."""
    constants, prepared, ours, x = target.constants, target.prepared, target.source.rows.x, target.x
    gaps = x.mean(axis=0, dtype=float) - ours.mean(axis=0, dtype=float)
    moves = x.mean(axis=0, dtype=float) * (alignment.stretch - 1) + alignment.shift
    squares = np.square(x - x.mean(axis=0)), np.square(ours - ours.mean(axis=0))
    has_moved, is_stretched = (
        _shifted(np.where(prepared.measured, _welch(*own), 1), constants)
        for own in ((x, ours), squares)
    )
    changed = has_moved & (np.abs(moves) > constants.least_removed * np.abs(gaps))
    changed |= (has_moved | is_stretched) & (
        np.abs(alignment.stretch - 1) > constants.least_removed / 10
    )
    if not changed.any():
        return Correction(held_back=f"{_REAL}. Standards can tell." if has_moved.any() else None)
    if len(changed) > constants.n_axes:  # the guard moves a spectrum as a whole
        changed = prepared.measured
    ends, embedding = np.outer([0.0, 1.0], np.ones(len(gaps))), prepared.embedding
    both = np.array([ends, alignment(ends)]) * embedding.target_spreads + embedding.origins[-1]
    return Correction.linear(changed, *both)


def between_sources(rows: Block, prepared: Preparation, constants: Constants) -> list[Correction]:
    """Each source loses the offset that its labels do not explain, as in ComBat with covariates.

    With classes, it first gets the sources' usual deviation within them. ``rows`` are encoded.
    """
    origins, n_sources = prepared.embedding.origins, len(prepared.embedding.origins) - 1
    if n_sources == 1:
        return []
    rows = rows._replace(x=rows.x - origins[-1].astype(np.float32))
    sizes = np.bincount(rows.domain, minlength=n_sources)[:, None]
    means = _means(rows.x, rows.domain, n_sources)
    offsets, gains = origins[:-1] - origins[-1], np.ones(means.shape)
    is_changed = offsets != 0
    if rows.y.ndim == 1:
        gains, variances = _gains_within_classes(rows, sizes, prepared.measured, constants)
        own = means[rows.domain].astype(np.float32)
        rows = rows._replace(x=(rows.x - own) * gains[rows.domain].astype(np.float32) + own)
        offsets = given_classes(rows, means) * prepared.measured
        chances = _two_sided(offsets, variances / sizes.clip(1))
        is_changed = np.array([_shifted(own, constants) for own in chances]) | (gains != 1)
        is_changed &= sizes >= constants.least_centred_rows
    steps = np.outer([0.0, 1.0], prepared.embedding.target_spreads)
    return [
        Correction.linear(changed, mean + steps, mean - offset + gain * steps)
        for changed, mean, offset, gain in zip(
            is_changed, means + origins[-1], offsets, gains, strict=True
        )
    ]


def _gains_within_classes(
    rows: Block, sizes: np.ndarray, measured: np.ndarray, constants: Constants
) -> tuple[np.ndarray, np.ndarray]:
    """(sources, columns) gains, which are 1 unless a test finds others; and the variances then.

    Classes differ in their spread too, so a variance is a class's factor times a source's. They
    are fitted in turn.
    """
    n_sources = len(sizes)
    keys, cells, counts = np.unique(
        rows.y * n_sources + rows.domain, return_inverse=True, return_counts=True
    )
    squares = np.square(rows.x - _means(rows.x, cells, 0)[cells])
    squares *= (counts / (counts - 1).clip(1))[cells, None]
    (classes, sources), within = np.divmod(keys, n_sources), _means(squares, cells, 0)
    found, ratios = _means(squares, rows.domain, n_sources), np.ones((n_sources, rows.x.shape[1]))
    for _ in range(_ROUNDS):
        by_class = _means(within / ratios[sources], classes, 0, counts)
        usual = _means(by_class[classes], sources, n_sources, counts)
        ratios = np.divide(found, usual, out=np.ones_like(found), where=found * usual > 0)
    noise = (_means(squares**2, rows.domain, n_sources) - found**2).clip(0) / sizes.clip(1)
    chances = _two_sided((found - usual) * measured, noise)
    differs = np.array([_shifted(own, constants) for own in chances])
    return np.where(differs & (sizes >= constants.least_target_rows), ratios**-0.5, 1), usual


def _means(x: np.ndarray, groups: np.ndarray, least: int, weights: Any = 1) -> np.ndarray:
    """(groups, columns), for at ``least`` so many groups."""
    totals = np.bincount(groups, np.broadcast_to(weights, len(groups)), least)
    return group_sums(x.astype(float, copy=False), groups, weights / totals[groups], len(totals))


def _two_sided(gaps: np.ndarray, variances: np.ndarray) -> np.ndarray:
    """The chances of such gaps, if they are normal about 0."""
    return special.erfc(np.abs(gaps) / np.sqrt(2 * variances + 1e-300))


def _welch(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    """For each column, the chance of such a gap between the means."""
    gaps = one.mean(axis=0, dtype=float) - other.mean(axis=0, dtype=float)
    variances = sum(own.var(axis=0, dtype=float) / len(own) for own in (one, other))
    return _two_sided(gaps, np.asarray(variances))


def _shifted(chances: np.ndarray, constants: Constants) -> np.ndarray:
    """Benjamini and Hochberg's test. If most of many columns have shifted, as the channels of a
    spectrum do, all have: a few that stayed behind would leave steps in it."""
    if not len(chances):
        return np.zeros(0, dtype=bool)
    found = stats.false_discovery_control(chances.clip(0, 1)) < constants.false_corrections
    return (chances < 1) | found if len(found) > constants.n_axes and found.mean() > 0.5 else found
