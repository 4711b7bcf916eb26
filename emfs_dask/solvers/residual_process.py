"""Correcting some models by a few labels: Gaussian processes on their residuals, averaged.

Thirty labels cannot choose a model, a kernel and a noise level, so each combination counts by its
marginal likelihood (Rasmussen and Williams, "Gaussian Processes for Machine Learning", 2006).
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import softmax


class Posterior(NamedTuple):
    """Estimates are ``shares @ models + sum(kernel(x, labelled) @ dual for each kernel)``."""

    shares: np.ndarray
    """(models,), which sum to 1."""
    duals: np.ndarray
    """(kernels, labelled rows, outputs)."""
    left_out: np.ndarray
    """(labelled rows, outputs): the error on each row, if its own label is not used."""


def average_processes(
    residuals: np.ndarray,
    log_odds: np.ndarray,
    kernels: Sequence[np.ndarray],
    variances: np.ndarray,
) -> Posterior:
    """The outputs count as one: classes are exclusive, so their errors repeat each other.

    Parameters
    ----------
    residuals : (models, rows, outputs), the labels less each model's estimates
    log_odds : (models,), before the labels are seen
    kernels : each (rows, rows)
    variances : (settings, 3): that of the correction, that of the noise, and the log odds of the
        two. Both are summed over the outputs.
    """
    spectra, evidence = [], []
    for kernel in kernels:
        # In the kernel's eigenvectors, every setting's covariance is diagonal.
        energies, axes = np.linalg.eigh(kernel.astype(np.float64))
        covariance = variances[:, :1] * energies.clip(0) + variances[:, 1:2]
        rotated = axes.T @ residuals
        misfit = np.square(rotated).sum(axis=2) @ (1 / covariance).T
        spectra.append((axes, covariance, rotated))
        evidence.append(variances[:, 2] - (misfit + np.log(covariance).sum(axis=1)) / 2)
    chances = softmax(np.array(evidence) + log_odds[:, None])  # (kernels, models, settings)

    duals, left_out = [], np.zeros(residuals.shape[1:])
    for own, (axes, covariance, rotated) in zip(chances, spectra, strict=True):
        dual = np.zeros_like(left_out)
        for setting in np.flatnonzero(own.sum(axis=0) > 1e-6):
            mixed = np.tensordot(own[:, setting], rotated, 1)
            solved = axes @ (mixed / covariance[setting, :, None])
            dual += variances[setting, 0] * solved
            left_out += solved / (np.square(axes) @ (1 / covariance[setting]))[:, None]
        duals.append(dual)
    return Posterior(chances.sum(axis=(0, 2)), np.array(duals), left_out)
