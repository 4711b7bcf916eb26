"""The point of a convex hull that is nearest a goal."""

from __future__ import annotations

import numpy as np
from scipy.optimize import nnls


def nearest_mixture(points: np.ndarray, goal: np.ndarray) -> tuple[np.ndarray, float]:
    """The shares of the rows of ``points`` that mix nearest ``goal``, and the squared gap."""
    offsets = (points - goal).astype(np.float64)
    factor = np.linalg.qr(offsets.T, mode="r")
    system = np.vstack([factor / (np.abs(factor).max() + 1e-30), np.ones(len(points))])
    shares = nnls(system, np.r_[np.zeros(len(factor)), 1], maxiter=50 * len(points))[0]
    shares /= shares.sum()
    return shares, float(((shares @ offsets) ** 2).sum())
