"""EMFS from end to end: embed, map, select, refine."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emfs_dask.cluster.resources import Resources
from emfs_dask.emfs.coding import Coding
from emfs_dask.emfs.gram import GramSums
from emfs_dask.emfs.plan import EMFSJob, plan_emfs, sample_rows
from emfs_dask.emfs.preparation import Preparation, embedded_width, prepare
from emfs_dask.emfs.recipe import Recipe
from emfs_dask.emfs.refinement import Refined, refine
from emfs_dask.emfs.selection import Problem, Selection, run_round
from emfs_dask.emfs.shortlist import Shortlist, suits_shortlist
from emfs_dask.engine.census import Census
from emfs_dask.engine.checkpoints import Checkpoints, fingerprint
from emfs_dask.engine.job import Job, stores_map
from emfs_dask.engine.plan import DataShape, Plan
from emfs_dask.engine.sample import draw_sample, rates_by_domain, thin
from emfs_dask.engine.sources import FeatureSource, StreamedSource
from emfs_dask.engine.stored import store_map
from emfs_dask.model.embedding import Embedding
from emfs_dask.model.kernels import PolynomialKernel, TaylorKernel
from emfs_dask.model.linear import LinearModel
from emfs_dask.table.block import Block

_WATCHED_ROWS = 1000


@dataclass(frozen=True)
class EMFSFit:
    refined: Refined
    scale: str
    history: list[dict[str, Any]]
    predicted_counts: np.ndarray
    """Of the sampled target rows, or of the source's if there is no target."""


def plan_shape(shape: DataShape, recipe: Recipe, resources: Resources) -> Plan:
    kernel, width = recipe.kernel, embedded_width(shape.n_columns, recipe)
    degree = kernel.degree if isinstance(kernel, PolynomialKernel | TaylorKernel) else 0
    reason = None
    if recipe.shortlist and suits_shortlist(degree, shape.n_rows, width):
        shape, reason = replace(shape, stored=False), "a shortlist reads few of its features"
    job = EMFSJob(shape, kernel.size(width), recipe.features_per_round, recipe.max_rounds)
    return replace(plan_emfs(job, resources), always_streamed=reason)


def fit_emfs(job: Job, recipe: Recipe, target_shares: np.ndarray | None) -> EMFSFit:
    plan = plan_shape(job.shape, recipe, job.resources)
    job, census, checkpoints = job.start(plan)
    rates = rates_by_domain(census, sample_rows(job.shape.n_columns))
    sample = draw_sample(job.runner, job.table, rates, recipe.seed)
    prepared = _prepare_or_recall(job, recipe, census, sample, checkpoints)
    problem, empty = pose_problem(job, recipe, census, plan, sample, prepared.embedding)
    selection = _select_or_resume(problem, empty, checkpoints)
    refined = refine(problem, selection, sample, target_shares)
    judged = problem.watched.take(problem.watched.labelled != job.table.has_target)
    predicted = refined.model.scores(judged.x, judged.domain).argmax(axis=1)
    counts = np.bincount(predicted, minlength=problem.coding.n_outputs)
    return EMFSFit(refined, prepared.scale, selection.history, counts)


def _prepare_or_recall(
    job: Job, recipe: Recipe, census: Census, sample: Block, checkpoints: Checkpoints
) -> Preparation:
    """The preparation is kept, because another machine may find axes with other signs."""
    offsets = job.table.schema.encoded_offsets
    settings = recipe.paper, recipe.scale, recipe.basis, recipe.seed
    if kept := checkpoints.recall("embedding", settings, offsets):
        return replace(Preparation(**kept), embedding=Embedding(**kept["embedding"]))
    job.runner.progress.start("Scaling the columns")
    prepared = prepare(census, sample, offsets, recipe)
    checkpoints.keep("embedding", vars(prepared) | {"embedding": vars(prepared.embedding)})
    return prepared


def pose_problem(
    job: Job,
    recipe: Recipe,
    census: Census,
    plan: Plan,
    sample: Block,
    embedding: Embedding,
) -> tuple[Problem, Selection]:
    """Build the map, and store it if that is wanted. The selection is empty."""
    runner, workspace = job.runner, job.workspace
    coding = _coding(census, recipe)
    watched = thin(sample, _WATCHED_ROWS, recipe.seed)
    points = embedding(watched.x, watched.domain)
    feature_map = recipe.kernel.build(points)
    shortlist = Shortlist.of(feature_map, points) if recipe.shortlist else None
    if recipe.shortlist and not shortlist:
        runner.progress.note("Scoring is exact, because a shortlist needs a wide degree-2 map.")
    source: FeatureSource = StreamedSource(feature_map)
    if workspace and stores_map(job, plan):
        key = fingerprint(census.rows_digest, vars(embedding), feature_map.state())
        source = store_map(runner, job.table, embedding, feature_map, plan, workspace.map, key)
    sums = GramSums.empty(coding.n_outputs)
    no_indices, no_intercept = np.zeros(0, dtype=np.int64), np.zeros(coding.n_outputs)
    model = LinearModel(embedding, feature_map, no_indices, sums.cross, no_intercept)
    problem = Problem(runner, job.table, census, plan, source, coding, recipe, watched, shortlist)
    return problem, Selection(model, sums)


def _select_or_resume(
    problem: Problem, selection: Selection, checkpoints: Checkpoints
) -> Selection:
    if kept := checkpoints.recall("checkpoint", repr(problem.recipe), selection.model.state()):
        selection = Selection.restore(kept)
        problem.runner.progress.note(f"Resuming after round {len(selection.history)}.")
    while not selection.finished:
        selection = run_round(problem, selection)
        checkpoints.keep("checkpoint", selection.state())
    return selection


def _coding(census: Census, recipe: Recipe) -> Coding:
    if census.outputs is not None:
        deviation = census.outputs.deviation
        return Coding(False, census.outputs.mean, np.where(deviation > 0, deviation, 1.0))
    shares = census.class_shares
    return Coding(True, np.zeros_like(shares) if recipe.paper else shares, np.ones_like(shares))
