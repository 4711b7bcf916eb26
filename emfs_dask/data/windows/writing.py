"""From raw recordings to a store of windows, leaving nothing else behind."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from contextlib import AbstractContextManager

from distributed import Client

from emfs_dask.cluster.checks import check_workers
from emfs_dask.data.readers import OnRows, ReadOptions
from emfs_dask.data.readers.files import PathLike, find_files
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.safety import refuse_overwriting
from emfs_dask.data.windows.api import read_windows, stored_recipe
from emfs_dask.data.windows.recipe import WindowRecipe
from emfs_dask.data.windows.settings import WindowSettings
from emfs_dask.storage import format as fmt
from emfs_dask.storage.location import Location
from emfs_dask.storage.lock import writer_lock
from emfs_dask.storage.rows import RowStore


def write_windows(
    path: PathLike,
    output: PathLike,
    settings: WindowSettings,
    options: ReadOptions,
    *,
    by_label: bool,
    like: WindowRecipe | PathLike | None,
    client: Client | None,
    progress: Callable[[str], AbstractContextManager[OnRows]],
) -> RowStore:
    """Store the windows. ``progress`` opens a bar with a title."""
    location = Location.parse(output, options.storage_options)
    paths = [path, *outside_paths(options), *settings.outside_paths(options.storage_options)]
    inputs = [file.location for one in paths for file in find_files(one, options.storage_options)]
    if not isinstance(like, WindowRecipe | None):
        inputs.append(model := Location.parse(like, options.storage_options))
        like = stored_recipe(model)
    refuse_overwriting(location, inputs)
    if client:
        check_workers(client, [])
    # The raw rows wait inside the output, where the workers can read. They are named like an
    # unfinished generation, so finishing the store removes them, and those of killed runs.
    raw = location / f"g{uuid.uuid4().hex[:12]}"
    is_new = not location.exists()
    fmt.claim(location, "rows")  # refuses someone else's folder before the input is read
    with writer_lock(location):
        try:
            with progress("Reading") as report:
                windows = read_windows(
                    path,
                    settings,
                    options,
                    by_label=by_label,
                    like=like,
                    store=raw,
                    progress=report,
                )
            if client:
                check_workers(client, [windows.source])
            with progress("Cutting") as report:
                return windows.write(location, report)
        except BaseException:
            (location if is_new else raw).remove()
            raise
