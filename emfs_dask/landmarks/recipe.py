"""The checked settings of a landmark fit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

_LEAST_SHARE = 0.25
_MOST_SHARE = 0.9
_ENOUGH_LANDMARKS = 50_000


@dataclass(frozen=True)
class LandmarkRecipe:
    paper: bool
    n_components: int
    scale: str
    sigma: float | str
    """A number, "median" or "auto"."""
    consensus: bool
    keep: float | None
    """None follows the number of rows."""
    head: Any
    """ "ridge", "svm", "knn" or a scikit-learn classifier."""
    regularization: float | None
    """None chooses it by leaving sources out."""
    seed: int

    @property
    def is_ridge(self) -> bool:
        return isinstance(self.head, str) and self.head == "ridge"

    def share_of(self, n_rows: int) -> float:
        """The share to keep. Small data cannot spare rows, and large data gains most time."""
        return self.keep or min(_MOST_SHARE, max(_LEAST_SHARE, _ENOUGH_LANDMARKS / n_rows))
