"""The fitted classifiers that need only arrays. Each scores (rows, h) features by class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from emfs_dask.model.base import ROW_STEP, steps


class Head(Protocol):
    def scores(self, features: np.ndarray) -> np.ndarray:
        """(rows, classes). The largest is the prediction."""

    def state(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class LinearHead:
    weights: np.ndarray
    intercept: np.ndarray

    def scores(self, features: np.ndarray) -> np.ndarray:
        return features @ np.ascontiguousarray(self.weights, features.dtype) + self.intercept

    def state(self) -> dict[str, Any]:
        return {"kind": "linear", "arrays": vars(self)}


@dataclass(frozen=True)
class NearestHead:
    """1-NN. A class's score is minus the squared distance to its nearest landmark."""

    landmarks: np.ndarray
    classes: np.ndarray
    """Codes that are sorted and skip none."""

    def scores(self, features: np.ndarray) -> np.ndarray:
        best = np.full((len(features), self.classes[-1] + 1), -np.inf)
        for some in steps(0, len(self.landmarks), ROW_STEP):
            landmarks = self.landmarks[some].astype(features.dtype, copy=False)
            closeness = features @ landmarks.T
            closeness -= np.einsum("ij,ij->i", landmarks, landmarks) / 2
            present, firsts = np.unique(self.classes[some], return_index=True)
            nearest = np.maximum.reduceat(closeness, firsts, axis=1)
            best[:, present] = np.maximum(best[:, present], nearest)
        return 2 * best - np.einsum("ij,ij->i", features, features)[:, None]

    def state(self) -> dict[str, Any]:
        return {"kind": "nearest", "arrays": vars(self)}


def restore_head(state: dict[str, Any]) -> Head:
    kinds: dict[str, Any] = {"linear": LinearHead, "nearest": NearestHead}
    return kinds[state["kind"]](**state["arrays"])
