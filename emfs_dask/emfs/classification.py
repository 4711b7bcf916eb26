"""The task of predicting classes: one-hot labels, calibrated logits, and adapting by a vote."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
from scipy import linalg
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax

from emfs_dask.checking.profiling import held_out_classes
from emfs_dask.emfs.adaptation import (
    Comparison,
    align_and_self_train,
    align_by_controls,
    skew,
)
from emfs_dask.emfs.answers import SELECTED, Basis, Corrector
from emfs_dask.emfs.correction import by_quantiles
from emfs_dask.emfs.learners import (
    BaseLearner,
    Candidate,
    Fold,
    LeastSquares,
    SourceModel,
    best_multiple,
    ensemble_of,
    mapped,
    mean_scores,
    validation_rows,
)
from emfs_dask.emfs.maps import MapFit
from emfs_dask.emfs.plan import growth
from emfs_dask.emfs.recipe import Constants
from emfs_dask.emfs.selection_bias import credibility, odds_by_classes, rows_like
from emfs_dask.emfs.task import Adaptation, Labels, Target, Task
from emfs_dask.model.alignment import Alignment, AsIs, Centred, Rescaled, moving_alignments
from emfs_dask.model.base import steps
from emfs_dask.model.correction import Correction
from emfs_dask.model.linear import NEVER, Embedding, Ensemble, unit_rows
from emfs_dask.model.profile import HeldOutClasses
from emfs_dask.solvers.calibration import fit_temperature, fit_vector_scaling, softening_temperature
from emfs_dask.solvers.geometry import nearest
from emfs_dask.table.block import Block

_CHECK = "Check the predictions against a few labels before you rely on them."
_COUNTED_ROWS = 250


class Classification(Task):
    """``offset`` is the source's class priors, or zero in the published algorithm."""

    has_classes = True

    def code(self, y: np.ndarray) -> np.ndarray:
        coded = np.tile(-self.offset.astype(np.float32), (len(y), 1))
        coded[np.arange(len(y)), y] += 1
        return coded

    def residuals(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.eye(self.n_outputs, dtype=np.float32)[y] - softmax(scores.astype("f4"), axis=1)

    def curvature(self, scores: np.ndarray) -> np.ndarray:
        """Twice the diagonal bounds the whole, and so each class can take its step alone."""
        chances = softmax(scores, axis=1)
        return 2 * chances * (1 - chances)

    def deviance(self, scores: np.ndarray, rows: Block) -> float:
        logs = log_softmax(scores, axis=1)
        return float(-2 * rows.weight @ logs[np.arange(len(logs)), rows.y])

    def wanted_validation_rows(self, rows: Block, constants: Constants) -> float:
        """Clear classes need few. Where they overlap, the slope of the logits decides how often
        the rarer ones are predicted, and a few rows would leave that to chance."""
        points = unit_rows(rows.x)
        neighbours = nearest(points, points, 1, skip_self=True)[0].ravel()
        separation = 1 - np.mean(rows.y[neighbours] != rows.y) / (1 + 1e-12 - self.offset.max())
        return float(np.interp(separation, constants.separation, [constants.enough_held_out, 0]))

    def tune(self, fits: Sequence[MapFit], folds: Sequence[Fold]) -> BaseLearner:
        """Validation chooses the size, the penalty, and the vector scaling that gives logits."""
        fit, fold = fits[0], folds[0]
        rows, usual = validation_rows(folds), fold.selector.recipe.most_features
        loss = partial(self.loss, rows=rows)
        if len(fit.penalties) > usual:
            fit = min(fit.leading(usual), fit, key=lambda own: loss(own.scores(rows.x)))
        multiple, scores = best_multiple(
            [fit, *fits[1:]], folds, fold.selector.multiples(fit), loss
        )
        return self._scaled(fold.joined(fit, multiple), scores, rows)

    def learner(self, fit: MapFit, scores: np.ndarray, folds: Sequence[Fold]) -> BaseLearner:
        return self._scaled(fit, scores, validation_rows(folds))

    def weigh(self, learners: dict[str, BaseLearner], folds: Sequence[Fold]) -> SourceModel:
        """By the probability that each one gives to wrong classes, which also sees a rare one."""
        fold = folds[0]
        constants = fold.selector.recipe.constants
        if fold.selector.summary.larger and "boosted" not in learners:
            learners = {name: self._refined(learner, fold) for name, learner in learners.items()}
        rows, priors = validation_rows(folds), dict(constants.learner_priors)
        chances = softmax([own.validation_scores for own in learners.values()], axis=2)
        errors = 1 - np.average(chances[:, np.arange(len(rows.y)), rows.y], 1, rows.weight)
        weights = (errors + constants.transfer_error) ** -1.5 * [priors.get(n, 1) for n in learners]
        is_kept = weights >= constants.least_learner * weights.sum()
        is_kept[0] = True  # it self-trains
        learners = {
            n: own for (n, own), kept in zip(learners.items(), is_kept, strict=True) if kept
        }
        weights = weights[is_kept]
        return SourceModel.of(learners, weights / weights.sum(), folds)

    def adapt(self, target: Target) -> Adaptation:
        source, constants, x, known = target.source, target.constants, target.x, target.known
        comparison, offset = Comparison.of(target), np.zeros(self.n_outputs)
        if known is not None:
            offset = np.log(known / self.offset, out=np.full(len(known), NEVER), where=known > 0)
        unadapted = Adaptation(source.candidates(AsIs.of(x.shape[1])), offset)
        if target.has_standards and known is None:  # adapting would assume its class priors
            return unadapted
        if len(x) < constants.least_centred_rows:
            return replace(unadapted, held_back=target.why_not_centred)
        unaligned = source.scores(x)
        if not comparison.has_shifted(unaligned.argmax(axis=1)):
            return unadapted
        if source.main.least_squares:
            comparison = replace(comparison, source=source.for_shifted_rows())
            unaligned = comparison.source.scores(x)
        vote = align_and_self_train(comparison, unaligned, known)

        logits, agreement, warning = vote.logits + offset, vote.agreement, None
        expected = (self.offset if known is None else known) * len(x) >= constants.least_target_rows
        n_lost = int((expected & (comparison.priors_of(logits.argmax(axis=1)) == 0)).sum())
        if comparison.is_foreign(Rescaled.between(comparison.domains(vote.priors))(x)):
            agreement *= constants.foreign_credit
            warning = f"The target is unlike the source, even once it is aligned. {_CHECK}"
        elif agreement < constants.least_agreement[n_lost > 0]:
            lost = f", and {n_lost} class(es) are never predicted" if n_lost else ""
            differing = f"{1 - agreement:.0%} of the target{lost}"
            warning = f"The ways of adapting disagree on {differing}. {_CHECK}"
        held_back, possible = " ".join(vote.held_back) or None, logits[:, offset > NEVER]
        return Adaptation(vote.candidates, offset, held_back, warning, possible, agreement)

    def use_answers(self, target: Target, labels: Labels, found: Adaptation) -> Adaptation:
        """The labels steer the priors, the alignment and the weights, and settle any doubt.

        The candidates' scores then estimate one-hot labels, of any new classes too. If the rows
        were selected, how often each class occurs among them says nothing, and they do less.
        """
        source, constants, x, known = target.source, target.constants, target.x, target.known
        n_known, n_classes = self.n_outputs, max(self.n_outputs, labels.y.max() + 1)
        rows, held = source.validation_rows, _centred(source.validation_scores)
        errors = np.eye(n_known)[rows.y] - 1 / n_known - _slope(held) * held
        noise = float(np.average(np.square(errors).sum(axis=1), weights=rows.weight))
        one_hot = np.eye(n_classes)[labels.y]
        corrector = Corrector(x, source.rows.x, labels.rows, one_hot, noise, constants)

        def unit(candidates: list[Candidate]) -> float:
            return _slope(_centred(mean_scores(candidates, corrector.typical)))

        def estimating(candidates: list[Candidate]) -> list[Candidate]:
            widen = np.eye(n_known, n_classes)
            matrix = unit(candidates) * _centred(np.eye(n_known)) @ widen
            return mapped(candidates, matrix, widen.sum(axis=0) / n_known)

        comparison, can_align = Comparison.of(target), len(x) >= constants.least_centred_rows
        offset = np.broadcast_to(found.offset, n_known)
        unlabelled = mapped(found.candidates, np.eye(n_known), np.where(offset > NEVER, offset, 0))
        as_is: Alignment = AsIs.of(x.shape[1])
        centred = as_is
        if can_align:
            centred = Centred.between(comparison.domains(self.offset if known is None else known))
        fits = [learner.fit for learner in source.learners.values()]
        bases = corrector.bases([(f, centred if f.model.map.is_smooth else as_is) for f in fits])
        is_absent = np.ones(n_classes, dtype=bool)  # a class that a label has is possible
        is_absent[:n_known], is_absent[labels.y] = offset == NEVER, False

        # 1. Selected rows tell where their own classes lie: the site's offset, and local mistakes.
        chances = softmax(mean_scores(found.candidates, x) + offset, axis=1)
        chances = np.pad(chances, [(0, 0), (0, n_classes - n_known)])
        by_labels = odds_by_classes(chances, labels.rows, labels.y)
        trust = credibility(np.hstack([target.looks, chances]), labels.rows, by_labels)
        if trust < constants.least_credibility:
            if can_align and (by_controls := align_by_controls(comparison, labels, found, chances)):
                unlabelled = mapped(by_controls, np.eye(n_known), offset * (offset > NEVER))
                found = Adaptation(by_controls)
            clarity = 1.0 if n_classes > n_known else max(0.0, comparison.separation)
            local = _mend_mistakes(corrector, estimating(unlabelled), bases, target.looks, clarity)
            logits = mapped(local, np.eye(n_classes) / unit(unlabelled))
            return replace(found, candidates=logits, offset=NEVER * is_absent, held_back=SELECTED)

        # 2. Others correct the whole model, whose predictions then tell the class priors.
        models = [estimating(unlabelled), estimating(source.candidates(as_is))]
        corrected = corrector.correct(models, bases, trust)
        if can_align:
            guesses = mean_scores(corrected.candidates, x).argmax(axis=1)
            counts = np.bincount(guesses, minlength=n_classes)[:n_known] + self.offset
            priors = counts / counts.sum() if known is None else known

            # 3. Under those priors, the target is aligned again. If they are news, it adapts again.
            for alignment in moving_alignments(comparison.domains(priors)):
                models.append(estimating(source.candidates(alignment)))
            if known is None and skew(priors, self.offset) > constants.least_skew:
                again = align_and_self_train(comparison, source.scores(x), priors)
                models.append(estimating(again.candidates))

            # 4. The labels choose among all of these, and correct the choice.
            corrected = corrector.correct(models, bases, trust)

        return Adaptation(
            corrected.candidates,
            NEVER * is_absent,
            logits=found.logits,
            agreement=found.agreement,
            left_out=corrected.left_out,
            unit=unit(unlabelled),
        )

    def calibrate(self, target: Target, found: Adaptation) -> tuple[Ensemble, float]:
        """The temperature rises as the ways of adapting disagree. Answers, each left out of its own
        score, then draw it towards theirs: a few can only nudge it."""
        temperature = 1.0
        if found.logits is not None:
            temperature = softening_temperature(found.logits, found.agreement)
        if target.labels and found.left_out is not None:
            y = target.labels.y
            say = len(y) / (len(y) + target.constants.least_target_rows / 3)
            theirs = fit_temperature(found.left_out, y)
            temperature = (found.unit * temperature) ** (1 - say) * theirs**say
        return ensemble_of(found.candidates, target.source, found.offset), temperature

    def correction(
        self, target: Target, x: np.ndarray, source: Block, model: Ensemble
    ) -> Correction:
        return by_quantiles(target, x, source, model)

    def held_out(self, source: SourceModel, rows: Block, embedding: Embedding) -> HeldOutClasses:
        each = [learner.validation_scores for learner in source.learners.values()]
        rows = rows.take(source.validation)
        return held_out_classes(rows, embedding, source.validation_scores, each)

    def count_predictions(self, model: Ensemble, rows: Block) -> np.ndarray:
        counts = np.zeros(len(model.intercept), dtype=int)
        for some in steps(0, len(rows.x), _COUNTED_ROWS):
            if np.count_nonzero(counts) < 2:  # two classes show that the model has not collapsed
                predicted = model.scores(rows.x[some], rows.domain[some]).argmax(axis=1)
                counts += np.bincount(predicted, minlength=len(counts))
        return counts

    def _scaled(self, fit: MapFit, scores: np.ndarray, rows: Block) -> BaseLearner:
        """With the vector scaling that makes logits of the ``scores`` of the validation rows."""
        priors = self.offset
        slopes, intercepts = fit_vector_scaling(scores + priors, rows.y, rows.weight, priors)
        intercepts += slopes * priors
        return BaseLearner(fit, slopes, intercepts, scores * slopes + intercepts)

    def _refined(self, learner: BaseLearner, fold: Fold) -> BaseLearner:
        """After as many steps towards the logistic loss as validation favours, perhaps none.

        Least squares spends most of its features on making easy rows score exactly 1. The logistic
        loss spends them on the boundaries, but has no sums that one pass could gather. So it takes
        the larger sample, starts from the weights of all rows, and is tied to them through their
        exact Gram matrix.
        """
        fit, slopes, intercepts = learner.fit, learner.slopes, learner.intercepts
        selector, rows, start = fold.selector, fold.validation, fit.model.weights
        constants, n_rows = selector.recipe.constants, selector.summary.census.n_source_rows
        selector.job.runner.progress.start("Refining on the larger sample")
        n_steps = int(constants.logistic_steps * growth(n_rows, selector.recipe))
        path = _logistic_steps(
            fit, slopes, intercepts, selector.larger_rows, n_steps, constants.logistic_tie
        )
        features = fit.features(rows.x) - fit.sums.means.astype(np.float32)
        scores = (learner.validation_scores - intercepts) / slopes
        options = [(start, scores)]
        options += [(w, scores + features @ (w - start).astype(np.float32)) for w in path]

        def log_loss(scores: np.ndarray) -> float:
            return self.deviance(scores * slopes + intercepts, rows)

        weights, scores = min(options, key=lambda option: log_loss(option[1]))
        before = LeastSquares(
            start, fit.model.intercept, slopes, intercepts, learner.validation_scores
        )
        fit = learner.with_weights(weights, fit.sums.intercept(weights)).fit
        return replace(self._scaled(fit, scores, rows), least_squares=before)


def _mend_mistakes(
    corrector: Corrector,
    model: list[Candidate],
    bases: Sequence[Basis],
    looks: np.ndarray,
    clarity: float,
) -> list[Candidate]:
    """Correct the ``model`` near the selected rows that it gets wrong.

    Where classes overlap, even the best model errs. So a mistake counts by the classes'
    ``clarity``, from 0 to 1. The more of the answers are mistaken, the further they reach.
    """
    rows, one_hot = corrector.rows, corrector.labels
    estimates = mean_scores(model, corrector.target[rows])
    is_wrong = estimates.argmax(axis=1) != one_hot.argmax(axis=1)
    is_free = np.zeros(len(looks), dtype=bool)
    if clarity > corrector.constants.clean_clusters:
        is_free = rows_like(looks, rows, max(0.5, is_wrong.mean()))
    residuals = clarity * (one_hot - estimates) * is_wrong[:, None]
    return corrector.correct_locally(model, bases, residuals, is_free)


def _logistic_steps(
    fit: MapFit,
    slopes: np.ndarray,
    intercepts: np.ndarray,
    rows: Block,
    n_steps: int,
    tie: float,
) -> list[np.ndarray]:
    """The weights after each step of L-BFGS. The logits are ``slopes * scores + intercepts``.

    ``tie`` is the cost of moving the logits by a mean square of 1, in units of the mean loss.
    """
    sums, start = fit.sums, fit.model.weights
    factor, model = fit.factor(1) / sums.weight**0.5, fit.model
    products = model.map.gradient(model.map.lift(model.embedding.finish(rows.x)), model.indices)
    shares = (rows.weight / rows.weight.sum(dtype=float)).astype(np.float32)

    def weights_at(move: np.ndarray) -> np.ndarray:
        """A move of length 1 shifts the logits by a mean square of about 1."""
        shift = move.reshape(start.shape) / slopes
        return start + linalg.solve_triangular(
            factor, shift, trans=1, lower=True, check_finite=False
        )

    def loss(move: np.ndarray) -> tuple[float, np.ndarray]:
        weights = weights_at(move)
        offsets = (sums.intercept(weights) * slopes + intercepts).astype(np.float32)
        losses, totals = [tie * move @ move / 2], np.zeros(len(slopes))

        def errors(some: slice, logits: np.ndarray) -> np.ndarray:
            logs, own = (
                log_softmax(logits + offsets, axis=1),
                (np.arange(len(logits)), rows.y[some]),
            )
            losses.append(-shares[some].astype(float) @ logs[own])
            found = np.exp(np.maximum(logs, -30))  # smaller numbers slow the products down
            found[own] -= 1
            found *= shares[some, None]
            totals[:] += found.sum(axis=0)
            return found

        gradient = products((weights * slopes).astype(np.float32), errors)
        gradient -= np.outer(sums.means, totals)
        gradient = linalg.solve_triangular(factor, gradient, lower=True, check_finite=False)
        return sum(losses), gradient.ravel() + tie * move

    path: list[np.ndarray] = []
    minimize(
        loss,
        np.zeros(start.size),
        jac=True,
        method="L-BFGS-B",
        callback=lambda move: path.append(weights_at(move)),
        options={"maxiter": n_steps, "maxfun": 2 * n_steps, "gtol": 0, "ftol": 1e-6},
    )
    return path


def _centred(logits: np.ndarray) -> np.ndarray:
    return logits - logits.mean(axis=1, keepdims=True)


def _slope(centred: np.ndarray) -> float:
    """The factor that brings centred logits nearest to their own best classes, one-hot."""
    return float((centred.max(axis=1).sum() + 1e-30) / (np.square(centred).sum() + 1e-30))
