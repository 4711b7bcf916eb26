"""Decoding a recording's predictions over time: a hidden Markov model, or a running mean.

Both are filters, which pass a *message* from each row to the next of its recording. One sweep
forwards gives the causal result, and one more, backwards, the offline result. A sweep keeps one
message for each recording, so the rows may come in pieces of any size.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from emfs_dask.model.schema import Outputs

Messages = dict[Hashable, np.ndarray]
"""For each recording that is under way, what its next row gets."""

NO_RECORDING = "recording lacks the recording of some rows."
_UNSEEN_CHANGES = 0.1
"""Of a class's changes, the share that may lead anywhere: few lives follow a study's protocol."""


class Series(NamedTuple):
    """Some rows in the order of time. Those of several recordings may be interleaved.

    Attributes
    ----------
    values : (rows, classes) probabilities, or (rows, outputs). A row of NaN is a gap.
    runs : (rows,) a number for each one's recording, or for its stretch between two gaps
    """

    values: np.ndarray
    runs: np.ndarray


class Filter:
    """Its parameters may have a leading axis, to try several settings in one sweep."""

    def decode(self, rows: Series, *, causal: bool = False) -> np.ndarray:
        """The values of whole recordings, smoothed."""
        past = self.sweep(rows, {})
        return self.result(rows, past, None if causal else self.sweep(rows, {}, backwards=True))

    def sweep(self, rows: Series, messages: Messages, *, backwards: bool = False) -> np.ndarray:
        """The message that each row gets. ``messages`` is updated, for the next piece."""
        evidence, blank = self._evidence(rows.values), self._blank(backwards)
        found = np.empty((len(evidence), *np.broadcast_shapes(blank.shape, evidence.shape[1:])))
        keys, is_gap = rows.runs.tolist(), np.isnan(rows.values).any(axis=1).tolist()
        for row in reversed(range(len(keys))) if backwards else range(len(keys)):
            found[row] = message = messages.pop(keys[row], blank)
            if not is_gap[row]:
                messages[keys[row]] = self._carry(message, evidence[row], backwards)
        return found

    def result(self, rows: Series, past: np.ndarray, future: np.ndarray | None) -> np.ndarray:
        """From the messages of the sweeps. Without those of the ``future``, it is causal."""
        raise NotImplementedError

    def _evidence(self, values: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def _blank(self, backwards: bool) -> np.ndarray:
        raise NotImplementedError

    def _carry(self, message: np.ndarray, evidence: np.ndarray, backwards: bool) -> np.ndarray:
        raise NotImplementedError


@dataclass(frozen=True)
class MarkovChain(Filter):
    """The forward-backward algorithm.

    Attributes
    ----------
    priors : (..., classes), of a recording's first row
    transitions : (..., classes, classes), from the row's class to the column's
    to_likelihood : (..., classes), which multiplies a model's probabilities
    class_weight : (classes,), which multiplies the result's odds, as it did the model's
    """

    priors: np.ndarray
    transitions: np.ndarray
    to_likelihood: np.ndarray
    class_weight: np.ndarray

    @classmethod
    def of(
        cls,
        counts: np.ndarray,
        learnt: np.ndarray,
        class_weight: np.ndarray,
        strength: Any,
        boost: Any,
    ) -> MarkovChain:
        """``counts[i, j]`` rows of class i were followed by one of class j.

        The model ``learnt`` from so many rows of each class, which are its priors.

        A ``strength`` of 1 gives the transitions as counted, and 0 makes the rows independent. It
        is below 1 where neighbouring rows err together. ``boost`` divides the probabilities by
        that power of the priors once more, since smoothing would wipe out a rare class.
        """
        n_classes, same = len(counts), np.eye(len(counts))
        anywhere, changes = (1 - same) / (n_classes - 1), counts * (1 - same)
        unseen = 1 + _UNSEEN_CHANGES * changes.sum(axis=1, keepdims=True)
        pairs = (counts + 1) * same + (1 - _UNSEEN_CHANGES) * changes + unseen * anywhere
        priors = _normalised(pairs.sum(axis=1))
        strength, boost = np.asarray(strength)[..., None, None], np.asarray(boost)[..., None]
        transitions = _normalised(priors * (_normalised(pairs) / priors) ** strength)
        weights = np.where(class_weight > 0, class_weight, 1)  # such a class has no probability
        to_likelihood = priors**-boost / (_normalised(learnt + 1.0) * weights)
        return cls(
            np.broadcast_to(priors, to_likelihood.shape), transitions, to_likelihood, weights
        )

    def result(self, rows: Series, past: np.ndarray, future: np.ndarray | None) -> np.ndarray:
        odds = past * self._evidence(rows.values) * self.class_weight
        return _normalised(odds if future is None else odds * future)

    def _evidence(self, values: np.ndarray) -> np.ndarray:
        return _spread(values, self.priors.ndim) * self.to_likelihood

    def _blank(self, backwards: bool) -> np.ndarray:
        return np.ones(self.priors.shape) if backwards else self.priors

    def _carry(self, message: np.ndarray, evidence: np.ndarray, backwards: bool) -> np.ndarray:
        step = self.transitions if backwards else self.transitions.mT
        return _normalised((step @ (message * evidence)[..., None])[..., 0])


@dataclass(frozen=True)
class RunningMean(Filter):
    """Exponential smoothing. A message is the weighted sum of some rows, and their weight.

    Attributes
    ----------
    decay : (..., outputs), the weight of a row over that of its nearer neighbour
    """

    decay: np.ndarray

    def result(self, rows: Series, past: np.ndarray, future: np.ndarray | None) -> np.ndarray:
        sums = past + self._evidence(rows.values) + (0 if future is None else future)
        return sums[..., 0] / sums[..., 1]

    def _evidence(self, values: np.ndarray) -> np.ndarray:
        values = _spread(values, self.decay.ndim)
        return np.stack([values, np.ones_like(values)], axis=-1)

    def _blank(self, backwards: bool) -> np.ndarray:
        return np.zeros((*self.decay.shape, 2))

    def _carry(self, message: np.ndarray, evidence: np.ndarray, backwards: bool) -> np.ndarray:
        return (message + evidence) * self.decay[..., None]


UNSMOOTHED = RunningMean(np.zeros(1))
"""It leaves any values as they are."""


def _normalised(odds: np.ndarray) -> np.ndarray:
    return odds / odds.sum(axis=-1, keepdims=True)


def _spread(values: np.ndarray, n_axes: int) -> np.ndarray:
    """With an axis for the settings, if the parameters have one."""
    return values if n_axes == 1 else values[:, None]


@dataclass(frozen=True)
class Smoothing:
    """What a fit on recordings has learnt about time.

    Attributes
    ----------
    offline, causal : the validated settings: a classifier's strength and boost, or each output's
        decay. Zeros leave the predictions as they are.
    counts, learnt, class_weight : as in `MarkovChain.of`, by the source's classes; or None
    """

    offline: Sequence[float]
    causal: Sequence[float]
    counts: np.ndarray | None = None
    learnt: np.ndarray | None = None
    class_weight: np.ndarray | None = None

    @property
    def helps(self) -> bool:
        return any(self.offline)

    def filter(self, outputs: Outputs, *, causal: bool) -> Filter:
        """A class that only a target's answers have lasts as long as the average one."""
        settings = self.causal if causal else self.offline
        if not any(settings):
            return UNSMOOTHED
        if self.counts is None:
            return RunningMean(np.array(settings, float))
        assert outputs.classes is not None
        known = np.array([label not in outputs.new_classes for label in outputs.classes.tolist()])
        n_stays = np.trace(self.counts)
        counts = np.diag(~known * n_stays / known.sum())
        counts[~known] += (self.counts.sum() - n_stays) / known.sum() * known / known.sum()
        counts[np.ix_(known, known)] = self.counts
        learnt, weights = counts.sum(axis=1), np.ones(outputs.count)
        learnt[known], weights[known] = self.learnt, self.class_weight
        return MarkovChain.of(counts, learnt, weights, *settings)
