"""From a classifier's (rows, classes) scores to what its methods return."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from scipy.special import softmax

Finish = Callable[[np.ndarray], np.ndarray]


def decisions(scores: np.ndarray) -> np.ndarray:
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def best_classes(classes: np.ndarray, scores: np.ndarray) -> np.ndarray:
    return classes[scores.argmax(axis=1)]


def probabilities(temperature: float, scores: np.ndarray) -> np.ndarray:
    return softmax(scores / temperature, axis=1)
