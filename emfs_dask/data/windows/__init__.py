"""Cut sensor recordings into windows with named features, lazily and out of core."""

from emfs_dask.data.windows.api import WindowSettings, cut_windows, read_windows, window_batches
from emfs_dask.data.windows.recipe import WindowRecipe
from emfs_dask.data.windows.table import WindowBatch, Windows

__all__ = [
    "WindowBatch",
    "WindowRecipe",
    "WindowSettings",
    "Windows",
    "cut_windows",
    "read_windows",
    "window_batches",
]
