"""The EMFS regressor."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from typing import Any, Self

from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from emfs_dask.emfs.fit import fit_emfs, survey_emfs
from emfs_dask.estimators.emfs_base import EMFSEstimator
from emfs_dask.estimators.inputs import gather_inputs
from emfs_dask.estimators.rowwise import fitted_matrix
from emfs_dask.estimators.scores import r_squared
from emfs_dask.model.linear import LinearModel


class EMFSRegressor(MultiOutputMixin, RegressorMixin, EMFSEstimator):
    """Predict one or several numbers for an unlabelled target.

    The parameters and attributes are those of `EMFSClassifier`, less those about classes. With no
    classes, features are chosen by their fit and their marginal distance alone. The target is
    centred, unless ``held_back_`` says otherwise, so its outputs are assumed to have the source's
    mean.
    """

    def __init__(
        self,
        *,
        kernel: Any = "poly",
        degree: int = 2,
        basis: str = "pca",
        scale: str = "auto",
        features_per_round: int = 200,
        max_rounds: int = 8,
        regularization: float | str = "auto",
        scoring: str = "exact",
        adapt: bool = True,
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
        self.scoring = scoring
        self.adapt = adapt
        self.store = store
        self.storage_options = storage_options
        self.max_store = max_store
        self.random_state = random_state

    def fit(self, X: Any, y: Any, *, X_target: Any = None, sample_domain: Any = None) -> Self:
        """As `EMFSClassifier.fit`, with y of shape (rows,) or (rows, outputs)."""
        recipe = self._recipe()
        inputs = gather_inputs(
            X, y, X_target, sample_domain, use_target=self.adapt, one_output=False
        )
        with self._job(inputs, classify=False) as job:
            rows, census, plan = survey_emfs(job, recipe)
            fit = fit_emfs(job, recipe, rows, census, plan, None)
        self._adopt_fit(inputs, census, fit)
        self._flat = len(inputs.parts[0].y.shape) == 1
        return self

    def predict(self, X: Any, sample_domain: Any = None, *, allow_source: bool = True) -> Any:
        """Rows are taken as the target's, unless ``sample_domain`` names a source."""
        check_is_fitted(self)
        outputs = self._map_rows(LinearModel.scores, X, sample_domain)
        return outputs[:, 0] if self._flat else outputs

    def score(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        sample_domain: Any = None,
        *,
        allow_source: bool = True,
    ) -> float:
        rows = partial(fitted_matrix, self, X)
        return r_squared(y, self.predict(X, sample_domain), sample_weight, rows)

    def _fitted_state(self) -> dict[str, Any]:
        return super()._fitted_state() | {"flat": self._flat}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._flat = state["flat"]
