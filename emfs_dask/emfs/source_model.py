"""The classifier that the source alone gives: its maps, calibrated and weighed on held-out rows."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import log_softmax

from emfs_dask.emfs.maps import MapFit, MapSelector
from emfs_dask.emfs.plan import growth
from emfs_dask.emfs.recipe import Recipe
from emfs_dask.emfs.refinement import logistic_steps
from emfs_dask.emfs.validation import split, validation_folds
from emfs_dask.model.linear import LinearModel
from emfs_dask.solvers.calibration import fit_logistic_step
from emfs_dask.solvers.trees import Forest
from emfs_dask.table.block import Block


@dataclass(frozen=True)
class LeastSquares:
    """A `Member`'s numbers before its logistic steps."""

    weights: np.ndarray
    intercept: np.ndarray
    slopes: np.ndarray
    intercepts: np.ndarray
    held_logits: np.ndarray


@dataclass(frozen=True)
class Member:
    """One map's logits are ``slopes * scores + intercepts``.

    Attributes
    ----------
    held_logits : of the rows that judge it, from before they joined its fit
    least_squares : None unless it has been refined
    """

    fit: MapFit
    slopes: np.ndarray
    intercepts: np.ndarray
    held_logits: np.ndarray
    least_squares: LeastSquares | None = None

    def unrefined(self) -> Member:
        if (before := self.least_squares) is None:
            return self
        fit = self.with_weights(before.weights, before.intercept).fit
        return Member(fit, before.slopes, before.intercepts, before.held_logits)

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

    def for_shifted_rows(self) -> SourceModel:
        """Without the logistic steps. They fit the boundaries to the source's own rows, and
        another domain's rows are better served by how near they are to each class."""
        return replace(self, members=[member.unrefined() for member in self.members])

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
        forest, grown_on = selector.forest_and_rows(source.take(~held))
        rival = members[0].held_logits.argmax(axis=1) if recipe.auto else None
        if trees := _promising_trees(forest, grown_on, judges, rival, recipe):
            rules = forest.rules_of(trees, grown_on.x, grown_on.weight, recipe.seed)
            members.append(_validated(selector, selector.rules(rules), source.take(held), judges))
    if selector.larger:
        members = [_refined(selector, member, judges) for member in members]
    errors = np.array([_error(m.held_logits, judges) for m in members]) + constants.least_error
    return SourceModel(members, errors.min() / errors, rows, judging, selector.coding.offset)


def _promising_trees(
    forest: Forest, rows: Block, judges: Block, rival: np.ndarray | None, recipe: Recipe
) -> Any:
    """A forest, or None if the ``rival`` labels of the judges clearly beat its vote, as on pixels.

    A few trees go first, to save growing the others where they err several times as often.
    """
    constants = recipe.constants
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
    if forest.rows_per_tree:  # rules will learn from far more rows than this vote has
        return trees
    return trees if _lead(rival, trees.predict(judges.x), judges.y) < constants.clear_lead else None


def _validated(selector: MapSelector, fit: MapFit, held: Block, judges: Block) -> Member:
    """The judges choose the size, the penalty and the logistic step. Then the held rows join."""
    coding, shares, usual = selector.coding, selector.coding.offset, selector.recipe.most_features
    labels = coding(judges.y)

    def loss(scores: np.ndarray) -> float:
        return float(np.square(scores - labels).sum(axis=1) @ judges.weight)

    if len(fit.penalties) > usual:
        fit = min(fit.leading(usual), fit, key=lambda own: loss(own.scores(judges.x)))
    multiple, scores = fit.best_multiple(judges.x, selector.multiples(fit), loss)
    slopes, intercepts = fit_logistic_step(scores + shares, judges.y, judges.weight, shares)
    fit, intercepts = fit.with_rows(held, coding, multiple), intercepts + slopes * shares
    return Member(fit, slopes, intercepts, scores * slopes + intercepts)


def _refined(selector: MapSelector, member: Member, judges: Block) -> Member:
    """After as many steps towards the logistic loss as the judges favour, which may be none."""
    fit, constants, shares = member.fit, selector.recipe.constants, selector.coding.offset
    selector.job.runner.progress.start("Refining on the larger sample")
    path = logistic_steps(
        fit,
        member.slopes,
        member.intercepts,
        selector.scaled_training_rows,
        int(constants.logistic_steps * growth(selector.n_source_rows, selector.recipe)),
        constants.logistic_tie,
    )
    features = fit.features(judges.x) - fit.sums.means.astype(np.float32)
    scores = (member.held_logits - member.intercepts) / member.slopes
    options = [(fit.model.weights, scores)]
    options += [(w, scores + features @ (w - fit.model.weights).astype(np.float32)) for w in path]

    def loss(scores: np.ndarray) -> float:
        logs = log_softmax(scores * member.slopes + member.intercepts, axis=1)
        return float(-judges.weight @ logs[np.arange(len(logs)), judges.y])

    weights, scores = min(options, key=lambda option: loss(option[1]))
    slopes, intercepts = fit_logistic_step(scores + shares, judges.y, judges.weight, shares)
    intercepts += slopes * shares
    before = LeastSquares(
        fit.model.weights, fit.model.intercept, member.slopes, member.intercepts, member.held_logits
    )
    fit = member.with_weights(weights, fit.sums.intercept(weights)).fit
    return Member(fit, slopes, intercepts, scores * slopes + intercepts, before)


def _error(logits: np.ndarray, rows: Block) -> float:
    return float(np.average(logits.argmax(axis=1) != rows.y, weights=rows.weight))


def _lead(guesses: np.ndarray, others: np.ndarray, truth: np.ndarray) -> float:
    """McNemar's statistic: by how many standard errors the first guesses are right more often."""
    differences = (guesses == truth).astype(int) - (others == truth)
    return float(differences.sum() / np.sqrt(np.abs(differences).sum() or 1))
