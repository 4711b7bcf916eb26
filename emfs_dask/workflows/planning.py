"""What a fit would need, and whether it needs workers, worked out without keeping anything."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from typing import TYPE_CHECKING, Any

from sklearn.base import is_classifier

from emfs_dask.cluster.connect import connect, unwinding_on_termination
from emfs_dask.cluster.options import ClusterOptions
from emfs_dask.cluster.resources import Resources
from emfs_dask.data.readers import ReadOptions, read_batches
from emfs_dask.data.readers.files import find_files
from emfs_dask.data.windows import WindowRecipe, WindowSettings, read_windows
from emfs_dask.data.windows.recipe import needing_only
from emfs_dask.engine.columns import count_values
from emfs_dask.engine.job import why_streamed
from emfs_dask.engine.plan import DataShape, Plan, ceil_div
from emfs_dask.errors import InputError
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.effects import n_effects
from emfs_dask.estimators.settings import byte_count
from emfs_dask.model.categories import EMPTY, MOST_INDICATORS
from emfs_dask.model.dates import MOST_DATE_COLUMNS
from emfs_dask.storage.location import Location
from emfs_dask.storage.run import Workspace
from emfs_dask.table.arrays import is_sparse
from emfs_dask.workflows.sequences import keeping
from emfs_dask.workflows.standards import read_standards
from emfs_dask.workflows.targets import (
    first_file,
    holds_recordings,
    is_raw_source,
    left_for_target,
    refuse_window_options,
    stored_info,
)

if TYPE_CHECKING:
    from distributed import Client


MOST_BYTES = 4 * 10**6
"""Of all the input. Threads share the products of so few rows as well as processes would."""


def is_small(cluster: ClusterOptions, inputs: Sequence[str], options: ReadOptions) -> bool:
    """Whether the inputs are small files on this machine, and the user asked for no workers."""
    if cluster != ClusterOptions():
        return False
    return all(total <= MOST_BYTES for total in accumulate(_sizes(inputs, options)))


@contextmanager
def connect_unless_small(
    cluster: ClusterOptions, inputs: Sequence[str], options: ReadOptions
) -> Iterator[Client | None]:
    """`connect`, or None for a job that runs on this process's threads."""
    small = is_small(cluster, inputs, options)
    with unwinding_on_termination() if small else connect(cluster) as client:
        yield client


def _sizes(inputs: Sequence[str], options: ReadOptions) -> Iterator[float]:
    for path in inputs:
        for file in find_files(path, options.storage_options):
            if not file.location.is_local:
                yield float("inf")  # workers share the waiting for a store, too
            elif file.is_zarr:
                entries = Path(file.location.url).rglob("*")
                yield from (entry.stat().st_size for entry in entries if entry.is_file())
            else:
                yield file.size


_Recipe = dict[str, Any]
"""How a target is read, as in a model's ``input_recipe_``."""


def check_settings(model: Estimator) -> None:
    """Raise now what `fit` would raise about the model's parameters."""
    model._recipe()


def check_task(known: Mapping[str, Any], *, regression: bool) -> None:
    """``known`` has the ``target_shares`` or ``target_mean`` that the user gave."""
    if "target_shares" in known and regression:
        raise InputError("--target-shares does not apply to a regression.")
    if "target_mean" in known and not regression:
        raise InputError("--target-mean needs --task regression, or a run that was fitted with it.")


def make_plan(model: Estimator, shape: DataShape, resources: Resources) -> Plan:
    return model._plan(model._as_encoded(shape), resources)


def require_feasible(model: Estimator, shape: DataShape, resources: Resources) -> None:
    make_plan(model, shape, resources).require_fit(resources)


def expected_resources(
    cluster: ClusterOptions, inputs: list[str], options: ReadOptions
) -> Resources:
    """What a fit would get. A running scheduler is asked, and no worker is started."""
    if inputs and is_small(cluster, inputs, options):
        return Resources.of(None)
    if not cluster.joins:
        return Resources.asked_for(cluster)
    with connect(cluster) as client:
        return Resources.of(client)


def source_options(path: str, options: ReadOptions) -> ReadOptions:
    """The options for a source, less the ``--keep`` columns that only its target has."""
    if options.keep:
        try:
            peek_shape(path, options)
        except InputError:
            return replace(options, keep=present_keep_columns(path, options))
    return options


def peek_shape(path: str, options: ReadOptions) -> DataShape:
    """The shape of a source's first batch: enough to refuse a hopeless job before reading on."""
    with closing(read_batches(path, options)) as batches:
        batch = next(batches)
    if batch.labels is None:
        raise InputError(f"Say where the labels of {batch.file} are, with --label COLUMN.")
    n_rows = max(1, batch.x.shape[0])
    return DataShape(n_rows, batch.x.shape[1], nonzeros_per_row=_count_nonzeros(batch.x) / n_rows)


def plan_files(
    model: Estimator,
    source: str,
    target: str | None,
    options: ReadOptions,
    resources: Resources,
    output: str,
    target_label: str | None = None,
    *,
    target_domain: str | None = None,
    windows: WindowSettings | None = None,
    standards: Sequence[str] = (),
) -> dict[str, Any]:
    """`plan_shape` for what the files hold. Raw recordings count as the windows of a fit."""
    ordered_by, windows = ordered_table(source, options, windows or WindowSettings())
    if is_raw_source(source, options, windows):
        shape, recipe = _measure_recordings(model, source, options, windows)
        options, windows = left_for_target(options, windows)
    else:
        for_source = keeping(source_options(source, options) if target else options, ordered_by)
        require_feasible(model, peek_shape(source, for_source), resources)
        shape, recipe = _measure_table(model, source, for_source)
    shape = replace(shape, has_target=target is not None and model.adapt)
    if target is not None and model.adapt:
        for_target = replace(options, label=target_label, domain=target_domain)
        if standards:
            recipe = read_standards(standards, for_target, recipe).allowed_in(recipe)
        n_rows = _count_target_rows(target, for_target, windows, recipe)
        shape = replace(shape, n_rows=shape.n_rows + n_rows, n_target_rows=n_rows)
    return plan_shape(model, shape, resources, Location.parse(output, options.storage_options))


def _measure_table(model: Estimator, path: str, options: ReadOptions) -> tuple[DataShape, _Recipe]:
    """A categorical column or a date counts as the most encoded columns that it can give."""
    n_rows = n_nonzeros = 0
    classes: set[Any] = set()
    domains: set[Any] = set()
    categories: dict[int, set[str]] = {}
    for batch in read_batches(path, options):
        n_rows += batch.x.shape[0]
        n_nonzeros += _count_nonzeros(batch.x)
        classes.update(batch.labels if is_classifier(model) and batch.labels is not None else ())
        domains.update(() if batch.domains is None else batch.domains)
        for column, values in batch.categories.items():
            if len(categories.setdefault(column, set())) <= MOST_INDICATORS:
                categories[column].update(values)
                if (batch.x[:, column] < 0).any():
                    categories[column].add(EMPTY)
    n_indicators = sum(min(len(values), MOST_INDICATORS) for values in categories.values())
    n_encoded = sum(len(values) > MOST_INDICATORS for values in categories.values())
    n_columns = batch.x.shape[1] - len(categories) + n_indicators
    n_columns += n_encoded * n_effects(max(1, len(classes)), classify=is_classifier(model))
    n_columns += (MOST_DATE_COLUMNS - 1) * len(batch.dates)
    n_rows = max(1, n_rows)
    shape = DataShape(n_rows, n_columns, max(1, len(classes)), max(1, len(domains)))
    windows = stored_info(path, options).get("windows")
    recipe = {"reader": batch.recipe, "windows": windows and needing_only(windows, batch.names)}
    return replace(shape, nonzeros_per_row=n_nonzeros / n_rows), recipe


def _measure_recordings(
    model: Estimator, path: str, options: ReadOptions, windows: WindowSettings
) -> tuple[DataShape, _Recipe]:
    """The training windows are counted, and none of their features is computed."""
    with tempfile.TemporaryDirectory(prefix="emfs-") as folder:
        cut = read_windows(path, windows, options, by_label=True, store=folder)
        n_classes = len(count_values(cut.y)) if is_classifier(model) else 1
        shape = DataShape(len(cut), len(cut.names), n_classes, max(1, len(cut.domains)))
    return shape, {"reader": {"columns": cut.names}, "windows": cut.recipe.to_json()}


def _count_target_rows(
    path: str, options: ReadOptions, windows: WindowSettings, recipe: _Recipe
) -> int:
    """The rows that `TargetInput.read` would store."""
    if holds_recordings(path, options, recipe):
        like = WindowRecipe.from_json(recipe["windows"])
        with tempfile.TemporaryDirectory(prefix="emfs-") as folder:
            cut = read_windows(path, windows, options, by_label=False, like=like, store=folder)
            return len(cut)
    refuse_window_options(windows)
    options = options.for_target(recipe["reader"], label=options.label)
    options = replace(options, domain=options.domain or recipe["reader"].get("domain"))
    return sum(batch.x.shape[0] for batch in read_batches(path, options))


def plan_shape(
    model: Estimator, shape: DataShape, resources: Resources, run: Location
) -> dict[str, Any]:
    """The plan as JSON values. A job that cannot fit is refused instead."""
    max_store = byte_count("--max-store", model.max_store)
    plan = make_plan(model, replace(shape, stored=max_store > 0), resources)
    plan.require_fit(resources)
    streamed = why_streamed(plan, max_store, Workspace(run))
    passes = plan.passes | {"writing the map": 1}
    if streamed:
        passes = make_plan(model, replace(shape, stored=False), resources).passes
    tiling, row_bytes = plan.tiling, 4 * shape.n_rows * shape.n_columns
    if shape.nonzeros_per_row:
        row_bytes = int(shape.n_rows * (12 * shape.nonzeros_per_row + 8))
    return {
        "rows": shape.n_rows,
        "columns": shape.n_columns,
        "classes": shape.n_outputs if is_classifier(model) else None,
        "mapped_features": plan.n_features,
        "block_rows": plan.block_rows,
        "blocks": ceil_div(shape.n_rows, plan.block_rows),
        "features_per_task": plan.band,
        "map_chunk": [tiling.rows, tiling.features],
        "map_chunks": tiling.n_chunks(shape.n_rows, plan.n_features),
        "tasks_per_pass": plan.tasks_per_pass,
        "passes": passes if plan.passes else None,
        "flops": plan.flops,
        "stored": streamed is None,
        "why_streamed": streamed if max_store else None,
        "map_bytes": plan.disk_bytes,
        "disk_bytes": row_bytes + (0 if streamed else plan.disk_bytes),
        "workers": resources.n_workers,
        "worker_peak_bytes": plan.worker_bytes,
        "worker_memory_bytes": resources.worker_memory,
        "driver_peak_bytes": plan.driver_bytes,
        "driver_memory_bytes": resources.driver_memory,
    }


def _count_nonzeros(x: Any) -> int:
    """0 for dense rows. A fit may still find them sparse, and then needs less than its plan."""
    return x.nnz if is_sparse(x) else 0


def ordered_table(
    path: str, options: ReadOptions, windows: WindowSettings
) -> tuple[tuple[str, ...], WindowSettings]:
    """``--recording`` with no other window option says that a table's rows are in time order.

    Returns the names of those columns, and the window options that are left.
    """
    rest = replace(windows, recording=None)
    if (
        not windows.recording
        or rest != WindowSettings()
        or not is_raw_source(path, options, windows)
    ):
        return (), windows
    specs = replace(options, keep=tuple(windows.recording))
    return present_keep_columns(path, specs, required_by="--recording"), rest


def present_keep_columns(
    source: str, options: ReadOptions, required_by: str | None = None
) -> tuple[str, ...]:
    with first_file(source, options) as (finder, _):
        present = finder.many(options.keep, required_by or "--keep", required=bool(required_by))
    return tuple(c if isinstance(c, str) else finder.titles[c] for c in present)
