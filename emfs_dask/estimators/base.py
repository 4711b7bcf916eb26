"""What the estimators that run on the engine have in common."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import estimator_html_repr

from emfs_dask.cluster.checks import check_workers
from emfs_dask.cluster.resources import Resources
from emfs_dask.engine.runner import Runner, active_client
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.inputs import Inputs
from emfs_dask.estimators.matrices import store_of
from emfs_dask.methods.survey import Job
from emfs_dask.storage.location import Location
from emfs_dask.storage.workspace import open_workspace

ROW_METADATA = {"sample_domain": True, "allow_source": True}
"""What skada routes to a fitted estimator. Source rows are always allowed, whatever it passes."""
_LEAST_ROWS_TO_JUDGE = 30


class EngineEstimator(BaseEstimator):
    store: Any
    storage_options: Mapping[str, Any] | None
    max_store: int | str

    # skada drops the target's rows unless the estimator asks for their domain.
    __metadata_request__fit: ClassVar = {"sample_domain": True}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def __repr__(self, N_CHAR_MAX: int = 700) -> str:
        return BaseEstimator.__repr__(self._without_credentials(), N_CHAR_MAX)

    def _repr_html_(self) -> str:
        return str(estimator_html_repr(self._without_credentials()))

    def _repr_mimebundle_(self, **_: Any) -> dict[str, str]:
        return {"text/plain": repr(self)}  # a notebook adds the HTML itself

    def _without_credentials(self) -> BaseEstimator:
        hidden = {"storage_options": "***" if self.storage_options else None}
        if isinstance(self.store, str) and "://" in self.store:
            hidden["store"] = str(Location(self.store))
        return type(self)(**(self.get_params(deep=False) | hidden))

    @contextmanager
    def _job(self, inputs: Inputs, *, classify: bool) -> Iterator[Job]:
        """Hold the store, and check that the workers can do their part."""
        max_store = settings.byte_count("max_store", self.max_store)
        client = active_client()
        with ExitStack() as stack:
            workspace = check = None
            if self.store is not None:
                workspace = stack.enter_context(open_workspace(self._location()))
            if client is not None:
                stores = [store_of(part.x) for part in inputs.parts]
                stores.append(workspace.location if workspace and max_store else None)
                check = check_workers(client, [store for store in stores if store is not None])
            resources = Resources.of(client)
            runner = Runner(client, check=check)
            yield Job(inputs.parts, inputs.names, classify, runner, resources, workspace, max_store)

    def _location(self) -> Location:
        try:
            return Location.parse(self.store, self.storage_options)
        except TypeError:
            raise InputError(f"store must be a path or a URL, not {self.store!r}.") from None


def warn_if_collapsed(classes: np.ndarray, predicted_shares: np.ndarray, n_rows: int) -> None:
    if n_rows >= _LEAST_ROWS_TO_JUDGE and predicted_shares.max() == 1:
        warnings.warn(
            f"The model has collapsed: it predicts {classes.tolist()[predicted_shares.argmax()]!r} "
            "for every row that was checked. Do the columns tell the classes apart?",
            AdaptationWarning,
            stacklevel=3,
        )
