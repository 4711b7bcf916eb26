"""What the EMFS classifier and regressor share: settings, the fit, and the selected features."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from emfs_dask.cluster.resources import Resources
from emfs_dask.emfs.constants import Constants
from emfs_dask.emfs.fit import fit_emfs
from emfs_dask.emfs.plan import plan_emfs
from emfs_dask.emfs.recipe import Recipe
from emfs_dask.emfs.result import Result
from emfs_dask.engine.job import Job
from emfs_dask.engine.plan import DataShape, Plan
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.base import ROW_METADATA, EngineEstimator
from emfs_dask.estimators.maps import MOST_DEGREE, MapTransformer
from emfs_dask.estimators.rowwise import (
    encoded_names,
    remember_schema,
)
from emfs_dask.model.ensemble import Ensemble
from emfs_dask.model.kernels import FourierKernel, Kernel, KernelSum, PolynomialKernel, TaylorKernel
from emfs_dask.model.schema import Schema

_KERNEL_NAMES = {PolynomialKernel: "poly", TaylorKernel: "gaussian", FourierKernel: "fourier"}
_FOURIER_FEATURES = 8192


class EMFSEstimator(TransformerMixin, EngineEstimator):
    kernel: Any
    degree: int
    basis: str
    scale: str
    features_per_round: int
    max_rounds: int
    regularization: float | str
    scoring: str
    adapt: bool
    random_state: Any
    _schema: Schema

    _constants: ClassVar = Constants()
    """A subclass may give others, as the ablation does."""

    __metadata_request__transform: ClassVar = ROW_METADATA

    def transform(self, X: Any, sample_domain: Any = None, *, allow_source: bool = True) -> Any:
        """The selected features, as (rows, len(selected_))."""
        check_is_fitted(self)
        return self._map_rows(self._model.features, X, sample_domain)

    def fit_transform(
        self,
        X: Any,
        y: Any = None,
        *,
        X_target: Any = None,
        sample_domain: Any = None,
        sample_weight: Any = None,
    ) -> Any:
        """Fit, and return the selected features of X, each row as a row of its own domain."""
        self.fit(X, y, X_target=X_target, sample_domain=sample_domain, sample_weight=sample_weight)
        return self.transform(X, self.sources_[0] if sample_domain is None else sample_domain)

    def get_feature_names_out(self, input_features: Sequence[str] | None = None) -> np.ndarray:
        """The selected features, such as ``acc_x*gyro_z`` and ``age>40 & plan=pro``."""
        columns = encoded_names(self, input_features)
        return np.array(self._model.names(columns, self._schema), dtype=object)

    def _plan(self, shape: DataShape, resources: Resources) -> Plan:
        return plan_emfs(shape, self._recipe(), resources)

    def _is_paper(self) -> bool:
        return False

    def _recipe(self) -> Recipe:
        paper = self._is_paper()
        seed = settings.seed_from(self.random_state)
        regularization = settings.positive_or("auto", "regularization", self.regularization)
        scale = settings.one_of(
            "scale", self.scale, ["auto", "none", "standard", "range", "clipped"]
        )
        settings.one_of("adapt", self.adapt, [True, False])
        is_auto = isinstance(self.kernel, str) and self.kernel == "auto"
        kernel, rules = self._kernel(
            ["poly", *["rules"] * (not paper)] if is_auto else self.kernel, seed
        )
        if paper and rules:
            raise InputError('The published algorithm has no kernel="rules".')
        return Recipe(
            paper=paper,
            kernel=kernel,
            scale=scale,
            basis=settings.one_of("basis", self.basis, ["pca", "input"]),
            features_per_round=settings.whole_number("features_per_round", self.features_per_round),
            max_rounds=settings.whole_number("max_rounds", self.max_rounds),
            regularization=regularization or (1.0 if paper else None),
            seed=seed,
            shortlist=settings.one_of("scoring", self.scoring, ["exact", "shortlist"]) != "exact",
            rules=rules,
            auto=is_auto,
            constants=self._constants,
        )

    def _kernel(self, given: Any, seed: int) -> tuple[Kernel | None, bool]:
        """The sum of the given kernels, and whether rules are among them."""
        coef0 = 1.0 if self._is_paper() else self._constants.coef0
        degree = settings.whole_number("degree", self.degree, MOST_DEGREE)
        named: dict[str, Kernel] = {
            "poly": PolynomialKernel(degree, 1.0, coef0),
            "gaussian": TaylorKernel(degree, 1.0),
            "fourier": FourierKernel(_FOURIER_FEATURES, None, seed),
        }
        kernels: dict[str, Kernel] = {}
        items = given if isinstance(given, list | tuple) else [given]
        if not items:
            raise InputError("kernel is an empty list.")
        choices = [*named, "rules", *["auto"] * (items is not given)]
        for item in items:
            is_map = isinstance(item, MapTransformer)
            if is_map or settings.one_of("kernel", item, choices) != "rules":
                kernel = item._kernel() if is_map else named[item]
                name = _KERNEL_NAMES[type(kernel)]
                kernels[f"{name}{len(kernels)}" if name in kernels else name] = kernel
        total = KernelSum(kernels) if len(kernels) > 1 else next(iter(kernels.values()), None)
        return total, "rules" in items

    def _run(self, job: Job, recipe: Recipe, known: np.ndarray | None) -> Result:
        result, self.scale_ = fit_emfs(job, recipe, known)
        remember_schema(self, job.table.schema)
        self._adopt_model(result.model)
        self.sources_ = job.table.sources
        self.history_ = result.history
        self.held_back_ = " ".join(filter(None, [result.warning, result.held_back])) or None
        return result

    def _warn_of(self, result: Result) -> None:
        if result.warning:
            warnings.warn(result.warning, AdaptationWarning, stacklevel=3)

    def _adopt_model(self, model: Ensemble) -> None:
        self._model = model
        self.selected_ = model.selected
        self.coef_ = model.weights.T
        self.intercept_ = model.intercept
        self.n_mapped_features_ = model.n_mapped

    def _fitted_state(self) -> dict[str, Any]:
        return {
            "model": self._model.state(),
            "sources": self.sources_,
            "scale": self.scale_,
            "history": self.history_,
            "held_back": self.held_back_,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._adopt_model(Ensemble.restore(state["model"]))
        self.sources_ = state["sources"]
        self.scale_ = state["scale"]
        self.history_ = state["history"]
        self.held_back_ = state.get("held_back")
