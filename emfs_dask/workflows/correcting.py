"""Writing an input's rows in the source's columns and units, a bounded batch at a time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from emfs_dask.checking.seen import source_among
from emfs_dask.data.cells import listing, name_key
from emfs_dask.data.predictions import PredictionWriter
from emfs_dask.data.readers import Batch, ReadOptions
from emfs_dask.data.readers.files import FILE_COLUMN, choose_files, find_files
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.windows import WindowSettings
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.estimators.adapting import EMFSEstimator
from emfs_dask.estimators.matrices import fitted_matrix
from emfs_dask.estimators.rowwise import distinct_ids
from emfs_dask.model.corrector import Corrector
from emfs_dask.model.fitted import FittedModel
from emfs_dask.workflows.predicting import BatchRouter, model_inputs
from emfs_dask.workflows.routing import input_name
from emfs_dask.workflows.targets import holds_recordings

_NEARLY_ALL = 0.9
"""Of a file's rows must be the source's, or must not be, unless something names their domain."""


def correct_files(
    estimator: Any,
    path: str,
    output: str,
    options: ReadOptions,
    *,
    windows: WindowSettings,
    target_name: str | None,
    group: str | None,
) -> dict[str, Any]:
    """Every input row is written. Columns that are no numeric features are copied as typed."""
    if not isinstance(estimator, EMFSEstimator):
        raise InputError(
            f"A {type(estimator).__name__} corrects no rows. `emfs fit` makes one that does."
        )
    model, progress = replace(estimator.model_, adapts=False), current_progress()
    if options.missing and options.missing != model.schema.missing:
        raise InputError("`emfs correct` keeps every row and every gap. Leave out --missing.")
    inputs = [path, *outside_paths(options), *windows.outside_paths(options.storage_options)]
    if not holds_recordings(path, options, model.input_recipe):
        files = choose_files(find_files(path, options.storage_options), options)
        keep = (*[FILE_COLUMN] * (len(files) > 1), *options.keep)
        options = replace(options, keep=keep, keeps_all=True, missing="pass")
    router = BatchRouter(model, group or input_name(path), target_name)
    is_named = target_name is not None or model.known_route(router.default_group) is not None
    own_rows, header = _SourceRows(model), None
    found: dict[Any, dict[str, Any]] = {}
    progress.start("Correcting")
    with PredictionWriter(output, inputs=inputs, storage_options=options.storage_options) as writer:
        for batch in model_inputs(model, path, options, windows):
            header = header or _Header(model, batch, options)
            _, domains = router.route(batch)
            if not is_named and batch.domains is None and own_rows.include(batch):
                domains[:] = model.sources[0]
            names = distinct_ids(domains) if len(domains) else []
            for name in names:
                if name not in found:
                    found[name] = _describe(model, name, header.features)
                found[name]["rows"] += int((domains == name).sum())
            x = np.zeros((0, model.schema.n_columns))
            if names:
                corrector = Corrector(model, names)
                rows = fitted_matrix(corrector.schema, batch.matrix, batch.file)
                x = corrector.values(rows.values, domains)
            writer.write_table(header.table(batch, x, as_text=not writer.is_parquet))
            progress.advance()
    return {"rows": writer.n_rows, "columns": model.schema.n_columns, "domains": [*found.values()]}


class _Header:
    """The columns to write: the first file's, in its order if it has all of the source's."""

    def __init__(self, model: FittedModel, first: Batch, options: ReadOptions) -> None:
        schema, recipe = model.schema, first.recipe
        numbers = [str(place + 1) for place in range(schema.n_columns)]
        given = recipe.get("features", [])
        if len(given) != schema.n_columns or first.names not in (None, schema.names):
            given = schema.names or numbers  # those of a bridge are converted
        self.features: list[str] = schema.names or given
        self._numeric = {column: self.features[column] for column in schema.numeric.tolist()}
        self._first_file = first.file
        # Categories and dates are kept columns, which a file may spell otherwise or only number.
        self._spellings = {
            name_key(own[column]): self.features[column]
            for own in (self.features, given)
            for column in [*schema.categories, *schema.dates]
        }
        kept, spelt = self._kept(first), dict(zip(given, self.features, strict=True))
        in_file = {spelt.get(title, title): n for n, title in enumerate(recipe.get("header", ()))}
        features = dict.fromkeys(self.features)
        self._names = [*(name for name in kept if name not in features), *features]
        if features.keys() <= in_file.keys():
            self._names.sort(key=lambda name: in_file.get(name, -1))
        dropped = {name_key(name) for spec in options.drop for name in spec.split(",")}
        self._unwanted = {name for name in features if name_key(name) in dropped}
        self._types = {name: cells.type for name, cells in kept.items()}

    def table(self, batch: Batch, x: np.ndarray, *, as_text: bool) -> pa.Table:
        """A row of empty cells stays one, and a column that the batch's file lacks is empty."""
        columns = self._kept(batch)
        if further := sorted(columns.keys() - self._names):
            raise InputError(
                f"{batch.file} has columns that {self._first_file} lacks: {listing(further)}. "
                "Leave them out with --drop, or correct each file by itself."
            )
        places = pa.array(np.cumsum(~batch.dropped) - 1, mask=batch.dropped)
        x = np.asfortranarray(x, dtype=batch.x.dtype)
        gaps = np.isnan(x)
        is_whole = as_text & ((x == x.round()) & (np.abs(x) < 2**53) | gaps).all(axis=0)
        is_whole &= ~gaps.all(axis=0)
        for column, name in self._numeric.items():
            cells = pa.array(x[:, column], from_pandas=True).take(places)
            columns[name] = cells.cast(pa.int64()) if is_whole[column] else cells  # 1, not 1.0
        for name in self._names - columns.keys():
            columns[name] = pa.nulls(len(places), self._types.get(name, pa.string()))
        return pa.table({name: columns[name] for name in self._names if name not in self._unwanted})

    def _kept(self, batch: Batch) -> dict[str, Any]:
        """By names that differ from each other, and from those of the numeric features."""
        kept, taken = {}, set(self._numeric.values())
        for title, cells in zip(batch.kept.column_names, batch.kept.columns, strict=True):
            name = self._spellings.get(name_key(title), title)
            while name in kept or name in taken:
                name = f"input_{name}"
            kept[name] = cells
        return kept


class _SourceRows:
    """Knows the source's own rows again, which a target's correction would spoil."""

    def __init__(self, model: FittedModel) -> None:
        missing = "drop" if model.schema.missing == "error" else model.schema.missing
        self._model = replace(model.only(None), schema=replace(model.schema, missing=missing))
        self._keys = model.shared.profile and model.shared.profile.keys
        self._n_rows = self._n_own = 0

    def include(self, batch: Batch) -> bool:
        """Whether the rows so far are the source's. If the model knows only a sample of those,
        the first batch decides."""
        if self._keys and (self._keys.sampled == 1 or not self._n_rows):
            is_own = source_among(self._encoded(batch), self._keys)
            self._n_rows, self._n_own = self._n_rows + len(is_own), self._n_own + is_own.sum()
        share = self._n_own / max(1, self._n_rows)
        if share > 1 - _NEARLY_ALL and len(self._model.sources) > 1:
            raise InputError(
                f"{batch.file} holds rows of the sources. Name their column with --domain."
            )
        if 1 - _NEARLY_ALL < share < _NEARLY_ALL:
            raise InputError(
                f"{batch.file} holds rows of the source and others. Give the others by themselves, "
                "or --target-name if all are of one target."
            )
        return share >= _NEARLY_ALL

    def _encoded(self, batch: Batch) -> np.ndarray:
        """Its whole rows, which are none if it has other columns than the source."""
        schema = self._model.schema
        is_like = batch.names in (None, schema.names) and batch.x.shape[1] == schema.n_columns
        if batch.absent or not is_like or not batch.x.shape[0]:
            return np.zeros((0, schema.n_encoded))
        x = self._model.apply(
            lambda rows, _: rows, fitted_matrix(schema, batch.matrix).values, None
        )
        return x[np.isfinite(x).all(axis=1)]


def _describe(model: FittedModel, name: Any, titles: Sequence[str]) -> dict[str, Any]:
    if (route := model.route(name)) == len(model.sources):
        whose = f"The rows of {name!r}" if isinstance(name, str) else "These rows"
        targets = f" --target-name chooses among {listing(map(str, model.targets))}."
        raise InputError(
            f"{whose} are of no known domain, so they cannot be corrected. `emfs adapt` adds a "
            f"target.{targets if model.targets else ''}"
        )
    return {
        "name": name,
        "rows": 0,
        "is_source": route < len(model.sources),
        "changed_columns": [titles[column] for column in model.changed_by(route)],
        "held_back": model.correction(route).held_back,
    }
