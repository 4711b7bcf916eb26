"""Judging a choice on the driver's sample by leaving sources out."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from emfs_dask.engine.sample import Purpose, uniform_per_row
from emfs_dask.landmarks.recipe import LandmarkConstants
from emfs_dask.solvers.calibration import fit_temperature
from emfs_dask.solvers.folded_ridge import FoldedRidge, descend
from emfs_dask.table.block import Block


def random_folds(places: np.ndarray, seed: int, n_folds: int) -> np.ndarray:
    return (n_folds * uniform_per_row(places, seed, Purpose.FOLD)).astype(np.intp)


def validation_folds(rows: Block, trusted: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Folds of whole sources, or random ones if the ``trusted`` sources share too few classes."""
    sources = np.unique(rows.domain[trusted])
    folds = np.searchsorted(sources, rows.domain) % most
    counts = np.zeros((most, rows.y.max() + 1), dtype=int)
    np.add.at(counts, (folds[trusted], rows.y[trusted]), 1)
    is_shared = (counts.sum(axis=0) > counts)[folds, rows.y]
    if is_shared[trusted].mean() > 0.5:
        return folds
    return random_folds(rows.place, seed, most)


def tune_strength(
    ridge: FoldedRidge, scored: np.ndarray, start: float, constants: LandmarkConstants
) -> tuple[float, float]:
    """Search from ``start`` for the best strength on the ``scored`` rows; also its loss."""
    scored = scored & ridge.learnable()
    if not scored.any():
        return start, np.inf
    classes, weights = ridge.classes[scored], ridge.weights[scored]
    exponent, loss = descend(
        lambda exponent: _brier_score(ridge.held_out(4.0**exponent)[scored], classes, weights),
        constants.strength_exponents,
        round(np.log2(start) / 2),
        gain=constants.strength_gain,
    )
    return 4.0**exponent, loss


def fit_class_offsets(
    scores: np.ndarray, classes: np.ndarray, weights: np.ndarray, gain: float
) -> np.ndarray:
    """What to add to each class's held-out ``scores``: the intercepts of a logistic regression.

    Least squares shrinks a rare class's score below the common one's, even where it ranks the
    rows perfectly. The offsets are 0 unless they lower the log loss by the share ``gain``.
    """
    n_rows, n_classes = scores.shape
    doubt = 1 / (n_rows + 2)  # as in `fit_temperature`
    labels = np.full(scores.shape, doubt / n_classes)
    labels[np.arange(n_rows), classes] += 1 - doubt
    shares = (weights / weights.sum(dtype=float))[:, None]

    def log_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(parameters[0] * scores + parameters[1:], axis=1)
        errors = shares * (np.exp(logs) - labels)
        return -np.sum(shares * labels * logs), np.r_[np.sum(errors * scores), errors.sum(axis=0)]

    start = np.r_[1 / fit_temperature(scores, classes, weights), np.zeros(n_classes)]
    seen = np.bincount(classes, minlength=n_classes) > 0
    # The scores may only be sharpened: flatter ones would let the offsets decide alone.
    bounds = [(start[0], None), *((None, None) if free else (0, 0) for free in seen)]
    best = minimize(log_loss, start, jac=True, bounds=bounds, options={"gtol": 1e-7})
    return best.x[1:] / best.x[0] * (best.fun < (1 - gain) * log_loss(start)[0])


def _brier_score(scores: np.ndarray, classes: np.ndarray, weights: np.ndarray) -> float:
    """Smoother than accuracy, and bounded for a wrong label, unlike log loss."""
    errors = softmax(scores / fit_temperature(scores, classes, weights), axis=1)
    errors[np.arange(len(classes)), classes] -= 1
    return float(np.average((errors**2).sum(axis=1), weights=weights))
