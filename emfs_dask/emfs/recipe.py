"""The settings of an EMFS fit, after validation."""

from __future__ import annotations

from dataclasses import dataclass

from emfs_dask.model.kernels import Kernel

COEF0 = 0.15
"""Of the default polynomial kernel."""


@dataclass(frozen=True)
class Recipe:
    paper: bool
    """The published algorithm: no centring, raw score weights, and no self-training."""
    kernel: Kernel
    scale: str
    basis: str
    features_per_round: int
    max_rounds: int
    regularization: float | None
    """None: set from the Gram matrix in each round."""
    seed: int
    shortlist: bool = False
    """Score a wide quadratic map through a low-rank estimate, and only its best exactly."""
