"""Telling a shift of the target from a change in its class shares, without its labels.

Either moves the target's mean. If the centring is right, the target's mean *in the explicit map*
is some mixture of the source's class means there; a wrong centring leaves no mixture that fits.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

import numpy as np

from emfs_dask.solvers.mixtures import nearest_mixture

MARGIN = 1.5
MOST_F_RATIO = 12.0
_SPARE_DIMENSIONS = 8

Centring = Literal["full", "partial", "none"]


def choose_centring(
    source: np.ndarray,
    classes: np.ndarray,
    target: np.ndarray,
    gap: np.ndarray,
    mapped_mean: Callable[[np.ndarray], np.ndarray],
) -> tuple[Centring, np.ndarray]:
    """The centring, and the class shares that best explain the gap between the means.

    "partial" removes only what those shares leave unexplained.

    Parameters
    ----------
    source, target : (rows, columns), each centred
    classes : (source rows,), numbered from 0 with none missing
    gap : (columns,), the target's mean less the source's
    """
    members = [source[classes == c] for c in range(classes.max() + 1)]
    means = np.stack([rows.mean(axis=0) for rows in members])
    within = source - means[classes]
    energies, axes = np.linalg.eigh((within.T @ within).astype(np.float64))
    whiten = axes / np.sqrt(np.abs(energies) + 0.1 * energies.mean() + 1e-30)
    shares, left = nearest_mixture(means @ whiten, gap @ whiten)

    mapped = np.stack([mapped_mean(rows) for rows in members])
    offsets: dict[Centring, np.ndarray] = {"full": 0 * gap, "partial": shares @ means, "none": gap}
    misfits = {
        name: nearest_mixture(mapped, mapped_mean(target + offset.astype(target.dtype)))[1]
        for name, offset in offsets.items()
    }
    misfits["full"] /= MARGIN
    n_free, explained = len(members) - 1, ((gap @ whiten) ** 2).sum() - left
    spare = len(gap) - n_free
    if n_free and spare > _SPARE_DIMENSIONS and explained / n_free > MOST_F_RATIO * left / spare:
        misfits["full"] = np.inf  # a real shift would not point along the class means so exactly
    return min(misfits, key=misfits.__getitem__), shares
