"""The memory and task model of a landmark fit. h is the number of mapped features."""

from __future__ import annotations

from emfs_dask.cluster.resources import Resources
from emfs_dask.engine import plan as planning
from emfs_dask.engine.plan import MIB, PROCESS_BYTES, DataShape, Plan, Tiling, ceil_div
from emfs_dask.errors import PlanError
from emfs_dask.landmarks.recipe import LandmarkRecipe
from emfs_dask.model.base import ROW_STEP

_FLOAT32, _FLOAT64 = 4, 8
_MOST_GATHERED = 2**27  # landmarks times their width, for a head other than ridge
_BATCH_BYTES = 48 * MIB
_BASE_BYTES = PROCESS_BYTES + 80 * MIB  # with freed arrays that the allocator keeps
_TASK_BYTES = 4096  # a task's place in the driver's graph


def batch_rows(n_columns: int) -> int:
    """The rows of several sources that wait on a worker for their solvers."""
    return _BATCH_BYTES // _row_bytes(n_columns)


def plan_landmarks(data: DataShape, recipe: LandmarkRecipe, resources: Resources) -> Plan:
    h, keep = recipe.n_components, recipe.share_to_keep(data.n_rows)
    tiling = Tiling.of(data.n_rows, data.n_columns, h)
    memory = _Memory(data, recipe)
    _require_gatherable(memory.n_gathered, max(h, data.n_columns))
    block_rows = planning.choose_block_rows(data.n_rows, memory.loaded_row, tiling, resources)
    tasks = planning.tree_tasks(ceil_div(data.n_rows, block_rows)) + data.n_sources
    # Two passes each project a row, take the cosines and score them. One sums the Gram matrix.
    row_flops = h * (4 * data.n_columns + 100 + 4 * data.n_outputs + keep * h)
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
        worker_bytes=memory.worker(resources, block_rows, tiling),
        driver_bytes=memory.driver() + tasks * _TASK_BYTES,
        advice="lower n_components",
    )


class _Memory:
    """Upper bounds, in bytes. Stages follow one another, so only the largest of them counts."""

    def __init__(self, data: DataShape, recipe: LandmarkRecipe) -> None:
        self.data, self.recipe, h = data, recipe, recipe.n_components
        self.n_sampled = min(data.n_rows, recipe.sample_rows(data.n_columns))
        n_landmarks = int(recipe.share_to_keep(data.n_rows) * data.n_rows)
        self.n_gathered = 0 if recipe.is_ridge else n_landmarks
        self.row = _row_bytes(data.n_columns)
        self.loaded_row = 2 * self.row + 48  # as read and as encoded, with its results
        self.loaded_row += data.reducing_row_bytes
        self.mapped_row = _FLOAT32 * h
        n_filter_models = recipe.constants.judge_folds + 2
        n_vectors = data.n_columns + n_filter_models * data.n_outputs + data.n_sources
        self.rule = n_vectors * self.mapped_row  # frequencies, filter, and sources' directions
        self.class_sums = _FLOAT64 * data.n_sources * data.n_outputs * (h + 4)
        self.gram = _FLOAT64 * h * (h + data.n_outputs) if recipe.is_ridge else 0

    def worker(self, resources: Resources, block_rows: int, tiling: Tiling) -> int:
        data = self.data
        n_blocks, block = ceil_div(data.n_rows, block_rows), block_rows * self.loaded_row
        # A few rows are mapped at a time, and copied while they are scaled, judged and summed.
        piece_rows = min(data.n_rows, tiling.rows if data.stored else ROW_STEP)
        piece = piece_rows * (4 * self.mapped_row + 3 * self.row + 4 * _FLOAT64 * data.n_outputs)

        result = max(self.class_sums, self.gram)
        running = min(resources.threads, n_blocks) * (
            block + piece + 2 * result + data.reduction_bytes
        )
        waiting = planning.waiting_partials(n_blocks) * result + 2 * self.n_gathered * self.row

        n_batched = max(self.n_sampled, batch_rows(data.n_columns))
        batch = 2 * self.row * min(data.n_rows, data.n_sources * self.n_sampled, n_batched)
        solver = self.n_sampled * (self.mapped_row + 12 * _FLOAT64) + piece
        solving = batch + min(resources.threads, data.n_sources) * max(solver, block)

        held = ceil_div(data.held_bytes, resources.n_workers) if resources.n_workers else 0
        rule_copies = 3 * self.rule  # as sent, as unpacked, and the last stage's
        return _BASE_BYTES + held + rule_copies + max(running + waiting, solving)

    def driver(self) -> int:
        data, n_folds = self.data, self.recipe.constants.judge_folds
        held = data.held_bytes + 32 * data.n_rows if data.held_bytes else 0  # and their results
        sample = self.n_sampled * (3 * self.row + self.mapped_row)  # in parts, joined and mapped
        learnt = 4 * self.rule + 3 * self.class_sums  # with the copies that are sent and stored

        # Quantiles and distances of the tuning rows are taken on sorted and float64 copies.
        scaling = min(self.n_sampled, self.recipe.constants.tuning_rows) * 8 * self.row

        width = min(self.recipe.n_components, self.n_sampled)
        fold_grams = _FLOAT32 * (n_folds + 8) * width**2  # also their total, and work space
        fold_models = 5 * _FLOAT64 * n_folds * width * data.n_outputs  # one for each strength
        fold_rows = self.n_sampled * (3 * self.mapped_row // 2 + 6 * _FLOAT64 * data.n_outputs)
        validating = fold_grams + fold_models + fold_rows

        # 1-NN sorts a copy. liblinear takes float64 values, each with its index.
        head_copies = 2 if self.recipe.head == "knn" else 7
        training = self.n_gathered * (3 * self.row + head_copies * self.mapped_row) + 4 * self.gram
        stage = max(data.learning_bytes, scaling, validating, training)
        return _BASE_BYTES + held + sample + learnt + data.reduction_bytes + stage


def _row_bytes(n_columns: int) -> int:
    """A row of a Block: its values, and its class, weight, source and place."""
    return _FLOAT32 * n_columns + 32


def _require_gatherable(n_landmarks: int, width: int) -> None:
    if n_landmarks * width > _MOST_GATHERED:
        raise PlanError(
            f"This head trains on one machine, on about {n_landmarks:,} landmarks. With {width:,} "
            f"numbers in each, the limit is {_MOST_GATHERED // width:,}. Lower keep or "
            'n_components, or use head="ridge", which gathers no rows.'
        )
