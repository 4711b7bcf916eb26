"""What an EMFS fit hands to its estimator."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from emfs_dask.model.ensemble import Ensemble


@dataclass(frozen=True)
class Result:
    """A fitted model, and what there is to say about it.

    Attributes
    ----------
    history : the rounds of the first map
    temperature : by which a classifier's scores are divided before the softmax
    predicted_counts : by class, of sampled target rows, or of source rows if there is no target
    held_back : why the fit adapted less than it could
    warning : why its predictions deserve doubt
    """

    model: Ensemble
    history: list[dict[str, Any]]
    temperature: float = 1.0
    predicted_counts: np.ndarray | None = None
    held_back: str | None = None
    warning: str | None = None
