"""Saving and loading fitted estimators as Zarr arrays and JSON. Nothing is pickled."""

from __future__ import annotations

import os
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from emfs_dask.emfs.source import SourceFit
from emfs_dask.engine.job import fingerprint
from emfs_dask.errors import InputError
from emfs_dask.estimators.adapting import EMFSEstimator
from emfs_dask.estimators.emfs import EMFSClassifier, EMFSRegressor
from emfs_dask.estimators.kept import KeptSource
from emfs_dask.estimators.landmarks import LandmarkClassifier
from emfs_dask.estimators.maps import GaussianTaylorMap, PolynomialMap, RandomFourierMap
from emfs_dask.storage import format as fmt
from emfs_dask.storage.format import write_bundle
from emfs_dask.storage.location import Location
from emfs_dask.storage.lock import writer_lock
from emfs_dask.storage.run import Run, SavedModel, reporting_damage
from emfs_dask.storage.upgrade import Tree

_ESTIMATORS = (EMFSClassifier, EMFSRegressor, LandmarkClassifier)
_MAPS = (GaussianTaylorMap, PolynomialMap, RandomFourierMap)
_CLASSES: dict[str, Any] = {kind.__name__: kind for kind in (*_ESTIMATORS, *_MAPS)}
# Where a fit kept its work says nothing about the model, and may hold credentials.
_NOT_SAVED = ("store", "storage_options")

Path = str | os.PathLike[str] | Location


def save(
    model: Any,
    path: Path,
    *,
    storage_options: Mapping[str, Any] | None = None,
    with_source: bool = False,
) -> None:
    """Write a fitted estimator or map to a folder or URL.

    A model that is there already is replaced once the new one is complete. Any other content is
    left alone, and is an error. ``with_source`` adds a sample of the source's rows and labels,
    with which the loaded model can `adapt_to` further targets.

    That sample has about 10,000 rows. A run's folder keeps it beside its model, and so does an
    estimator in memory or a copy of it, but no pickle. Nothing in the file is pickled.

    Examples
    --------
    >>> save(PolynomialMap().fit([[1, 2]]), "map.zarr")
    >>> load("map.zarr").get_feature_names_out().tolist()
    ['1', 'x0', 'x1', 'x0^2', 'x0*x1', 'x1^2']
    """
    if with_source and not isinstance(model, EMFSEstimator):
        raise InputError(f"A {type(model).__name__} cannot adapt, so it keeps no source rows.")
    tree = contents(model, with_source=True)[0] if with_source else _tree(model)
    location = Location.parse(path, storage_options)
    fmt.claim(location, "model")
    with writer_lock(location):
        write_bundle(location, "model", tree)


def contents(model: Any, *, with_source: bool = False) -> tuple[Tree, Tree | None]:
    """The model's content, and the source's sample and sums unless those go into it.

    A run keeps them beside the model, which names them by a digest.
    """
    tree = _tree(model)
    if with_source:
        return tree | {"source": model._kept_source().state()}, None
    if not getattr(model, "_source", None):
        return tree, None
    kept = model._kept_source().state()
    return tree | {"source_digest": fingerprint(kept)}, kept


def _read_source(run: Run, digest: str) -> SourceFit:
    return SourceFit.restore(run.read_kept(digest))


def _tree(model: Any) -> dict[str, Any]:
    description = _describe(model)
    check_is_fitted(model)
    return {"estimator": description, **model._fitted_state()}


def load(path: Path, *, storage_options: Mapping[str, Any] | None = None) -> Any:
    """The estimator or map that `save` wrote, or the model in a run's folder."""
    return restore(SavedModel.read(path, storage_options))


def restore(saved: SavedModel) -> Any:
    tree = saved.tree
    with reporting_damage(saved.location):
        model = _construct(tree["estimator"])
        model._restore(tree)
        if "source" in tree:
            model._source = KeptSource(SourceFit.restore(tree["source"]))
        elif saved.run and "source_digest" in tree:
            model._source = KeptSource(partial(_read_source, saved.run, tree["source_digest"]))
    return model


def _describe(estimator: Any) -> dict[str, Any]:
    name = type(estimator).__name__
    if _CLASSES.get(name) is not estimator.__class__:
        raise InputError(f"Cannot save a {name}: only {', '.join(_CLASSES)} can be saved.")
    if isinstance(estimator, LandmarkClassifier) and not isinstance(estimator.head, str):
        raise InputError(
            f"Cannot save a model whose head is a {type(estimator.head).__name__}, because that "
            'would take a pickle. Models with head="ridge", "svm" or "knn" can be saved.'
        )
    params = estimator.get_params(deep=False).items()
    return {"class": name, "params": {k: _encode(v) for k, v in params if k not in _NOT_SAVED}}


def _construct(description: dict[str, Any]) -> Any:
    params = {name: _decode(value) for name, value in description["params"].items()}
    return _CLASSES[description["class"]](**params)


def _encode(value: Any) -> Any:
    if isinstance(value, Mapping | pd.Series):
        return {"pairs": [[_encode(key), _encode(item)] for key, item in value.items()]}
    if isinstance(value, np.ndarray):
        return _encode(value.tolist())
    if isinstance(value, list | tuple):
        return [_encode(item) for item in value]
    if isinstance(value, np.random.RandomState):
        return None
    return _describe(value) if hasattr(value, "get_params") else value


def _decode(value: Any) -> Any:
    if isinstance(value, dict):
        if "pairs" in value:
            return {key: _decode(item) for key, item in value["pairs"]}
        return _construct(value)
    return [_decode(item) for item in value] if isinstance(value, list) else value
