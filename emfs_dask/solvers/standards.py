"""Calibration transfer: a linear map between two instruments, from samples that both measured."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from scipy import linalg

from emfs_dask.model.transfer import Transfer

_MOST_RANK = 128
_CLEAR = 3.0  # standard errors
_SHARED_NOISE = 1.0
"""Of the source's variance in a direction. A difference that varies less may be only the noise that
both instruments have. A model has met that already, so only the excess is filtered out."""
_FLOOR = 0.1
"""Of the differences' variance, added to every direction of the source's. A few hundred spectra
understate how the next one varies."""
_MIXED = 4.0
"""Columns count as mixed if a regression on all of them leaves this many times less error."""
_PENALTIES = np.logspace(-10, 2, 25)
_NEARLY_BEST = 1.5
"""The least penalty that leaves at most this many times the least error is taken. A larger one
would erase the faint directions in which an analyte shows, and pull a batch to the mean."""
_LEAST_SPAN = 0.05
"""Of the source's deviation. Standards that vary less show an offset, and otherwise only noise."""
_MEDIAN_SQUARE = 0.455  # of a standard normal variable


class Variation(NamedTuple):
    """Of the source's rows: the columns' moments, and the principal axes once they are scaled."""

    mean: np.ndarray
    spread: np.ndarray
    variances: np.ndarray
    axes: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray) -> Variation:
        mean, spread = x.mean(axis=0), _deviations(x)
        _, lengths, axes = linalg.svd((x - mean) / spread, full_matrices=False)
        return cls(mean, spread, lengths**2 / len(x), axes)


def between_same_columns(ours: np.ndarray, theirs: np.ndarray, source: Variation) -> Transfer:
    """``ours`` and ``theirs`` are the standards on the source's instrument and on the target's.

    Each column gets a gain and an offset. If what then remains of the differences follows from the
    other columns, as for a sensor that was turned, a regression removes it. Otherwise it is noise,
    which a Wiener filter removes as far as the ``source``'s rows do not vary in the same ways.
    """
    if len(ours) > 2 and is_one_sample(ours, source):
        ours, theirs = ours.mean(axis=0, keepdims=True), theirs.mean(axis=0, keepdims=True)
    gains, spread = _gains(ours, theirs), source.spread
    is_same = (ours == theirs).all(axis=0)  # such as a flag, or the patient's age
    shift = (ours - theirs * gains).mean(axis=0)
    errors = (theirs * gains + shift - ours) / spread
    options = (_regressed(ours, theirs, own, spread) for own in (gains, np.zeros_like(gains)))
    mixed, left_out = min(options, key=lambda option: option[1])
    if _MIXED * left_out < np.square(errors).sum():
        return mixed.leaving(is_same)
    left, right = _wiener(source, errors)
    centre = (source.mean - shift) / gains
    filtered = Transfer(gains, shift, centre, left * (gains / spread)[:, None], right * -spread)
    return filtered.leaving(is_same)


def is_one_sample(ours: np.ndarray, source: Variation) -> bool:
    """Whether the standards hardly vary in the ways that samples do, as replicates of one would."""
    along = ((ours - source.mean) / source.spread @ source.axes.T).var(axis=0)
    return bool(along @ source.variances < _LEAST_SPAN**2 * (source.variances @ source.variances))


def between_other_columns(ours: np.ndarray, theirs: np.ndarray, source: Variation) -> Transfer:
    """Direct standardisation, as a ridge regression."""
    return _regressed(ours, theirs, None, source.spread)[0]


def _regressed(
    ours: np.ndarray, theirs: np.ndarray, gains: np.ndarray | None, spread: np.ndarray
) -> tuple[Transfer, float]:
    rest = ours if gains is None else ours - theirs * gains
    left, right, left_out = _ridge(theirs, (rest - rest.mean(axis=0)) / spread)
    return Transfer(gains, rest.mean(axis=0), theirs.mean(axis=0), left, right * spread), left_out


def _gains(ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """The ratios of the deviations, which noise does not flatten as it does a slope. Each is shrunk
    towards 1 by its standard error (empirical Bayes)."""
    gains, n_free = np.ones(ours.shape[1]), len(ours) - 2
    varies = (np.ptp(ours, axis=0) > 0) & (np.ptp(theirs, axis=0) > 0)
    if n_free < 1 or not varies.any():
        return gains
    a, b = ((own - own.mean(axis=0))[:, varies] for own in (ours, theirs))
    correlations = (a * b).mean(axis=0) / (a.std(axis=0) * b.std(axis=0))
    variances = (1 - correlations**2).clip(1e-30) / n_free
    logs = np.log(a.std(axis=0) / b.std(axis=0))
    usual = max(0.0, np.median(logs**2) / _MEDIAN_SQUARE - np.median(variances))
    prior = np.maximum(usual, logs**2 - _CLEAR**2 * variances)
    signs = np.where(correlations < -_CLEAR * np.sqrt(variances), -1, 1)
    gains[varies] = signs * np.exp(logs * prior / (prior + variances))
    return gains


def _ridge(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """Two factors of the slopes of centred ``y``, and its squared error if each row is left out.

    That error chooses the penalty.
    """
    spread = _deviations(x)
    u, lengths, vt = linalg.svd((x - x.mean(axis=0)) / spread, full_matrices=False)
    rank = int(np.clip((lengths > 1e-9 * lengths[0]).sum(), 1, _MOST_RANK))
    u, lengths, vt = u[:, :rank], lengths[:rank], vt[:rank]
    projected = u.T @ y

    def left_out(penalty: float) -> float:
        kept = u * (lengths**2 / (lengths**2 + penalty))
        spare = 1 - 1 / len(x) - (kept * u).sum(axis=1, keepdims=True)
        return float(np.square((y - kept @ projected) / spare.clip(1e-12)).sum())

    penalties = _PENALTIES * (lengths[0] ** 2 or 1)
    errors = np.array([*map(left_out, penalties)])
    penalty = penalties[np.argmax(errors <= _NEARLY_BEST * errors.min())]
    right = projected * (lengths / (lengths**2 + penalty))[:, None]
    return vt.T / spread[:, None], right, errors.min() if len(x) > 2 else np.inf


def _wiener(signal: Variation, noise: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Two factors of the map that estimates the noise in a scaled row, from examples of it."""
    _, sizes, axes = linalg.svd(noise / np.sqrt(max(1, len(noise) - 1)), full_matrices=False)
    floor = _FLOOR * np.square(sizes).sum() / axes.shape[1] + 1e-12
    noise = (sizes[:, None] * axes)[:_MOST_RANK]
    # The inverse of the signal's covariance, times the noise's axes (Woodbury).
    explained = noise @ signal.axes.T * (signal.variances / (signal.variances + floor))
    solved = (noise - explained @ signal.axes).T / floor
    ratios, turn = linalg.eigh(noise @ solved)
    rank = max(1, int((ratios > _SHARED_NOISE).sum()))
    turn, ratios = turn[:, -rank:], ratios[-rank:].clip(_SHARED_NOISE)
    excess = ratios - _SHARED_NOISE
    return solved @ turn * (excess / (1 + excess) / ratios), turn.T @ noise


def _deviations(x: np.ndarray) -> np.ndarray:
    spread = x.std(axis=0)
    return np.where(np.ptp(x, axis=0) > 0, spread, 1.0)
