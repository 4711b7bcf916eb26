"""From a file to the comparison of a model with its baseline and its rivals.

The command has no output folder, so it works in one that the same command finds again.
"""

from __future__ import annotations

import hashlib
import io
import os
import stat
import tempfile
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from distributed import Client
from sklearn.base import clone, is_classifier

from emfs_dask.checking.metrics import ALL_CLASS_METRICS, ALL_ERROR_METRICS
from emfs_dask.cluster.options import ClusterOptions
from emfs_dask.cluster.resources import Resources
from emfs_dask.cluster.waiting import check_workers
from emfs_dask.data.ingest import fill_policy, ingest
from emfs_dask.data.readers import ReadOptions
from emfs_dask.data.safety import refuse_overwriting
from emfs_dask.data.windows import WindowSettings, read_windows
from emfs_dask.engine.job import Checkpoints, fingerprint
from emfs_dask.engine.plan import DataShape
from emfs_dask.errors import AdaptationWarning, InputError, StoreError
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.sequences import Runs
from emfs_dask.evaluation.comparison import Comparison, compare
from emfs_dask.evaluation.order import Order
from emfs_dask.evaluation.scores import Scores, require_metric
from emfs_dask.evaluation.splits import Rows, require_few_domains
from emfs_dask.storage.format import open_generation
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore
from emfs_dask.storage.run import Workspace, open_workspace
from emfs_dask.table.columns import Coded
from emfs_dask.workflows.display import Display
from emfs_dask.workflows.planning import (
    connect_unless_small,
    ordered_table,
    peek_shape,
    require_feasible,
)
from emfs_dask.workflows.runs import match_class_weight, source_labels
from emfs_dask.workflows.sequences import StoredRecordings, keeping


def evaluate_files(
    model: Estimator,
    path: str,
    options: ReadOptions,
    *,
    windows: WindowSettings,
    scratch: str | None,
    cluster: ClusterOptions,
    display: Display,
    rivals: bool,
    metric: str | None,
    plot: str | None,
) -> Comparison:
    """`compare` on a table, or on raw recordings if ``windows`` has any setting.

    The same call, after an interruption, goes on with the domains that were not yet scored.
    """
    if metric is not None:
        require_metric(metric, ALL_CLASS_METRICS if is_classifier(model) else ALL_ERROR_METRICS)
    picture = None if plot is None else _picture(plot, path, options)
    ordered_by, windows = ordered_table(path, options, windows)
    options = keeping(options, ordered_by)
    shape = peek_shape(path, options) if windows == WindowSettings() else DataShape(1, 1)
    settings = repr((type(model).__name__, model.get_params(), rivals, ordered_by))
    reading = repr((replace(options, storage_options={}), windows))
    name = f"evaluation-{fingerprint(str(Location.parse(path)), reading, settings)[:16]}"
    with (
        open_scratch(name, scratch, options.storage_options) as (workspace, folder),
        connect_unless_small(cluster, [path], options) as client,
    ):
        require_feasible(model, shape, Resources.of(client))
        train, test = _read(path, options, windows, folder, client, display)
        stores = [train] if test is train else [train, test]
        rows = [_digest(store, folder) for store in stores]
        if policy := fill_policy(train.info):  # the store keeps the gaps
            model = clone(model).set_params(missing=policy)
        match_class_weight(model, train)
        sides, order = [rows_of(store) for store in stores], _order_of(test, ordered_by)
        if order and ordered_by and sides[0].domains is None and sides[0].groups is None:
            sides = [replace(sides[0], groups=order.recordings)]  # each fold is whole recordings
        with display.stages():
            checkpoints = Checkpoints(workspace, settings, rows)
            found = compare(
                model, sides[0], sides[-1], rivals, metric, checkpoints=checkpoints, order=order
            )
        if picture:
            _draw(found.scores, picture)
        return found


def rows_of(store: RowStore) -> Rows:
    domains = store.domains if store.domains and store.domains.values else None
    return Rows(store.matrix, source_labels(store), domains, store.weights, store.groups)


def _order_of(store: RowStore, columns: Sequence[str]) -> Order | None:
    if (recordings := StoredRecordings.of(store, columns)) is None:
        return None
    if columns:
        return Order(recordings)
    return Order(
        recordings, store.numbers["start"], partial(Runs.of_windows, store.info["windows"])
    )


def _picture(plot: str, path: str, options: ReadOptions) -> Location:
    """Checked before the fits."""
    if not plot.lower().endswith((".png", ".svg", ".pdf")):
        raise InputError("--plot takes a file whose name ends in .png, .svg or .pdf.")
    picture = Location.parse(plot, options.storage_options)
    refuse_overwriting(picture, [Location.parse(path)])
    return picture


def _draw(scores: Scores, picture: Location) -> None:
    from emfs_dask.report import plot_scores

    content = io.BytesIO()
    figure: Any = plot_scores(scores).figure
    figure.savefig(content, format=picture.url[-3:].lower(), dpi=150)
    picture.write_bytes(content.getvalue())


def _digest(store: RowStore, scratch: Location) -> str:
    """Changes whenever the rows do. A store that is used where it lies is not read for it."""
    header, generation = open_generation(store.location, "rows")
    if not generation.url.startswith(scratch.url):
        return header["generation"]  # each write makes a new one
    digest = hashlib.sha256()
    with generation.errors("read"):
        filesystem, folder = generation.filesystem()
        for file in sorted(filesystem.find(folder)):
            digest.update(filesystem.cat_file(file))
    return fingerprint(digest.hexdigest(), header["categories"], store.vocabularies)


def _read(
    path: str,
    options: ReadOptions,
    windows: WindowSettings,
    folder: Location,
    client: Client | None,
    display: Display,
) -> tuple[RowStore, RowStore]:
    """The rows to train on, and the rows to test on. They differ only for raw recordings."""
    if windows == WindowSettings():
        with display.reading("Reading") as progress:
            store = ingest(path, folder / "rows.zarr", options, progress=progress)
        if store.info.get("cut_by") == "label":
            warnings.warn(
                "These windows were cut where the labels change, which flatters the test. Give "
                "the raw recordings and --length instead.",
                AdaptationWarning,
                stacklevel=2,
            )
        _require_usable(store, client)
        return store, store
    with display.reading("Reading") as progress:
        raw = folder / "raw.zarr"
        cut = read_windows(path, windows, options, by_label=True, store=raw, progress=progress)
    _require_usable(RowStore.open(cut.source), client)
    with display.reading("Cutting test windows") as progress:
        train = test = cut.recut(by_label=False).write(folder / "test.zarr", progress)
    if rows_of(test).domains:  # the folds of two cuts would overlap
        with display.reading("Cutting training windows") as progress:
            train = cut.write(folder / "train.zarr", progress)
    _require_usable(train, client)
    return train, test


def _require_usable(store: RowStore, client: Client | None) -> None:
    if store.labels is None or (isinstance(store.labels, Coded) and not store.labels.values):
        raise InputError("Say which column holds each row's label, with --label COLUMN.")
    if store.domains:
        require_few_domains(store.domains.values)
    if client:
        check_workers(client, [store.location])


@contextmanager
def open_scratch(
    name: str, parent: str | None, options: Mapping[str, Any]
) -> Iterator[tuple[Workspace, Location]]:
    """Hold a folder in ``parent``, or among the temporary files. Success deletes it.

    Its workspace is for checkpoints, which outlive a failure. The copies of the rows do not.
    """
    folder = Location.parse(parent, options) / f"emfs-{name}" if parent else _private_folder(name)
    rows, is_needed = folder / "rows", True
    try:
        with open_workspace(folder) as workspace:
            try:
                yield workspace, rows
                is_needed = False
            finally:
                with suppress(StoreError):
                    rows.remove()
                    is_needed &= any(part.endswith(".zarr") for part in folder.children())
    finally:
        if not is_needed:
            with suppress(StoreError):
                folder.remove()


def _private_folder(name: str) -> Location:
    """Its name can be guessed, so one that somebody else has made is refused."""
    user = os.getuid() if hasattr(os, "getuid") else 0  # on Windows each user has a folder already
    path = Path(tempfile.gettempdir(), f"emfs-{user}-{name}")
    folder = Location.parse(path)
    with folder.errors("create"):
        path.mkdir(mode=0o700, exist_ok=True)
        found = path.lstat()
    if found.st_uid != user or not stat.S_ISDIR(found.st_mode):
        raise StoreError(f"{path} is not a folder of yours. Choose another with --scratch FOLDER.")
    return folder
