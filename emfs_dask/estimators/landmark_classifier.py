"""The shared-landmarks classifier."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_is_fitted

from emfs_dask.cluster.resources import Resources
from emfs_dask.engine.plan import DataShape, Plan
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.classifier import ScoringClassifier
from emfs_dask.estimators.inputs import gather_inputs
from emfs_dask.estimators.row_results import RowResults
from emfs_dask.estimators.rowwise import RowFunction, map_rows, remember_schema
from emfs_dask.landmarks.fit import fit_landmarks, plan_shape
from emfs_dask.landmarks.heads import LandmarkModel
from emfs_dask.landmarks.recipe import LandmarkRecipe

_HEADS = ("ridge", "svm", "knn")


class LandmarkClassifier(ScoringClassifier):
    """Classify rows of an unseen domain, having learnt from the rows that several sources share.

    Parameters
    ----------
    n_components : the number of random Fourier features
    sigma : their bandwidth, in scaled units. With "median", 2 sigma^2 is the median squared
        distance between rows. "auto" tries multiples of that sigma on left-out sources.
    scale : how columns are scaled: "standard", "range", "none", or "auto" to decide from the data
    consensus : whether to drop rows whose label the other sources contradict, and to report the
        sources that disagree
    keep : the share of each source's remaining rows that become landmarks. "auto" keeps 50,000
        rows, but at least 25% and at most 90%.
    head : "ridge", which gathers no rows; "svm"; "knn"; or a scikit-learn classifier
    regularization : the ridge's penalty, or "auto" to choose it by leaving sources out
    algorithm : "paper" aims at the other sources' plain mean, whatever their class shares
    missing : what a NaN or an infinity does: "error"; "drop", which leaves its row out of the fit
        and gives it no prediction; or "mean" or "zero", which fill it
    store : a folder or URL for the map and the checkpoints. The map is streamed without it.
    storage_options : for fsspec, when ``store`` is a URL. They are never saved or printed.
    max_store : a larger map is streamed even with a ``store``
    random_state : seeds the features and the samples of rows

    Attributes
    ----------
    classes_ : (classes,)
    sources_ : the sources' ids
    source_report_ : for each source, a dict of ``source``, ``rows``, ``landmarks``,
        ``suspect_rows``, ``disagreement`` and ``suspect``
    weights_, landmarks_, suspects_ : (rows,). They are lazy Dask arrays unless X was in memory.
    scale_, sigma_, regularization_ : the settings that were used
    """

    def __init__(
        self,
        *,
        n_components: int = 2048,
        sigma: float | str = "auto",
        scale: str = "auto",
        consensus: bool = True,
        keep: float | str = "auto",
        head: Any = "ridge",
        regularization: float | str = "auto",
        algorithm: str = "default",
        missing: str = "error",
        store: Any = None,
        storage_options: Mapping[str, Any] | None = None,
        max_store: int | str = "50GB",
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.sigma = sigma
        self.scale = scale
        self.consensus = consensus
        self.keep = keep
        self.head = head
        self.regularization = regularization
        self.algorithm = algorithm
        self.missing = missing
        self.store = store
        self.storage_options = storage_options
        self.max_store = max_store
        self.random_state = random_state

    @classmethod
    def paper(cls, **params: Any) -> Self:
        """The published method: columns in [0, 1], no filter, and a linear SVM on a quarter."""
        published = cls(
            algorithm="paper",
            n_components=1024,
            sigma="median",
            scale="range",
            consensus=False,
            keep=0.25,
            head="svm",
        )
        return published.set_params(**params)

    def fit(self, X: Any, y: Any, sample_domain: Any = None, *, sample_weight: Any = None) -> Self:
        """``sample_domain`` tells the sources apart. Rows where it is negative are ignored."""
        recipe = self._recipe()
        given = gather_inputs(X, y, None, sample_domain, sample_weight)
        with self._job(given, use_target=False) as (job, inputs):
            fit = fit_landmarks(job, recipe)
        remember_schema(self, job.table.schema)
        self.classes_ = given.classes_as_given(job.table.classes or [])
        self._adopt(fit.model, fit.regularization, fit.source_report)
        self._results = RowResults(fit.results, inputs.used)
        _warn_of_suspects(fit.source_report)
        self._warn_if_collapsed(fit.predicted_counts)
        return self

    @property
    def weights_(self) -> Any:
        """The paper's beta. A source's weights sum to 1, and a suspect row has none."""
        return self._row_records()["weight"]

    @property
    def landmarks_(self) -> Any:
        """Whether the head was trained on the row."""
        return self._row_records()["landmark"]

    @property
    def suspects_(self) -> Any:
        """Whether the consensus filter dropped the row."""
        return self._row_records()["suspect"]

    def _row_records(self) -> Any:
        check_is_fitted(self)
        if not hasattr(self, "_results"):
            raise AttributeError("A saved model has no results for each row. Fit it again.")
        return self._results.records

    def _scores_function(self) -> RowFunction:
        return partial(_scores, self._model)

    def _map_rows(self, function: RowFunction, X: Any, sample_domain: Any) -> Any:
        """Rows of any domain are treated alike. The argument is there for skada."""
        return map_rows(function, self, X)

    def _plan(self, shape: DataShape, resources: Resources) -> Plan:
        return plan_shape(shape, self._recipe(), resources)

    def _recipe(self) -> LandmarkRecipe:
        keep = settings.positive_or("auto", "keep", self.keep)
        if keep and keep > 1:
            raise InputError(f"keep is a share of the rows, so at most 1, not {self.keep!r}.")
        is_named = isinstance(self.head, str) and self.head in _HEADS
        if not (is_named or (isinstance(self.head, BaseEstimator) and is_classifier(self.head))):
            raise InputError(
                f"head must be {', '.join(map(repr, _HEADS))} or a scikit-learn classifier, "
                f"not {self.head!r}."
            )
        if isinstance(self.sigma, str):
            sigma = settings.one_of("sigma", self.sigma, ["auto", "median"])
        else:
            sigma = settings.positive("sigma", self.sigma)
        recipe = LandmarkRecipe(
            paper=settings.one_of("algorithm", self.algorithm, ["default", "paper"]) == "paper",
            n_components=settings.whole_number("n_components", self.n_components),
            scale=settings.one_of("scale", self.scale, ["auto", "none", "standard", "range"]),
            sigma=sigma,
            consensus=settings.one_of("consensus", self.consensus, [True, False]),
            keep=keep,
            head=self.head,
            regularization=settings.positive_or("auto", "regularization", self.regularization),
            seed=settings.seed_from(self.random_state),
        )
        if recipe.regularization and not recipe.is_ridge:
            raise InputError(
                'regularization applies only to head="ridge". To tune another head, pass a '
                "classifier, such as head=LinearSVC(C=10)."
            )
        return recipe

    def _adopt(
        self, model: LandmarkModel, regularization: float | None, report: list[dict[str, Any]]
    ) -> None:
        self._model, self._temperature = model, model.temperature
        self.scale_ = model.features.scaling.name
        self.sigma_ = model.features.sigma
        self.regularization_ = regularization
        self.source_report_ = report
        self.sources_ = [entry["source"] for entry in report]

    def _fitted_state(self) -> dict[str, Any]:
        return {
            "model": self._model.state(),
            "classes": self._classes_state(),
            "regularization": self.regularization_,
            "source_report": self.source_report_,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        model = LandmarkModel.restore(state["model"])
        self._adopt(model, state["regularization"], state["source_report"])
        self._restore_classes(state["classes"])


def _warn_of_suspects(report: list[dict[str, Any]]) -> None:
    suspects = [
        f"{entry['source']!r} ({entry['disagreement'] or 0:.0%} of its rows)"
        for entry in report
        if entry["suspect"]
    ]
    if suspects:
        warnings.warn(
            f"The other sources contradict the labels of source {', '.join(suspects)}. Those rows "
            "were left out: check the labels and the sensors.",
            AdaptationWarning,
            stacklevel=3,
        )


def _scores(model: LandmarkModel, x: np.ndarray, domain: np.ndarray) -> np.ndarray:
    return model.scores(x)
