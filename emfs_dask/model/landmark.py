"""A fitted landmark model: random Fourier features, and a head that scores the classes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from emfs_dask.model.heads import Head, restore_head
from emfs_dask.model.scaled_fourier import ScaledFourier


@dataclass(frozen=True)
class LandmarkModel:
    features: ScaledFourier
    head: Head
    known: np.ndarray
    """1 for each class that the head has a score for, else 0."""
    temperature: float

    def scores(self, x: np.ndarray) -> np.ndarray:
        return all_classes(self.head.scores(self.features(x)), self.known)

    def state(self) -> dict[str, Any]:
        return vars(self) | {"features": self.features.state(), "head": self.head.state()}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> LandmarkModel:
        features, head = ScaledFourier.restore(state["features"]), restore_head(state["head"])
        return cls(features, head, state["known"], state["temperature"])


def all_classes(scores: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A class with no landmark scores less than all others."""
    if known.all():
        return scores
    out = np.repeat(scores.min(axis=1, keepdims=True) - 1, len(known), axis=1)
    out[:, known > 0] = scores
    return out
