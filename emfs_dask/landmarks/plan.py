"""The memory and task model of a landmark fit."""

from __future__ import annotations

from dataclasses import dataclass

from emfs_dask.cluster.resources import Resources
from emfs_dask.engine import plan as planning
from emfs_dask.engine.plan import MIB, PROCESS_BYTES, DataShape, Plan, Tiling, ceil_div
from emfs_dask.errors import PlanError
from emfs_dask.model.base import ROW_STEP

MOST_FOLDS = 8
MOST_GATHERED = 2**27
"""The most numbers, landmarks times their width, that a head other than ridge may gather."""
_SAMPLE_ROWS = 20_000
_SAMPLE_CELLS = 2**25
_BATCH_BYTES = 48 * MIB
_SLACK_BYTES = 80 * MIB  # freed arrays that the allocator keeps for the next task


@dataclass(frozen=True)
class LandmarkJob:
    data: DataShape
    n_features: int
    keep: float
    head_copies: int
    """How many times its size the head needs to train on gathered landmarks; 0 for ridge."""


def sample_rows(n_columns: int, n_features: int) -> int:
    """The most rows that the driver learns from, and that one source's weights are solved on."""
    return min(_SAMPLE_ROWS, max(500, _SAMPLE_CELLS // max(n_columns, n_features)))


def batch_rows(n_columns: int) -> int:
    """The rows of several sources that wait on a worker for their solvers."""
    return _BATCH_BYTES // _placed_bytes(n_columns)


def plan_landmarks(job: LandmarkJob, resources: Resources) -> Plan:
    data, h = job.data, job.n_features
    n_gathered = int(job.keep * data.n_rows) if job.head_copies else 0
    _require_gatherable(n_gathered, max(h, data.n_columns))
    tiling = Tiling.of(data.n_rows, data.n_columns, h)
    placed = _placed_bytes(data.n_columns)
    row_bytes = 2 * placed + 48
    block_rows = planning.choose_block_rows(data.n_rows, row_bytes, tiling, resources)
    n_blocks = ceil_div(data.n_rows, block_rows)

    n_sampled = min(data.n_rows, sample_rows(data.n_columns, h))
    n_solved = min(data.n_rows, data.n_sources * n_sampled)
    n_batched = min(n_solved, max(n_sampled, batch_rows(data.n_columns)))
    n_groups = data.n_sources * data.n_outputs
    rule_bytes = 4 * h * (data.n_columns + (MOST_FOLDS + 2) * data.n_outputs + data.n_sources)
    group_bytes = 8 * n_groups * (h + 4)
    gram_bytes = 0 if job.head_copies else 8 * h * (h + data.n_outputs)
    piece_rows = min(data.n_rows, tiling.rows if data.stored else ROW_STEP)
    piece_bytes = piece_rows * (16 * h + 12 * data.n_columns + 32 * data.n_outputs)
    partial_bytes = max(group_bytes, gram_bytes)
    pass_bytes = min(resources.threads, n_blocks) * (
        block_rows * row_bytes + piece_bytes + 2 * partial_bytes
    )
    pass_bytes += planning.waiting_partials(n_blocks) * partial_bytes + 2 * n_gathered * placed
    solve_bytes = 2 * n_batched * placed + min(resources.threads, data.n_sources) * (
        max(n_sampled * (4 * h + 80) + piece_bytes, block_rows * row_bytes)
    )
    worker_bytes = PROCESS_BYTES + _SLACK_BYTES + 3 * rule_bytes + max(pass_bytes, solve_bytes)
    if resources.n_workers:
        worker_bytes += ceil_div(data.held_bytes, resources.n_workers)

    tasks = planning.tree_tasks(n_blocks) + data.n_sources
    width = min(h, n_sampled)
    folds_bytes = (4 * MOST_FOLDS + 32) * width**2 + 40 * MOST_FOLDS * width * data.n_outputs
    tuning_bytes = n_sampled * (6 * h + 48 * data.n_outputs) + folds_bytes
    head_bytes = n_gathered * (3 * placed + 4 * h * job.head_copies) + 4 * gram_bytes
    driver_bytes = (
        PROCESS_BYTES
        + _SLACK_BYTES
        + data.held_bytes
        + (32 * data.n_rows if data.held_bytes else 0)
        + n_sampled * (3 * placed + 4 * h)
        + 4 * rule_bytes
        + 3 * group_bytes
        + max(tuning_bytes, head_bytes)
        + 4096 * tasks
    )
    row_flops = h * (4 * data.n_columns + 4 * data.n_outputs + 100 + job.keep * h)
    return Plan(
        n_rows=data.n_rows,
        n_features=h,
        tiling=tiling,
        block_rows=block_rows,
        band=tiling.features * ceil_div(h, tiling.features),
        share_blocks=False,
        tasks_per_pass=tasks,
        flops=float(data.n_rows * row_flops),
        disk_bytes=tiling.stored_bytes(data.n_rows, h),
        worker_bytes=worker_bytes,
        driver_bytes=driver_bytes,
        advice="lower n_components",
    )


def _placed_bytes(n_columns: int) -> int:
    """A row with its class, source and place."""
    return 4 * n_columns + 24


def _require_gatherable(n_landmarks: int, width: int) -> None:
    if n_landmarks * width > MOST_GATHERED:
        raise PlanError(
            f"This head trains on one machine, on about {n_landmarks:,} landmarks. With {width:,} "
            f"numbers in each, the limit is {MOST_GATHERED // width:,}. Lower keep or "
            'n_components, or use head="ridge", which gathers no rows.'
        )
