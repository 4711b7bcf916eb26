"""Ridge regression that teaches itself the target's labels, guided by the rows' neighbours."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from emfs_dask.maps.embedding import unit_rows
from emfs_dask.solvers.calibration import leave_one_out
from emfs_dask.solvers.neighbours import nearest

STEPS = 30
HOT, COLD = 2.0, 0.7
BALANCE = 0.7
NEIGHBOURS = 5
SMOOTHING = 0.6
LEAST_SKEW = 0.15


@dataclass(frozen=True)
class Neighbourhood:
    """What the rows near each target row say about it.

    Attributes
    ----------
    near : (rows, `NEIGHBOURS`), the nearest other target rows
    graph : (rows, rows) sparse. It averages over the rows that count each other as near.
    vote : (rows, classes), the classes of the nearest source rows, centred and of unit spread
    """

    near: np.ndarray
    graph: sparse.csr_array
    vote: np.ndarray

    @classmethod
    def of(
        cls, source: np.ndarray, classes: np.ndarray, n_classes: int, target: np.ndarray
    ) -> Neighbourhood:
        source, target = unit_rows(source), unit_rows(target)
        near = nearest(target, target, NEIGHBOURS, skip_self=True)[0]
        starts = np.arange(len(target) + 1) * near.shape[1]
        ones = np.ones(near.size, dtype=np.float32)
        graph = sparse.csr_array((ones, near.ravel(), starts), shape=(len(target),) * 2)
        mutual = graph.multiply(graph.T)
        graph = sparse.diags_array(1 / np.maximum(mutual.sum(axis=1), 1)) @ mutual
        # A source row that is close to many target rows would outvote the rest.
        popularity = nearest(source, target, 2 * NEIGHBOURS)[1].mean(axis=1)
        voters = nearest(target, source, NEIGHBOURS, handicap=popularity / 2)[0]
        vote = np.zeros((len(target), n_classes), dtype=np.float32)
        np.add.at(vote, (np.arange(len(target))[:, None], classes[voters]), 1)
        return cls(near, graph, _standardised(vote))


def skewed_shares(
    guesses: np.ndarray, near: np.ndarray, source_shares: np.ndarray
) -> np.ndarray | None:
    """The guessed class shares, if they are further from the source's than errors explain.

    The rate of errors is read off how often neighbours disagree, corrected for chance.
    """
    found = np.bincount(guesses, minlength=len(source_shares)) / len(guesses)
    skew = np.abs(found - source_shares).sum() / 2
    noise = (guesses[near] != guesses[:, None]).mean() / max(1 - found @ found, 1e-9)
    return found if skew > max(LEAST_SKEW, noise) else None


def self_train(
    inverse: np.ndarray,
    source_cross: np.ndarray,
    features: np.ndarray,
    scores: np.ndarray,
    neighbourhood: Neighbourhood,
    shares: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights after annealing soft pseudo-labels, and the mean of those labels.

    Parameters
    ----------
    inverse : (K, K), of the source's and the target's Gram matrices plus the penalty
    source_cross : (K, classes), F'Y of the source
    features : (rows, K) of the target, centred
    scores : (rows, classes) to start from
    shares : (classes,) towards which the pseudo-labels are balanced
    """
    influence = features @ inverse.astype(np.float32)
    leverage = np.clip(np.einsum("ij,ij->i", influence, features), 0, 0.999)
    source_weights = (inverse @ source_cross).astype(np.float32)
    wanted = (shares * len(features)).astype(np.float32)
    scores = scores.astype(np.float32)
    for done in (np.arange(1, STEPS + 1) / STEPS).tolist():
        smooth = own = unit_rows(_standardised(scores) + max(0, 1 - 2 * done) * neighbourhood.vote)
        for _ in range(5):
            smooth = (1 - SMOOTHING) * own + SMOOTHING * (neighbourhood.graph @ smooth)
        logits = unit_rows(smooth) * (len(shares) ** 0.5 / (HOT + (COLD - HOT) * done))
        soft = _balanced(
            np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30)), wanted
        )
        labels = soft - soft.mean(axis=0)
        weights = source_weights + influence.T @ labels
        # With its own label in its score, a row would only ever confirm itself.
        scores = leave_one_out(features @ weights, labels, leverage)
    return weights.astype(np.float64), soft.mean(axis=0, dtype=np.float64)


def _balanced(odds: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """Rows that sum to 1, with column sums drawn part of the way towards ``wanted``."""
    factors = np.ones_like(wanted)
    for _ in range(15):
        factors = (wanted / ((1 / (odds @ factors)) @ odds)) ** BALANCE
    return odds * factors / (odds @ factors)[:, None]


def _standardised(scores: np.ndarray) -> np.ndarray:
    centred = scores - scores.mean(axis=0)
    return centred / (centred.std() + 1e-9)
