"""What the estimators that run on the engine have in common."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, ClassVar

import numpy as np
from sklearn.base import BaseEstimator

from emfs_dask.cluster.checks import check_workers
from emfs_dask.cluster.resources import Resources
from emfs_dask.engine.runner import Runner, active_client
from emfs_dask.engine.survey import Job
from emfs_dask.errors import AdaptationWarning, InputError
from emfs_dask.estimators import settings
from emfs_dask.estimators.inputs import Inputs
from emfs_dask.estimators.matrices import store_of
from emfs_dask.storage.location import Location
from emfs_dask.storage.workspace import open_workspace

ROW_METADATA = {"sample_domain": True, "allow_source": True}
"""What skada routes to a fitted estimator. Source rows are always allowed, whatever it passes."""
LEAST_ROWS_TO_JUDGE = 30


class _HiddenOptions(dict[str, Any]):
    def __repr__(self) -> str:
        return "'***'"


class _HiddenURL(str):
    def __repr__(self) -> str:
        return repr(str(Location(self)))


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

    def __setattr__(self, name: str, value: Any) -> None:
        # A pipeline prints its steps' parameters itself, so the values must hide themselves.
        if name == "storage_options" and isinstance(value, Mapping) and value:
            value = value if isinstance(value, _HiddenOptions) else _HiddenOptions(value)
        elif name == "store" and type(value) is str and "://" in value:
            value = _HiddenURL(value)
        super().__setattr__(name, value)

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
    if n_rows >= LEAST_ROWS_TO_JUDGE and predicted_shares.max() == 1:
        warnings.warn(
            f"The model has collapsed: it predicts {classes.tolist()[predicted_shares.argmax()]!r} "
            "for every row that was checked. Do the columns tell the classes apart?",
            AdaptationWarning,
            stacklevel=3,
        )
