"""The settings of an EMFS fit, after validation."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

from emfs_dask.emfs.constants import Constants
from emfs_dask.model.kernels import Kernel

_DEFAULT_FEATURES = 1600


@dataclass(frozen=True)
class Recipe:
    paper: bool
    """The published algorithm: no centring, raw score weights, and no self-training."""
    kernel: Kernel | None
    """None if the rules are the only map."""
    scale: str
    basis: str
    features_per_round: int
    max_rounds: int
    regularization: float | None
    """Of the first map. None: set from the Gram matrix in each round, and then validated."""
    seed: int
    shortlist: bool = False
    """Score a wide quadratic map through a low-rank estimate, and only its best exactly."""
    few_passes: bool = False
    """Whether the plan may choose a quicker path than two passes a round."""
    rules: bool = False
    """Whether there is a map of rules."""
    auto: bool = False
    """Whether validation may skip the rules, and a regression gets a map of linear terms too."""
    constants: Constants = field(default_factory=Constants)

    @property
    def most_features(self) -> int:
        """That the rounds select from one map."""
        return self.features_per_round * self.max_rounds

    @property
    def working_set_size(self) -> int:
        """The rounds need a few more to choose from."""
        return math.ceil(self.constants.spare_features * self.most_features)

    @property
    def grows(self) -> bool:
        """Whether a large source may get a larger model. Not if the user asked for a small one."""
        return self.auto and self.few_passes and self.most_features >= _DEFAULT_FEATURES
