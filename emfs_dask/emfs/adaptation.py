"""Adapting the source's classifier to a shifted target, on the driver's sample.

Each step must show, with no labels, that it helps. Otherwise the simpler model stays.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from emfs_dask.emfs.learners import BaseLearner, Candidate, SourceModel
from emfs_dask.emfs.recipe import Constants
from emfs_dask.emfs.scaling import Preparation
from emfs_dask.emfs.task import Adaptation, Labels, Target
from emfs_dask.engine.folds import distinct_rows
from emfs_dask.model.alignment import ALIGNMENTS, Alignment, Centred, Domains, moving_alignments
from emfs_dask.model.linear import unit_rows
from emfs_dask.solvers.blas import side_by_side
from emfs_dask.solvers.geometry import group_sums, nearest, nearest_mixture
from emfs_dask.solvers.self_training import Neighbourhood, ridge_factor, self_train
from emfs_dask.table.block import Block, blanked

_SHUFFLED_ROWS = 1000


class Vote(NamedTuple):
    candidates: list[Candidate]
    logits: np.ndarray
    """(target rows, classes), of the candidates together."""
    agreement: float
    """How often the views of the target, used or not, give a row the same class as the model."""
    priors: np.ndarray
    held_back: list[str]


def align_and_self_train(
    comparison: Comparison, unaligned: np.ndarray, known: np.ndarray | None
) -> Vote:
    """``unaligned`` is the source model's logits, and ``known`` the class priors, if given."""
    source, constants, x = comparison.source, comparison.constants, comparison.x
    guesses, held_back = unaligned.argmax(axis=1), []

    # 1. Which class priors does the target have, and is it worth aligning?
    priors = _likeliest_priors(comparison, guesses) if known is None else known
    has_label_shift = known is None and priors is not comparison.priors
    if has_label_shift:
        held_back.append(
            "The predictions were not balanced towards the source's class shares: about "
            f"{skew(priors, comparison.priors):.0%} of the target would have had to "
            "change class. If you know its shares, give target_shares."
        )
    domains = comparison.domains(priors)
    moving = {type(alignment): alignment for alignment in moving_alignments(domains)}
    as_it_is = comparison.mmd(x, comparison.priors_of(guesses) if known is None else known)
    gain = as_it_is / min(comparison.mmd(align(x), priors) for align in moving.values())

    # 2. Each alignment votes. So does the unaligned target, unless that fits far worse.
    alignments = {kind: moving.get(kind) or kind.between(domains) for kind in ALIGNMENTS}
    voters = {kind: source.suited_to(alignment) for kind, alignment in alignments.items()}
    by_kind = {kind: voters[kind].scores(align(x)) for kind, align in moving.items()}
    trusted = min(1.0, constants.far_better_fit / gain)
    if gain > constants.better_fit and not has_label_shift:
        apart = comparison.neighbour_test(moving[Centred](x), by_kind[Centred].argmax(axis=1))
        if apart < constants.clear_lead:  # centred, it passes for the source: a pure offset
            trusted = 0.0
    views = [by_kind.get(kind, unaligned) for kind in alignments]
    aligning = constants.under_label_shift if has_label_shift else 1.0
    credible = [aligning if kind in moving else trusted for kind in alignments]
    votes = np.array([kind.vote for kind in alignments]) * credible
    if gain <= constants.better_fit:
        votes = np.array([kind not in moving for kind in alignments], dtype=float)
    logits = np.average(views, axis=0, weights=votes)
    kept = min(1.0, _margin(logits) / _margin(source.validation_scores))
    candidates = [
        candidate
        for (kind, alignment), vote in zip(alignments.items(), votes, strict=True)
        for candidate in voters[kind].candidates(alignment, vote * kept / votes.sum())
    ]

    # 3. Self-training counts by how far it lowers the disagreement between nearest neighbours,
    # and more as the shift has worn the margins down.
    trust = _trust(comparison)
    if len(comparison.distinct) < constants.least_target_rows:
        rows = constants.least_target_rows
        held_back.append(f"There was no self-training, which needs {rows} target rows.")
    elif trust > constants.least_trust and not has_label_shift:
        runs, own = _useful_runs(comparison, [*moving.values()], priors, logits, known is None)
        if runs:
            votes = np.array([run.vote for run in runs])
            views.append(np.average(own, axis=0, weights=votes))
            credible.append(1.0)
            earned = trust * votes.max()
            candidates += [run._replace(vote=earned * run.vote / votes.sum()) for run in runs]
            logits = (kept * logits + earned * views[-1]) / (kept + earned)

    agreeing = [np.mean(view.argmax(axis=1) == logits.argmax(axis=1)) for view in views]
    agreement = float(np.average(agreeing, weights=credible))
    least = constants.least_weight * sum(candidate.vote for candidate in candidates)
    return Vote([c for c in candidates if c.vote > least], logits, agreement, priors, held_back)


def _likeliest_priors(comparison: Comparison, guesses: np.ndarray) -> np.ndarray:
    """The source's, unless the target's own explain it clearly better.

    Those are the priors of the unadapted ``guesses``. Where classes overlap, any priors fit alike,
    and only the direction of the shift can tell.
    """
    constants, usual = comparison.constants, comparison.priors
    if comparison.separation < constants.separation[1]:
        along = comparison.priors_along_gap()
        if skew(along, usual) > constants.least_skew:
            return along
    own = comparison.priors_of(guesses)
    with_usual, with_own = (comparison.mmd(comparison.centred(p), p) for p in (usual, own))
    return own if with_usual > constants.better_fit * with_own else usual


def align_by_controls(
    comparison: Comparison, labels: Labels, found: Adaptation, chances: np.ndarray
) -> list[Candidate] | None:
    """The source model on a target whose offset is that of the answered rows from their classes.

    That holds whatever its class priors are, if all classes have moved alike. So it must explain
    the whole target clearly better than what was ``found``, which gave these ``chances``.
    """
    source, x, rows = comparison.source, comparison.x, comparison.source.rows
    is_known = np.isin(labels.y, rows.y)
    if not is_known.any():
        return None
    weights = comparison.row_weights(comparison.priors_of(labels.y[is_known]))
    gap = weights @ rows.x - x[labels.rows[is_known]].mean(axis=0)
    rough = Centred(np.ones(len(gap)), gap * comparison.prepared.measured)
    voters = source.suited_to(rough)
    # The mean of a few rows is noisy. But it reveals the priors, and then all rows can be centred.
    priors = comparison.priors_of(voters.scores(rough(x)).argmax(axis=1))
    fine = Centred.between(comparison.domains(priors))
    usual = comparison.priors_of(chances.argmax(axis=1))
    rivals = {id(own.alignment): own.alignment for own in found.candidates}.values()
    least = min(comparison.mmd(own, usual) for own in [x, *(align(x) for align in rivals)])
    with_rough, with_fine = (comparison.mmd(align(x), priors) for align in (rough, fine))
    is_better = least > max(with_rough, comparison.constants.controls_fit * with_fine)
    return voters.candidates(fine) if is_better else None


def skew(priors: np.ndarray, others: np.ndarray) -> float:
    """The share of the rows that would have to change class."""
    return float(np.abs(priors - others).sum() / 2)


def _margin(logits: np.ndarray) -> float:
    """The best class's mean lead."""
    ranked = np.partition(logits, -2, axis=1)
    return float((ranked[:, -1] - ranked[:, -2]).mean()) + 1e-9


# Self-training


def _trust(comparison: Comparison) -> float:
    """From 0 to 1. Self-training needs classes that form clusters, columns that are measurements,
    and a main base learner that errs little more than the best one."""
    source = comparison.source
    clusters = np.interp(comparison.separation, comparison.constants.separation, [0, 1])
    variances = source.rows.x.var(axis=0)
    measured = variances @ comparison.prepared.measured / (variances.sum() + 1e-30)
    weights = dict(zip(source.learners, source.weights, strict=True))
    return float(
        clusters * measured * (weights[source.main.fit.name] / max(source.weights)) ** 0.25
    )


def _useful_runs(
    comparison: Comparison,
    alignments: list[Alignment],
    priors: np.ndarray,
    logits: np.ndarray,
    are_assumed: bool,
) -> tuple[list[Candidate], list[np.ndarray]]:
    """The runs that improve on these ``logits``, each with a vote up to 1, and their logits.

    A run that puts right a few rows of each cluster lowers the disagreement between nearest
    neighbours. One that moves whole clusters to other classes, which is how self-training does
    harm, does not. But that harm comes of wrong ``priors``, so little is asked of a run unless
    they ``are_assumed``.
    """
    constants, rows = comparison.constants, comparison.distinct
    strengths = constants.prior_matching if are_assumed else constants.prior_matching[:1]
    needed = constants.neighbour_gain if are_assumed else constants.neighbour_gain_with_priors
    before, runs, found, near = logits[rows].argmax(axis=1), [], [], None
    aligned = [alignment(comparison.x) for alignment in alignments]
    train = partial(_self_trained, comparison, priors=priors, strengths=strengths)
    trained = side_by_side(train, [x[rows] for x in aligned])
    for alignment, x, (learners, neighbours) in zip(alignments, aligned, trained, strict=True):
        near = neighbours if near is None else near
        features = comparison.source.main.fit.features(x)
        for learner in learners:
            own = features @ learner.model.weights.astype(np.float32) + learner.model.intercept
            after = own[rows].argmax(axis=1)
            splits = [(labels[near] != labels[:, None]).mean() for labels in (before, after)]
            gain = (splits[0] - splits[1]) / ((before != after).mean() + constants.few_changes)
            if vote := float(np.interp(gain, needed, [0, 1])):
                runs.append(Candidate(alignment, learner, vote))
                found.append(own)
    return runs, found


def _self_trained(
    comparison: Comparison, x: np.ndarray, priors: np.ndarray, strengths: tuple[float, ...]
) -> tuple[list[BaseLearner], np.ndarray]:
    """The main base learner, self-trained on the aligned rows ``x`` with each strength of prior
    matching; and those rows' neighbours."""
    source, constants = comparison.source, comparison.constants
    fit, sums, finish = source.main.fit, source.main.fit.sums, comparison.prepared.embedding.finish
    near = Neighbourhood.of(
        finish(source.rows.x), source.rows.y, len(priors), finish(x), constants.annealing.neighbours
    )
    features = fit.features(x)
    scores = features @ fit.model.weights.astype(np.float32) + fit.model.intercept
    means = features.mean(axis=0, dtype=float)
    features -= means.astype(np.float32)
    weight = min(1, max(len(x), constants.least_source_rows) / sums.weight)
    # A penalty that the source's own rows lowered says nothing about another domain.
    penalties = constants.self_training_penalty * fit.penalties / min(1, fit.multiple)
    penalties *= min(1, constants.penalty_rows / sums.weight)
    factor = ridge_factor(weight * sums.gram + features.T @ features, penalties)
    cross, annealing = weight * sums.cross, constants.annealing
    runs = self_train(factor, cross, features, scores, near, priors, strengths, annealing)
    learners = [source.main.with_weights(w, own - comparison.priors - means @ w) for w, own in runs]
    return learners, near.nearest


# Comparing the domains


@dataclass(frozen=True)
class Comparison:
    """Of a target's sampled rows ``x``, scaled, with the source's."""

    source: SourceModel
    x: np.ndarray
    prepared: Preparation
    constants: Constants
    _source_moments: dict[bytes, np.ndarray] = field(default_factory=dict, init=False)
    _domains: dict[bytes, Domains] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, target: Target) -> Comparison:
        return cls(target.source, target.x, target.prepared, target.constants)

    @property
    def priors(self) -> np.ndarray:
        """Of the classes in the whole source."""
        return self.source.task.offset

    def priors_of(self, labels: np.ndarray) -> np.ndarray:
        return np.bincount(labels, minlength=len(self.priors)) / len(labels)

    @cached_property
    def separation(self) -> float:
        """The share of the majority guess's errors that the model avoids on validation rows."""
        error = error_rate(self.source.validation_scores, self.source.validation_rows)
        return 1 - error / (1 + 1e-12 - self.priors.max())

    def domains(self, priors: np.ndarray) -> Domains:
        """With the source weighted to these class priors."""
        if (key := priors.tobytes()) not in self._domains:
            weights, own, constants = self.row_weights(priors), self.source.rows.x, self.constants
            mean = weights @ own
            deviation = np.sqrt(weights @ np.square(own - mean))
            most = constants.most_stretch if len(self.x) >= constants.least_target_rows else 1
            self._domains[key] = Domains(mean, deviation, self.x, self.prepared.measured, most)
        return self._domains[key]

    def centred(self, priors: np.ndarray) -> np.ndarray:
        """The rows, moved to the mean that the source would have with these class priors."""
        return Centred.between(self.domains(priors))(self.x)

    def row_weights(self, priors: np.ndarray) -> np.ndarray:
        """Of the source's rows. They sum to 1, and give the classes these priors."""
        y, weight = self.source.rows.y, self.source.rows.weight
        found = priors[y] * weight / np.bincount(y, weight)[y] + 1e-30
        return (found / found.sum()).astype(np.float32)

    def has_shifted(self, guesses: np.ndarray) -> bool:
        """Whether the target differs by more than the class priors of ``guesses`` and chance."""
        constants, x = self.constants, self.x
        usual, own = self.priors, self.priors_of(guesses)
        has_moved = self._largest_gap(usual) > constants.clear_lead
        if has_moved and self._largest_gap(own) <= constants.clear_lead:
            # Other class priors would explain the means, but so would an offset along the classes.
            centred = self.mmd(self.centred(usual), usual)
            has_moved = self.mmd(x, own) > constants.better_fit * centred
        return (
            has_moved
            or self.neighbour_test(x, guesses) > constants.sure_shift
            or self.is_foreign(self.x)
        )

    def mmd(self, aligned: np.ndarray, priors: np.ndarray) -> float:
        """The squared maximum mean discrepancy between the domains under a quadratic kernel,
        with the source weighted to these class priors."""
        points, known, key = self._on_sphere(aligned), self._source_moments, priors.tobytes()
        if key not in known:  # a fit asks about a few priors, several times each
            own = self._source_on_sphere * np.sqrt(self.row_weights(priors))[:, None]
            known[key] = own.T @ own
        gap = known[key] - points.T @ points / len(points)
        return float(np.square(gap).sum()) + 1e-12

    def priors_along_gap(self) -> np.ndarray:
        """The class priors that the gap between the domains' means suggests.

        An offset has no reason to point along the class means. So the rest of the gap tells how
        much of that part is offset, and the estimate is shrunk to the source's priors by as much.
        """
        rows, measured = self.source.rows, self.prepared.measured
        project, n_classes = self.prepared.embedding.project, len(self.priors)
        points = project(rows.x * measured)
        usual, spare = self.priors, min(measured.sum(), points.shape[1]) - (n_classes - 1)
        is_wide = points.shape[1] > self.constants.n_axes
        if spare < 1 or is_wide or len(np.unique(rows.y)) < n_classes:
            return usual
        means = group_sums(points, rows.y, 1 / np.bincount(rows.y)[rows.y], n_classes)
        within = points - means[rows.y]
        energies, axes = np.linalg.eigh((within.T @ within).astype(np.float64))
        whiten = axes / np.sqrt(np.abs(energies) + 0.1 * energies.mean() + 1e-30)
        goal, means = project(self._mean * measured) @ whiten, means @ whiten
        priors, left = nearest_mixture(means, goal)
        # For each dimension: how far priors move the mean, if all priors are equally likely.
        by_priors = usual @ np.square(means - usual @ means).sum(axis=1) / (n_classes**2 - 1)
        return usual + (priors - usual) * by_priors / (by_priors + left / spare + 1e-30)

    def is_foreign(self, aligned: np.ndarray) -> bool:
        """Whether these rows are no nearer the source than noise with the same columns is.

        That counts only if held-out source rows are nearer than their noise, and than these rows.
        """
        source, constants, rng = self.source, self.constants, np.random.default_rng(0)
        is_validation = np.isin(np.arange(len(source.rows.x)), source.validation)
        known = self._source_on_sphere[~is_validation]
        if len(known) == 0:
            return False

        def nearness(rows: np.ndarray) -> tuple[np.ndarray, float]:
            """The log distances, and the standard errors by which shuffling raises it."""
            rows = rows[rng.permutation(len(rows))[:_SHUFFLED_ROWS]]
            real, shuffled = (
                np.log(1 + 1e-4 - nearest(self._on_sphere(x), known, 1)[1])
                for x in (rows, rng.permuted(rows, axis=0))
            )
            error = np.sqrt((shuffled.var() + real.var()) / len(rows) + 1e-12)
            return real, (shuffled.mean() - real.mean()) / error

        (near, own_gain), (far, gain) = nearness(source.rows.x[is_validation]), nearness(aligned)
        by_chance = constants.sure_shift * np.sqrt(near.var() / len(near) + far.var() / len(far))
        is_far = far.mean() - near.mean() > max(np.log(constants.foreign_distance), by_chance)
        return bool(is_far and own_gain > constants.sure_shift and gain < constants.clear_lead)

    def _on_sphere(self, scaled: np.ndarray) -> np.ndarray:
        """Unit rows whose inner products tell how near the rows are.

        No alignment can make a later season an earlier one, so the calendar does not count.
        """
        embedding = self.prepared.embedding
        points = embedding.project(blanked(scaled, self.prepared.calendar))
        height = np.full(len(points), (embedding.radius or 1) / 2, dtype=points.dtype)
        return unit_rows(np.column_stack([points, height]))

    @cached_property
    def distinct(self) -> np.ndarray:
        """The target's rows without their copies, which would be each other's neighbours."""
        return distinct_rows(self.x)[0]

    @cached_property
    def _mean(self) -> np.ndarray:
        return self.x.mean(axis=0, dtype=float)

    @cached_property
    def _source_on_sphere(self) -> np.ndarray:
        return self._on_sphere(self.source.rows.x)

    def _largest_gap(self, priors: np.ndarray) -> float:
        """Between the domains' column means, in standard errors beyond the largest by chance."""
        x, own, weights = self.x, self.source.rows.x, self.row_weights(priors)
        variance = np.maximum(x.var(axis=0), own.var(axis=0)) * (1 / len(x) + weights @ weights)
        gaps = np.abs(self._mean - weights @ own) / np.sqrt(variance + 1e-12)
        return float(gaps.max() - np.sqrt(2 * np.log(x.shape[1])))

    def neighbour_test(self, target: np.ndarray, guesses: np.ndarray) -> float:
        """A nearest-neighbour two-sample test: in standard errors, how much too often a target
        row's nearest neighbour is another.

        With no shift, it is from either domain as their numbers of rows in its class say.
        """
        if len(self.distinct) < 2:
            return 0.0
        rows, guesses = self.source.rows, guesses[self.distinct]
        first, finish = distinct_rows(rows.x)[0], self.prepared.embedding.finish
        points, own = (unit_rows(finish(x)) for x in (target[self.distinct], rows.x[first]))
        apart = nearest(points, points, 1, skip_self=True)[1] > nearest(points, own, 1)[1]
        n_classes = len(self.priors)
        others = np.bincount(guesses)[guesses] - 1
        chance = others / (others + np.bincount(rows.y[first], minlength=n_classes)[guesses] + 1e-9)
        # Neighbours are often mutual, which doubles the variance.
        return float((apart.sum() - chance.sum()) / np.sqrt(2 * chance @ (1 - chance) + 1))


def error_rate(logits: np.ndarray, rows: Block) -> float:
    return float(np.average(logits.argmax(axis=1) != rows.y, weights=rows.weight))
