"""The cutting-plane loop of EMFS: pick features, solve for their weights, and repeat."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from emfs_dask.emfs.coding import Coding
from emfs_dask.emfs.diagnostics import describe_round
from emfs_dask.emfs.gram import GramSums, extend_gram
from emfs_dask.emfs.plan import SAMPLE_ROWS
from emfs_dask.emfs.recipe import Recipe
from emfs_dask.emfs.scoring import Balance, Criterion, rank_features
from emfs_dask.emfs.shortlist import Shortlist
from emfs_dask.engine.blas import factorising
from emfs_dask.engine.census import Census
from emfs_dask.engine.plan import Plan
from emfs_dask.engine.runner import Runner
from emfs_dask.engine.sources import FeatureSource
from emfs_dask.model.linear import LinearModel
from emfs_dask.solvers.apg import solve_apg
from emfs_dask.solvers.moreau import group_norms
from emfs_dask.solvers.warm_start import ridge_guesses
from emfs_dask.table.block import Block
from emfs_dask.table.table import Table

DISTANCE_WEIGHT = 0.25
_LEAST_PROGRESS = 1e-4


@dataclass(frozen=True)
class Selection:
    """Everything that the loop carries from one round to the next."""

    model: LinearModel
    sums: GramSums
    bounds: list[int] = field(default_factory=lambda: [0])
    """Round p added the features ``bounds[p]:bounds[p + 1]``."""
    curvature: float | None = None
    history: list[dict[str, Any]] = field(default_factory=list)
    finished: bool = False

    def state(self) -> dict[str, Any]:
        return vars(self) | {"model": self.model.state(), "sums": vars(self.sums)}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Selection:
        model, sums = LinearModel.restore(state["model"]), GramSums(**state["sums"])
        return replace(cls(**state), model=model, sums=sums)

    def penalties(self) -> np.ndarray:
        """The diagonal with which ridge regression has the same solution; inf for a zero group."""
        norms = group_norms(self.model.weights, np.array(self.bounds))
        ratios = np.divide(norms.sum(), norms, out=np.full(len(norms), np.inf), where=norms > 0)
        return np.repeat(self.history[-1]["gamma"] * ratios, np.diff(self.bounds))


@dataclass(frozen=True)
class Problem:
    runner: Runner
    table: Table
    census: Census
    plan: Plan
    source: FeatureSource
    coding: Coding
    recipe: Recipe
    watched: Block
    """A few rows on which each round is described."""
    shortlist: Shortlist | None


def run_round(problem: Problem, state: Selection) -> Selection:
    new = best_features(problem, state)
    sums = extend_gram(
        problem.runner,
        problem.table,
        state.model,
        problem.coding,
        state.sums,
        new,
        centre=not problem.recipe.paper,
        stage=f"Round {len(state.bounds)}: gathering sums",
    )
    with factorising(len(sums.gram)):
        return _solve(problem, state, new, sums)


def best_features(problem: Problem, state: Selection) -> np.ndarray:
    rank = problem.shortlist.rank_features if problem.shortlist else rank_features
    return rank(
        problem.runner,
        problem.table,
        problem.plan,
        problem.source,
        criterion_for(problem, state.model),
        balance_for(problem.recipe),
        problem.recipe.features_per_round,
        f"Round {len(state.bounds)}: scoring features",
    ).indices


def criterion_for(problem: Problem, model: LinearModel) -> Criterion:
    adapting = problem.census.target is not None
    has_pseudo_labels = adapting and problem.coding.classify and len(model.indices) > 0
    n_sources = len(problem.census.sources)
    return Criterion(model, problem.coding, n_sources, adapting, has_pseudo_labels)


def balance_for(recipe: Recipe) -> Balance:
    if recipe.paper and recipe.regularization:
        return partial(_published_balance, recipe.regularization)
    return _shared_balance


def _published_balance(gamma: float, distance: float, fit: float) -> tuple[float, float]:
    return 1.0, 1 / (2 * gamma)


def _shared_balance(distance: float, fit: float) -> tuple[float, float]:
    """Each statistic as a share of its total, because the fit is a sum and the distance is not."""
    return DISTANCE_WEIGHT / (distance or 1.0), 1 / (fit or 1.0)


def _solve(problem: Problem, state: Selection, new: np.ndarray, sums: GramSums) -> Selection:
    recipe, n_rows = problem.recipe, problem.census.n_source_rows
    bounds = [*state.bounds, state.bounds[-1] + len(new)]
    n_rounds = len(bounds) - 1
    # Past SAMPLE_ROWS the penalty grows with the rows, which keeps the problem well conditioned.
    energy = max(float(np.trace(sums.gram)), 1e-3 * n_rows)
    gamma = recipe.regularization or energy / (min(n_rows, SAMPLE_ROWS) * n_rounds)
    last = np.pad(state.model.weights, [(0, len(new)), (0, 0)])
    solution = solve_apg(
        sums.gram,
        sums.cross,
        _label_energy(problem),
        np.array(bounds),
        gamma,
        start=last,
        curvature=state.curvature,
        guesses=ridge_guesses(sums.gram, sums.cross, np.array(bounds), gamma, last),
    )
    if not solution.converged:
        warnings.warn(
            f"APG did not converge in round {n_rounds}: the relative duality gap is still "
            f"{solution.gap:.1e}. A larger regularization than {gamma:g} converges faster.",
            ConvergenceWarning,
            stacklevel=2,
        )
    indices = np.concatenate([state.model.indices, new])
    intercept = -sums.means @ solution.weights
    model = replace(state.model, indices=indices, weights=solution.weights, intercept=intercept)
    record = {
        "round": n_rounds,
        "n_selected": len(indices),
        "n_active": int(np.diff(bounds) @ (group_norms(model.weights, np.array(bounds)) > 0)),
        "gamma": gamma,
        "objective": solution.objectives[-1],
        "iterations": len(solution.objectives) - 1,
        **describe_round(problem.watched, state.model, model, problem.coding),
    }
    before, after = solution.objectives[0], solution.objectives[-1]
    finished = (
        n_rounds == recipe.max_rounds
        or len(indices) == problem.plan.n_features
        or not solution.weights[-len(new) :].any()
        or before - after <= _LEAST_PROGRESS * before
    )
    return Selection(model, sums, bounds, solution.curvature, [*state.history, record], finished)


def _label_energy(problem: Problem) -> float:
    """|Y|^2, from the census."""
    census, coding = problem.census, problem.coding
    if census.outputs is None:
        per_row = 1 - 2 * coding.offset @ census.class_shares + coding.offset @ coding.offset
        return float(census.n_source_rows * per_row)
    return float((census.outputs.squares / coding.spread**2).sum())
