"""The matrix Y that a fit regresses on, built from a block's labels."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Coding:
    """Y = (one-hot classes, or a regression's outputs, - offset) / spread."""

    classify: bool
    offset: np.ndarray
    spread: np.ndarray

    @property
    def n_outputs(self) -> int:
        return len(self.offset)

    def __call__(self, y: np.ndarray) -> np.ndarray:
        """(rows, outputs) float32."""
        if not self.classify:
            return ((y.reshape(len(y), self.n_outputs) - self.offset) / self.spread).astype("f4")
        coded = np.tile(-self.offset.astype(np.float32), (len(y), 1))
        coded[np.arange(len(y)), y] += 1
        return coded

    def classes(self, scores: np.ndarray) -> np.ndarray:
        """The class that each row of estimates of Y stands for."""
        return (scores + self.offset.astype(scores.dtype)).argmax(axis=1)
