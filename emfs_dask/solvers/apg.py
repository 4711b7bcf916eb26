"""Accelerated proximal gradient for least squares with a squared group-lasso penalty."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from emfs_dask.solvers.moreau import group_norms, moreau_projection

_RELAX = 0.9
_BACKTRACK = 2.0


@dataclass(frozen=True)
class Solution:
    weights: np.ndarray
    objectives: list[float]
    """The objective at the start and after each iteration."""
    gap: float
    """The duality gap, as a share of the objective at zero weights."""
    converged: bool
    """False if the solver ran out of iterations."""
    curvature: float
    """The last accepted inverse step, for warm starts."""


def solve_apg(
    gram: np.ndarray,
    cross: np.ndarray,
    label_energy: float,
    bounds: np.ndarray,
    gamma: float,
    *,
    start: np.ndarray | None = None,
    curvature: float | None = None,
    guesses: Iterable[np.ndarray] = (),
    tolerance: float = 1e-6,
    max_iterations: int = 5000,
) -> Solution:
    """Minimise |Y - F W|^2 / 2 + gamma (sum_p |W_p|)^2 / 2 from sums over the rows.

    Parameters
    ----------
    gram : (K, K), F'F
    cross : (K, C), F'Y
    label_energy : |Y|^2
    bounds : (T + 1,). Group p is the features ``bounds[p]:bounds[p + 1]``.
    start, curvature : a warm start
    guesses : weights to try before the first step. Each that lowers the objective is an iteration.
    tolerance : the duality gap at which to stop, as a share of |Y|^2 / 2
    """

    def objective_and_gap(weights: np.ndarray, fitted: np.ndarray) -> tuple[float, float]:
        penalty = gamma * group_norms(weights, bounds).sum() ** 2 / 2
        descent = cross - fitted
        explained = np.vdot(weights, descent)
        loss = (label_energy - np.vdot(weights, cross) - explained) / 2
        gap = penalty + group_norms(descent, bounds).max() ** 2 / (2 * gamma) - explained
        return float(loss + penalty), float(2 * gap / (label_energy or 1.0))

    weights = np.zeros_like(cross) if start is None else start
    fitted = gram @ weights
    # The largest eigenvalue lies between the largest diagonal entry and the trace.
    ceiling = max(float(np.trace(gram)), np.finfo(float).tiny)
    curvature = min(curvature or float(gram.diagonal().max()), ceiling)
    curvature = max(curvature, 1e-12 * gamma)
    objective, gap = objective_and_gap(weights, fitted)
    objectives = [objective]
    untried = iter(guesses)
    while gap > tolerance and (guess := next(untried, None)) is not None:
        guess_fitted = gram @ guess
        objective, guess_gap = objective_and_gap(guess, guess_fitted)
        if objective < objectives[-1]:
            weights, fitted, gap = guess, guess_fitted, guess_gap
            objectives.append(objective)
    point, point_fitted, momentum = weights, fitted, 1.0
    while gap > tolerance and len(objectives) <= max_iterations:
        gradient = point_fitted - cross
        curvature *= _RELAX
        while True:
            new = moreau_projection(point - gradient / curvature, bounds, gamma / curvature)
            new_fitted = gram @ new
            step = new - point
            bend = np.vdot(step, new_fitted - point_fitted)
            if bend <= curvature * np.vdot(step, step) or curvature >= ceiling:
                break
            curvature = min(curvature * _BACKTRACK, ceiling)
        change = new - weights
        if np.vdot(step, change) < 0:  # the momentum points uphill: restart it
            momentum = 1.0
        next_momentum = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
        push = (momentum - 1) / next_momentum
        point, point_fitted = new + push * change, new_fitted + push * (new_fitted - fitted)
        weights, fitted, momentum = new, new_fitted, next_momentum
        objective, gap = objective_and_gap(weights, fitted)
        objectives.append(objective)
    return Solution(weights, objectives, gap, gap <= tolerance, curvature)
