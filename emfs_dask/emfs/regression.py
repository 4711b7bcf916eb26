"""The task of predicting numbers: standardised outputs, and a target aligned by a guard."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from emfs_dask.emfs.answers import SELECTED, Corrector
from emfs_dask.emfs.correction import by_alignment
from emfs_dask.emfs.drift import Drift, judge_drift, output_slopes
from emfs_dask.emfs.learners import (
    BaseLearner,
    Fold,
    SourceModel,
    best_multiple,
    ensemble_of,
    mapped,
    mean_scores,
    validation_rows,
)
from emfs_dask.emfs.maps import MapFit
from emfs_dask.emfs.recipe import Constants
from emfs_dask.emfs.selection_bias import credibility, odds_by_outputs, sure_offset
from emfs_dask.emfs.task import Adaptation, Labels, Target, Task
from emfs_dask.model.alignment import Alignment, AsIs, Domains, moving_alignments
from emfs_dask.model.correction import Correction
from emfs_dask.model.linear import Embedding, Ensemble
from emfs_dask.model.profile import HeldOutOutputs
from emfs_dask.solvers.geometry import nearest_mixture
from emfs_dask.table.block import Block

_KEPT = (
    "The target was not centred: its shift looks like a real change in the population. If it "
    "comes from the instrument, give target_mean."
)
_ASSUMED = (
    "The target's mean was assumed, not measured: removing the instrument's offset also removes "
    "any real change from the source's mean. Give standards, target_mean or a few labels."
)
_MOVED = (
    "The target's shift was taken for an instrument's offset, and removing it moved the "
    "predictions, so their mean was assumed. If the population really differs, give standards, "
    "target_mean, or adapt=False."
)


class Guarded(Alignment):
    """The part of a shift that `judge_drift` takes for the instrument's."""

    label = "aligned"


class Regression(Task):
    """``offset`` and ``spread`` are the outputs' means and deviations in the source."""

    has_classes = False

    def code(self, y: np.ndarray) -> np.ndarray:
        return ((y.reshape(len(y), self.n_outputs) - self.offset) / self.spread).astype("f4")

    def residuals(self, scores: np.ndarray, y: np.ndarray) -> np.ndarray:
        return self.code(y) - scores.astype(np.float32)

    def curvature(self, scores: np.ndarray) -> np.ndarray:
        return np.ones_like(scores)

    def deviance(self, scores: np.ndarray, rows: Block) -> float:
        return self.loss(scores, rows)

    def wanted_validation_rows(self, rows: Block, constants: Constants) -> float:
        return constants.enough_held_out

    def tune(self, fits: Sequence[MapFit], folds: Sequence[Fold]) -> BaseLearner:
        """Validation chooses the penalty."""
        fit, selector = fits[0], folds[0].selector
        n_cuts = dict(selector.recipe.constants.penalty_cuts).get(fit.name, 0)
        loss = partial(self.loss, rows=validation_rows(folds))
        multiple, scores = best_multiple(fits, folds, selector.multiples(fit, n_cuts), loss)
        return self.learner(folds[0].joined(fit, multiple), scores, folds)

    def learner(self, fit: MapFit, scores: np.ndarray, folds: Sequence[Fold]) -> BaseLearner:
        return BaseLearner(fit, np.ones(self.n_outputs), np.zeros(self.n_outputs), scores.copy())

    def weigh(self, learners: dict[str, BaseLearner], folds: Sequence[Fold]) -> SourceModel:
        """For each output, the mixture whose errors lie nearest to none."""
        weights, squares = _best_mixtures(self._errors(learners, validation_rows(folds)))
        return SourceModel.of(learners, weights, folds, np.sqrt(squares))

    def _errors(self, learners: dict[str, BaseLearner], rows: Block) -> np.ndarray:
        """(learners, validation rows, outputs), whose squares sum to the mean squared errors."""
        roots = np.sqrt(rows.weight / rows.weight.sum())[:, None]
        scores = np.array([own.validation_scores for own in learners.values()])
        return (scores - self.code(rows.y)) * roots

    def _weighed_for(self, source: SourceModel, x: np.ndarray) -> SourceModel:
        """With less weight on the kernel as far as it strays on these rows.

        Beyond the source's rows the linear terms keep their trend and the rules level off, but a
        curve can go anywhere. If it errs by itself, the product of its gaps from those two has the
        mean of its squared error (the three-cornered hat). What that gains on these rows counts.
        """
        if len(source.learners) < 3 or len(source.validation) == 0:
            return source
        errors = self._errors(source.learners, source.validation_rows)
        scores = np.array([own.scores(x) for own in source.learners.values()]) / len(x) ** 0.5
        before, now = (((own[0] - own[1]) * (own[0] - own[2])).sum(0) for own in (errors, scores))
        strays = np.zeros_like(errors[:, :1])
        strays[0] = np.sqrt((now - before).clip(0))
        return replace(source, weights=_best_mixtures(np.hstack([errors, strays]))[0])

    def _guard(self, target: Target, mean: np.ndarray | None) -> tuple[Guarded, Drift]:
        """``mean`` is that of the target's outputs, if it is known."""
        rows, measured = target.source.rows, target.prepared.measured
        ours, theirs = (own[:, measured].astype(float) for own in (rows.x, target.x))
        explained = np.zeros(ours.shape[1])
        if mean is not None and measured.any():
            explained = (mean - self.offset) @ output_slopes(ours, rows.y, rows.domain)
        drift = Drift(np.zeros_like(explained), np.ones_like(explained))
        if not target.has_standards:
            drift = judge_drift(ours, theirs, explained, target.constants)
        stretch, shift = np.ones(len(measured)), np.zeros(len(measured))
        stretch[measured] = drift.gain
        shift[measured] = theirs.mean(axis=0) * (1 - drift.gain) - drift.offset
        return Guarded(stretch, shift), drift

    def adapt(self, target: Target) -> Adaptation:
        source, constants, x, known = target.source, target.constants, target.x, target.known
        if len(x) == 0:
            return Adaptation(source.candidates(AsIs.of(x.shape[1])))
        guarded, drift = self._guard(target, known)
        if drift.has_shifted:
            source = self._weighed_for(source, guarded(x))
        candidates, aligned = source.candidates(guarded), source.scores(guarded(x)).mean(axis=0)
        if known is not None:
            return Adaptation(candidates, (known - self.offset) / self.spread - aligned)
        if drift.has_shifted:
            harmless = np.maximum(constants.harmless_bias * _error(source), constants.least_error)
            if (np.abs(aligned - source.scores(x).mean(axis=0)) > harmless).any():
                # Even a certain offset hides any real change that lies along it.
                if drift.is_certain:
                    return Adaptation(candidates, held_back=_ASSUMED)
                return Adaptation(candidates, warning=_MOVED)
            if drift.share < 0.5 and not drift.is_certain:
                return Adaptation(candidates, held_back=_KEPT)
        return Adaptation(candidates, held_back=target.why_not_centred)

    def use_answers(self, target: Target, labels: Labels, found: Adaptation) -> Adaptation:
        source, constants, x, own = target.source, target.constants, target.x, target.source.rows.x
        alignments: list[Alignment] = [AsIs.of(x.shape[1])]
        if len(x) >= constants.least_centred_rows:
            measured, most = target.prepared.measured, constants.most_stretch
            alignments += moving_alignments(Domains(own.mean(0), own.std(0), x, measured, most))
        # The coded outputs are divided by the root of their number, so that they vary by 1 in all.
        unit, same = self.n_outputs**-0.5, np.eye(self.n_outputs)
        models = [mapped(found.candidates, unit * same, unit * found.offset)]
        models += [mapped(source.candidates(alignment), unit * same) for alignment in alignments]
        noise = float(np.square(_error(source) * unit).sum())
        corrector = Corrector(x, own, labels.rows, self.code(labels.y) * unit, noise, constants)
        guarded = found.candidates[0].alignment
        bases = corrector.bases([(learner.fit, guarded) for learner in source.learners.values()])
        estimates, errors = mean_scores(models[0], x), _error(source) * unit
        by_labels = odds_by_outputs(estimates, labels.rows, corrector.labels, errors)
        view = (estimates - estimates.mean(axis=0)) * unit / (2 * estimates.std(axis=0) + 1e-30)
        trust = credibility(np.hstack([target.looks, view]), labels.rows, by_labels)
        if trust >= constants.least_credibility:
            # Selection by a number leaves plain signs, so rows that show none count in full.
            corrected = corrector.correct(models, bases, 1.0)
            return Adaptation(mapped(corrected.candidates, same / unit))
        offset = sure_offset(estimates, labels.rows, corrector.labels, errors) / unit
        return replace(found, offset=found.offset + offset, held_back=SELECTED)

    def calibrate(self, target: Target, found: Adaptation) -> tuple[Ensemble, float]:
        candidates = mapped(found.candidates, np.diag(self.spread))
        return ensemble_of(candidates, target.source, found.offset * self.spread + self.offset), 1.0

    def correction(
        self, target: Target, x: np.ndarray, source: Block, model: Ensemble
    ) -> Correction:
        """What the guard removes. Answers tell it how much of the shift is a real one."""
        mean, domain = target.known, len(target.prepared.embedding.origins) - 1
        if mean is None and target.labels:
            mean = model.scores(x, np.full(len(x), domain)).mean(axis=0)
        return by_alignment(target, self._guard(target, mean)[0])

    def held_out(self, source: SourceModel, rows: Block, embedding: Embedding) -> HeldOutOutputs:
        return HeldOutOutputs((_error(source) * self.spread).tolist(), self.spread.tolist())


def _best_mixtures(errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The (learners, outputs) weights, and each output's squared error with them."""
    mixtures = [nearest_mixture(own, np.zeros(own.shape[1])) for own in errors.transpose(2, 0, 1)]
    weights, squares = map(np.array, zip(*mixtures, strict=True))
    return weights.T, squares


def _error(source: SourceModel) -> np.ndarray:
    assert source.error is not None
    return source.error
