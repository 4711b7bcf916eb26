"""How every fit starts: refuse what cannot fit, cut the rows into blocks, and take their census."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from emfs_dask.cluster.plan import Plan, format_size
from emfs_dask.cluster.resources import Resources
from emfs_dask.engine.census import Census, take_census
from emfs_dask.engine.rows import Part, Rows
from emfs_dask.engine.runner import Runner
from emfs_dask.errors import InputError
from emfs_dask.storage.workspace import Workspace


@dataclass(frozen=True)
class Job:
    """The data of a fit, and where it runs."""

    parts: tuple[Part, ...]
    names: Sequence[str] | None
    classify: bool
    runner: Runner
    resources: Resources
    workspace: Workspace | None
    max_store: int
    """The largest map, in bytes, to store in the workspace."""


def survey(
    job: Job, plan_for: Callable[[Census | None, int | None], Plan]
) -> tuple[Rows, Census, Plan]:
    """``plan_for(census, block_rows)`` plans the job; with None, the smallest that it can be."""
    plan = plan_for(None, None)
    plan.require_fit(job.resources)
    while True:
        rows, census = take_census(
            job.runner,
            Rows(job.parts, plan.block_rows),
            classify=job.classify,
            digest=job.workspace is not None,
            names=job.names,
        )
        classes = census.vocabulary.classes
        if classes is not None and len(classes) < 2:
            raise InputError(f"The source has one class, {classes[0]!r}. A classifier needs two.")
        plan = plan_for(census, plan.block_rows)
        plan.require_fit(job.resources)
        if plan.block_rows == rows.block_rows:
            return rows, census, plan


def why_streamed(job: Job, map_bytes: int) -> str | None:
    """None if the map is to be stored."""
    if job.workspace is None or job.max_store == 0:
        return "storing it was not asked for"
    size = format_size(map_bytes)
    if map_bytes > job.max_store:
        return f"its {size} exceed the limit for a stored map, {format_size(job.max_store)}"
    room = job.workspace.room_for_map()
    if room is not None and map_bytes > 0.95 * room:
        return f"its {size} exceed the free disk, {format_size(room)}"
    return None


def stores_map(job: Job, plan: Plan) -> bool:
    """Decide, and tell the user if a map that they wanted stored is streamed."""
    reason = why_streamed(job, plan.disk_bytes)
    if reason and job.workspace and job.max_store:
        job.runner.progress.note(f"The map is streamed, because {reason}.")
    return reason is None
