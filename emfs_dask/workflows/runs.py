"""A run's folder: the inputs as row stores, the fit's work, and the finished model."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from emfs_dask.cluster.plan import DataShape
from emfs_dask.data.ingest import Progress, ingest
from emfs_dask.data.readers import ReadOptions, read_batches
from emfs_dask.data.readers.files import find_files
from emfs_dask.data.safety import refuse_overwriting
from emfs_dask.errors import InputError
from emfs_dask.estimators.persistence import save
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore
from emfs_dask.storage.workspace import Workspace, open_workspace


@dataclass(frozen=True)
class Run:
    workspace: Workspace
    options: ReadOptions

    def read_source(self, path: str, progress: Progress | None = None) -> RowStore:
        place = self.workspace.location / "source.zarr"
        return ingest(path, place, self.options, progress=progress)

    def read_target(
        self, path: str, source: RowStore, label: str | None, progress: Progress | None = None
    ) -> RowStore:
        """Its labels, if it has any, are stored for scoring. `fit` does not look at them."""
        options = self.options.for_target(source.info["recipe"], label=label)
        return ingest(path, self.workspace.location / "target.zarr", options, progress=progress)

    def fit(self, model: Any, source: RowStore, target: RowStore | None = None) -> None:
        """Fit with this folder as the store, and save the model with the way to read its input."""
        location = self.workspace.location
        model.set_params(store=location.url, storage_options=dict(location.options) or None)
        model.fit(
            source,
            source.categories["label"],
            sample_domain=source.categories.get("domain"),
            **({} if target is None else {"X_target": target}),
        )
        # Later rows are the target's, so their gaps are filled with its means.
        means = (target or source).info["recipe"].get("means")
        model.input_recipe_ = {
            "reader": source.info["recipe"] | {"means": means},
            "windows": source.info.get("windows"),
        }
        save(model, self.workspace.model)


@contextmanager
def open_run(output: str, options: ReadOptions, inputs: Sequence[str] = ()) -> Iterator[Run]:
    """Claim and lock the folder, unless that would put it among the ``inputs``."""
    location = Location.parse(output, options.storage_options)
    files = [file.location for path in inputs for file in find_files(path, options.storage_options)]
    refuse_overwriting(location, [f for f in files if not f.url.startswith(f"{location.url}/")])
    with open_workspace(location) as workspace:
        yield Run(workspace, options)


def first_shape(path: str, options: ReadOptions) -> DataShape:
    """The shape of a source's first batch: enough to refuse a hopeless job before reading on."""
    with closing(read_batches(path, options)) as batches:
        batch = next(batches)
    if batch.labels is None:
        raise InputError(f"Say where the labels of {batch.file} are, with --label COLUMN.")
    return DataShape(max(1, len(batch.x)), batch.x.shape[1])


def full_shape(source: str, target: str | None, options: ReadOptions) -> DataShape:
    """Count the rows, classes and domains, and store nothing."""
    n_rows = 0
    classes: set[Any] = set()
    domains: set[Any] = set()
    for batch in read_batches(source, options):
        n_rows += len(batch.x)
        classes.update(() if batch.labels is None else batch.labels)
        domains.update(() if batch.domains is None else batch.domains)
    if target is not None:
        n_rows += sum(len(b.x) for b in read_batches(target, options.for_target(batch.recipe)))
    n_classes, n_sources = max(1, len(classes)), max(1, len(domains))
    return DataShape(max(1, n_rows), batch.x.shape[1], n_classes, n_sources, target is not None)
