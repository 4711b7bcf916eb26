"""The checked settings of a landmark fit, and the method's constants."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class LandmarkConstants:
    """Every number that shapes the result and is not a setting, with its reason."""

    # The driver's sample
    sample_rows: int = 20_000
    """The most rows that the driver learns from, or that one source's weights are solved on."""
    sample_cells: int = 2**25
    """Wide rows lower that limit, so that the mapped sample takes at most 128 MiB."""

    # The features
    tuning_rows: int = 1000
    """Enough for the columns' quantiles, and few enough to map again for each bandwidth."""
    tail_share: float = 0.01
    """The share at each end of a column that may be wild, and so does not set its scale."""
    least_width: float = 0.01
    """Of a column's densest half, as a share of its range. Finer detail is often only rounding."""
    bandwidth_exponents: tuple[int, int] = (-5, 2)
    """The bandwidth is the median one times a power of 2 between these."""
    bandwidth_gain: float = 0.02
    """Losses on so few rows are noisy, so another bandwidth must lower them by this share."""
    scaling_gain: float = 0.1
    """Likewise for unscaled columns, which are the greater risk in a new domain."""

    # Validation. A *strength* is the ridge's penalty for each row, and a power of 4.
    validation_folds: int = 4
    """Each fold costs a Cholesky factorisation for every strength that is tried."""
    strength_exponents: tuple[int, int] = (-10, -4)
    """A lower one drowns in the rounding of float32 sums. A higher one erases rare classes."""
    first_strength: float = 4.0**-7
    """The middle of that range."""
    strength_gain: float = 0.002
    """The search stops when a step lowers the loss by less than this share."""
    offset_gain: float = 0.1
    """The classes' scores are shifted only if that lowers the log loss by this share."""
    calibration_folds: int = 3
    calibration_rows: int = 2000
    """A head other than ridge is trained again for each fold, so these are kept small."""

    # The consensus filter
    judge_folds: int = 8
    """Each fold keeps an h x h matrix, so more sources than this are judged in groups."""
    judge_rounds: int = 3
    """Removing a source from the judges can clear a source, or expose another."""
    least_known_rows: int = 5
    """The judges must have seen this many rows of a class to judge it."""
    standard_errors: float = 3
    """A difference in agreement counts only beyond this much sampling noise."""
    least_skill: float = 0.1
    """Skill runs from 0, at chance, to 1. Judges with less than this drop nothing."""
    suspect_agreement: float = 0.75
    """A source that agrees less often than this times the median source is reported."""
    excluded_skill: float = 0.25
    """A suspect is left out only if the judges' skill on it is below this share of that on the
    median source. One that agrees more often may just be an unusual person, who is worth learning.
    """
    clear_margin: float = 0.3
    """Scores estimate probabilities. Dropping nearer misses would thin out the classes' borders."""
    least_class_left: float = 0.25
    """Dropping more of a class than leaves this share says more about the judges than about it."""

    # The landmarks
    enough_landmarks: int = 50_000
    keep_range: tuple[float, float] = (0.25, 0.9)
    """``keep="auto"`` stays in this range. Small data cannot spare rows; large data gains time."""
    least_landmarks: int = 10
    """Of each class in each source, so that a rare class survives."""
    smoothing: float = 1e-3
    """Makes the weights unique, and adds at most this share to the squared distance."""
    least_shift: float = 1e-5
    """A shorter distance between two means is the rounding of float32 features."""
    worst_gap: float = 1e-3
    """A larger duality gap than the smoothing's own error gives a warning."""
    threshold_slack: float = 0.25
    """If the rows above half the cap miss ``keep`` by more than this share, rows are drawn."""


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
    constants: LandmarkConstants

    @property
    def is_ridge(self) -> bool:
        return isinstance(self.head, str) and self.head == "ridge"

    def share_to_keep(self, n_rows: int) -> float:
        least, most = self.constants.keep_range
        return self.keep or min(most, max(least, self.constants.enough_landmarks / n_rows))

    def sample_rows(self, n_columns: int) -> int:
        affordable = self.constants.sample_cells // max(n_columns, self.n_components)
        return min(self.constants.sample_rows, max(500, affordable))
