"""After the selection, on the driver's sample: self-training, blending and calibration."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from emfs_dask.cluster.emfs_plan import SAMPLE_ROWS
from emfs_dask.engine.rows import TARGET, Block
from emfs_dask.maps.linear import LinearModel
from emfs_dask.methods.diagnostics import thin
from emfs_dask.methods.selection import Problem, Selection
from emfs_dask.solvers.calibration import fit_temperature, leave_one_out, leverages
from emfs_dask.solvers.self_training import self_train

_CALIBRATION_ROWS = 2000


@dataclass(frozen=True)
class Refined:
    model: LinearModel
    temperature: float = 1.0
    held_back: str | None = None


def refine(
    problem: Problem, selection: Selection, sample: Block, target_shares: np.ndarray | None
) -> Refined:
    penalties = selection.penalties()
    active = np.isfinite(penalties)
    sums = selection.sums.subset(active)
    model = selection.model
    model = replace(
        model, indices=model.indices[active], means=sums.means, weights=model.weights[active]
    )
    coding = problem.coding
    if not coding.classify:
        return Refined(
            replace(model, weights=model.weights * coding.spread, intercept=coding.offset)
        )
    if not active.any():
        return Refined(replace(model, intercept=problem.census.class_shares))
    few = thin(sample, _CALIBRATION_ROWS, problem.recipe.seed)
    own = few.domain != TARGET
    source, labels = model.features(few.x[own], few.domain[own]), coding(few.y[own])
    system = sums.gram + np.diag(penalties[active])
    held_out = leave_one_out(
        source @ model.weights, labels, leverages(source, np.linalg.inv(system))
    )
    is_target = sample.domain == TARGET
    if is_target.sum() > 1 and not problem.recipe.paper:
        problem.runner.progress.start("Self-training")
        shrink = min(1, SAMPLE_ROWS / problem.census.n_source_rows)
        target = model.features(sample.x[is_target], sample.domain[is_target])
        inverse = np.linalg.inv(shrink * system + target.T @ target)
        scores = target @ model.weights
        shares = coding.offset if target_shares is None else target_shares
        trained = self_train(inverse, shrink * sums.cross, target, scores, shares)
        ratio = scores.std() / ((target @ trained).std() or 1)
        again = leave_one_out(source @ trained, labels, shrink * leverages(source, inverse))
        held_out = (held_out + ratio * again) / 2
        model = replace(model, weights=(model.weights + ratio * trained) / 2)
    else:
        model = replace(model, intercept=coding.offset)
    return Refined(model, fit_temperature(held_out + model.intercept, few.y[own]))
