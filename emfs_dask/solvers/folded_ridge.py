"""Ridge regression on one-hot classes from sums over rows, and with each fold left out."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
from scipy import linalg, sparse
from scipy.special import softmax

from emfs_dask.model.heads import LinearHead
from emfs_dask.solvers.calibration import fit_temperature

# A strength is the penalty for each row. Below 1e-6 it drowns in the rounding of float32 sums.
# Above 4e-3 the scores shrink to the class shares, and a rare class is never predicted.
_STRENGTH_STEP = 4.0
_STRENGTH_EXPONENTS = range(-10, -3)


def group_sums(features: np.ndarray, groups: np.ndarray, n_groups: int) -> np.ndarray:
    """(groups, h), in the dtype of the features."""
    ones = np.ones(len(groups), dtype=features.dtype)
    members = (ones, groups, np.arange(len(groups) + 1))
    return sparse.csc_array(members, shape=(n_groups, len(groups))) @ features


@dataclass
class RidgeSums:
    gram: np.ndarray
    """(h, h)"""
    class_sums: np.ndarray
    """(classes, h)"""
    class_counts: np.ndarray

    @classmethod
    def of(cls, features: np.ndarray, classes: np.ndarray, n_classes: int) -> RidgeSums:
        counts = np.bincount(classes, minlength=n_classes)
        return cls(features.T @ features, group_sums(features, classes, n_classes), counts)

    @classmethod
    def zero(cls, n_features: int, n_classes: int, dtype: type = np.float64) -> RidgeSums:
        gram: np.ndarray = np.zeros((n_features, n_features), dtype)
        return cls(gram, np.zeros((n_classes, n_features)), np.zeros(n_classes, dtype=np.int64))

    def __iadd__(self, other: RidgeSums) -> RidgeSums:
        self.gram += other.gram
        self.class_sums += other.class_sums
        self.class_counts += other.class_counts
        return self

    def __sub__(self, other: RidgeSums) -> RidgeSums:
        counts = self.class_counts - other.class_counts
        return RidgeSums(self.gram - other.gram, self.class_sums - other.class_sums, counts)

    def solve(self, penalty: float) -> LinearHead:
        """The scores estimate the classes' probabilities. The intercept has no penalty."""
        n_rows = max(1, self.class_counts.sum())
        shares, mean = self.class_counts / n_rows, self.class_sums.sum(axis=0) / n_rows
        cross = (self.class_sums.T - np.outer(mean, self.class_counts)).astype(self.gram.dtype)

        def system() -> np.ndarray:
            scaled = (n_rows**0.5 * mean).astype(self.gram.dtype)
            matrix = np.outer(-scaled, scaled)
            matrix += self.gram
            matrix.flat[:: len(mean) + 1] += penalty
            return matrix.T  # in the order that LAPACK can overwrite

        try:
            factor = linalg.cho_factor(system(), lower=True, overwrite_a=True, check_finite=False)
            weights = linalg.cho_solve(factor, cross, check_finite=False)
        except linalg.LinAlgError:  # the penalty is less than the sums' rounding
            values, vectors = linalg.eigh(system(), overwrite_a=True)
            floor = max(penalty, -2 * values[0], 1e-12)
            weights = vectors @ (vectors.T @ cross / np.maximum(values, floor)[:, None])
        return LinearHead(weights, shares - mean @ weights)


class FoldedRidge:
    """For each fold, the ridge model of the ``training`` rows in the other folds."""

    def __init__(
        self,
        features: np.ndarray,
        classes: np.ndarray,
        n_classes: int,
        folds: np.ndarray,
        training: np.ndarray,
    ) -> None:
        self._basis = None
        if len(features) < features.shape[1]:  # solve in the span of the rows
            self._basis, coordinates = linalg.qr(features.T, mode="economic", check_finite=False)
            features = np.ascontiguousarray(coordinates.T)
        self._features, self._classes, self._folds = features, classes, folds
        self._total = RidgeSums.zero(features.shape[1], n_classes, features.dtype.type)
        self._sums = {}
        for fold in np.unique(folds[training]):
            own = training & (folds == fold)
            self._sums[fold] = RidgeSums.of(features[own], classes[own], n_classes)
            self._total += self._sums[fold]
        self._solved: dict[tuple[int, float], LinearHead] = {}

    def class_counts(self, fold: int) -> np.ndarray:
        """Of the rows that this fold's model learns from."""
        own = self._sums[fold].class_counts if fold in self._sums else 0
        return self._total.class_counts - own

    def model(self, fold: int, strength: float) -> LinearHead:
        head = self._solve(fold, strength)
        weights = head.weights if self._basis is None else self._basis @ head.weights
        return LinearHead(weights.astype(np.float32), head.intercept)

    def held_out(self, strength: float) -> np.ndarray:
        """(rows, classes): each row's scores from the model that left its fold out."""
        scores = np.empty((len(self._folds), len(self._total.class_counts)))
        for fold in np.unique(self._folds):
            own = self._folds == fold
            scores[own] = self._solve(fold, strength).scores(self._features[own])
        return scores

    def learnable(self) -> np.ndarray:
        """The rows whose class is known to the model that scores them."""
        counts = np.array([self.class_counts(fold) for fold in range(self._folds.max() + 1)])
        return counts[self._folds, self._classes] > 0

    def tune(self, scored: np.ndarray, start: float) -> tuple[float, float]:
        """Search from ``start`` for the best strength on the ``scored`` rows; also its loss."""
        scored = scored & self.learnable()
        if not scored.any():
            return start, np.inf

        def loss(exponent: int) -> float:
            scores = self.held_out(_STRENGTH_STEP**exponent)
            return calibrated_loss(scores[scored], self._classes[scored])

        first = round(np.log(start) / np.log(_STRENGTH_STEP))
        exponent, least = descend(loss, _STRENGTH_EXPONENTS, first, gain=0.002)
        return _STRENGTH_STEP**exponent, least

    def _solve(self, fold: int, strength: float) -> LinearHead:
        if (fold, strength) not in self._solved:
            sums = self._total - self._sums[fold] if fold in self._sums else self._total
            self._solved[fold, strength] = sums.solve(strength * max(1, sums.class_counts.sum()))
        return self._solved[fold, strength]


def calibrated_loss(scores: np.ndarray, classes: np.ndarray) -> float:
    """The Brier score: smoother than accuracy, and bounded for a wrong label, unlike log loss."""
    errors = softmax(scores / fit_temperature(scores, classes), axis=1)
    errors[np.arange(len(classes)), classes] -= 1
    return float((errors**2).sum(axis=1).mean())


def descend(
    loss: Callable[[int], float], grid: range, start: int, *, gain: float
) -> tuple[int, float]:
    """Walk down or else up the grid while each step lowers the loss by the share ``gain``."""
    at = cache(loss)
    place = min(max(start, grid[0]), grid[-1])
    for step in (-1, 1):
        while place + step in grid and at(place + step) < (1 - gain) * at(place):
            place += step
    return place, at(place)
