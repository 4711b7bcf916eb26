"""Nonlinear domain adaptation that is linear in the rows.

The names in ``__all__``, and those that ``docs/api.md`` lists, are the public interface.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

from emfs_dask._version import __version__

if TYPE_CHECKING:
    from emfs_dask.estimators.emfs_classifier import EMFSClassifier
    from emfs_dask.estimators.emfs_regressor import EMFSRegressor
    from emfs_dask.estimators.landmark_classifier import LandmarkClassifier
    from emfs_dask.estimators.maps import GaussianTaylorMap, PolynomialMap, RandomFourierMap
    from emfs_dask.estimators.persistence import save
    from emfs_dask.serving.exporting import export
    from emfs_dask.serving.loading import load

__all__ = [
    "EMFSClassifier",
    "EMFSRegressor",
    "GaussianTaylorMap",
    "LandmarkClassifier",
    "PolynomialMap",
    "RandomFourierMap",
    "__version__",
    "export",
    "load",
    "save",
]

# Imported on first use, so that workers, `load` and `emfs --help` do not pay for scikit-learn.
_MODULES = {
    "EMFSClassifier": "estimators.emfs_classifier",
    "EMFSRegressor": "estimators.emfs_regressor",
    "GaussianTaylorMap": "estimators.maps",
    "LandmarkClassifier": "estimators.landmark_classifier",
    "PolynomialMap": "estimators.maps",
    "RandomFourierMap": "estimators.maps",
    "export": "serving.exporting",
    "load": "serving.loading",
    "save": "estimators.persistence",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'emfs_dask' has no attribute {name!r}")
    return getattr(import_module(f"emfs_dask.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
