"""The memory and task model of an EMFS fit."""

from __future__ import annotations

from dataclasses import dataclass

from emfs_dask.cluster.resources import Resources
from emfs_dask.engine import plan as planning
from emfs_dask.engine.plan import MIB, PROCESS_BYTES, DataShape, Plan, Tiling, ceil_div
from emfs_dask.model.base import ROW_STEP
from emfs_dask.model.kernels import MapSize

SAMPLE_ROWS = 10_000
_SAMPLE_BYTES = 96 * MIB
_MOST_SUM_BYTES = 32 * MIB
_MOST_BAND = 2**17


@dataclass(frozen=True)
class EMFSJob:
    data: DataShape
    map: MapSize
    features_per_round: int
    rounds: int


def sample_rows(n_columns: int) -> int:
    """The most source rows, and the most target rows, that the driver gathers."""
    return min(SAMPLE_ROWS, max(256, _SAMPLE_BYTES // (4 * n_columns)))


def plan_emfs(job: EMFSJob, resources: Resources) -> Plan:
    data = job.data
    n_features, n_lifted, map_bytes = job.map
    n_groups = (data.n_sources + 1) * data.n_outputs if data.has_target else 0
    tiling = Tiling.of(data.n_rows, data.n_columns, n_features)
    prepared_row = 4 * (n_lifted + data.n_outputs) + 16
    row_bytes = 8 * data.n_columns + 2 * prepared_row + 32
    block_rows = planning.choose_block_rows(data.n_rows, row_bytes, tiling, resources)
    n_blocks = ceil_div(data.n_rows, block_rows)

    budget = planning.block_budget(resources)
    feature_bytes = 8 * (data.n_outputs + n_groups)
    most_band = min(min(_MOST_SUM_BYTES, budget // 4) // feature_bytes, _MOST_BAND)
    n_tiles = ceil_div(n_features, tiling.features)
    band = tiling.features * planning.even_share(n_tiles, max(1, most_band // tiling.features))
    n_bands = ceil_div(n_features, band)
    share_blocks = n_bands > 1 and data.n_rows * prepared_row <= budget

    n_selected = min(n_features, job.features_per_round * job.rounds)
    sum_bytes = band * feature_bytes
    gram_bytes = 8 * n_selected * (min(n_selected, job.features_per_round) + data.n_outputs)
    scratch = 12 * min(block_rows, ROW_STEP) * n_selected + 6 * sum_bytes + 64 * band
    if data.stored:
        scratch += 16 * tiling.rows * tiling.features
    task_bytes = block_rows * row_bytes + scratch + 2 * map_bytes + 16 * MIB
    n_sampled = min(data.n_rows, 2 * sample_rows(data.n_columns))
    sample_bytes = 4 * n_sampled * data.n_columns
    waiting = planning.waiting_partials(n_blocks) * max(sum_bytes, gram_bytes)
    worker_bytes = (
        PROCESS_BYTES
        + min(resources.threads, n_blocks * n_bands) * task_bytes
        + max(waiting, 2 * sample_bytes)
        + (data.n_rows * prepared_row if share_blocks else 0)
        + 16 * n_features // max(1, resources.n_workers)
        + (ceil_div(data.held_bytes, resources.n_workers) if resources.n_workers else 0)
    )

    tasks = n_bands * (planning.tree_tasks(n_blocks) + 3) + (n_blocks if share_blocks else 0)
    axes_bytes = 3 * sample_bytes + 24 * min(n_sampled, data.n_columns) ** 2
    solver_bytes = 64 * n_selected**2 + 6 * n_sampled * (n_selected + 8 * data.n_outputs)
    driver_bytes = (
        PROCESS_BYTES
        + data.held_bytes
        + sample_bytes
        + max(axes_bytes, solver_bytes)
        + 3 * map_bytes
        + 4096 * tasks
    )
    rounds = min(job.rounds, ceil_div(n_features, job.features_per_round))
    row_flops = rounds * n_features * (2 * data.n_outputs + 4) + n_selected**2
    return Plan(
        n_rows=data.n_rows,
        n_features=n_features,
        tiling=tiling,
        block_rows=block_rows,
        band=band,
        share_blocks=share_blocks,
        tasks_per_pass=tasks,
        flops=float(data.n_rows * row_flops),
        disk_bytes=tiling.stored_bytes(data.n_rows, n_features),
        worker_bytes=worker_bytes,
        driver_bytes=driver_bytes,
        advice='lower degree, features_per_round or max_rounds, or use basis="pca"',
    )
