"""What the two classifiers share: from (rows, classes) scores to what their methods return."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar

import numpy as np
from scipy.special import softmax
from sklearn.base import ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from emfs_dask.deferred import is_dask_array
from emfs_dask.errors import AdaptationWarning
from emfs_dask.estimators.base import ROW_METADATA, EngineEstimator
from emfs_dask.estimators.rowwise import RowFunction
from emfs_dask.estimators.scores import accuracy

LEAST_ROWS_TO_JUDGE = 30


class ScoringClassifier(ClassifierMixin, EngineEstimator):
    classes_: np.ndarray
    _temperature: float

    __metadata_request__predict_proba: ClassVar = ROW_METADATA
    __metadata_request__decision_function: ClassVar = ROW_METADATA

    def decision_function(
        self, X: Any, sample_domain: Any = None, *, allow_source: bool = True
    ) -> Any:
        """(rows, classes) scores; with two classes, (rows,) in favour of the second."""
        return self._map_scores(_decisions, X, sample_domain)

    def predict(self, X: Any, sample_domain: Any = None, *, allow_source: bool = True) -> Any:
        """Each row's class. With ``missing="drop"``, a row that lacks a value gets None."""
        codes = self._map_scores(_best_codes, X, sample_domain)
        if not is_dask_array(codes):
            return _classes_of(self.classes_, codes)
        classes = self.classes_.astype(object) if self.missing == "drop" else self.classes_
        return codes.map_blocks(partial(_classes_of, classes), meta=classes[:0])

    def predict_proba(self, X: Any, sample_domain: Any = None, *, allow_source: bool = True) -> Any:
        """(rows, classes) probabilities, in the order of ``classes_``."""
        check_is_fitted(self)
        return self._map_scores(partial(_probabilities, self._temperature), X, sample_domain)

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        sample_domain: Any = None,
        *,
        allow_source: bool = True,
    ) -> float:
        """The accuracy, on the rows that get a prediction."""
        return self._score(accuracy, X, y, sample_weight, sample_domain)

    def _scores_function(self) -> RowFunction:
        raise NotImplementedError

    def _map_scores(self, finish: Callable[..., np.ndarray], X: Any, sample_domain: Any) -> Any:
        check_is_fitted(self)
        return self._map_rows(partial(_finished, finish, self._scores_function()), X, sample_domain)

    def _warn_if_collapsed(self, predicted_counts: np.ndarray) -> None:
        if predicted_counts.max() == predicted_counts.sum() >= LEAST_ROWS_TO_JUDGE:
            only = self.classes_.tolist()[predicted_counts.argmax()]
            warnings.warn(
                f"The model has collapsed: it predicts {only!r} for every row that was checked. "
                "Do the columns tell the classes apart?",
                AdaptationWarning,
                stacklevel=3,
            )

    def _classes_state(self) -> dict[str, Any]:
        return {"values": self.classes_.tolist(), "dtype": self.classes_.dtype.str}

    def _restore_classes(self, state: dict[str, Any]) -> None:
        self.classes_ = np.array(state["values"], dtype=state["dtype"])


def _finished(
    finish: Callable[..., np.ndarray], scores: RowFunction, x: np.ndarray, domain: np.ndarray
) -> np.ndarray:
    return finish(scores(x, domain))


def _decisions(scores: np.ndarray) -> np.ndarray:
    return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores


def _probabilities(temperature: float, scores: np.ndarray) -> np.ndarray:
    return softmax(scores / temperature, axis=1)


def _best_codes(scores: np.ndarray) -> np.ndarray:
    """As floats, so that a row with no prediction can be NaN."""
    return scores.argmax(axis=1).astype(np.float32)


def _classes_of(classes: np.ndarray, codes: np.ndarray) -> np.ndarray:
    absent = np.isnan(codes)
    found = classes[np.where(absent, 0, codes).astype(np.intp)]
    if absent.any():
        found = found.astype(object)
        found[absent] = None
    return found
