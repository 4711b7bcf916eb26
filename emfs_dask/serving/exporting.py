"""Writing a fitted model as an ONNX file."""

from __future__ import annotations

import os
from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from emfs_dask.errors import InputError
from emfs_dask.estimators.base import Estimator
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.windows.samples import window_input
from emfs_dask.storage.location import Location


def export(
    model: Any,
    path: str | os.PathLike[str] | Location,
    *,
    target: Any = None,
    windows: Any = False,
    coverage: float | None = None,
    storage_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Write a fitted estimator as ONNX. It replaces an earlier export, but no other file.

    Parameters
    ----------
    target : the name of the target to predict for. By default the one that `predict` takes.
    windows : True puts the window features inside, so that the input is raw samples. For a model
        that was fitted in Python, give the ``recipe`` of its windows instead.
    coverage : for a calibrated model, adds the output ``set`` of `predict_set`, or a regression's
        ``interval``

    Returns
    -------
    The ``inputs`` and ``outputs``, each with its ``name``, ``type`` and ``shape``. And the file's
    metadata: the ``columns`` of the input ``input`` and the ``categorical_columns`` of the input
    ``categories``, the ``classes``, the windows' ``rate``, and ``needs_float64``: the columns whose
    offset is so large that a runtime which computes in float32 gives other predictions.

    Notes
    -----
    - ``input`` is float64: dense (rows, numeric columns) in the order of the fit, or with
      ``windows`` (windows, samples, channels) at the recipe's rate. ``categories`` is text. An
      input with no column is absent. The outputs are ``label`` and ``probabilities``, or a
      regression's ``prediction``.
    - The metadata's ``date_columns`` are among the ``columns``, as seconds since 1970 on their own
      clock: drop a time zone, and do not convert to UTC.
    - Arithmetic is float64, with the operators of opset 18, and ``LabelEncoder`` for categories. In
      onnxruntime, the only tested runtime, probabilities agree with Python's to 1e-9. Window
      features skip the rounding to float32 that a file's get.
    - A row takes about 20 bytes for each feature and rule condition, so send a few thousand at a
      time.
    - NaN and infinity follow the model's ``missing``. "error" fails the run. "drop" gives NaN, and
      the label "", NaN or the lowest int64, as does "error" in a runtime that lets the check pass.
    - A category matches in its usual spellings, such as true and TRUE, or 3 and 3.0. The texts "",
      nan, NaN, None and ``<NA>`` are an empty cell, unless the fit saw them as categories.
    - A target's standards are part of its export, and a bridge's columns are then the input's. Its
      ``unused_columns`` may hold anything. Columns are not interpolated.
    - These are refused: the maps, a scikit-learn head, a model of over 2 GB, and with ``windows``,
      trials and windows of over 2,048 samples.
    """
    if not isinstance(model, Estimator | FittedModel):
        raise InputError(
            f"A {type(model).__name__} cannot be exported: only an EMFSClassifier, an "
            "EMFSRegressor or a LandmarkClassifier can."
        )
    fitted = _for_one_target(model if isinstance(model, FittedModel) else model.model_, target)
    if find_spec("onnx") is None:
        raise InputError("Exporting needs the onnx package: pip install 'emfs-dask[onnx]'.")
    from emfs_dask.serving.onnx.model import PRODUCER, build, describe

    location = Location.parse(path, storage_options)
    _refuse_other_file(location, PRODUCER.encode())
    like = None if windows is True else windows
    cut = window_input(fitted.input_recipe, fitted.schema, like) if windows else None
    built = build(fitted, cut, coverage)
    location.write_bytes(built.SerializeToString())
    return describe(built)


def _for_one_target(model: FittedModel, target: Any) -> FittedModel:
    listed = ", ".join(map(repr, model.targets))
    if target is None and len(model.targets) > 1 and model.default is None:
        raise InputError(f"This model has several targets. Choose one of {listed} (--target).")
    if target is not None and model.target_named(target) is None:
        known = f"Its targets are {listed}." if model.targets else "It has none."
        raise InputError(f"This model has no target {target!r}. {known}")
    return model.for_target(target)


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
