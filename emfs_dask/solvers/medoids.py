"""Rows that stand for all the others: those nearest to the centres of a weighted k-means."""

from __future__ import annotations

import numpy as np

from emfs_dask.solvers.folded_ridge import group_sums
from emfs_dask.solvers.neighbours import nearest

_ITERATIONS = 20
_TRIALS = 5  # candidates for each starting centre, as in greedy k-means++


def representatives(
    points: np.ndarray, weights: np.ndarray, taken: np.ndarray, count: int, seed: int
) -> np.ndarray:
    """``count`` different rows, those that stand for the most weight first.

    The points ``taken`` are centres that do not move, so the new ones go where they are not.
    """
    centres = np.vstack([taken, _starts(points, weights, taken, count, seed)])
    for _ in range(_ITERATIONS):
        cell = _nearest(points, centres)
        sizes = np.bincount(cell, weights, len(centres))
        moves = (sizes > 0) & (np.arange(len(centres)) >= len(taken))
        centres[moves] = group_sums(points, cell, weights, len(centres))[moves] / sizes[moves, None]
    chosen, handicap = [], np.square(points).sum(axis=1) / 2
    for centre in centres[len(taken) :][np.argsort(-sizes[len(taken) :], kind="stable")]:
        chosen.append(int((points @ centre - handicap).argmax()))
        handicap[chosen[-1]] = np.inf
    return np.array(chosen, dtype=np.intp)


def _starts(
    points: np.ndarray, weights: np.ndarray, taken: np.ndarray, count: int, seed: int
) -> np.ndarray:
    rng, lengths, starts = np.random.default_rng(seed), np.square(points).sum(axis=1), []
    squares = np.full(len(points), 4 * lengths.max())
    if len(taken):
        squares = np.square(points - taken[_nearest(points, taken)]).sum(axis=1)
    for _ in range(count):
        chances = weights * squares.astype(float) + 1e-30
        trials = rng.choice(len(points), _TRIALS, p=chances / chances.sum())
        own = lengths[trials, None] - 2 * points[trials] @ points.T + lengths
        after = np.minimum(squares, own.clip(0))
        best = (after @ weights).argmin()
        squares = after[best]
        starts.append(trials[best])
    return points[starts]


def _nearest(points: np.ndarray, centres: np.ndarray) -> np.ndarray:
    return nearest(points, centres, 1, handicap=np.square(centres).sum(axis=1) / 2)[0][:, 0]
