"""A run's folder: the inputs as row stores, the fit's work, and the finished model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from typing import Any

from emfs_dask.data.ingest import ingest
from emfs_dask.data.readers import OnRows, ReadOptions, read_batches
from emfs_dask.data.readers.columns import Finder
from emfs_dask.data.readers.files import find_files
from emfs_dask.data.readers.formats import detect
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.readers.table import Request
from emfs_dask.data.safety import refuse_overwriting
from emfs_dask.engine.plan import DataShape
from emfs_dask.engine.rows import is_target_id
from emfs_dask.errors import InputError
from emfs_dask.estimators.persistence import save
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import Category, RowStore
from emfs_dask.storage.workspace import Workspace, open_workspace
from emfs_dask.table.columns import Coded


@dataclass(frozen=True)
class Run:
    workspace: Workspace
    options: ReadOptions

    def read_source(self, path: str, progress: OnRows | None = None) -> RowStore:
        place = self.workspace.location / "source.zarr"
        return ingest(path, place, self.options, progress=progress)

    def read_target(
        self, path: str, source: RowStore, label: str | None, progress: OnRows | None = None
    ) -> RowStore:
        """Its labels, if it has any, are stored for scoring. `fit` does not look at them."""
        options = _for_target(self.options, source.info["recipe"], label)
        return ingest(path, self.workspace.location / "target.zarr", options, progress=progress)

    def fit(self, model: Any, source: RowStore, target: RowStore | None = None) -> None:
        """Fit with this folder as the store, and save the model with the way to read its input."""
        location = self.workspace.location
        model.set_params(store=location.url, storage_options=dict(location.options) or None)
        model.fit(
            source,
            source.categories["label"],
            sample_domain=source_ids(source),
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
    paths = [*inputs, *outside_paths(options)]
    files = [file.location for path in paths for file in find_files(path, options.storage_options)]
    refuse_overwriting(location, [f for f in files if not f.url.startswith(f"{location.url}/")])
    with open_workspace(location) as workspace:
        yield Run(workspace, options)


def source_names(domains: list[Category]) -> list[Category]:
    """In a file, a negative number names a source. The estimators would take it for the target."""
    return [str(name) for name in domains] if any(map(is_target_id, domains)) else domains


def source_ids(store: RowStore) -> Coded | None:
    """The store's domains as a ``sample_domain``."""
    column = store.categories.get("domain")
    return None if column is None else replace(column, values=source_names(column.values))


def glance_at_source(
    path: str, options: ReadOptions, *, has_target: bool
) -> tuple[DataShape, ReadOptions]:
    """`first_shape`, and the options without the ``--keep`` columns that only a target has."""
    try:
        return first_shape(path, options), options
    except InputError:
        if not (has_target and options.keep):
            raise
    options = _keeping_only_its_own(path, options)
    return first_shape(path, options), options


def first_shape(path: str, options: ReadOptions) -> DataShape:
    """The shape of a source's first batch: enough to refuse a hopeless job before reading on."""
    with closing(read_batches(path, _for_counting(options))) as batches:
        batch = next(batches)
    if batch.labels is None:
        raise InputError(f"Say where the labels of {batch.file} are, with --label COLUMN.")
    return DataShape(max(1, len(batch.x)), batch.x.shape[1])


def full_shape(
    source: str,
    target: str | None,
    options: ReadOptions,
    *,
    source_options: ReadOptions | None = None,
    target_label: str | None = None,
) -> DataShape:
    """Count the rows, classes and domains, and store nothing."""
    n_rows = 0
    classes: set[Any] = set()
    domains: set[Any] = set()
    for batch in read_batches(source, _for_counting(source_options or options)):
        n_rows += len(batch.x)
        classes.update(() if batch.labels is None else batch.labels)
        domains.update(() if batch.domains is None else batch.domains)
    if target is not None:
        options = _for_counting(_for_target(options, batch.recipe, target_label))
        n_rows += sum(len(b.x) for b in read_batches(target, options))
    n_classes, n_sources = max(1, len(classes)), max(1, len(domains))
    return DataShape(max(1, n_rows), batch.x.shape[1], n_classes, n_sources, target is not None)


def _for_target(options: ReadOptions, recipe: Mapping[str, Any], label: str | None) -> ReadOptions:
    """A target may have the source's domain column, but a file of domains is the source's alone."""
    return replace(options.for_target(recipe, label=label), domain=recipe.get("domain"))


def _for_counting(options: ReadOptions) -> ReadOptions:
    """Zeros keep the same rows as means do, and need no pass of their own."""
    return replace(options, missing="zero") if options.missing == "mean" else options


def _keeping_only_its_own(source: str, options: ReadOptions) -> ReadOptions:
    files = find_files(source, options.storage_options)
    with files[0].errors(), detect(files[0])(files[0], Request(options, files)) as table:
        finder = Finder(table, files[0])
        own = finder.many(options.keep, "--keep", required=False)
    return replace(options, keep=tuple(c if isinstance(c, str) else finder.titles[c] for c in own))
