"""Writing an input's rows in the source's columns and units, a bounded batch at a time."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa

from emfs_dask.checking.seen import source_among
from emfs_dask.data.predictions import PredictionWriter
from emfs_dask.data.readers import Batch, ReadOptions
from emfs_dask.data.readers.outside import outside_paths
from emfs_dask.data.windows import WindowSettings
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.estimators.adapting import EMFSEstimator
from emfs_dask.estimators.matrices import fitted_matrix
from emfs_dask.estimators.rowwise import distinct_ids
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.layout import grid_of
from emfs_dask.workflows.planning import first_file
from emfs_dask.workflows.predicting import BatchRouter, model_inputs
from emfs_dask.workflows.routing import input_name
from emfs_dask.workflows.targets import holds_recordings

_TELLING_ROWS = 200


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
    """Every input row is written, and a column that no domain's correction changes is copied."""
    if not isinstance(estimator, EMFSEstimator):
        raise InputError(
            f"A {type(estimator).__name__} corrects no rows. `emfs fit` makes one that does."
        )
    model, progress = replace(estimator.model_, adapts=False), current_progress()
    inputs = [path, *outside_paths(options), *windows.outside_paths(options.storage_options)]
    changed, order = _ever_changed(model), list[str]()
    if holds_recordings(path, options, model.input_recipe):
        changed = model.schema.numeric.tolist()
    else:
        options, order, changed = _keeping_the_rest(model, path, options, changed)
    router = BatchRouter(model, group or input_name(path), target_name)
    found: dict[Any, dict[str, Any]] = {}
    is_source = False
    progress.start("Correcting")
    with PredictionWriter(output, inputs=inputs, storage_options=options.storage_options) as writer:
        for number, batch in enumerate(model_inputs(model, path, options, windows)):
            is_source |= number == 0 and not target_name and _is_source(model, batch, router)
            _, domains = router.route(batch)
            if is_source:
                domains[:] = model.sources[0]
            names = distinct_ids(domains) if len(domains) else []
            x = np.zeros((0, model.schema.n_columns))
            if names:
                schema = replace(model.schema_for(names), missing="drop")  # a gap is no error here
                x = model.corrected(fitted_matrix(schema, batch.matrix, batch.file).values, domains)
            for name in names:
                own = found.setdefault(name, {"name": name, "rows": 0} | _describe(model, name))
                own["rows"] += int((domains == name).sum())
            writer.write_table(_table(model, batch, x, changed, order))
            progress.advance()
    return {"rows": writer.n_rows, "columns": model.schema.n_columns, "domains": [*found.values()]}


def _ever_changed(model: FittedModel) -> list[int]:
    changed: set[int] = set()
    for name in [*model.sources, *model.targets]:
        with suppress(InputError):  # it is raised again if there are rows of that domain
            changed.update(model.changed_columns([name]))
    return sorted(changed)


def _keeping_the_rest(
    model: FittedModel, path: str, options: ReadOptions, changed: Sequence[int]
) -> tuple[ReadOptions, list[str], list[int]]:
    """The options that keep the other columns, all columns in order, and those to compute."""
    schema, recipe = model.schema, model.input_recipe.get("reader") or {}
    titles = _titles(model)
    with first_file(path, options.for_target(recipe)) as (finder, n_files):
        table = finder.table
        dropped: list[Any] = finder.many(options.drop, "--drop", required=False)
        places = [
            finder.by_name(title) if schema.names and table.names else None for title in titles
        ]
        is_plain = None not in places
        computed = list(changed) if is_plain else schema.numeric.tolist()
        replaced = {places[column]: titles[column] for column in computed}
        if not is_plain:
            bridged = (own.bridge.names or () for own in model.targets.values() if own.bridge)
            others = [finder.by_name(name) for names in bridged for name in names]
            grid = grid_of(finder.titles) if grid_of(titles) else {}
            dropped += [*replaced, *others, *grid, *([] if table.names else range(table.width))]
            replaced = {}
        elements = {column for own in table.lists.values() for column in own} | table.lists.keys()
        columns = ["@file"] * (n_files > 1) + [*table.vectors, *range(table.width)]
        columns = [c for c in columns if c in replaced or c not in {*dropped, *elements}]
        order = [
            replaced.get(c) or (c if isinstance(c, str) else finder.titles[c]) for c in columns
        ]
    keep = [title for title, column in zip(order, columns, strict=True) if column not in replaced]
    if not is_plain or table.lists:
        computed = schema.numeric.tolist()
        keep = [title for title in keep if title not in {titles[column] for column in computed}]
        order = [*keep, *(titles[column] for column in computed)]
    return replace(options, keep=(*options.keep, *keep), missing="pass"), order, computed


def _titles(model: FittedModel) -> list[str]:
    """Columns with no names are numbered from 1, as the reader's options have them."""
    recipe, schema = model.input_recipe.get("reader") or {}, model.schema
    return schema.names or recipe.get("features") or [str(n + 1) for n in range(schema.n_columns)]


def _is_source(model: FittedModel, batch: Batch, router: BatchRouter) -> bool:
    """Whether unnamed rows are the source's own, which a target's correction would spoil."""
    keys = model.shared.profile and model.shared.profile.keys
    is_named = batch.domains is not None or model.known_route(router.default_group) is not None
    if is_named or not keys or batch.matrix.absent or batch.x.shape[1] != model.schema.n_columns:
        return False
    missing = "drop" if model.schema.missing == "error" else model.schema.missing
    plain = replace(model.only(None), schema=replace(model.schema, missing=missing))
    try:
        x = fitted_matrix(plain.schema, batch.matrix).values[:_TELLING_ROWS]
    except InputError:  # a bridge's columns
        return False
    if not len(x) or source_among(plain.apply(lambda rows, _: rows, x, None), keys).mean() < 0.5:
        return False
    if len(model.sources) > 1:
        raise InputError(
            f"{batch.file} holds rows of the sources. Name their column with --domain."
        )
    return True


def _describe(model: FittedModel, name: Any) -> dict[str, Any]:
    titles, route = _titles(model), model.route(name)
    return {
        "is_source": route < len(model.sources),
        "changed_columns": [titles[column] for column in model.changed_columns([name])],
        "held_back": model.correction(route).held_back,
    }


def _table(
    model: FittedModel, batch: Batch, x: np.ndarray, computed: Sequence[int], order: Sequence[str]
) -> pa.Table:
    """A row of empty cells stays one. Columns that ``order`` does not name come first."""
    places, titles = pa.array(np.cumsum(~batch.dropped) - 1, mask=batch.dropped), _titles(model)
    columns = dict(zip(batch.kept.column_names, batch.kept.columns, strict=True))
    x = np.asfortranarray(x, dtype=batch.x.dtype)
    for column in computed:
        columns[titles[column]] = pa.array(x[:, column], from_pandas=True).take(places)
    rank = {title: place for place, title in enumerate(order)}
    return pa.table(dict(sorted(columns.items(), key=lambda item: rank.get(item[0], -1))))
