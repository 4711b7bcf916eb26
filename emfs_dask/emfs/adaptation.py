"""Adapting the source's classifier to a shifted target, on the driver's sample.

Each step must show, with no labels, that it helps. Otherwise the simpler model stays.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from emfs_dask.emfs.comparison import Alignment, Comparison
from emfs_dask.emfs.source_model import Member
from emfs_dask.emfs.variants import Variant
from emfs_dask.solvers.blas import side_by_side
from emfs_dask.solvers.self_training import Neighbourhood, ridge_factor, self_train


class Adaptation(NamedTuple):
    variants: list[Variant]
    logits: np.ndarray
    """(target rows, classes), of the variants together."""
    agreement: float
    """How often the views of the target, used or not, give a row the same class as the model."""
    shares: np.ndarray
    held_back: list[str]


def adapt(comparison: Comparison, unaligned: np.ndarray, known: np.ndarray | None) -> Adaptation:
    """``unaligned`` is the source model's logits, and ``known`` the class shares, if given."""
    source, constants, x = comparison.source, comparison.constants, comparison.target
    guesses, held_back = unaligned.argmax(axis=1), []

    # 1. Which class shares does the target have, and is it worth aligning?
    shares = _likeliest_shares(comparison, guesses) if known is None else known
    has_other_shares = known is None and shares is not source.shares
    if has_other_shares:
        held_back.append(
            "The predictions were not balanced towards the source's class shares: about "
            f"{skew(shares, source.shares):.0%} of the target would have had to "
            "change class. If you know its shares, give target_shares."
        )
    centred, rescaled = comparison.centred(shares), comparison.rescaled(shares)
    as_it_is = comparison.misfit(x, comparison.shares_of(guesses) if known is None else known)
    gain = as_it_is / min(comparison.misfit(align(x), shares) for align in (centred, rescaled))

    # 2. Half of the vote goes to no alignment, unless that fits far worse. Rules are left out of
    # plain centring, which pushes the values at a column's floor across their thresholds.
    views = [unaligned, source.members[0].logits(centred(x)), source.logits(rescaled(x))]
    credible = [min(1.0, constants.far_better_fit / gain), 1.0, 1.0]
    if gain > constants.better_fit and not has_other_shares:
        apart = comparison.segregation(centred(x), views[1].argmax(axis=1))
        if apart < constants.clear_lead:  # centred, it passes for the source: a pure offset
            credible[0] = 0.0
    votes = np.array([2 * credible[0], 1, 1] if gain > constants.better_fit else [1, 0, 0], float)
    logits = np.average(views, axis=0, weights=votes)
    kept = min(1.0, _margin(logits) / _margin(source.held_logits))
    votes *= kept / votes.sum()
    variants = [Variant(source.members[0], centred, votes[1])]
    variants += source_variants(comparison, comparison.as_it_is(), votes[0])
    variants += source_variants(comparison, rescaled, votes[2])

    # 3. Self-training counts by what it mends, and more as the shift has worn the margins down.
    trust = _trust(comparison)
    if len(comparison.distinct) < constants.least_target_rows:
        rows = constants.least_target_rows
        held_back.append(f"There was no self-training, which needs {rows} target rows.")
    elif trust > constants.least_trust and not has_other_shares:
        taught, own = _self_trained(comparison, [centred, rescaled], shares, logits, known is None)
        if taught:
            weights = np.array([variant.weight for variant in taught])
            views.append(np.average(own, axis=0, weights=weights))
            credible.append(1.0)
            earned = trust * weights.max()
            variants += [v._replace(weight=earned * v.weight / weights.sum()) for v in taught]
            logits = (kept * logits + earned * views[-1]) / (kept + earned)
    agreeing = [np.mean(view.argmax(axis=1) == logits.argmax(axis=1)) for view in views]
    agreement = float(np.average(agreeing, weights=credible))
    least = constants.least_weight * sum(variant.weight for variant in variants)
    return Adaptation(
        [v for v in variants if v.weight > least], logits, agreement, shares, held_back
    )


def source_variants(
    comparison: Comparison, alignment: Alignment, total: float = 1
) -> list[Variant]:
    members, weights = comparison.source.members, total * comparison.source.weights
    return [Variant(m, alignment, w) for m, w in zip(members, weights, strict=True)]


def _likeliest_shares(comparison: Comparison, guesses: np.ndarray) -> np.ndarray:
    """The source's, unless the target's own explain it clearly better.

    Those are the shares of the unadapted ``guesses``. Where classes overlap, any shares fit alike,
    and only the direction of the shift can tell.
    """
    source, constants, x = comparison.source, comparison.constants, comparison.target
    if source.separation < constants.separation[1]:
        along = comparison.shares_along_gap()
        if skew(along, source.shares) > constants.least_skew:
            return along
    own = comparison.shares_of(guesses)
    usual, other = (comparison.misfit(comparison.centred(s)(x), s) for s in (source.shares, own))
    return own if usual > constants.better_fit * other else source.shares


def skew(shares: np.ndarray, others: np.ndarray) -> float:
    """The share of the rows that would have to change class."""
    return float(np.abs(shares - others).sum() / 2)


def _margin(logits: np.ndarray) -> float:
    """The best class's mean lead."""
    ranked = np.partition(logits, -2, axis=1)
    return float((ranked[:, -1] - ranked[:, -2]).mean()) + 1e-9


def _trust(comparison: Comparison) -> float:
    """From 0 to 1. Self-training needs classes that form clusters, columns that are measurements,
    and a first map that fits the source."""
    source = comparison.source
    clusters = np.interp(source.separation, comparison.constants.separation, [0, 1])
    variances = source.rows.x.var(axis=0)
    measured = variances @ comparison.prepared.measured / (variances.sum() + 1e-30)
    return float(clusters * measured * source.merits[0])


def _self_trained(
    comparison: Comparison,
    alignments: list[Alignment],
    shares: np.ndarray,
    logits: np.ndarray,
    are_assumed: bool,
) -> tuple[list[Variant], list[np.ndarray]]:
    """The runs that improve on these ``logits``, each with a weight up to 1, and their logits.

    A run that puts right a few rows of each cluster mends splits between neighbours. One that
    moves whole clusters to other classes, which is how self-training does harm, mends none. But
    that harm comes of wrong ``shares``, so little is asked of a run unless they ``are_assumed``.
    """
    constants, rows = comparison.constants, comparison.distinct
    firmnesses = constants.firmness if are_assumed else constants.firmness[:1]
    mending = constants.mending if are_assumed else constants.mending_with_shares
    before, variants, found, near = logits[rows].argmax(axis=1), [], [], None
    aligned = [alignment(comparison.target) for alignment in alignments]
    teach = partial(_teach, comparison, shares=shares, firmnesses=firmnesses)
    taught = side_by_side(teach, [x[rows] for x in aligned])
    for alignment, x, (members, neighbours) in zip(alignments, aligned, taught, strict=True):
        near = neighbours if near is None else near
        features = members[0].fit.features(x)
        for member in members:
            own = features @ member.model.weights.astype(np.float32) + member.model.intercept
            after = own[rows].argmax(axis=1)
            splits = [(labels[near] != labels[:, None]).mean() for labels in (before, after)]
            mended = (splits[0] - splits[1]) / ((before != after).mean() + constants.few_changes)
            if weight := float(np.interp(mended, mending, [0, 1])):
                variants.append(Variant(member, alignment, weight))
                found.append(own)
    return variants, found


def _teach(
    comparison: Comparison, x: np.ndarray, shares: np.ndarray, firmnesses: tuple[float, ...]
) -> tuple[list[Member], np.ndarray]:
    """The first member as the aligned rows ``x`` teach it at each firmness; their neighbours."""
    source, constants = comparison.source, comparison.constants
    member, finish = source.members[0], comparison.prepared.embedding.finish
    fit, sums = member.fit, member.fit.sums
    near = Neighbourhood.of(
        finish(source.rows.x), source.rows.y, len(shares), finish(x), constants.annealing.neighbours
    )
    features = fit.features(x)
    scores = features @ fit.model.weights.astype(np.float32) + fit.model.intercept
    means = features.mean(axis=0, dtype=float)
    features -= means.astype(np.float32)
    weight = min(1, max(len(x), constants.least_source_rows) / sums.weight)
    # A penalty that the source's own rows lowered says nothing about another domain.
    penalties = constants.taught_penalty * fit.penalties / min(1, fit.multiple)
    penalties *= min(1, constants.penalty_rows / sums.weight)
    factor = ridge_factor(weight * sums.gram + features.T @ features, penalties)
    cross, annealing = weight * sums.cross, constants.annealing
    runs = self_train(factor, cross, features, scores, near, shares, firmnesses, annealing)
    members = [member.with_weights(w, labels - source.shares - means @ w) for w, labels in runs]
    return members, near.nearest
