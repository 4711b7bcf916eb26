"""Learning the consensus filter on the driver's sample, and finding the suspect sources."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from emfs_dask.landmarks.plan import MOST_FOLDS
from emfs_dask.landmarks.rule import Consensus, Panel, accepted, random_folds
from emfs_dask.landmarks.tuning import FIRST_STRENGTH
from emfs_dask.solvers.folded_ridge import FoldedRidge
from emfs_dask.table.block import Block

_LEAST_KNOWN_ROWS = 5
_SUSPECT_RATIO = 0.75
_STANDARD_ERRORS = 3
_LEAST_SKILL = 0.1
_LEAST_CLASS_LEFT = 0.25
_ROUNDS = 3


def learn_consensus(
    features: np.ndarray, sample: Block, class_counts: np.ndarray, seed: int
) -> Consensus:
    """``class_counts`` is (sources, classes), of all rows. Suspect sources do not get to judge."""
    n_sources, n_classes = class_counts.shape
    folds = np.arange(n_sources) % MOST_FOLDS
    suspect, strength = np.zeros(n_sources, dtype=bool), FIRST_STRENGTH
    for _ in range(_ROUNDS):
        trusted = ~suspect[sample.domain]
        ridge = FoldedRidge(features, sample.y, n_classes, folds[sample.domain], trusted)
        strength, _ = ridge.tune(trusted, strength)
        others = _panel(ridge, folds.max() + 1, strength)
        judged = (
            np.array([ridge.class_counts(fold) for fold in folds.tolist()]) >= _LEAST_KNOWN_ROWS
        )
        accepts = accepted(ridge.held_out(strength), others.shares[folds[sample.domain]])
        del ridge
        is_judged = judged[sample.domain, sample.y]
        agrees = accepts[np.arange(len(accepts)), sample.y]
        before = suspect
        suspect = _suspects(sample.domain[is_judged], agrees[is_judged], class_counts.sum(axis=1))
        counted = is_judged & ~suspect[sample.domain]
        if not _beats_chance(accepts[counted], sample.y[counted]):
            suspect[:] = False
            return Consensus(others, others, folds, judged, judged & False, suspect, seed)
        if np.array_equal(suspect, before):
            break
    trusted = ~suspect[sample.domain]
    halves = FoldedRidge(
        features, sample.y, n_classes, random_folds(sample.place, seed, 2), trusted
    )
    consensus = Consensus(others, _panel(halves, 2, strength), folds, judged, judged, suspect, seed)
    # To drop most of a class says more about the judges than about its labels.
    passed = ~consensus(features, sample)[1]
    left = np.bincount(sample.y[trusted & passed], minlength=n_classes)
    is_learnt = left > _LEAST_CLASS_LEFT * np.bincount(sample.y[trusted], minlength=n_classes)
    return replace(consensus, filtered=judged & is_learnt)


def _panel(ridge: FoldedRidge, n_folds: int, strength: float) -> Panel:
    models = [ridge.model(fold, strength) for fold in range(n_folds)]
    counts = np.array([ridge.class_counts(fold) for fold in range(n_folds)])
    return Panel(
        np.array([model.weights for model in models]),
        np.array([model.intercept for model in models]),
        counts / np.maximum(1, counts.sum(axis=1, keepdims=True)),
    )


def _suspects(sources: np.ndarray, agrees: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """The sources that agree far less than the median one, worst first, while they are a minority.

    A majority of the rows cannot be outvoted: the rest may be too few to judge it.
    """
    suspect = np.zeros(len(sizes), dtype=bool)
    counts = np.bincount(sources, minlength=len(sizes))
    present = np.flatnonzero(counts)
    if len(present) < 3:
        return suspect
    agreement = np.bincount(sources, agrees, len(sizes))[present] / counts[present]
    usual = np.median(agreement)
    margin = _STANDARD_ERRORS * np.sqrt(0.25 / counts[present])
    is_low = (agreement < _SUSPECT_RATIO * usual) & (agreement < usual - margin)
    for source in present[is_low][np.argsort(agreement[is_low], kind="stable")]:
        suspect[source] = 2 * (sizes[suspect].sum() + sizes[source]) < sizes.sum()
    return suspect


def _beats_chance(accepts: np.ndarray, classes: np.ndarray) -> bool:
    """Whether the judges accept the labels clearly more often than they would shuffled ones."""
    if len(classes) == 0:
        return False
    agreement = accepts[np.arange(len(classes)), classes].mean()
    chance = accepts.mean(axis=0)[classes].mean()
    noise = _STANDARD_ERRORS * np.sqrt(chance * (1 - chance) / len(classes))
    return bool(agreement - chance > max(noise, _LEAST_SKILL * (1 - chance)))
