"""Ridge regression that teaches itself the target's labels, a few more rows at each step."""

from __future__ import annotations

import numpy as np
from scipy.special import softmax

from emfs_dask.maps.embedding import unit_rows
from emfs_dask.solvers.calibration import leave_one_out, leverages

_STEPS = 40
_TEMPERATURE = 0.8
_BALANCE = 0.7


def self_train(
    inverse: np.ndarray,
    source_cross: np.ndarray,
    features: np.ndarray,
    scores: np.ndarray,
    shares: np.ndarray,
) -> np.ndarray:
    spread = (features @ inverse).astype(np.float32)
    leverage = leverages(features, inverse)
    base = inverse @ source_cross
    labels = np.zeros_like(scores)
    for step in range(1, _STEPS + 1):
        scores = unit_rows(scores - scores.mean(axis=0))
        scores /= scores.std() or 1
        p = softmax(scores / _TEMPERATURE, axis=1)
        v = np.ones(len(shares))
        for _ in range(30):
            q = p * v
            q /= q.sum(axis=1, keepdims=True)
            v = (v * shares / q.mean(axis=0)) ** _BALANCE
        chosen = q.argmax(axis=1)
        labels = np.zeros_like(scores)
        for c in np.unique(chosen):
            members = np.flatnonzero(chosen == c)
            count = int(np.ceil(min(1, step / (0.8 * _STEPS)) * len(members)))
            best = members[np.argsort(-scores[members, c], kind="stable")[:count]]
            labels[best] = q[best] - shares
        weights = base + spread.T @ labels
        scores = leave_one_out(features @ weights.astype(np.float32), labels, leverage)
    return weights
