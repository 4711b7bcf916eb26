"""All that depends on whether the labels are classes or numbers.

`Classification` and `Regression` are the two tasks. The methods stand in the order of a fit.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, ClassVar, NamedTuple

import numpy as np

from emfs_dask.emfs.recipe import Constants
from emfs_dask.emfs.scaling import Preparation
from emfs_dask.model.correction import Correction
from emfs_dask.model.linear import Embedding, Ensemble, unit_rows
from emfs_dask.model.profile import HeldOutClasses, HeldOutOutputs
from emfs_dask.table.block import Block

if TYPE_CHECKING:
    from emfs_dask.emfs.learners import BaseLearner, Candidate, Fold, SourceModel
    from emfs_dask.emfs.maps import MapFit


class Labels(NamedTuple):
    """A target's answers, as positions among its sampled rows."""

    rows: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Target:
    """One target, and the source model that is to be adapted to it.

    Attributes
    ----------
    x : its sampled rows, scaled
    known : its class priors or its mean outputs, if the user gave them
    has_standards : whether the rows are on the source's scale already, and need no alignment
    """

    source: SourceModel
    x: np.ndarray
    prepared: Preparation
    constants: Constants
    known: np.ndarray | None = None
    labels: Labels | None = None
    has_standards: bool = False

    @cached_property
    def looks(self) -> np.ndarray:
        """Its rows as unit vectors, whose distances tell how alike they are."""
        points = self.prepared.embedding.finish(self.x)
        return unit_rows(points - points.mean(axis=0))

    @property
    def why_not_centred(self) -> str | None:
        """None if there are enough rows, or none at all."""
        least = self.constants.least_centred_rows
        is_short = 0 < len(self.x) < least and not self.has_standards
        return f"The target was not centred, which needs {least} rows." if is_short else None


@dataclass(frozen=True)
class Adaptation:
    """A target's model before it is calibrated.

    Attributes
    ----------
    offset : is added to the candidates' scores, as the known class priors are
    held_back, warning : as in `Result`
    logits, agreement : of a shifted target, its rows' logits without any answers, and how often
        the ways of adapting agree with those
    left_out, unit : with answers, their scores if each is left out, and what one of those logits
        counts for in the candidates' scores
    """

    candidates: list[Candidate]
    offset: np.ndarray | float = 0.0
    held_back: str | None = None
    warning: str | None = None
    logits: np.ndarray | None = None
    agreement: float = 1.0
    left_out: np.ndarray | None = None
    unit: float = 1.0


@dataclass(frozen=True)
class Task(ABC):
    """A fit regresses on Y = (one-hot classes, or a regression's outputs, - offset) / spread."""

    offset: np.ndarray
    spread: np.ndarray

    has_classes: ClassVar[bool]

    @property
    def n_outputs(self) -> int:
        return len(self.offset)

    @abstractmethod
    def code(self, y: np.ndarray) -> np.ndarray:
        """Y, as (rows, outputs) float32."""

    def pseudo_labels(self, scores: np.ndarray) -> np.ndarray:
        """The class that each row of estimates of Y stands for, if the task `has_classes`."""
        return (scores + self.offset.astype(scores.dtype)).argmax(axis=1)

    def loss(self, scores: np.ndarray, rows: Block) -> float:
        """Of these estimates of Y. Validation chooses a base learner's size and penalty by it."""
        return float(np.square(scores - self.code(rows.y)).sum(axis=1) @ rows.weight)

    @abstractmethod
    def residuals(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Of a base learner's scores: minus the derivatives of half of the `deviance` by them."""

    @abstractmethod
    def curvature(self, scores: np.ndarray) -> np.ndarray:
        """The second derivatives, of each score by itself."""

    @abstractmethod
    def deviance(self, scores: np.ndarray, rows: Block) -> float:
        """Of a base learner's scores: twice the log loss, or the squared error."""

    @abstractmethod
    def wanted_validation_rows(self, rows: Block, constants: Constants) -> float:
        """Further folds are fitted until there are this many."""

    @abstractmethod
    def tune(self, fits: Sequence[MapFit], folds: Sequence[Fold]) -> BaseLearner:
        """From one map's fit on each fold. The first fold's held-out rows then join its fit."""

    @abstractmethod
    def learner(self, fit: MapFit, scores: np.ndarray, folds: Sequence[Fold]) -> BaseLearner:
        """From a fit that needs no tuning, and its ``scores`` of the folds' validation rows."""

    @abstractmethod
    def weigh(self, learners: dict[str, BaseLearner], folds: Sequence[Fold]) -> SourceModel:
        """Give each base learner its weight in the ensemble."""

    @abstractmethod
    def adapt(self, target: Target) -> Adaptation:
        """Without the target's labels. With no rows either, it is the source's own model."""

    @abstractmethod
    def use_answers(self, target: Target, labels: Labels, found: Adaptation) -> Adaptation:
        """Weigh what `adapt` has ``found`` against the other alignments, and correct it."""

    @abstractmethod
    def calibrate(self, target: Target, found: Adaptation) -> tuple[Ensemble, float]:
        """The model in the labels' own units, and the temperature of its probabilities."""

    @abstractmethod
    def correction(
        self, target: Target, x: np.ndarray, source: Block, model: Ensemble
    ) -> Correction:
        """From the target's encoded rows and its ``model``, and the sources' corrected rows."""

    @abstractmethod
    def held_out(
        self, source: SourceModel, rows: Block, embedding: Embedding
    ) -> HeldOutClasses | HeldOutOutputs:
        """How the model did in validation. ``rows`` are its own, but encoded and not scaled."""

    def count_predictions(self, model: Ensemble, rows: Block) -> np.ndarray | None:
        """By class, on enough of these encoded rows to tell whether the model has collapsed."""
        return None
