"""After the selection, on the driver's sample: the guard, self-training and calibration."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from emfs_dask.cluster.emfs_plan import sample_rows
from emfs_dask.engine.rows import TARGET, Block
from emfs_dask.maps.linear import LinearModel
from emfs_dask.methods.diagnostics import thin
from emfs_dask.methods.selection import Problem, Selection
from emfs_dask.solvers.calibration import fit_temperature, leave_one_out, leverages
from emfs_dask.solvers.self_training import Aim, Neighbourhood, Trust, self_train

_CALIBRATION_ROWS = 2000
_LEAST_TARGET_ROWS = 30
_NEVER = -100.0


@dataclass(frozen=True)
class Refined:
    model: LinearModel
    temperature: float = 1.0
    held_back: str | None = None


def refine(
    problem: Problem,
    selection: Selection,
    sample: Block,
    target_shares: np.ndarray | None,
    *,
    centred: bool,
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
    if not coding.classify or not active.any():
        return Refined(model)

    # A tall source counts as much as a full sample, so that it does not drown the target's.
    weight = min(1, sample_rows(problem.rows.n_columns) / problem.census.n_source_rows)
    system = weight * (sums.gram + np.diag(penalties[active]))
    is_target, held_back = sample.domain == TARGET, None
    if problem.recipe.paper or not is_target.any():
        inverse = linalg.inv(system)
    elif is_target.sum() < _LEAST_TARGET_ROWS:
        inverse = linalg.inv(system)
        held_back = f"There was no self-training, which needs {_LEAST_TARGET_ROWS} target rows."
    else:
        problem.runner.progress.start("Self-training")
        model, inverse, held_back = _adapt(
            problem, model, sample, system, weight * sums.cross, target_shares, centred
        )

    few = thin(sample, _CALIBRATION_ROWS, problem.recipe.seed)
    own = few.domain != TARGET
    features = model.features(few.x[own], few.domain[own])
    leverage = weight * leverages(features - sums.means.astype(np.float32), inverse)
    one_hot = coding(few.y[own]) + coding.offset
    held_out = leave_one_out(features @ model.weights + model.intercept, one_hot, leverage)
    if target_shares is not None:
        model = replace(model, intercept=np.where(target_shares > 0, model.intercept, _NEVER))
    return Refined(model, fit_temperature(held_out, few.y[own]), held_back)


def _adapt(
    problem: Problem,
    model: LinearModel,
    sample: Block,
    system: np.ndarray,
    cross: np.ndarray,
    shares: np.ndarray | None,
    centred: bool,
) -> tuple[LinearModel, np.ndarray, str | None]:
    """The self-trained model, the inverse of its ridge system, and why it held back."""
    is_target, held_back = sample.domain == TARGET, None
    points = model.embedding(sample.x, sample.domain)
    neighbourhood = Neighbourhood.of(
        points[~is_target], sample.y[~is_target], cross.shape[1], points[is_target]
    )
    features = model.features(sample.x[is_target], sample.domain[is_target])
    scores = features @ model.weights.astype(np.float32) + model.intercept
    expected = problem.census.class_shares if shares is None else shares
    trust: Trust = "known" if shares is not None else "assumed" if centred else "doubted"
    aim = Aim.judge(scores.argmax(axis=1), neighbourhood.near, expected, trust=trust)
    if aim.cautious:
        held_back = (
            "The predictions were not balanced towards the source's class shares: about "
            f"{np.abs(aim.shares - expected).sum() / 2:.0%} of the target would have had to change "
            "class. If you know its shares, give target_shares."
        )
    means = features.mean(axis=0, dtype=np.float64)
    features -= means.astype(np.float32)
    inverse = linalg.inv(system + features.T @ features)
    weights, labels = self_train(inverse, cross, features, scores, neighbourhood, aim)
    return replace(model, weights=weights, intercept=labels - means @ weights), inverse, held_back
