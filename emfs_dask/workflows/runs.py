"""A run's folder: the inputs as row stores, the fit's work, and the finished model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from emfs_dask.data.ingest import ingest
from emfs_dask.data.readers import OnRows, ReadOptions
from emfs_dask.data.readers.files import find_files
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.safety import refuse_overwriting
from emfs_dask.estimators.inputs import is_target_id
from emfs_dask.estimators.persistence import save_in_run
from emfs_dask.storage.format import read_header
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore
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
        options = target_options(self.options, source.info["recipe"], label)
        return ingest(path, self.workspace.location / "target.zarr", options, progress=progress)

    def fit(self, model: Any, source: RowStore, target: RowStore | None = None) -> None:
        """Fit with this folder as the store, and save the model with the way to read its input."""
        location = self.workspace.location
        model.set_params(store=location.url, storage_options=dict(location.options) or None)
        model.fit(
            source.matrix,
            source_labels(source),
            sample_domain=source_ids(source),
            sample_weight=source.weights,
            **({} if target is None else {"X_target": target.matrix}),
        )
        # Later rows are the target's, so their gaps are filled with its means.
        means = (target or source).info["recipe"].get("means")
        model.input_recipe_ = {
            "reader": source.info["recipe"] | {"means": means},
            "windows": source.info.get("windows"),
        }
        save_in_run(model, self.workspace)


@contextmanager
def open_run(output: str, options: ReadOptions, inputs: Sequence[str] = ()) -> Iterator[Run]:
    """Claim and lock the folder, unless it would overwrite or lie among the ``inputs``."""
    location = Location.parse(output, options.storage_options)
    paths = [*inputs, *outside_paths(options)]
    files = [file.location for path in paths for file in find_files(path, options.storage_options)]
    refuse_overwriting(location, [f for f in files if not f.url.startswith(f"{location.url}/")])
    with open_workspace(location) as workspace:
        yield Run(workspace, options)


def source_labels(store: RowStore) -> Any:
    """The store's labels as a ``y``. Classes such as 0.5 become text, as they are in a CSV file."""
    column = store.labels
    if isinstance(column, Coded) and any(isinstance(value, float) for value in column.values):
        return replace(column, values=[str(value) for value in column.values])
    return column


def source_ids(store: RowStore) -> Coded | None:
    """The store's domains as a ``sample_domain``.

    In a file, a negative number names a source. It becomes text, or it would mark the target.
    """
    column = store.domains
    if column is None or not any(map(is_target_id, column.values)):
        return column
    return replace(column, values=[str(name) for name in column.values])


def stored_info(path: str, options: ReadOptions) -> dict[str, Any]:
    """What a row store says about its rows. It is empty for any other input."""
    first = find_files(path, options.storage_options)[0]
    header = read_header(first.location) if first.is_zarr else None
    return dict((header or {}).get("info", {}))


def is_regression(path: str | None, options: ReadOptions) -> bool:
    """Whether ``--task`` says so now, or said so when the rows were stored."""
    if options.task or path is None:
        return options.task == "regression"
    return stored_info(path, options).get("recipe", {}).get("task") == "regression"


def reading_notes(source: RowStore, target: RowStore | None) -> list[str]:
    notes = []
    for name, store in {"source": source, "target": target}.items():
        counts = store.info.get("counts", {}) if store else {}
        dropped, filled = counts.get("dropped_rows", 0), counts.get("filled_values", 0)
        if dropped or filled:
            notes.append(f"In the {name}: {dropped:,} row(s) dropped, {filled:,} value(s) filled.")
    return notes


def target_options(
    options: ReadOptions, recipe: Mapping[str, Any], label: str | None
) -> ReadOptions:
    """A target may have the source's domain column, but not its separate file of domains."""
    return replace(options.for_target(recipe, label=label), domain=recipe.get("domain"))
