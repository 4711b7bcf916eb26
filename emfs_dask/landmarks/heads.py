"""Training a head on the landmarks, and calibrating it on sources that it did not see."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import clone
from sklearn.svm import LinearSVC

from emfs_dask.errors import InputError
from emfs_dask.landmarks.recipe import LandmarkRecipe
from emfs_dask.landmarks.validation import fit_class_offsets, tune_strength, validation_folds
from emfs_dask.model.heads import Head, LinearHead, NearestHead
from emfs_dask.model.landmark import all_classes
from emfs_dask.solvers.calibration import fit_temperature
from emfs_dask.solvers.folded_ridge import FoldedRidge
from emfs_dask.table.block import Block

_PROBE_ROWS = 500  # enough for a mean margin
_LEAST_PROBABILITY = 1e-3  # keeps the logarithm of a forest's 0 finite


class Calibration(NamedTuple):
    """A temperature, and the held-out ``scores`` of the sample's ``rows`` that gave it."""

    temperature: float
    rows: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class HeadValidation:
    """Tries a head on the driver's sample, with sources left out.

    Attributes
    ----------
    is_trusted : the rows that are scored, which are all but an excluded source's. Without the
        suspect rows, the test would be too easy.
    labels : the classes as the user gave them
    """

    recipe: LandmarkRecipe
    features: np.ndarray
    rows: Block
    is_landmark: np.ndarray
    is_trusted: np.ndarray
    labels: np.ndarray

    def of_ridge(self, strength: float | None) -> tuple[float, np.ndarray, Calibration]:
        """The strength, which is chosen unless it is given; the class offsets; the calibration."""
        rows, constants = self.rows, self.recipe.constants
        folds = self._folds(constants.validation_folds)
        ridge = FoldedRidge(
            self.features, rows.y, rows.weight, len(self.labels), folds, self.is_landmark
        )
        if not strength:
            strength, _ = tune_strength(ridge, self.is_trusted, constants.first_strength, constants)
        scored = np.flatnonzero(self.is_trusted & ridge.learnable())
        if len(scored) == 0:
            return strength, np.zeros(len(self.labels)), Calibration(1.0, scored, np.zeros(0))
        scores, classes, weights = (
            ridge.held_out(strength)[scored],
            rows.y[scored],
            rows.weight[scored],
        )
        offsets = fit_class_offsets(scores, classes, weights, constants.offset_gain)
        temperature = fit_temperature(scores + offsets, classes, weights)
        return strength, offsets, Calibration(temperature, scored, scores + offsets)

    def of_head(self, final: Head) -> Calibration:
        """The ``final`` head's temperature, from small ones that each leave some sources out."""
        recipe, y = self.recipe, self.rows.y
        n_folds, most = recipe.constants.calibration_folds, recipe.constants.calibration_rows
        folds, order = self._folds(n_folds), np.random.default_rng(recipe.seed).permutation(len(y))
        probe = self.features[order[:_PROBE_ROWS]]
        scores, positions = [np.zeros((0, len(self.labels)))], [order[:0]]
        for fold in range(n_folds):
            taught = order[(self.is_landmark & (folds != fold))[order]][:most]
            is_scored = self.is_trusted & (folds == fold) & np.isin(y, y[taught])
            scored = order[is_scored[order]][:most]
            if len(scored) == 0:
                continue
            try:
                rows = self.rows.take(taught)
                head, known = train_head(recipe, self.features[taught], rows, self.labels)
                own = head.scores(self.features[scored]) / _margin_scale(head, probe)
            except ValueError:  # it trained on all landmarks, so these are too few for it
                continue
            scores.append(all_classes(own, known))
            positions.append(scored)
        scored, held_out, temperature = np.concatenate(positions), np.concatenate(scores), 1.0
        if len(scored):
            temperature = fit_temperature(held_out, y[scored], self.rows.weight[scored])
        return Calibration(temperature * _margin_scale(final, probe), scored, held_out)

    def _folds(self, most: int) -> np.ndarray:
        return validation_folds(self.rows, self.is_trusted, most, self.recipe.seed)


def _margin_scale(head: Head, probe: np.ndarray) -> float:
    """The best class's mean lead. It grows with the training rows, unlike a probability."""
    if isinstance(head, LinearHead) or (isinstance(head, _ScikitLearnHead) and head.has_margins):
        ranked = np.sort(head.scores(probe), axis=1)
        return float(np.mean(ranked[:, -1] - ranked[:, -2])) or 1.0
    return 1.0


def train_head(
    recipe: LandmarkRecipe, features: np.ndarray, rows: Block, labels: np.ndarray
) -> tuple[Head, np.ndarray]:
    """A head other than ridge, and the `LandmarkModel.known` classes."""
    present, codes = np.unique(rows.y, return_inverse=True)
    known = np.isin(np.arange(len(labels)), present).astype(np.int8)
    weighted = {"sample_weight": rows.weight} if (rows.weight != 1).any() else {}
    if not isinstance(recipe.head, str):
        classifier = clone(recipe.head).fit(features, labels[rows.y], **weighted)
        return _ScikitLearnHead(classifier, labels[present]), known
    if recipe.head == "knn":  # repeating a row does not change which is nearest, nor does a weight
        order = np.argsort(codes, kind="stable")
        return NearestHead(features[order], codes[order]), known
    # The tolerance is liblinear's own for the dual problem.
    svm = LinearSVC(dual=True, tol=0.1, random_state=recipe.seed).fit(features, codes, **weighted)
    return LinearHead(_two_sided(svm.coef_.T), _two_sided(svm.intercept_[None])[0]), known


@dataclass(frozen=True)
class _ScikitLearnHead:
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
