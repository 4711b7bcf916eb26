"""The EMFS regressor."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from emfs_dask.emfs.fit import fit_emfs
from emfs_dask.estimators.emfs_base import EMFSEstimator
from emfs_dask.estimators.inputs import gather_inputs
from emfs_dask.estimators.scores import r_squared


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
        self.scoring = scoring
        self.adapt = adapt
        self.missing = missing
        self.store = store
        self.storage_options = storage_options
        self.max_store = max_store
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any,
        *,
        X_target: Any = None,
        sample_domain: Any = None,
        sample_weight: Any = None,
    ) -> Self:
        """As `EMFSClassifier.fit`, with y of shape (rows,) or (rows, outputs)."""
        recipe = self._recipe()
        target = X_target if self.adapt else None
        given = gather_inputs(X, y, target, sample_domain, sample_weight, classify=False)
        with self._job(given, use_target=self.adapt) as (job, _):
            fit = fit_emfs(job, recipe, None)
        self._adopt_fit(job.table, fit)
        self._flat = len(given.parts[0].y.shape) == 1
        return self

    def predict(self, X: Any, sample_domain: Any = None, *, allow_source: bool = True) -> Any:
        """Rows are taken as the target's, unless ``sample_domain`` names a source."""
        check_is_fitted(self)
        outputs = self._map_rows(self._model.scores, X, sample_domain)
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
        """R², on the rows that get a prediction."""
        return self._score(r_squared, X, y, sample_weight, sample_domain)

    def _fitted_state(self) -> dict[str, Any]:
        return super()._fitted_state() | {"flat": self._flat}

    def _restore(self, state: dict[str, Any]) -> None:
        super()._restore(state)
        self._flat = state["flat"]
