"""Loading a model without scikit-learn, whose import takes ten times as long as all the rest."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from emfs_dask.errors import InputError
from emfs_dask.model.fitted import FittedModel
from emfs_dask.storage.location import Location
from emfs_dask.storage.run import SavedModel, reporting_damage


def load_predictor(
    path: str | os.PathLike[str] | Location, *, storage_options: Mapping[str, Any] | None = None
) -> FittedModel:
    """A saved model or a run's, as a `FittedModel`, which predicts what the estimator predicts.

    From the local disk, loading it and predicting import NumPy and no other large library.

    It takes arrays, lists of rows, pandas and polars frames and CSR matrices. It has the
    estimator's ``predict``, ``predict_proba``, ``predict_set``, ``predict_interval``, ``novelty``,
    ``correct``, ``predict_sequence``, ``window_features``, ``predict_windows``, ``stream``,
    ``for_target``, ``classes_``, ``targets_``, ``n_features_in_`` and ``feature_names_in_``, and
    raises its errors. An estimator's ``model_`` is the same kind of object.
    """
    saved = SavedModel.read(path, storage_options)
    with reporting_damage(saved.location):
        if "map" in saved.tree:
            kind = saved.tree["estimator"]["class"]
            raise InputError(f"{saved.location} holds a {kind}, which makes no predictions.")
        return FittedModel.restore(saved.tree)
