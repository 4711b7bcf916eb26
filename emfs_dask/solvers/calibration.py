"""Turning ridge scores into probabilities, using scores of rows that were held out."""

from __future__ import annotations

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import logsumexp


def leverages(features: np.ndarray, inverse: np.ndarray) -> np.ndarray:
    """f' inverse f for each row f: the share of a row's own label in its ridge score."""
    own = np.einsum("ij,ij->i", features @ inverse.astype(features.dtype), features)
    return np.clip(own, 0, 0.999)


def leave_one_out(scores: np.ndarray, labels: np.ndarray, leverage: np.ndarray) -> np.ndarray:
    """Each row's scores from the same ridge problem without that row."""
    return (scores - leverage[:, None] * labels) / (1 - leverage[:, None])


def fit_temperature(
    scores: np.ndarray, classes: np.ndarray, weights: np.ndarray | None = None
) -> float:
    """The T with which softmax(scores / T) best predicts ``classes``.

    As in Platt scaling, each of the n labels is doubted by 1 / (n + 2), so that scores with no
    error still give a finite confidence.
    """
    spread = float(scores.std())
    if not spread > 0:
        return 1.0
    scaled = scores.astype(np.float64) / spread
    doubt = 1 / (len(scores) + 2)
    expected = (1 - doubt) * scaled[np.arange(len(scaled)), classes] + doubt * scaled.mean(axis=1)

    def loss(log_sharpness: float) -> float:
        sharpness = np.exp(log_sharpness)
        losses = logsumexp(sharpness * scaled, axis=1) - sharpness * expected
        return float(np.average(losses, weights=weights))

    best = minimize_scalar(loss, bounds=(-5, 6), method="bounded", options={"xatol": 1e-4})
    return spread / float(np.exp(best.x))
