"""Stream an input into a row store, unless that has been done already."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import fields, replace
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask._version import __version__
from emfs_dask.data.cells import listing
from emfs_dask.data.options import ROLES
from emfs_dask.data.readers import Batch, OnRows, ReadOptions, read_batches
from emfs_dask.data.readers.files import InputFile, PathLike, find_files
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.readers.stored import INPUT_ROW, aliases, row_stores
from emfs_dask.data.readers.stream import as_frame
from emfs_dask.data.safety import refuse_overwriting
from emfs_dask.errors import InputError, StoreError
from emfs_dask.model.schema import FILLS
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore, writing

_COUNTS = {
    "Dropped rows": "dropped_rows",
    "Filled values": "filled_values",
    "Rows without a label, domain or weight": "unlabelled_rows",
}


def ingest(
    path: PathLike,
    location: PathLike,
    options: ReadOptions | None = None,
    *,
    progress: OnRows | None = None,
    in_place: bool = True,
) -> RowStore:
    """The input as a row store, with its labels, domains and weights if it has them.

    A row store that needs no change is used where it is, if ``in_place``. An undamaged store at
    ``location`` is reused if it was made from the same unchanged files with the same options.

    The store's ``info`` has ``"counts"``, and a ``"recipe"`` for `ReadOptions.for_target`. The
    ``"windows"`` of a row store are passed on.
    """
    options = options or ReadOptions()
    if options.missing == "pass":
        raise InputError("A row store cannot hold missing values: fill or drop them.")
    location = Location.parse(location, options.storage_options)
    files = find_files(path, options.storage_options)
    stores = row_stores(files)
    for own in stores:
        options = replace(options, missing=options.missing or fill_policy(own.info))
    for other in outside_paths(options):
        files += find_files(other, options.storage_options)
    alone = in_place and len(files) == len(stores) == 1
    if alone and (store := _in_place(stores[0], path, options)):
        return store
    refuse_overwriting(location, [file.location for file in files])
    signature = _signature(files, options)
    if signature and (store := _finished(location, signature)):
        return store
    info = {"signature": signature, **_window_recipe(stores, files)}
    with closing(read_batches(path, options)) as batches:
        first = next(batches)  # most faults show here, before anything is written
        return _write(first, batches, location, options, info, progress)


def fill_policy(info: Mapping[str, Any]) -> str | None:
    """How a model is to fill the gaps of the row store with this ``info``, if it may have any."""
    policy = info.get("recipe", {}).get("missing")
    return policy if policy in FILLS else None


def summarize(store: RowStore) -> tuple[dict[str, Any], str]:
    """What `ingest` stored, as JSON values and in words."""
    counts, recipe = store.info["counts"], store.info["recipe"]
    values = {role: column.values for role, column in store.categories.items()}
    ignored = [name for name in recipe["ignored"] if name not in store.texts]
    summary = {
        "store": str(store.location),
        "rows": store.shape[0],
        "features": store.shape[1],
        **counts,
        "feature_names": store.names,
        "categorical_columns": recipe["categorical"],
        "date_columns": recipe.get("dates", []),
        "task": recipe["task"],
        "classes": values.get("label"),
        "domains": values.get("domain"),
        "kept_columns": list(store.texts),
        "ignored_columns": ignored,
    }
    lines = [f"{store.location}: {store.shape[0]:,} rows, {store.shape[1]:,} features"]
    for title, names in {
        "Classes": values.get("label"),
        "Domains": values.get("domain"),
        "Categorical columns": recipe["categorical"],
        "Date columns": recipe.get("dates"),
        "Kept columns": store.texts,
        "Ignored columns": ignored,
    }.items():
        if names:
            lines.append(f"{title}: {listing(map(str, names))}")
    if "label" in store.numbers:
        lines.append("The labels are numbers, for a regression.")
    if isinstance(recipe.get("label"), list):
        lines.append(f"Outputs: {listing(recipe['label'])}")
    lines += [f"{title}: {counts[name]:,}" for title, name in _COUNTS.items() if counts[name]]
    return summary, "\n".join(lines)


def _in_place(store: RowStore, path: PathLike, options: ReadOptions) -> RowStore | None:
    """The store with a recipe in its ``info``, if reading it would give just what it holds."""
    counts = store.info.get("counts", {})
    need = options.labels_needed(options.expected_columns(None))
    # `ingest` has judged the labels of its own stores, and counted the rows that lack one.
    known = "unlabelled_rows" in counts and not (counts["unlabelled_rows"] and need == "rows")
    if fill_policy(store.info) and counts.get("filled_values") and options.missing not in FILLS:
        return None
    applied = store.info.get("recipe", {})
    if any({*getattr(options, n)} - {*applied.get(n, ())} for n in ("missing_code", "unlabelled")):
        return None
    tally = _Tally()
    with closing(read_batches(path, options)) as batches:
        for batch in batches:
            if not tally.recipe and not _is_unchanged(batch, store):
                return None
            if known:
                break
            tally.add(batch)
    if not known:
        if tally.rows != store.shape[0]:
            return None
        store.info.update({**tally.info(options), **store.info})
    recipe = store.info["recipe"]
    recipe["missing"] = options.missing or recipe["missing"]
    recipe["task"] = batch.recipe["task"]
    return store


def _is_unchanged(batch: Batch, store: RowStore) -> bool:
    same = batch.x.shape[1] == store.shape[1] and batch.names == store.names
    if not same or (store.names and batch.recipe["features"] != store.names):
        return False
    if batch.categories.keys() != store.matrix.categories.keys():
        return False
    return all(
        role in (store.numbers if values.dtype.kind == "f" else store.categories)
        and batch.recipe[role] in aliases(store, role)
        for role, values in _by_role(batch).items()
    )


def _by_role(batch: Batch) -> dict[str, np.ndarray]:
    """Classes and domains, which are objects, and outputs, weights and groups, which are floats."""
    columns = zip(ROLES, (batch.labels, batch.domains, batch.weights, batch.groups), strict=True)
    return {role: values for role, values in columns if values is not None}


def _signature(files: Sequence[InputFile], options: ReadOptions) -> str | None:
    stamps = [file.stamp() for file in files]
    if None in stamps:
        return None
    settings = {f.name: getattr(options, f.name) for f in fields(options)}
    del settings["storage_options"]
    content = json.dumps([__version__, stamps, settings], sort_keys=True, default=dict)
    return hashlib.sha256(content.encode()).hexdigest()


def _finished(location: Location, signature: str) -> RowStore | None:
    with suppress(StoreError):
        store = RowStore.open(location)
        if store.info.get("signature") == signature:
            store.verify()
            return store
    return None


def _window_recipe(stores: Sequence[RowStore], files: Sequence[InputFile]) -> dict[str, Any]:
    recipes = [store.info.get("windows") for store in stores]
    if not any(recipes):
        return {}
    # Files of different devices are read differently, and still give the same features.
    cuts = [recipe and {**recipe, "columns": None} for recipe in recipes]
    if any(cut != cuts[0] for cut in cuts):
        raise InputError(f"{files[0]} and the stores beside it were cut into different windows.")
    return {name: stores[0].info[name] for name in ("windows", "cut_by") if name in stores[0].info}


def _write(
    first: Batch,
    rest: Iterable[Batch],
    location: Location,
    options: ReadOptions,
    info: dict[str, Any],
    progress: OnRows | None,
) -> RowStore:
    roles = _by_role(first)
    tally = _Tally()
    with writing(location, first.x.shape[1], first.names) as writer:
        for batch in chain([first], rest):
            n_rows, categories = batch.x.shape[0], dict[str, np.ndarray]()
            numbers = {INPUT_ROW: tally.input_rows + np.flatnonzero(~batch.dropped)}
            for role, like in roles.items():
                # Among a target's files, some may have labels and others none.
                values = _by_role(batch).get(role, np.full((n_rows, *like.shape[1:]), np.nan))
                (numbers if like.dtype.kind == "f" else categories)[role] = values
            writer.append(batch.matrix, categories, numbers)
            kept = as_frame(batch.kept).astype("string").fillna("")
            writer.append_texts({name: column.tolist() for name, column in kept.items()})
            tally.add(batch)
            if progress:
                progress(tally.input_rows, batch.done)
        if not tally.rows:
            raise InputError(
                f"Each of the {tally.input_rows:,} rows of {first.file} lacks a value, so none is "
                "left. Leave out the emptiest columns with --drop"
                + (", or give --missing mean." if options.missing != "mean" else ".")
            )
        asked = {role: ",".join(options.specs(role)) for role in roles}
        asked = {role: spec for role, spec in asked.items() if spec and "://" not in spec}
        return writer.finish({**info, **tally.info(options), "asked": asked})


class _Tally:
    """What was read, dropped and filled."""

    def __init__(self) -> None:
        self.recipe: dict[str, Any] = {}
        self.rows = self.input_rows = self._filled = self._unlabelled = 0
        self._files: set[str] = set()

    def add(self, batch: Batch) -> None:
        self.recipe = batch.recipe
        self.rows += batch.x.shape[0]
        self.input_rows += len(batch.dropped)
        self._filled += batch.filled
        if empty := [pd.isna(values) for values in _by_role(batch).values()]:
            self._unlabelled += int(np.column_stack(empty).any(axis=1).sum())
        self._files.add(batch.file)

    def info(self, options: ReadOptions) -> dict[str, Any]:
        return {
            "recipe": {**self.recipe, "missing": options.missing},
            "counts": {
                "files": len(self._files),
                "input_rows": self.input_rows,
                "dropped_rows": self.input_rows - self.rows,
                "filled_values": self._filled,
                "unlabelled_rows": self._unlabelled,
            },
        }
