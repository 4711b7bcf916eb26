"""Training a head on the landmarks, and calibrating it on sources that it did not see."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.svm import LinearSVC

from emfs_dask.errors import InputError
from emfs_dask.landmarks.recipe import LandmarkRecipe
from emfs_dask.landmarks.tuning import FIRST_STRENGTH, TUNING_FOLDS, validation_folds
from emfs_dask.model.heads import Head, LinearHead, NearestHead, restore_head
from emfs_dask.model.scaled_fourier import ScaledFourier
from emfs_dask.solvers.calibration import fit_temperature
from emfs_dask.solvers.folded_ridge import FoldedRidge
from emfs_dask.table.block import Block

_CALIBRATION_FOLDS = 3
_CALIBRATION_ROWS = 2000
_PROBE_ROWS = 500
_LEAST_PROBABILITY = 1e-3


@dataclass(frozen=True)
class LandmarkModel:
    features: ScaledFourier
    head: Head
    known: np.ndarray
    """1 for each class that the head has a score for, else 0."""
    temperature: float

    def scores(self, x: np.ndarray) -> np.ndarray:
        return _all_classes(self.head.scores(self.features(x)), self.known)

    def state(self) -> dict[str, Any]:
        return vars(self) | {"features": self.features.state(), "head": self.head.state()}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> LandmarkModel:
        features, head = ScaledFourier.restore(state["features"]), restore_head(state["head"])
        return cls(features, head, state["known"], state["temperature"])


@dataclass(frozen=True)
class Trial:
    """The driver's sample, on which a head is tried before it is trained on all landmarks."""

    features: np.ndarray
    rows: Block
    is_landmark: np.ndarray
    is_trusted: np.ndarray
    """Not from a suspect source. Suspect rows are scored too: without them it would be too easy."""
    labels: np.ndarray
    """The classes as the user gave them."""


def try_ridge(trial: Trial, strength: float | None, seed: int) -> tuple[float, float]:
    """The penalty for each landmark, chosen unless it is given, and the temperature."""
    folds = validation_folds(trial.rows, trial.is_trusted, TUNING_FOLDS, seed)
    ridge = FoldedRidge(trial.features, trial.rows.y, len(trial.labels), folds, trial.is_landmark)
    strength = strength or ridge.tune(trial.is_trusted, FIRST_STRENGTH)[0]
    scored = trial.is_trusted & ridge.learnable()
    return strength, _temperature(ridge.held_out(strength)[scored], trial.rows.y[scored])


def try_head(trial: Trial, recipe: LandmarkRecipe, final: Head) -> float:
    """The ``final`` head's temperature, from small ones that each leave some sources out."""
    folds = validation_folds(trial.rows, trial.is_trusted, _CALIBRATION_FOLDS, recipe.seed)
    order = np.random.default_rng(recipe.seed).permutation(len(folds))
    y, probe = trial.rows.y, trial.features[order[:_PROBE_ROWS]]
    scores, classes = [np.zeros((0, len(trial.labels)))], [y[:0]]
    for fold in range(_CALIBRATION_FOLDS):
        taught = order[(trial.is_landmark & (folds != fold))[order]][:_CALIBRATION_ROWS]
        is_scored = trial.is_trusted & (folds == fold) & np.isin(y, y[taught])
        scored = order[is_scored[order]][:_CALIBRATION_ROWS]
        if len(scored) == 0:
            continue
        try:
            head, known = train_head(recipe, trial.features[taught], y[taught], trial.labels)
            own = head.scores(trial.features[scored]) / _margin_scale(head, probe)
        except ValueError:  # it trained on all landmarks, so these are too few for it
            continue
        scores.append(_all_classes(own, known))
        classes.append(y[scored])
    temperature = _temperature(np.concatenate(scores), np.concatenate(classes))
    return temperature * _margin_scale(final, probe)


def _margin_scale(head: Head, probe: np.ndarray) -> float:
    """The best class's mean lead. It grows with the training rows, unlike a probability."""
    if isinstance(head, LinearHead) or (isinstance(head, _Foreign) and head.has_margins):
        ranked = np.sort(head.scores(probe), axis=1)
        return float(np.mean(ranked[:, -1] - ranked[:, -2])) or 1.0
    return 1.0


def train_head(
    recipe: LandmarkRecipe, features: np.ndarray, classes: np.ndarray, labels: np.ndarray
) -> tuple[Head, np.ndarray]:
    """A head other than ridge, and the `LandmarkModel.known` classes."""
    present, codes = np.unique(classes, return_inverse=True)
    known = np.isin(np.arange(len(labels)), present).astype(np.int8)
    if not isinstance(recipe.head, str):
        return _Foreign(clone(recipe.head).fit(features, labels[classes]), labels[present]), known
    if recipe.head == "knn":
        order = np.argsort(codes, kind="stable")
        return NearestHead(features[order], codes[order]), known
    # The tolerance is liblinear's own for the dual problem.
    svm = LinearSVC(dual=True, tol=0.1, random_state=recipe.seed).fit(features, codes)
    return LinearHead(_two_sided(svm.coef_.T), _two_sided(svm.intercept_[None])[0]), known


@dataclass(frozen=True)
class _Foreign:
    classifier: Any
    labels: np.ndarray

    @property
    def has_margins(self) -> bool:
        by_pairs = getattr(self.classifier, "decision_function_shape", None) == "ovo"
        return hasattr(self.classifier, "decision_function") and not by_pairs

    def scores(self, features: np.ndarray) -> np.ndarray:
        classifier, features = self.classifier, features.astype(np.float32, copy=False)
        if self.has_margins:
            scores = _two_sided(classifier.decision_function(features).reshape(len(features), -1))
        elif hasattr(classifier, "predict_proba"):
            scores = np.log(classifier.predict_proba(features) + _LEAST_PROBABILITY)
        else:
            scores = classifier.predict(features)[:, None] == self.labels
        return np.asarray(scores, dtype=np.float64)

    def state(self) -> dict[str, Any]:
        raise InputError(f"A {type(self.classifier).__name__} cannot be saved without a pickle.")


def _two_sided(scores: np.ndarray) -> np.ndarray:
    """scikit-learn gives two classes one column, in favour of the second."""
    return scores * [-0.5, 0.5] if scores.shape[1] == 1 else scores


def _all_classes(scores: np.ndarray, known: np.ndarray) -> np.ndarray:
    """A class with no landmark scores less than all others."""
    if known.all():
        return scores
    out = np.repeat(scores.min(axis=1, keepdims=True) - 1, len(known), axis=1)
    out[:, known > 0] = scores
    return out


def _temperature(scores: np.ndarray, classes: np.ndarray) -> float:
    return fit_temperature(scores, classes) if len(classes) else 1.0
