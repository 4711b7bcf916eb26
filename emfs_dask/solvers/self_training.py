"""Ridge regression that teaches itself the target's labels, guided by the rows' neighbours."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from emfs_dask.model.embedding import unit_rows
from emfs_dask.solvers.calibration import leave_one_out
from emfs_dask.solvers.neighbours import nearest

STEPS = 30
HOT, COLD = 2.0, 0.6
NEIGHBOURS = 5
SMOOTHING = 0.6
_UNSEEN_SHARE = 0.002


@dataclass(frozen=True)
class Neighbourhood:
    """What the rows near each target row say about it.

    Attributes
    ----------
    graph : (rows, rows) sparse. It averages over the rows that count each other as near.
    vote : (rows, classes), the classes of the nearest source rows, centred and of unit spread
    """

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
        vote -= vote.mean(axis=0)
        return cls(graph, vote / (vote.std() + 1e-9))


@dataclass(frozen=True)
class Aim:
    """The class shares towards which pseudo-labels are balanced.

    Attributes
    ----------
    firmness : from 0, which ignores the shares, to 1, which forces them
    cautious : whether the shares are the model's own guess. Self-training then only sharpens
        what the model predicts already.
    """

    shares: np.ndarray
    firmness: float
    cautious: bool = False


def self_train(
    inverse: np.ndarray,
    source_cross: np.ndarray,
    features: np.ndarray,
    scores: np.ndarray,
    neighbourhood: Neighbourhood,
    aim: Aim,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights after annealing soft pseudo-labels, and the mean of those labels.

    Parameters
    ----------
    inverse : (K, K), of the source's and the target's Gram matrices plus the penalty
    source_cross : (K, classes), F'Y of the source
    features : (rows, K) of the target, centred
    scores : (rows, classes) to start from
    """
    influence = features @ inverse.astype(np.float32)
    leverage = np.clip(np.einsum("ij,ij->i", influence, features), 0, 0.999)
    source_weights = (inverse @ source_cross).astype(np.float32)
    wanted = ((aim.shares + _UNSEEN_SHARE * aim.cautious) * len(features)).astype(np.float32)
    tilt = ((aim.shares - aim.shares.mean()) * aim.cautious).astype(np.float32)
    scores = scores.astype(np.float32)
    for step in range(1, STEPS + 1):
        done = 1.0 if aim.cautious else step / STEPS
        scores = scores - scores.mean(axis=0) + tilt
        vote = max(0, 1 - 4 * done) * neighbourhood.vote
        smooth = own = _nearly_unit_rows(scores / (scores.std() + 1e-9) + vote)
        for _ in range(5):
            smooth = (1 - SMOOTHING) * own + SMOOTHING * (neighbourhood.graph @ smooth)
        logits = _nearly_unit_rows(smooth) * (len(wanted) ** 0.5 / (HOT + (COLD - HOT) * done))
        odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -30))
        soft = _balanced(odds, wanted, aim.firmness)
        labels = soft - soft.mean(axis=0)
        weights = source_weights + influence.T @ labels
        # With its own label in its score, a row would only ever confirm itself.
        scores = leave_one_out(features @ weights, labels, leverage)
    return weights.astype(np.float64), soft.mean(axis=0, dtype=np.float64)


def _balanced(odds: np.ndarray, wanted: np.ndarray, firmness: float) -> np.ndarray:
    """Rows that sum to 1, with column sums drawn part of the way towards ``wanted``."""
    factors = np.ones_like(wanted)
    for _ in range(15):
        factors = (wanted / ((1 / (odds @ factors)) @ odds)) ** firmness
    return odds * factors / (odds @ factors)[:, None]


def _nearly_unit_rows(scores: np.ndarray) -> np.ndarray:
    """Short rows stay short, or two classes would lose all sense of confidence."""
    squares = np.einsum("ij,ij->i", scores, scores)[:, None]
    return scores * np.sqrt(1.1 / (squares + 0.1 * squares.mean() + 1e-20))
