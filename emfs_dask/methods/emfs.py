"""EMFS from end to end: embed, map, select, refine."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from emfs_dask._version import __version__
from emfs_dask.cluster.emfs_plan import EMFSJob, plan_emfs, sample_rows
from emfs_dask.cluster.plan import DataShape, Plan
from emfs_dask.cluster.resources import Resources
from emfs_dask.engine.census import Census
from emfs_dask.engine.coding import Coding
from emfs_dask.engine.gram import GramSums
from emfs_dask.engine.rows import TARGET, Block, Rows
from emfs_dask.engine.sample import draw_sample
from emfs_dask.engine.sources import FeatureSource, StreamedSource
from emfs_dask.engine.stored import store_map
from emfs_dask.maps.linear import LinearModel
from emfs_dask.methods.diagnostics import thin
from emfs_dask.methods.preparation import embedded_width, learn_embedding
from emfs_dask.methods.recipe import Recipe
from emfs_dask.methods.refinement import Refined, refine
from emfs_dask.methods.selection import Problem, Selection, select
from emfs_dask.methods.survey import Job, stores_map, survey
from emfs_dask.storage.workspace import fingerprint

_WATCHED_ROWS = 1000


@dataclass(frozen=True)
class EMFSFit:
    refined: Refined
    scale: str
    history: list[dict[str, Any]]
    predicted_shares: np.ndarray
    """Of the sampled target rows, or of the source's if there is no target."""


def survey_emfs(job: Job, recipe: Recipe) -> tuple[Rows, Census, Plan]:
    return survey(job, partial(plan_job, job, recipe))


def plan_job(job: Job, recipe: Recipe, census: Census | None, block_rows: int | None) -> Plan:
    return plan_shape(job.shape(census), recipe, job.resources, block_rows)


def plan_shape(
    shape: DataShape, recipe: Recipe, resources: Resources, block_rows: int | None = None
) -> Plan:
    size = recipe.kernel.size(embedded_width(shape.n_columns, recipe))
    job = EMFSJob(shape, size, recipe.features_per_round, recipe.max_rounds)
    return plan_emfs(job, resources, block_rows)


def fit_emfs(
    job: Job,
    recipe: Recipe,
    rows: Rows,
    census: Census,
    plan: Plan,
    target_shares: np.ndarray | None,
) -> EMFSFit:
    sample = draw_sample(job.runner, rows, census, sample_rows(rows.n_columns), recipe.seed)
    problem, empty, scale = pose_problem(job, recipe, rows, census, plan, sample)
    selection = _select_or_resume(job, problem, empty)
    refined = refine(problem, selection, sample, target_shares)
    watched = problem.watched
    judged = (watched.domain == TARGET) == (census.target is not None)
    predicted = refined.model.scores(watched.x[judged], watched.domain[judged]).argmax(axis=1)
    shares = np.bincount(predicted, minlength=problem.coding.n_outputs) / len(predicted)
    return EMFSFit(refined, scale, selection.history, shares)


def pose_problem(
    job: Job, recipe: Recipe, rows: Rows, census: Census, plan: Plan, sample: Block
) -> tuple[Problem, LinearModel, str]:
    """Learn the embedding and store the map. Returns a model with no features, and the scaling."""
    runner, workspace = job.runner, job.workspace
    coding = _coding(census, recipe)
    # The axes are kept because another machine may find them with other signs or rounding.
    settings = [recipe.paper, recipe.scale, recipe.basis, recipe.seed, repr(recipe.kernel)]
    key = fingerprint(__version__, census.rows_digest, coding.n_outputs, settings)
    kept = workspace.recall("embedding", key) if workspace else None
    if kept:
        empty, scale = LinearModel.restore(kept["model"]), kept["scale"]
    else:
        embedding, scale = learn_embedding(runner, rows, census, sample, recipe)
        few = thin(sample, _WATCHED_ROWS, recipe.seed)
        feature_map = recipe.kernel.build(embedding(few.x, few.domain))
        nothing = GramSums.empty(len(census.sources), coding.n_outputs)
        no_indices, no_intercept = np.zeros(0, dtype=np.int64), np.zeros(coding.n_outputs)
        empty = LinearModel(
            embedding, feature_map, no_indices, nothing.means, nothing.cross, no_intercept
        )
        if workspace:
            workspace.keep("embedding", key, {"model": empty.state(), "scale": scale})
    if recipe.scale == "auto":
        runner.progress.note(f'scale="auto" chose "{scale}".')
    source: FeatureSource = StreamedSource(empty.map)
    if workspace and stores_map(job, plan):
        key = fingerprint(census.rows_digest, vars(empty.embedding), empty.map.state())
        source = store_map(runner, rows, empty.embedding, empty.map, plan, workspace.map, key)
    watched = thin(sample, _WATCHED_ROWS, recipe.seed)
    return Problem(runner, rows, census, plan, source, coding, recipe, watched), empty, scale


def _select_or_resume(job: Job, problem: Problem, empty: LinearModel) -> Selection:
    census, workspace = problem.census, job.workspace
    data = [census.rows_digest, census.labels_digest]
    key = fingerprint(__version__, data, repr(problem.recipe), empty.state())
    selection = Selection(empty, GramSums.empty(len(census.sources), problem.coding.n_outputs))
    if workspace and (kept := workspace.recall("checkpoint", key)):
        selection = Selection.restore(kept)
        job.runner.progress.note(f"Resuming after round {len(selection.history)}.")
    for selection in select(problem, selection):  # noqa: B020
        if workspace:
            workspace.keep("checkpoint", key, selection.state())
    return selection


def _coding(census: Census, recipe: Recipe) -> Coding:
    if census.outputs is not None:
        deviation = census.outputs.deviation
        return Coding(False, census.outputs.mean, np.where(deviation > 0, deviation, 1.0))
    shares = census.class_shares
    return Coding(True, np.zeros_like(shares) if recipe.paper else shares, np.ones_like(shares))
