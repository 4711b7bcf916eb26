"""Modules that are imported on first use, so that loading a model and predicting start quickly.

Whatever the estimators import takes Dask from here, and its types under ``TYPE_CHECKING``. What
reads a model's file does the same with Zarr and fsspec.
"""

from __future__ import annotations

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeGuard

__all__ = ["da", "dask", "distributed", "fsspec", "is_dask_array", "zarr"]


class _DeferredModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # pickle and inspect look for these
            raise AttributeError(attribute)
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import dask
    import dask.array as da
    import distributed
    import fsspec
    import zarr
else:
    dask, da, distributed = map(_DeferredModule, ["dask", "dask.array", "distributed"])
    fsspec, zarr = map(_DeferredModule, ["fsspec", "zarr"])


def is_dask_array(value: Any) -> TypeGuard[da.Array]:
    """``isinstance(value, da.Array)``, which cannot be true before that module is imported."""
    return "dask.array" in sys.modules and isinstance(value, da.Array)
