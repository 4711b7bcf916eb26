"""Writing a fitted model as an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import replace
from importlib.util import find_spec
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from emfs_dask.errors import InputError
from emfs_dask.estimators.base import EngineEstimator
from emfs_dask.estimators.raw_samples import window_input
from emfs_dask.model.predictor import Predictor
from emfs_dask.serving.predictors import predictor_of
from emfs_dask.storage.location import Location


def export(
    model: Any,
    path: str | os.PathLike[str] | Location,
    *,
    target: Any = None,
    windows: Any = False,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write a fitted estimator as ONNX. It replaces an earlier export, but no other file.

    Parameters
    ----------
    target : the name of the target to predict for. By default the one that `predict` takes.
    windows : True puts the window features inside, so that the input is raw samples. For a model
        that was fitted in Python, give the ``recipe`` of its windows instead.

    Returns
    -------
    The ``inputs`` and ``outputs``, each with its ``name``, ``type`` and ``shape``; and the input's
    ``columns``, the ``classes`` and the windows' ``rate``, as the file's metadata has them.
    """
    if not isinstance(model, EngineEstimator):
        raise InputError(
            f"A {type(model).__name__} cannot be exported: only an EMFSClassifier, an "
            "EMFSRegressor or a LandmarkClassifier can."
        )
    check_is_fitted(model)
    if find_spec("onnx") is None:
        raise InputError("Exporting needs the onnx package: pip install 'emfs-dask[onnx]'.")
    from emfs_dask.serving.onnx.model import PRODUCER, build, describe

    location = Location.parse(path, storage_options)
    _refuse_other_file(location, PRODUCER.encode())
    predictor = _filling_as_the_reader(predictor_of(model, target), model)
    raw = window_input(model, None if windows is True else windows) if windows else None
    built = build(predictor, raw)
    location.write_bytes(built.SerializeToString())
    return describe(built)


def _filling_as_the_reader(predictor: Predictor, model: Any) -> Predictor:
    """A command fills gaps as it reads, so its estimator knows nothing of ``--missing``."""
    reader = getattr(model, "input_recipe_", {}).get("reader", {})
    if predictor.missing == "error" and reader.get("missing") in ("drop", "mean", "zero"):
        means = np.array(reader["means"], dtype=float) if reader.get("means") else None
        schema = replace(predictor.schema, means=means)
        predictor = replace(predictor, schema=schema, missing=reader["missing"])
    if predictor.missing == "mean" and predictor.schema.means is None:
        raise InputError('This model has no means to fill with. Fit it with missing="mean".')
    return predictor


def _refuse_other_file(location: Location, mark: bytes) -> None:
    """The producer's name is the second field of an ONNX file."""
    with location.errors("read"):
        filesystem, path = location.filesystem()
        if not filesystem.exists(path):
            return
        if filesystem.isfile(path) and (
            not filesystem.size(path) or filesystem.cat_file(path, 4, 4 + len(mark)) == mark
        ):
            return
    raise InputError(f"{location} exists and is not an exported model. Name a new .onnx file.")
