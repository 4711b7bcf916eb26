"""The EMFS classifier."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from emfs_dask.errors import InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.classifier import ScoringClassifier
from emfs_dask.estimators.emfs_base import EMFSEstimator
from emfs_dask.estimators.inputs import gather_inputs
from emfs_dask.estimators.rowwise import RowFunction


class EMFSClassifier(ScoringClassifier, EMFSEstimator):
    """Classify an unlabelled target with features that it shares with the labelled sources.

    It builds on Deng, Lendasse, Ong, Tsang, Chen and Zheng, "Domain Adaption via Feature Selection
    on Explicit Feature Map", IEEE Transactions on Neural Networks and Learning Systems 30(4),
    1180-1190, 2019.

    Parameters
    ----------
    kernel : "poly", "gaussian", "fourier", "rules", one of the public maps, or a list of these.
        "auto" weighs "poly" and "rules" by validation on the source.
    degree : the degree of "poly" and "gaussian"
    basis : "pca" maps the top 128 principal axes when there are more columns than that. "input"
        maps the columns themselves.
    scale : how columns are scaled: "standard", "range", "clipped" or "none". "auto" is "range",
        or "clipped" if most of over 128 columns have heavy tails.
    features_per_round, max_rounds, regularization : the paper's B, T and gamma
    target_shares : the target's class shares, if they are known: a mapping from class to share,
        or a sequence in the order of ``classes_``
    scoring : "exact", or "shortlist", which is much faster on a degree-2 map of over 400 correlated
        columns, such as pixels with ``basis="input"``. It may choose a few other features, and
        stores no map.
    adapt : False ignores the target, which gives the baseline
    algorithm : "default", or "paper" for the published steps. See `paper`.
    missing : what a NaN or an infinity does: "error"; "drop", which leaves its row out of the fit
        and gives it no prediction; or "mean" or "zero", which fill it
    store : a folder or URL for the map and the checkpoints. The map is streamed without it.
    storage_options : for fsspec, when ``store`` is a URL. They are never saved or printed.
    max_store : a larger map is streamed even with a ``store``
    random_state : seeds the sample, the validation rows and the trees

    Attributes
    ----------
    classes_ : (classes,)
    sources_ : the sources' ids
    selected_ : (K,) the selected features' indices in the model's maps, laid side by side
    coef_, intercept_ : (classes, K) and (classes,), on the output of `transform`
    n_mapped_features_ : the size of those maps
    scale_ : the column scaling that was used
    history_ : a record for each round on the first map
    held_back_ : why the fit adapted less than it could or deserves doubt, or None

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> X, y = load_wine(return_X_y=True)
    >>> target = 1.2 * X[1::2] + 4 * X.std(axis=0)  # as if from another laboratory
    >>> model = EMFSClassifier().fit(X[::2], y[::2], X_target=target)
    >>> model.score(target, y[1::2]) > 0.9
    True
    """

    def __init__(
        self,
        *,
        kernel: Any = "auto",
        degree: int = 2,
        basis: str = "pca",
        scale: str = "auto",
        features_per_round: int = 200,
        max_rounds: int = 8,
        regularization: float | str = "auto",
        target_shares: Mapping[Any, float] | Sequence[float] | None = None,
        scoring: str = "exact",
        adapt: bool = True,
        algorithm: str = "default",
        missing: str = "error",
        store: Any = None,
        storage_options: Mapping[str, Any] | None = None,
        max_store: int | str = "50GB",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.degree = degree
        self.basis = basis
        self.scale = scale
        self.features_per_round = features_per_round
        self.max_rounds = max_rounds
        self.regularization = regularization
        self.target_shares = target_shares
        self.scoring = scoring
        self.adapt = adapt
        self.algorithm = algorithm
        self.missing = missing
        self.store = store
        self.storage_options = storage_options
        self.max_store = max_store
        self.random_state = random_state

    @classmethod
    def paper(cls, **params: Any) -> Self:
        """The published algorithm on unit rows of the input, with gamma = 1."""
        published = cls(
            algorithm="paper", kernel="poly", basis="input", scale="none", regularization=1.0
        )
        return published.set_params(**params)

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        X_target: Any = None,
        sample_domain: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """Learn from the labelled rows of X, adapted to a target if there is one.

        The target is ``X_target``, or the rows of X with a negative ``sample_domain``. Their y is
        never read. Other values of ``sample_domain`` tell the sources apart. ``sample_weight``
        says how much each source row counts, relative to the others.
        """
        recipe = self._recipe()
        given = gather_inputs(X, y, X_target if self.adapt else None, sample_domain, sample_weight)
        with self._job(given, use_target=self.adapt) as (job, _):
            classes = given.classes_as_given(job.table.classes or [])
            shares = self._target_shares(classes) if self.adapt else None
            result = self._run(job, recipe, shares)
        self.classes_ = classes
        self._temperature = result.temperature
        self._warn_of(result)
        if result.predicted_counts is not None and (shares is None or shares.max() < 1):
            self._warn_if_collapsed(result.predicted_counts)
        return self

    def _scores_function(self) -> RowFunction:
        return self._model.scores

    def _is_paper(self) -> bool:
        paper = settings.one_of("algorithm", self.algorithm, ["default", "paper"]) == "paper"
        if paper and self.target_shares is not None:
            raise InputError("The published algorithm has no use for target_shares.")
        return bool(paper)

    def _target_shares(self, classes: np.ndarray) -> np.ndarray | None:
        given: Any = self.target_shares
        if given is None:
            return None
        known = classes.tolist()
        if isinstance(given, Mapping | pd.Series):
            unknown = [label for label in dict(given) if label not in known]
            if unknown:
                raise InputError(f"target_shares names {unknown}, but the classes are {known}.")
            given = [dict(given).get(label, 0) for label in known]
        if np.shape(given) != (len(known),):
            raise InputError(f"target_shares needs a share for each of {known}, not {given!r}.")
        shares = np.array([settings.positive("A share", share, or_zero=True) for share in given])
        if shares.sum() == 0:
            raise InputError("target_shares are all zero.")
        return shares / shares.sum()

    def _fitted_state(self) -> dict[str, Any]:
        own = {"temperature": self._temperature, "classes": self._classes_state()}
        return super()._fitted_state() | own

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._restore_classes(state["classes"])
        self._temperature = state["temperature"]
