"""Telling a shift of the target from a change in its class shares, without its labels.

Either moves the target's mean. If the centring is right, the target's mean *in the explicit map*
is some mixture of the source's class means there; a wrong centring leaves no mixture that fits.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from emfs_dask.solvers.mixtures import nearest_mixture

MOST_F_RATIO = 12.0
_SPARE_DIMENSIONS = 8


def explain_gap(
    source: np.ndarray, classes: np.ndarray, gap: np.ndarray
) -> tuple[np.ndarray, bool]:
    """The class shares that best explain the gap, and whether they do too well to be chance.

    Parameters
    ----------
    source : (rows, columns), centred
    classes : (rows,), numbered from 0 with none missing
    gap : (columns,), the target's mean less the source's
    """
    means = np.stack([source[classes == c].mean(axis=0) for c in range(classes.max() + 1)])
    within = source - means[classes]
    energies, axes = np.linalg.eigh((within.T @ within).astype(np.float64))
    whiten = axes / np.sqrt(np.abs(energies) + 0.1 * energies.mean() + 1e-30)
    shares, left = nearest_mixture(means @ whiten, gap @ whiten)
    n_free, explained = len(means) - 1, ((gap @ whiten) ** 2).sum() - left
    spare = len(gap) - n_free
    # A real shift would not point along the class means so exactly.
    sure = n_free and spare > _SPARE_DIMENSIONS and explained / n_free > MOST_F_RATIO * left / spare
    return shares, bool(sure)


def mixture_misfit(
    source: np.ndarray, classes: np.ndarray, mapped_mean: Callable[[np.ndarray], np.ndarray]
) -> Callable[[np.ndarray], float]:
    """From rows to the squared distance between their mapped mean and the classes' mixtures."""
    means = np.stack([mapped_mean(source[classes == c]) for c in range(classes.max() + 1)])
    energies, axes = np.linalg.eigh(means.astype(np.float64) @ means.T)
    spanned = energies > 1e-12 * energies[-1]
    basis = (axes[:, spanned] / np.sqrt(energies[spanned])).T @ means
    points = means @ basis.T

    def misfit(rows: np.ndarray) -> float:
        goal = mapped_mean(rows)
        inside = basis @ goal
        return nearest_mixture(points, inside)[1] + float(((goal - inside @ basis) ** 2).sum())

    return misfit
