"""What becomes of a row, as a function of the row alone: suspect, weight and landmark.

So nothing is kept for each row. Any pass, on any blocks, can work these out again.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from emfs_dask.engine.sample import (
    Purpose,
    uniform_per_row,
)
from emfs_dask.model.heads import LinearHead
from emfs_dask.table.block import Block

# Scores estimate probabilities. To drop near misses too would thin out the borders between classes.
_CLEAR_MARGIN = 0.3


def accepted(scores: np.ndarray, shares: np.ndarray, margin: float = 0.0) -> np.ndarray:
    """(rows, classes): those within ``margin`` of the best, as they are or if equally common.

    Without the second view, every row of a rare class that overlaps a common one would be refused.
    """
    evened = np.zeros(scores.shape)
    np.divide(scores, shares * shares.shape[-1], out=evened, where=shares > 0)
    first, second = (s >= s.max(axis=1, keepdims=True) - margin for s in (scores, evened))
    return first | second


def random_folds(places: np.ndarray, seed: int, n_folds: int) -> np.ndarray:
    return (n_folds * uniform_per_row(places, seed, Purpose.FOLD)).astype(np.intp)


@dataclass(frozen=True)
class Panel:
    """Ridge models that each judge the rows of one fold, having learnt from the other folds."""

    weights: np.ndarray
    """(folds, h, classes)"""
    intercepts: np.ndarray
    shares: np.ndarray
    """(folds, classes), of the rows that each model learnt from."""

    def rejects(
        self, features: np.ndarray, classes: np.ndarray, folds: np.ndarray, margin: float = 0.0
    ) -> np.ndarray:
        out = np.zeros(len(classes), dtype=bool)
        for fold in np.unique(folds):
            own = folds == fold
            judge = LinearHead(self.weights[fold], self.intercepts[fold])
            scores = judge.scores(features if own.all() else features[own])
            accepts = accepted(scores, self.shares[fold], margin)
            out[own] = ~accepts[np.arange(len(scores)), classes[own]]
        return out


@dataclass(frozen=True)
class Consensus:
    """The consensus filter.

    Attributes
    ----------
    others : judges each source by the other sources
    peers : judges each random half of the rows by the other half, which knows the row's own source
    folds : (sources,), each source's fold in ``others``
    judged : (sources, classes), where the other sources know the class
    filtered : (sources, classes), where rows may be dropped
    suspect : (sources,)
    """

    others: Panel
    peers: Panel
    folds: np.ndarray
    judged: np.ndarray
    filtered: np.ndarray
    suspect: np.ndarray
    seed: int

    def __call__(self, features: np.ndarray, rows: Block) -> tuple[np.ndarray, np.ndarray]:
        """Which rows disagree with the other sources, and which of those are suspect.

        A row that its peers accept only shows how its source differs, which is worth learning.
        """
        disagrees = self.others.rejects(features, rows.y, self.folds[rows.domain])
        disagrees &= self.judged[rows.domain, rows.y]
        suspect = disagrees & self.filtered[rows.domain, rows.y]
        appeal = np.flatnonzero(suspect & ~self.suspect[rows.domain])
        halves = random_folds(rows.place[appeal], self.seed, 2)
        suspect[appeal] = self.peers.rejects(
            features[appeal], rows.y[appeal], halves, _CLEAR_MARGIN
        )
        return disagrees, suspect

    def state(self) -> dict[str, Any]:
        flags = {name: getattr(self, name).astype(np.int8) for name in _FLAGS}
        return vars(self) | flags | {"others": vars(self.others), "peers": vars(self.peers)}

    @classmethod
    def restore(cls, state: dict[str, Any]) -> Consensus:
        flags = {name: state[name].astype(bool) for name in _FLAGS}
        panels: dict[str, Any] = {name: Panel(**state[name]) for name in ("others", "peers")}
        return cls(**(state | flags | panels))


_FLAGS = ("judged", "filtered", "suspect")


class Weighting(NamedTuple):
    """The sources' solutions. A fill is a row's weight as a share of its cap.

    Attributes
    ----------
    directions : (sources, h)
    slopes, offsets : (sources, classes). A row z has the fill
        ``clip(slope * z @ direction - offset, 0, 1)``, and slope 0 gives equal weights.
    drawn : (sources, classes). 0 keeps the rows above half the cap. 1 draws each row with its fill
        as the chance, where too many weights lie between for a threshold to keep the right share.
    """

    directions: np.ndarray
    slopes: np.ndarray
    offsets: np.ndarray
    drawn: np.ndarray


class Verdict(NamedTuple):
    fill: np.ndarray
    is_landmark: np.ndarray
    is_suspect: np.ndarray


@dataclass(frozen=True)
class LandmarkRule:
    consensus: Consensus | None
    weighting: Weighting
    seed: int

    def __call__(self, features: np.ndarray, rows: Block) -> Verdict:
        directions, slopes, offsets, drawn = self.weighting
        scores = np.zeros(len(features))
        for source in np.unique(rows.domain):
            own = rows.domain == source
            scores[own] = (features if own.all() else features[own]) @ directions[source]
        group = rows.domain, rows.y
        fill = np.clip(slopes[group] * scores - offsets[group], 0, 1)
        is_suspect = np.zeros(len(fill), dtype=bool)
        if self.consensus:
            is_suspect = self.consensus(features, rows)[1]
            fill[is_suspect] = 0
        bar = np.where(drawn[group], uniform_per_row(rows.place, self.seed, Purpose.LANDMARK), 0.5)
        return Verdict(fill, fill > bar, is_suspect)
