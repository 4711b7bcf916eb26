"""After the selection, on the driver's sample: the guard, self-training and calibration."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from emfs_dask.emfs.guard import Verdict, judge
from emfs_dask.emfs.origins import Origins
from emfs_dask.emfs.plan import sample_rows
from emfs_dask.emfs.selection import Problem, Selection
from emfs_dask.engine.blas import factorising
from emfs_dask.engine.sample import thin
from emfs_dask.model.linear import LinearModel
from emfs_dask.solvers.calibration import fit_temperature, leave_one_out, leverages
from emfs_dask.solvers.self_training import Aim, Neighbourhood, self_train
from emfs_dask.table.block import Block

_CALIBRATION_ROWS = 2000
_NEVER = -100.0


@dataclass(frozen=True)
class Refined:
    model: LinearModel
    temperature: float = 1.0
    held_back: str | None = None


def refine(
    problem: Problem, selection: Selection, sample: Block, target_shares: np.ndarray | None
) -> Refined:
    coding, model = problem.coding, selection.model
    penalties = selection.penalties()
    active = np.isfinite(penalties)
    sums = selection.sums.subset(active)
    model = replace(
        model,
        indices=model.indices[active],
        weights=model.weights[active] * coding.spread,
        intercept=model.intercept * coding.spread + coding.offset,
    )
    verdict = Verdict(model, None, None)
    if problem.census.target and not problem.recipe.paper and active.any():
        origins = Origins(model.embedding, sample, problem.census, problem.recipe.seed)
        verdict = judge(model, origins, target_shares)
    model = verdict.model
    if not coding.classify or not active.any():
        return Refined(model, held_back=verdict.held_back)

    # A tall source counts as much as a full sample, so that it does not drown the target's.
    weight = min(1, sample_rows(sample.x.shape[1]) / problem.census.n_source_rows)
    system = weight * (sums.gram + np.diag(penalties[active]))
    if verdict.aim is None:
        inverse = _inverse(system)
    else:
        problem.runner.progress.start("Self-training")
        model, inverse = _adapt(model, sample, system, weight * sums.cross, verdict.aim)

    few = thin(sample, _CALIBRATION_ROWS, problem.recipe.seed)
    own = few.labelled
    features = model.features(few.x[own], few.domain[own])
    leverage = weight * leverages(features - sums.means.astype(np.float32), inverse)
    one_hot = coding(few.y[own]) + coding.offset
    held_out = leave_one_out(features @ model.weights + model.intercept, one_hot, leverage)
    if target_shares is not None:
        model = replace(model, intercept=np.where(target_shares > 0, model.intercept, _NEVER))
    return Refined(model, fit_temperature(held_out, few.y[own]), verdict.held_back)


def _adapt(
    model: LinearModel, sample: Block, system: np.ndarray, cross: np.ndarray, aim: Aim
) -> tuple[LinearModel, np.ndarray]:
    """The self-trained model, and the inverse of its ridge system."""
    is_target = ~sample.labelled
    points = model.embedding(sample.x, sample.domain)
    neighbourhood = Neighbourhood.of(
        points[~is_target], sample.y[~is_target], cross.shape[1], points[is_target]
    )
    features = model.features(sample.x[is_target], sample.domain[is_target])
    scores = features @ model.weights.astype(np.float32) + model.intercept
    means = features.mean(axis=0, dtype=np.float64)
    features -= means.astype(np.float32)
    inverse = _inverse(system + features.T @ features)
    weights, labels = self_train(inverse, cross, features, scores, neighbourhood, aim)
    return replace(model, weights=weights, intercept=labels - means @ weights), inverse


def _inverse(system: np.ndarray) -> np.ndarray:
    with factorising(len(system)):
        return linalg.inv(system, check_finite=False)
