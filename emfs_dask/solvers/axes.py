"""Principal axes, partly whitened."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from emfs_dask.solvers.blas import factorising

_MOST_EXACT_COLUMNS = 2048
_LEAST_ENERGY = 1e-6  # as a share of the first axis's; less is the rounding of float32 rows


def whitened_axes(z: np.ndarray, n_axes: int, whitening: float, seed: int) -> np.ndarray:
    """(columns, n_axes), largest first, each lengthened by its variance ^ -``whitening``.

    An axis that the rows do not span is zero.
    """
    n_columns = z.shape[1]
    if n_columns <= _MOST_EXACT_COLUMNS:
        top = (max(0, n_columns - n_axes), n_columns - 1)
        scatter = (z.T @ z).astype(np.float64)
        with factorising(n_columns):
            energies, axes = linalg.eigh(scatter, subset_by_index=top)
        energies, axes = energies[::-1], axes[:, ::-1]
    else:
        from sklearn.utils.extmath import randomized_svd

        _, lengths, found = randomized_svd(z, min(n_axes, len(z)), random_state=seed)
        energies, axes = np.zeros(n_axes), np.zeros((n_columns, n_axes))
        energies[: len(found)], axes[:, : len(found)] = lengths**2, found.T
    shares = energies / (energies[0] or 1)
    spanned = shares > _LEAST_ENERGY
    signs = np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(axes.shape[1])])
    return (axes * signs * spanned * np.where(spanned, shares, 1) ** -whitening).astype(np.float32)
