"""A fit's table and where it runs, and how every fit starts."""

from __future__ import annotations

from dataclasses import dataclass, replace

from emfs_dask.cluster.resources import Resources
from emfs_dask.engine.census import Census, take_census
from emfs_dask.engine.checkpoints import Checkpoints
from emfs_dask.engine.plan import DataShape, Plan, format_size
from emfs_dask.engine.runner import Runner
from emfs_dask.storage.workspace import Workspace
from emfs_dask.table.table import Table


@dataclass(frozen=True)
class Job:
    table: Table
    runner: Runner
    resources: Resources
    workspace: Workspace | None
    max_store: int
    """The largest map, in bytes, to store in the workspace."""

    @property
    def shape(self) -> DataShape:
        table = self.table
        return DataShape(
            n_rows=table.n_rows,
            n_columns=table.schema.n_encoded,
            n_outputs=table.n_outputs,
            n_sources=len(table.sources),
            has_target=table.has_target,
            held_bytes=sum(part.held_bytes for part in table.parts),
            stored=self.workspace is not None and self.max_store > 0,
        )

    def start(self, plan: Plan) -> tuple[Job, Census, Checkpoints]:
        """Refuse a plan that cannot fit, cut the table into its blocks, and take the census."""
        plan.require_fit(self.resources)
        table = self.table.in_blocks_of(plan.block_rows)
        census = take_census(self.runner, table, digest=self.workspace is not None)
        checkpoints = Checkpoints(self.workspace, census.rows_digest, census.labels_digest)
        return replace(self, table=table), census, checkpoints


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
