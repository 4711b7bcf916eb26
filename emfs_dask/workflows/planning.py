"""What a fit would need, worked out without running or storing anything."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from emfs_dask.cluster.resources import Resources
from emfs_dask.engine.plan import DataShape, ceil_div, format_size
from emfs_dask.engine.survey import why_streamed
from emfs_dask.estimators.settings import byte_count
from emfs_dask.storage.location import Location
from emfs_dask.storage.workspace import Workspace


def describe_plan(
    model: Any, shape: DataShape, resources: Resources, run: Location
) -> tuple[dict[str, Any], str]:
    """The plan as JSON values and in words. A job that cannot fit is refused instead."""
    max_store = byte_count("--max-store", model.max_store)
    plan = model._plan(replace(shape, stored=max_store > 0), resources)
    plan.require_fit(resources)
    streamed = why_streamed(plan, max_store, Workspace(run))
    tiling, row_bytes = plan.tiling, 4 * shape.n_rows * shape.n_columns
    fields = {
        "rows": shape.n_rows,
        "columns": shape.n_columns,
        "classes": shape.n_outputs,
        "mapped_features": plan.n_features,
        "block_rows": plan.block_rows,
        "blocks": ceil_div(shape.n_rows, plan.block_rows),
        "features_per_task": plan.band,
        "map_chunk": [tiling.rows, tiling.features],
        "map_chunks": tiling.n_chunks(shape.n_rows, plan.n_features),
        "tasks_per_pass": plan.tasks_per_pass,
        "flops": plan.flops,
        "stored": streamed is None,
        "map_bytes": plan.disk_bytes,
        "disk_bytes": row_bytes + (0 if streamed else plan.disk_bytes),
        "workers": resources.n_workers,
        "worker_peak_bytes": plan.worker_bytes,
        "worker_memory_bytes": resources.worker_memory,
        "driver_peak_bytes": plan.driver_bytes,
        "driver_memory_bytes": resources.driver_memory,
    }
    if streamed is None:
        where = (
            f"{format_size(plan.disk_bytes)} for the map, in {fields['map_chunks']:,} chunks "
            f"of {tiling.rows:,} x {tiling.features:,}"
        )
    else:
        where = "the map is streamed" + (f", because {streamed}" if max_store else "")
    lines = {
        "Data": f"{shape.n_rows:,} rows, {shape.n_columns:,} columns, {shape.n_outputs:,} classes",
        "Features": f"{plan.n_features:,}",
        "Tasks": f"{plan.tasks_per_pass:,} a pass, each on {plan.block_rows:,} rows "
        f"and {plan.band:,} features",
        "Disk": f"{format_size(row_bytes)} for the rows; {where}",
        "Workers": f"{resources.n_workers:,}, each at most {format_size(plan.worker_bytes)} "
        f"of {format_size(resources.worker_memory)}",
        "Driver": f"at most {format_size(plan.driver_bytes)} "
        f"of {format_size(resources.driver_memory)}",
    }
    return fields, "\n".join(f"{name + ':':<10}{text}" for name, text in lines.items())
