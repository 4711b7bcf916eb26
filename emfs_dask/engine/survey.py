"""How every fit starts: refuse what cannot fit, cut the rows into blocks, and take their census."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from emfs_dask.cluster.resources import Resources
from emfs_dask.engine.census import Census, take_census
from emfs_dask.engine.plan import DataShape, Plan, format_size
from emfs_dask.engine.rows import Part, Rows, held_bytes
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

    def shape(self, census: Census | None) -> DataShape:
        shape = DataShape(
            n_rows=sum(part.x.shape[0] for part in self.parts),
            n_columns=self.parts[0].x.shape[1],
            held_bytes=held_bytes(self.parts),
            stored=self.workspace is not None and self.max_store > 0,
        )
        if census is None:
            return shape
        return replace(
            shape,
            n_outputs=len(census.outputs.mean if census.outputs else census.class_shares),
            n_sources=len(census.sources),
            has_target=census.target is not None,
        )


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


def why_streamed(plan: Plan, max_store: int, workspace: Workspace) -> str | None:
    """None if the map can be stored."""
    if plan.always_streamed:
        return plan.always_streamed
    map_bytes, size = plan.disk_bytes, format_size(plan.disk_bytes)
    if map_bytes > max_store:
        return f"its {size} exceed the limit for a stored map, {format_size(max_store)}"
    room = workspace.room_for_map()
    if room is not None and map_bytes > 0.95 * room:
        return f"its {size} exceed the free disk, {format_size(room)}"
    return None


def stores_map(job: Job, plan: Plan) -> bool:
    """Decide, and tell the user if a map that they wanted stored is streamed."""
    if job.workspace is None or job.max_store == 0:
        return False
    reason = why_streamed(plan, job.max_store, job.workspace)
    if reason:
        job.runner.progress.note(f"The map is streamed, because {reason}.")
    return reason is None
