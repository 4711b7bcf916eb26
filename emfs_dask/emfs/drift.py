"""Telling the offset of a domain's instrument from a real difference in its population.

An offset must be removed. A population that really differs, say in weight, must be left alone,
since its labels differ too. Between sources the labels tell which is which. For a regression's
target there are no classes to go by, so its columns have to tell.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse, special, stats

from emfs_dask.emfs.recipe import Constants
from emfs_dask.solvers.geometry import whitened_axes
from emfs_dask.table.block import Block

_LEAST_SPREAD = 1e-9
_COMPARED_ROWS = 2000
_OUTLIER = 0.99  # the usual quantile for a row's distance
_APART = 12**0.5  # deviations between the halves of a uniform population; a peaked one's are nearer
_FLOOR = 1e-6  # added to the correlations' diagonal, so that dependent columns have an inverse


# A regression's guard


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
    metric, attributed, offset = (
        Mahalanobis(source @ axes),
        np.zeros(n_columns, bool),
        np.zeros(n_columns),
    )
    if metric.excludes(gap @ axes, other @ axes):
        attributed, offset = (
            (varies, gap - explained) if is_wide else metric.attribute(gap - explained)
        )

    # 3. The rest could be either, and is removed by the probability that it is an offset.
    rest, share = varies & ~attributed, 0.0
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
    shares = np.where(attributed, 1, share)

    # 4. A gain must make the rows likelier under the source's covariance. A narrower population
    # is narrower along only some directions, and stretching its columns spoils the others.
    gain, own = gains**shares, other - other.mean(axis=0)
    before, after = (metric.distances(own * g @ axes).mean() for g in (1, gain))
    if not stretched.any() or (after - before) / metric.typical >= 2 * np.log(gain[varies]).mean():
        gain = np.ones(n_columns)
    has_shifted = bool((moved | stretched | attributed).any())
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
    metric = Mahalanobis(source)
    stretch = (metric.distances(gap) + 1e-30) / (((gap / metric.spread) ** 2).sum() + 1e-30)
    return float(len(gap) * np.log(stretch) - np.linalg.slogdet(metric.precision)[1]) / 2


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


# Between several sources


def source_offsets(
    rows: Block, means: np.ndarray, measured: np.ndarray, constants: Constants
) -> np.ndarray:
    """(sources, columns), from scaled sample rows and each source's exact scaled ``means``.

    Centring each source on its own mean would erase a class that only one source has.
    """
    offsets = np.zeros(means.shape)
    if measured.any():
        rows = rows._replace(x=rows.x[:, measured])
        if rows.y.ndim == 1:
            offsets[:, measured] = given_classes(rows, means[:, measured]) * _variety(
                rows, len(means)
            )
        else:
            offsets[:, measured] = _given_outputs(rows, len(means), constants)
    return offsets


def given_classes(rows: Block, means: np.ndarray) -> np.ndarray:
    """Least squares for row = class effect + source effect, as ComBat fits with covariates."""
    by_source, by_class = _members(rows.domain, rows.weight, len(means)), _members(rows.y, 1.0)
    counts = (by_source @ by_class.T).toarray()
    sizes, class_sizes = counts.sum(axis=1), np.maximum(counts.sum(axis=0), 1e-9)
    # Eliminate the class effects. One more row with no offset makes the solution unique.
    source_sums, class_sums = by_source @ rows.x, by_class @ (rows.x * rows.weight[:, None])
    system = np.diag(sizes + 1) - counts / class_sizes @ counts.T
    offsets = np.linalg.solve(system, source_sums - counts / class_sizes @ class_sums)
    sizes = np.maximum(sizes, 1e-9)[:, None]
    return offsets + means - source_sums / sizes  # with what the sample misses of the exact means


def _variety(rows: Block, n_sources: int) -> np.ndarray:
    """(sources, 1), from 0 to 1. The offset of a source with one class is variety within that
    class, which a model must see."""
    counts = (_members(rows.domain, rows.weight, n_sources) @ _members(rows.y, 1.0).T).toarray()
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1e-9)
    variety, overall = (1 - (own**2).sum(-1) for own in (shares, counts.sum(axis=0) / counts.sum()))
    return np.minimum(1, variety / max(overall, 1e-9))[:, None]


def _given_outputs(rows: Block, n_sources: int, constants: Constants) -> np.ndarray:
    """Sources that the others cannot account for are moved to the rest, or else to the largest."""
    x, y, source = rows.x.astype(float), rows.y, rows.domain
    slopes, order = output_slopes(x, y, source), np.random.default_rng(0).permutation(len(x))

    def judged(code: int, others: np.ndarray, *, given_y: bool) -> np.ndarray:
        own, others = source == code, order[others[order]][:_COMPARED_ROWS]
        if not own.any() or len(others) == 0:
            return np.zeros(x.shape[1])
        explained = (y[own].mean(axis=0) - y[others].mean(axis=0)) @ slopes * given_y
        drift = judge_drift(x[others], x[own], explained, constants)
        return drift.offset * (drift.share > 0.5 or given_y)

    is_odd = np.array([judged(s, source != s, given_y=False).any() for s in range(n_sources)])
    if is_odd[source].all():
        is_odd[np.bincount(source).argmax()] = False
    offsets = np.zeros((n_sources, x.shape[1]))
    for code in np.flatnonzero(is_odd).tolist():
        offsets[code] = judged(code, ~is_odd[source], given_y=True)
    return offsets - np.average(offsets[source], axis=0, weights=rows.weight)


def _members(
    groups: np.ndarray, weights: np.ndarray | float, n_groups: int | None = None
) -> sparse.csr_array:
    """(groups, rows), with each row's weight in its group."""
    entries = np.broadcast_to(weights, len(groups)).astype(float), (groups, np.arange(len(groups)))
    return sparse.csr_array(entries, shape=(n_groups or groups.max() + 1, len(groups)))


# Mahalanobis distances


def deviations(x: np.ndarray) -> np.ndarray:
    """Each column's standard deviation, or 1 if it has none."""
    spread = x.std(axis=0)
    return np.where(spread > 1e-9, spread, 1.0)


class Mahalanobis:
    """``typical`` and ``limit`` are squared distances of rows that were each left out of it."""

    def __init__(self, rows: np.ndarray) -> None:
        n_rows, width = rows.shape
        self.spread = deviations(rows)
        z = (rows - rows.mean(axis=0)) / self.spread
        self.precision = np.linalg.inv(z.T @ z / n_rows + _FLOOR * np.eye(width))
        leverages = ((z @ self.precision) * z).sum(axis=1) / n_rows
        left_out = n_rows * leverages / np.maximum(1 - 1 / n_rows - leverages, 1e-12)
        self.typical, self.limit = left_out.mean() + 1e-30, np.quantile(left_out, _OUTLIER)

    def distances(self, gaps: np.ndarray) -> np.ndarray:
        """Squared, of points given by their gaps from the mean."""
        z = gaps / self.spread
        return ((z @ self.precision) * z).sum(axis=-1)

    def excludes(self, gap: np.ndarray, rows: np.ndarray) -> bool:
        """Whether these rows' mean would be an outlier, and not just through a tail of theirs."""
        along = rows / self.spread @ (self.precision @ (gap / self.spread))
        return bool(self.distances(gap) > max(self.limit, _APART * along.std()))

    def attribute(self, gap: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The fewest columns whose offsets bring the gap inside, and those offsets.

        If that takes half of the columns, the whole gap is an offset.
        """
        z, precision = gap / self.spread, self.precision.copy()
        attributed, offsets = np.zeros(len(gap), dtype=bool), np.zeros(len(gap))
        while z @ precision @ z > self.limit and not attributed.all():
            gains = (precision @ z) ** 2 / np.maximum(precision.diagonal(), _FLOOR)
            worst = np.where(attributed, -1, gains).argmax()
            precision -= np.outer(precision[worst], precision[worst]) / precision[worst, worst]
            attributed[worst] = True
            if attributed.sum() >= max(2, len(gap) / 2):
                return np.ones(len(gap), dtype=bool), gap
        own = self.precision[attributed]
        offsets[attributed] = np.linalg.solve(own[:, attributed], own @ z)
        return attributed, offsets * self.spread
