"""The proximal step of the squared sum of group norms."""

from __future__ import annotations

import numpy as np


def group_norms(weights: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """The Frobenius norm of each group of rows ``bounds[p]:bounds[p + 1]``."""
    return np.sqrt(np.add.reduceat(np.einsum("ij,ij->i", weights, weights), bounds[:-1]))


def moreau_projection(point: np.ndarray, bounds: np.ndarray, strength: float) -> np.ndarray:
    """The W that minimises |W - point|^2 / 2 + strength (sum_p |W_p|)^2 / 2.

    Every group's norm shrinks by one threshold, and groups below it become zero.
    """
    norms = group_norms(point, bounds)
    descending = np.sort(norms)[::-1]
    kept = np.arange(1, len(norms) + 1)
    thresholds = strength / (1 + kept * strength) * np.cumsum(descending)
    above = np.flatnonzero(descending > thresholds)
    if len(above) == 0:
        return np.zeros_like(point)
    shrunk = np.maximum(norms - thresholds[above[-1]], 0)
    factors = np.divide(shrunk, norms, out=np.zeros_like(norms), where=norms > 0)
    return point * np.repeat(factors, np.diff(bounds))[:, None]
