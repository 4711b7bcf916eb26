"""What the EMFS classifier and regressor share: settings, the fit, and the selected features."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

import numpy as np
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from emfs_dask.cluster.resources import Resources
from emfs_dask.emfs.fit import EMFSFit, plan_shape
from emfs_dask.emfs.recipe import COEF0, Recipe
from emfs_dask.engine.plan import DataShape, Plan
from emfs_dask.errors import InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.base import ROW_METADATA, EngineEstimator
from emfs_dask.estimators.maps import MOST_DEGREE, MapTransformer
from emfs_dask.estimators.rowwise import (
    encoded_names,
    remember_schema,
)
from emfs_dask.model.kernels import FourierKernel, Kernel, KernelSum, PolynomialKernel, TaylorKernel
from emfs_dask.model.linear import LinearModel
from emfs_dask.table.table import Table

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
        """The selected features, such as ``acc_x*gyro_z``. Principal axes are ``pc0``, ``pc1``."""
        names = encoded_names(self, input_features)
        embedding = self._model.embedding
        if embedding.axes is not None:
            names = [f"pc{axis}" for axis in range(embedding.n_coordinates)]
        amplitude = "amplitude"
        while amplitude in names:
            amplitude += "_"
        return np.array(self._model.map.names(self.selected_, [*names, amplitude]), dtype=object)

    def _plan(self, shape: DataShape, resources: Resources) -> Plan:
        return plan_shape(shape, self._recipe(), resources)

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
        return Recipe(
            paper=paper,
            kernel=self._kernel(seed, coef0=1.0 if paper else COEF0),
            scale=scale,
            basis=settings.one_of("basis", self.basis, ["pca", "input"]),
            features_per_round=settings.whole_number("features_per_round", self.features_per_round),
            max_rounds=settings.whole_number("max_rounds", self.max_rounds),
            regularization=regularization or (1.0 if paper else None),
            seed=seed,
            shortlist=settings.one_of("scoring", self.scoring, ["exact", "shortlist"]) != "exact",
        )

    def _kernel(self, seed: int, coef0: float) -> Kernel:
        degree = settings.whole_number("degree", self.degree, MOST_DEGREE)
        named: dict[str, Kernel] = {
            "poly": PolynomialKernel(degree, 1.0, coef0),
            "gaussian": TaylorKernel(degree, 1.0),
            "fourier": FourierKernel(_FOURIER_FEATURES, None, seed),
        }
        kernels: dict[str, Kernel] = {}
        for item in self.kernel if isinstance(self.kernel, list | tuple) else [self.kernel]:
            is_map = isinstance(item, MapTransformer)
            kernel = item._kernel() if is_map else named[settings.one_of("kernel", item, [*named])]
            name = _KERNEL_NAMES[type(kernel)]
            kernels[f"{name}{len(kernels)}" if name in kernels else name] = kernel
        if not kernels:
            raise InputError("kernel is an empty list.")
        return KernelSum(kernels) if len(kernels) > 1 else next(iter(kernels.values()))

    def _adopt_fit(self, table: Table, fit: EMFSFit) -> None:
        remember_schema(self, table.schema)
        self._adopt_model(fit.refined.model)
        self.sources_ = table.sources
        self.scale_ = fit.scale
        self.history_ = fit.history
        self.held_back_ = fit.refined.held_back

    def _adopt_model(self, model: LinearModel) -> None:
        self._model = model
        self.selected_ = model.indices
        self.coef_ = model.weights.T
        self.intercept_ = model.intercept
        self.n_mapped_features_ = model.map.n_features

    def _fitted_state(self) -> dict[str, Any]:
        return {
            "model": self._model.state(),
            "sources": self.sources_,
            "scale": self.scale_,
            "history": self.history_,
            "held_back": self.held_back_,
        }

    def _restore(self, state: dict[str, Any]) -> None:
        self._adopt_model(LinearModel.restore(state["model"]))
        self.sources_ = state["sources"]
        self.scale_ = state["scale"]
        self.history_ = state["history"]
        self.held_back_ = state.get("held_back")
