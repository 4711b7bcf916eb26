"""Learning a `Smoothing`: transitions from all of the source, and their strength by validation.

The strength must suit a new person, on whom neighbouring rows err together. A fit without each
source would take too long, so a kernel ridge stands in, as in `new_domain`. It is calibrated on
the people whom it learnt from, as the model is, and so is too sure of a new one in the same way.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.util import hash_array
from scipy import linalg, special

from emfs_dask.checking.metrics import ClassSums
from emfs_dask.model.smoothing import Filter, MarkovChain, RunningMean, Series, Smoothing
from emfs_dask.solvers.calibration import fit_vector_scaling

MOST_CLASSES = 200
"""A sweep's time grows with their square."""
_ROWS, _STRETCH, _LEAST_ROWS = 6000, 128, 30
_CELLS = 2**23  # of the sampled rows, and of the messages of all settings
_FOLDS, _CENTRES, _PENALTY = 5, 500, 0.1
_CALIBRATING_ROWS = 8  # in a row, of every five times as many
_STRENGTHS, _BOOSTS = (0.125, 0.25, 0.5, 0.75, 1, 1.5, 2), (0, 0.25, 0.5, 0.75, 1)
_DECAYS = (0, 0.1, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.98)
_LEVEL = 1e-3
_LEAST_CHANGES = 10  # fewer cannot show what a strong smoothing would wipe out
_COST_OF_CHANGES = 0.1  # of the score, for e times too many changes of class or too few
_MOST_LOSS = 0.01  # of the score, and of the accuracy
_TIE = 0.002  # of the score: what a departure from the counted chain has to gain
_LEAST_GAIN = 0.02  # of a regression's squared error


class Labelled(NamedTuple):
    """Labelled rows of the source, in order. A ``y`` holds class codes, or (rows, outputs)."""

    place: np.ndarray
    y: np.ndarray
    recording: np.ndarray
    domain: np.ndarray
    group: np.ndarray

    def take(self, rows: np.ndarray) -> Labelled:
        return Labelled._make(field[rows] for field in self)


@dataclass(frozen=True)
class Sequences:
    """A classifier's ``counts`` of transitions, and a sample of whole ``stretches`` of rows."""

    counts: np.ndarray | None
    rows: Labelled
    stretches: np.ndarray


def gather_sequences(pieces: Iterable[Labelled], n_classes: int | None, width: int) -> Sequences:
    """One pass over the labels, which holds the sums, the sample, and each recording's last row."""
    counts = None if n_classes is None else np.zeros((n_classes, n_classes))
    width = max(width, (n_classes or 0) * len(_STRENGTHS) * len(_BOOSTS))
    most, sample = min(_ROWS, max(4 * _STRETCH, _CELLS // width)), None
    n_seen: dict[int, int] = {}
    last_labels: dict[int, int] = {}
    for rows in pieces:
        numbers = np.zeros(len(rows.y), dtype=np.uint64)
        for key, at in pd.Series(numbers).groupby(rows.recording).indices.items():
            numbers[at] = n_seen.get(key, 0) + np.arange(len(at))
            n_seen[key] = int(numbers[at[-1]]) + 1
            if counts is not None:
                labels = np.r_[last_labels[key], rows.y[at]] if key in last_labels else rows.y[at]
                np.add.at(counts, (labels[:-1], labels[1:]), 1)
                last_labels[key] = labels[-1]
        stretches = hash_array(hash_array(rows.recording) + numbers // np.uint64(_STRETCH))
        if sample is not None:
            rows = Labelled._make(map(np.concatenate, zip(sample.rows, rows, strict=True)))
            stretches = np.r_[sample.stretches, stretches]
        kept = np.sort(np.argsort(stretches, kind="stable")[:most])
        sample = Sequences(counts, rows.take(kept), stretches[kept])
    assert sample is not None
    return sample


def validate_smoothing(
    sample: Sequences, x: np.ndarray, class_weight: np.ndarray | None, *, centre: bool
) -> Smoothing:
    """``x`` is the sample's encoded rows. With ``centre``, each person is, as a target would be."""
    counts, y, stretches = sample.counts, sample.rows.y, sample.stretches
    if counts is None:
        none = Smoothing([0.0] * y.shape[1], [0.0] * y.shape[1])
    else:
        weights = np.ones(len(counts)) if class_weight is None else class_weight
        none = Smoothing([0.0, 0.0], [0.0, 0.0], counts, counts.sum(axis=1), weights)
    if len(y) - len(np.unique(stretches)) < _LEAST_ROWS or not _has_memory(counts):
        return none
    rows = Series(_left_out(sample, x, centre), stretches)
    if counts is None:
        offline, causal = _best_decays(rows, y)
    else:
        offline, causal = _best_chains(rows, y, counts, class_weight)
    return replace(none, offline=offline, causal=causal)


def _has_memory(counts: np.ndarray | None) -> bool:
    """Whether a row's class tells anything about the next, by Pearson's test of independence."""
    if counts is None:
        return True
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    expected = np.outer(counts.sum(axis=1), counts.sum(axis=0)) / counts.sum()
    freedom, statistic = np.prod(np.subtract(counts.shape, 1)), (counts - expected) ** 2 / expected
    return bool(special.chdtrc(freedom, statistic.sum()) < _LEVEL)


# The stand-in


def _folds(rows: Labelled) -> np.ndarray:
    """By the coarsest thing that the rows differ in, or else by the time."""
    units = [np.unique(own, return_inverse=True)[1] for own in (rows.group, rows.recording)]
    units = [np.unique(rows.domain, return_inverse=True)[1], *sorted(units, key=np.max)]
    several = [own for own in units if 0 < own.max() < len(own) / _LEAST_ROWS]
    return several[0] % _FOLDS if several else _FOLDS * np.arange(len(rows.y)) // len(rows.y)


def _left_out(sample: Sequences, x: np.ndarray, centre: bool) -> np.ndarray:
    """Each row's probabilities or outputs, from a ridge that has not seen its fold."""
    y, folds, counts = sample.rows.y, _folds(sample.rows), sample.counts
    features = _kernel_features(x, sample.rows.domain if centre else np.zeros(len(x)))
    coded = y - y.mean(axis=0) if counts is None else np.eye(len(counts))[y]
    in_fold = pd.Series(folds).groupby(folds).cumcount().to_numpy()
    calibrates = in_fold // min(_CALIBRATING_ROWS, len(y) // _LEAST_ROWS) % 5 == 0
    parts = [[(folds == fold) & (calibrates == c) for c in (False, True)] for fold in range(_FOLDS)]
    both = np.hstack([features, coded.astype(np.float32)])
    sums = np.array([[features[own].T @ both[own] for own in pair] for pair in parts], dtype=float)
    found, width = np.empty(coded.shape), features.shape[1]

    def scores(total: np.ndarray, rows: np.ndarray) -> np.ndarray:
        gram = total[:, :width] + _PENALTY * np.eye(width)
        return features[rows] @ linalg.cho_solve(linalg.cho_factor(gram), total[:, width:])

    for fold in np.unique(folds):
        own, others = folds == fold, sums.sum(axis=0) - sums[fold]
        found[own] = scores(others.sum(axis=0), own)
        if counts is not None:
            held, priors = calibrates & ~own, (coded[~own].sum(axis=0) + 1) / (~own).sum()
            slopes, intercepts = fit_vector_scaling(
                scores(others[0], held), y[held], np.ones(held.sum()), priors / priors.sum()
            )
            found[own] = special.softmax(found[own] * slopes + intercepts, axis=1)
    return found + y.mean(axis=0) if counts is None else found


def _kernel_features(x: np.ndarray, domain: np.ndarray) -> np.ndarray:
    """Nyström's, of a Laplacian kernel on standardised columns, and a constant."""
    x = x - pd.DataFrame(x).groupby(domain).transform("mean").to_numpy()
    x = (x / np.where(x.std(axis=0) > 0, x.std(axis=0), 1)).clip(-5, 5)
    centres = np.random.default_rng(0).permutation(len(x))[:_CENTRES]
    squares = np.square(x).sum(axis=1)
    distances = np.sqrt((squares[:, None] + squares[centres] - 2 * x @ x[centres].T).clip(0))
    kernel = np.exp(-distances / (distances.mean() + 1e-12))
    factor = linalg.cholesky(kernel[centres] + 1e-4 * np.eye(len(centres)), lower=True)
    features = linalg.solve_triangular(factor, kernel.T, lower=True).T
    return np.column_stack([features, np.ones(len(x))]).astype(np.float32)


# Choosing


def _both_ways(smoother: Filter, rows: Series) -> list[np.ndarray]:
    """(rows, settings, classes or outputs), offline and causal."""
    past, future = (smoother.sweep(rows, {}, backwards=way) for way in (False, True))
    return [smoother.result(rows, past, own) for own in (future, None)]


def _best_decays(rows: Series, y: np.ndarray) -> list[list[float]]:
    decays = np.array(_DECAYS)
    found = _both_ways(RunningMean(np.tile(decays[:, None], y.shape[1])), rows)
    errors = np.array([np.square(own - y[:, None]).mean(axis=0) for own in found])
    return decays[(errors * (1 + _LEAST_GAIN * np.sqrt(decays))[:, None]).argmin(axis=1)].tolist()


def _best_chains(
    rows: Series, y: np.ndarray, counts: np.ndarray, class_weight: np.ndarray | None
) -> list[list[float]]:
    """By macro F1, or with class weights by the weighted accuracy, and by the number of changes."""
    weights = np.ones(len(counts)) if class_weight is None else class_weight
    rows = rows._replace(values=rows.values * weights)
    order = np.argsort(rows.runs, kind="stable")
    is_linked = rows.runs[order][1:] == rows.runs[order][:-1]

    def n_changes(classes: np.ndarray) -> np.ndarray:
        return (np.diff(classes[order], axis=0) != 0)[is_linked].sum(axis=0)

    strengths = [own for own in _STRENGTHS if own <= 1 or n_changes(y) >= _LEAST_CHANGES]
    # A boost acts on every row of a bout. On top of class weights, a large one floods a recording.
    boosts = _BOOSTS if class_weight is None else _BOOSTS[:2]
    settings = np.array([(0, 0), *product(strengths, boosts)], dtype=float)
    departure = np.abs(np.log2(settings[:, 0].clip(_STRENGTHS[0]))) + 2 * settings[:, 1]
    best, chains = [], MarkovChain.of(counts, counts.sum(axis=1), weights, *settings.T)
    for found in _both_ways(chains, rows):
        predicted = found.argmax(axis=2)
        accuracy = weights[y] @ (predicted == y[:, None]) / (weights[y].sum() or 1)
        score = accuracy
        if class_weight is None:
            metrics = (ClassSums.chunk(y, own).finalize() or {} for own in predicted.T)
            score = np.array([own["macro_f1"] for own in metrics])
        ratio = (n_changes(predicted) + _LEAST_CHANGES) / (n_changes(y) + _LEAST_CHANGES)
        merit = score - _COST_OF_CHANGES * np.abs(np.log(ratio)) - _TIE * departure
        merit[np.maximum(score[0] - score, accuracy[0] - accuracy) > _MOST_LOSS] = -np.inf
        best.append(settings[merit.argmax()].tolist())
    return best
