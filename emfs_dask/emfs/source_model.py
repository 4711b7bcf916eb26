"""The classifier that the source alone gives: its maps, calibrated and weighed on held-out rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from emfs_dask.emfs.maps import MapFit, MapSelector
from emfs_dask.emfs.recipe import Recipe
from emfs_dask.emfs.validation import split, validation_folds
from emfs_dask.model.linear import LinearModel
from emfs_dask.solvers.calibration import fit_logistic_step
from emfs_dask.table.block import Block


@dataclass(frozen=True)
class Member:
    """One map's logits are ``slopes * scores + intercepts``.

    Attributes
    ----------
    held_logits : of the rows that judge it, from before they joined its fit
    """

    fit: MapFit
    slopes: np.ndarray
    intercepts: np.ndarray
    held_logits: np.ndarray

    def logits(self, scaled: np.ndarray) -> np.ndarray:
        return self.fit.scores(scaled) * self.slopes + self.intercepts

    def with_weights(self, weights: np.ndarray, intercept: np.ndarray) -> Member:
        model = replace(self.fit.model, weights=weights, intercept=intercept)
        return replace(self, fit=replace(self.fit, model=model))

    @cached_property
    def model(self) -> LinearModel:
        """The linear model whose scores are the logits."""
        model = self.fit.model
        intercept = model.intercept * self.slopes + self.intercepts
        return replace(model, weights=model.weights * self.slopes, intercept=intercept)


@dataclass(frozen=True)
class SourceModel:
    """A weighted mean of its members' logits.

    Attributes
    ----------
    rows : the sampled source rows, scaled, with weights that undo the sampling
    judging : a mask of those that the members' ``held_logits`` are of
    shares : (classes,), of the whole source
    merits : (members,), the best member's held-out error over each one's own
    """

    members: list[Member]
    merits: np.ndarray
    rows: Block
    judging: np.ndarray
    shares: np.ndarray

    @property
    def weights(self) -> np.ndarray:
        return self.merits**2 / (self.merits**2).sum()

    def logits(self, scaled: np.ndarray) -> np.ndarray:
        return np.tensordot(self.weights, [member.logits(scaled) for member in self.members], 1)

    @cached_property
    def held_logits(self) -> np.ndarray:
        return np.tensordot(self.weights, [member.held_logits for member in self.members], 1)

    @property
    def separation(self) -> float:
        """The share of the majority guess's errors that the model avoids on held-out rows."""
        return 1 - _error(self.held_logits, self.rows.take(self.judging)) / (
            1 + 1e-12 - self.shares.max()
        )

    def row_shares(self, class_shares: np.ndarray) -> np.ndarray:
        """Weights of the rows that sum to 1, and give the classes these shares."""
        y, weight = self.rows.y, self.rows.weight
        found = class_shares[y] * weight / np.bincount(y, weight)[y] + 1e-30
        return (found / found.sum()).astype(np.float32)


def fit_source_model(selector: MapSelector, scaled: Block) -> SourceModel:
    recipe, constants = selector.recipe, selector.recipe.constants
    source = scaled.take(scaled.labelled)
    weight = source.weight / selector.chances[scaled.labelled]
    rows = source._replace(weight=(weight / weight.mean()).astype(np.float32))
    held, judging = split(validation_folds(source, constants.n_folds, recipe.seed), 0)
    selector, judges = selector.holding_out(source.place[held]), rows.take(judging)

    members = []
    if recipe.kernel:
        members.append(_validated(selector, selector.kernel(), source.take(held), judges))
    if recipe.rules:
        grown_on = source.take(~held)
        rival = members[0].held_logits.argmax(axis=1) if recipe.auto else None
        if trees := _promising_trees(grown_on, judges, rival, recipe):
            rules = constants.forest.rules_of(trees, grown_on.x, grown_on.weight, recipe.seed)
            members.append(_validated(selector, selector.rules(rules), source.take(held), judges))
    errors = np.array([_error(m.held_logits, judges) for m in members]) + constants.least_error
    return SourceModel(members, errors.min() / errors, rows, judging, selector.coding.offset)


def _promising_trees(rows: Block, judges: Block, rival: np.ndarray | None, recipe: Recipe) -> Any:
    """A forest, or None if the ``rival`` labels of the judges clearly beat its vote, as on pixels.

    A few trees go first, to save growing the others where they err several times as often.
    """
    constants = recipe.constants
    forest = constants.forest
    if rival is None:
        return forest.fit(rows.x, rows.y, rows.weight, recipe.seed)
    few = replace(forest, n_trees=constants.trial_trees).fit(
        rows.x, rows.y, rows.weight, recipe.seed
    )
    vote = few.predict(judges.x)
    is_hopeless = (vote != judges.y).sum() > constants.hopeless * (rival != judges.y).sum()
    if is_hopeless and _lead(rival, vote, judges.y) > 2 * constants.clear_lead:
        return None
    trees = forest.complete(few, rows.x, rows.y, rows.weight)
    return trees if _lead(rival, trees.predict(judges.x), judges.y) < constants.clear_lead else None


def _validated(selector: MapSelector, fit: MapFit, held: Block, judges: Block) -> Member:
    """Choose the penalty and the logistic step on the judges, then let the held rows join."""
    coding, multiples = selector.coding, selector.multiples(fit)
    path = fit.score_path(judges.x, multiples)
    best = int((np.square(path - coding(judges.y)).sum(axis=2) @ judges.weight).argmin())
    shares, scores = coding.offset, path[best] + coding.offset
    slopes, intercepts = fit_logistic_step(scores, judges.y, judges.weight, shares)
    fit = fit.with_rows(held, coding, multiples[best])
    return Member(fit, slopes, intercepts + slopes * shares, scores * slopes + intercepts)


def _error(logits: np.ndarray, rows: Block) -> float:
    return float(np.average(logits.argmax(axis=1) != rows.y, weights=rows.weight))


def _lead(guesses: np.ndarray, others: np.ndarray, truth: np.ndarray) -> float:
    """McNemar's statistic: by how many standard errors the first guesses are right more often."""
    differences = (guesses == truth).astype(int) - (others == truth)
    return float(differences.sum() / np.sqrt(np.abs(differences).sum() or 1))
