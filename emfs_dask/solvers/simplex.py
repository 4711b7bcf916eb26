"""Weights on capped simplices, one for each class, that move a mean as far as they can.

A row's *fill* is its weight as a share of its cap. With ``caps`` c and fills f, the problem is

    minimise |sum_i c_i (f_i - keep_i) z_i - shift|^2 / 2 + smoothing sum_i c_i f_i^2 / 2

with f in [0, 1] and each class's mean fill equal to its ``keep``. A row with a sample weight
counts that many times, in its cap and in that mean. At the optimum the fill is a clipped linear
function of the row. So the dual has only as many unknowns as there are features, and its solution
can also weigh rows that the solver never saw.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize

_BISECTIONS = 48


@dataclass(frozen=True)
class Solution:
    """The fill of a row z of class c is ``clip(z @ direction - offsets[c], 0, 1)``."""

    direction: np.ndarray
    offsets: np.ndarray
    gap: float
    """The duality gap, as a share of the squared distance at equal weights."""
    iterations: int
    converged: bool


def class_offsets(
    scores: np.ndarray, classes: np.ndarray, keep: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """The offsets that give ``clip(scores - offsets[classes], 0, 1)`` the class means ``keep``.

    This is the projection on the capped simplices. The offset of a class with no row is arbitrary.
    """
    wanted = keep * np.bincount(classes, weights, len(keep))
    low, high = np.full(len(keep), scores.min() - 1), np.full(len(keep), scores.max())
    for _ in range(_BISECTIONS):
        middle = (low + high) / 2
        filled = np.bincount(classes, weights * np.clip(scores - middle[classes], 0, 1), len(keep))
        too_low = filled >= wanted
        low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
    return low


def solve_simplex(
    features: np.ndarray,
    classes: np.ndarray,
    shares: np.ndarray,
    keep: np.ndarray,
    shift: np.ndarray,
    smoothing: float,
    *,
    weights: np.ndarray | None = None,
    tolerance: float = 1e-5,
    max_iterations: int = 1000,
) -> Solution:
    """Maximise the dual with L-BFGS.

    Parameters
    ----------
    features : (rows, h)
    classes : (rows,) codes
    shares : (classes,), the total weight of each class
    keep : (classes,) in (0, 1]. A weight is at most 1 / keep times its class's mean weight.
    shift : (h,), from the mean at equal weights within each class to the wanted mean
    smoothing : positive. It adds at most this much to the least squared distance.
    weights : (rows,) positive sample weights
    """
    length = float(np.linalg.norm(shift))
    if length == 0:
        return Solution(np.zeros(len(shift)), -keep, 0.0, 0, True)
    weights = np.ones(len(classes)) if weights is None else weights.astype(np.float64)
    caps = weights * shares[classes] / (keep * np.bincount(classes, weights, len(keep)))[classes]
    best = Solution(np.zeros(len(shift)), -keep, np.inf, 0, False)

    def negated_dual(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        residual = length * scaled
        direction = (residual / smoothing).astype(features.dtype)
        scores = (features @ direction).astype(np.float64)
        offsets = class_offsets(scores, classes, keep, weights)
        fills = np.clip(scores - offsets[classes], 0, 1)
        change = caps * (fills - keep[classes])
        slope = shift - change.astype(features.dtype) @ features - residual
        gap = float(slope @ slope) / length**2
        if gap < best.gap:
            best = Solution(direction, offsets, gap, 0, gap <= tolerance)
        inner = caps @ fills**2 / 2 - change @ (scores - offsets[classes])
        dual = residual @ (shift - residual / 2) + smoothing * inner
        return -dual / length**2, -slope / length

    def stop_when_close(_: np.ndarray) -> None:
        if best.converged:
            raise StopIteration

    result = minimize(
        negated_dual,
        np.zeros(len(shift)),
        jac=True,
        method="L-BFGS-B",
        callback=stop_when_close,
        options={"ftol": 0, "gtol": 0, "maxiter": max_iterations, "maxcor": 30},
    )
    return replace(best, iterations=result.nit)
