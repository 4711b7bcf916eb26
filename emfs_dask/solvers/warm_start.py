"""A start for APG, from Newton's method on the few numbers that say how much each group counts.

The group penalty is a ridge penalty of gamma / share_p on group p, at the best shares that sum to
1. The ridge objective is convex in the shares, so a few Cholesky factorisations come as close as
some hundreds of gradient steps.
"""

from __future__ import annotations

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
from scipy import linalg

from emfs_dask.solvers.mixtures import nearest_mixture
from emfs_dask.solvers.moreau import group_norms

_MOST_STEPS = 10


def ridge_guesses(
    gram: np.ndarray, cross: np.ndarray, bounds: np.ndarray, gamma: float, last: np.ndarray
) -> Iterator[np.ndarray]:
    """Weights that mostly near the optimum, from ``last``, whose final group is new and zero."""
    shares = group_norms(last, bounds)
    shares[-1] = shares[shares > 0].min() / 2 if shares.any() else 1
    shares /= shares.sum()
    for _ in range(_MOST_STEPS):
        roots = np.repeat(np.sqrt(shares / gamma), np.diff(bounds))[:, None]
        try:
            factor = _factorise(gram, roots)
        except linalg.LinAlgError:  # the penalty is below the rounding of the sums
            return
        weights = roots * linalg.cho_solve((factor, True), roots * cross, check_finite=False)
        yield weights
        descent = cross - gram @ weights
        pulls = group_norms(descent, bounds) ** 2 / 2
        shares = _newton_step(shares, pulls, _hessian(gram, bounds, descent, roots, factor) / gamma)


def _factorise(gram: np.ndarray, roots: np.ndarray) -> np.ndarray:
    system = gram * roots
    system *= roots.T
    system.flat[:: len(system) + 1] += 1
    return linalg.cholesky(system.T, lower=True, overwrite_a=True, check_finite=False)


def _hessian(
    gram: np.ndarray, bounds: np.ndarray, descent: np.ndarray, roots: np.ndarray, factor: np.ndarray
) -> np.ndarray:
    """Of the ridge objective in shares / gamma."""
    pushes = np.stack([descent[a:b].T @ gram[a:b] for a, b in pairwise(bounds)])
    direct = np.add.reduceat(np.einsum("pck,kc->pk", pushes, descent), bounds[:-1], axis=1)
    columns = pushes.reshape(-1, len(gram)).T * roots
    absorbed = linalg.solve_triangular(factor, columns, lower=True, check_finite=False)
    absorbed = absorbed.T.reshape(len(pushes), -1)
    return direct - absorbed @ absorbed.T


def _newton_step(shares: np.ndarray, pulls: np.ndarray, hessian: np.ndarray) -> np.ndarray:
    """The shares that minimise the quadratic model, which is a squared distance from a goal."""
    curvatures, axes = np.linalg.eigh(hessian)
    roots = np.sqrt(np.maximum(curvatures, 1e-9 * np.abs(curvatures).max() + 1e-300))
    return nearest_mixture(axes * roots, shares @ axes * roots + pulls @ axes / roots)[0]
