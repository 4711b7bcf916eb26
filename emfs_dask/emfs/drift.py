"""The regressor's guard: is a domain's shift the instrument's, or the population's?

An instrument's offset must be removed. A population that really differs, say in weight, must be
left alone, since its outputs differ too. With no classes to go by, the columns have to tell.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, special, stats

from emfs_dask.emfs.constants import Constants
from emfs_dask.solvers.axes import whitened_axes
from emfs_dask.solvers.cloud import Cloud, deviations

_LEAST_SPREAD = 1e-9


@dataclass(frozen=True)
class Drift:
    """The correction: subtract ``offset``, and stretch each column about its mean by ``gain``.

    Attributes
    ----------
    share : the largest part of any column's shift that is removed
    has_shifted : whether any column changed by more than chance
    is_certain : whether no population of the source's kind could explain the shift
    """

    offset: np.ndarray
    gain: np.ndarray
    share: float = 0.0
    has_shifted: bool = False
    is_certain: bool = False


def judge_drift(
    source: np.ndarray, other: np.ndarray, explained: np.ndarray, constants: Constants
) -> Drift:
    """``explained`` is the gap that the other domain's mean output implies, if that is known."""
    varies, n_columns = source.std(axis=0) > _LEAST_SPREAD, source.shape[1]
    if len(other) < constants.least_centred_rows or not varies.any():
        return Drift(np.zeros(n_columns), np.ones(n_columns))
    spread, centred = deviations(source), source - source.mean(axis=0)
    gap = (other.mean(axis=0) - source.mean(axis=0)) * varies
    gains = np.where(varies & (other.std(axis=0) > _LEAST_SPREAD), spread / deviations(other), 1)
    is_wide, axes = n_columns > constants.n_axes, np.eye(min(n_columns, constants.n_axes))
    if is_wide:
        axes = whitened_axes(centred, constants.n_axes, constants.whitening, seed=0)
        axes = axes[:, axes.any(axis=0)].astype(float)

    # 1. Which columns changed by more than sampling explains? Two two-sided tests for each.
    noise = 1 / len(source) + 1 / len(other)
    chance = stats.norm.isf(constants.false_alarms / (4 * n_columns)) * noise**0.5
    kurtosis = ((centred / spread) ** 4).mean(axis=0)
    moved = np.abs(gap) > chance * spread
    stretched = np.abs(np.log(gains)) > chance * np.maximum(kurtosis - 1, 2) ** 0.5 / 2

    # 2. A mean that would be an outlier among the source's rows has an offset in it.
    cloud, blamed, offset = Cloud(source @ axes), np.zeros(n_columns, bool), np.zeros(n_columns)
    if cloud.excludes(gap @ axes, other @ axes):
        blamed, offset = (varies, gap - explained) if is_wide else cloud.blame(gap - explained)

    # 3. The rest could be either, and is removed by the probability that it is an offset.
    rest, share = varies & ~blamed, 0.0
    if (moved | stretched)[rest].any():
        sizes = constants.reshaping * np.hypot(gap / spread, np.log(gains))
        odds = _shape_evidence(source[:, rest], other[:, rest], sizes[rest])
        odds += _spread_evidence(gains[rest], constants.usual_gain)
        if (far := moved & rest).any():
            basis = axes if is_wide else axes[:, rest]
            odds += _direction_evidence(source @ basis, gap @ basis)
            odds += _range_evidence(source[:, far], other[:, far], gap[far])
        share = float(special.expit(odds))
    offset = share * (gap - explained) + (1 - share) * offset
    shares = np.where(blamed, 1, share)

    # 4. A gain must make the rows likelier under the source's covariance. A narrower population
    # is narrower along only some directions, and stretching its columns spoils the others.
    gain, own = gains**shares, other - other.mean(axis=0)
    before, after = (cloud.distances(own * g @ axes).mean() for g in (1, gain))
    if not stretched.any() or (after - before) / cloud.typical >= 2 * np.log(gain[varies]).mean():
        gain = np.ones(n_columns)
    has_shifted = bool((moved | stretched | blamed).any())
    return Drift(offset, gain, float(shares.max()), has_shifted, is_certain=not rest.any())


def output_slopes(x: np.ndarray, y: np.ndarray, source: np.ndarray) -> np.ndarray:
    """(outputs, columns): how the columns' means move with the outputs' means.

    They are learnt inside the sources, where offsets cancel. Each source's mean counts as one
    more row, which decides only if the outputs are constant inside the sources.
    """
    spreads, source = deviations(y), np.unique(source, return_inverse=True)[1]
    both = np.hstack([x, (y - y.mean(axis=0)) / spreads])
    means = np.array([both[source == code].mean(axis=0) for code in range(source.max() + 1)])
    columns, outputs = np.hsplit(
        np.vstack([both - means[source], means - means.mean(0)]), [x.shape[1]]
    )
    return linalg.lstsq(outputs, columns, cond=1e-6)[0] / spreads[:, None]


def _shape_evidence(source: np.ndarray, other: np.ndarray, reshaping: np.ndarray) -> float:
    """Log odds that the columns kept their shapes, which a real change moves by ``reshaping``."""
    (ours, variances), (theirs, others) = _shapes(source), _shapes(other)
    by_chance = np.maximum(variances, others) * (1 / len(source) + 1 / len(other)) + 1e-12
    if_real, change = by_chance + reshaping**2, (theirs - ours) ** 2
    return float((np.log(if_real / by_chance) - change / by_chance + change / if_real).sum() / 2)


def _shapes(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A bounded skewness and kurtosis of each column, and their variances for one row.

    No offset or gain changes them. The variances allow for the standardising (the delta method).
    """
    z = (x - x.mean(axis=0)) / deviations(x)
    values = np.array([np.sin(2 * z), np.cos(2 * z)])
    slopes = 2 * np.array([values[1], -values[0]])
    by_mean, by_spread = slopes.mean(1, keepdims=True), (slopes * z).mean(1, keepdims=True)
    return values.mean(axis=1), (values - by_mean * z - by_spread * z**2 / 2).var(axis=1)


def _direction_evidence(source: np.ndarray, gap: np.ndarray) -> float:
    """Log odds that a gap ignores the correlations, as an offset does and a population cannot."""
    cloud = Cloud(source)
    stretch = (cloud.distances(gap) + 1e-30) / (((gap / cloud.spread) ** 2).sum() + 1e-30)
    return float(len(gap) * np.log(stretch) - np.linalg.slogdet(cloud.precision)[1]) / 2


def _range_evidence(source: np.ndarray, other: np.ndarray, gap: np.ndarray) -> float:
    """Log odds against an offset, if the rows stay in ranges that it would have made them leave."""
    low, high = source.min(axis=0), source.max(axis=0)
    seen, pushed = (((x < low) | (x > high)).sum() for x in (other, source + gap))
    # Poisson counts. By chance, each end is passed once in as many rows as the source has.
    if_real, if_offset = (2 * len(gap) + np.array([0, pushed])) * len(other) / len(source)
    return min(0.0, float(seen * np.log(if_offset / if_real) - if_offset + if_real))


def _spread_evidence(gains: np.ndarray, usual_gain: float) -> float:
    """Log odds against a gain, if columns are much narrower, as one patient's are."""
    narrowing = np.log(gains).clip(0)
    odds = stats.norm.logpdf(narrowing, scale=usual_gain) - stats.norm.logpdf(narrowing)
    return float(odds.clip(max=0).sum())
