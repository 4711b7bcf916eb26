"""What the labels of randomly drawn rows say of a model: its accuracy or error, and how surely."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from emfs_dask.checking.metrics import ClassSums, ErrorSums, Metrics, Sums
from emfs_dask.checking.signs import LARGE_DROP
from emfs_dask.model.profile import HeldOutOutputs

NEAR_CHANCE = 0.05
"""Of balanced accuracy or R². A model that leads a guess by less has failed."""
_TAIL = 0.025
_ROUNDING = 1e-6  # of the squared error
_UNSEEN_ERROR = 2.0
"""The rows that were not drawn may hold an error this many times the largest that was."""


@dataclass(frozen=True)
class Audit:
    """The ``value`` is an accuracy, or a regression's RMSE.

    Attributes
    ----------
    interval : for the value, at 95%
    unadapted : the value of the source's own model on the same rows
    risk : the chance that the drop from the source's accuracy or R² is large, if that is known
    has_harmed : whether the unadapted model is better by more than chance
    metrics : as from `finalize`, with the classes' codes as labels
    """

    n_rows: int
    value: float
    interval: tuple[float, float]
    unadapted: float | None
    risk: float | None
    has_harmed: bool
    metrics: Metrics


def audit_classes(
    truth: np.ndarray,
    probabilities: np.ndarray,
    before: np.ndarray | None,
    source_accuracy: float | None,
) -> Audit:
    """The labels, and the predictions from ``before`` adapting, are class codes."""
    predicted, codes = probabilities.argmax(axis=1), range(probabilities.shape[1])
    right = predicted == truth
    found = _metrics(ClassSums.chunk(truth, predicted, None, probabilities, classes=codes))
    n_right, n_wrong = int(right.sum()), int((~right).sum())
    risk = unadapted = None
    has_harmed = False
    if source_accuracy is not None:  # the posterior, from Jeffreys' prior
        least = max(source_accuracy - LARGE_DROP, 0)
        risk = float(special.betainc(n_right + 0.5, n_wrong + 0.5, least))
    if before is not None:  # McNemar's exact test
        unadapted, differs = float(np.mean(before == truth)), right != (before == truth)
        has_harmed = bool(special.bdtr(right[differs].sum(), differs.sum(), 0.5) < 2 * _TAIL)
    interval = exact_interval(n_right, n_wrong)
    return Audit(len(right), found["accuracy"], interval, unadapted, risk, has_harmed, found)


def chance_of_guessing(by_class: Sequence[tuple[float, float]], n_classes: int) -> float:
    """That the balanced accuracy is within `NEAR_CHANCE` of a guess's, from rows and recalls.

    Each recall has a beta posterior, from a prior of one row that is guessed.
    """
    (rows, recalls), guess = np.transpose(by_class), 1 / n_classes
    means = (rows * recalls + guess) / (rows + 1)
    deviation = np.sqrt((means * (1 - means) / (rows + 2)).sum()) / len(rows)
    return float(special.ndtr((guess + NEAR_CHANCE - means.mean()) / max(deviation, 1e-9)))


def exact_interval(n_right: int, n_wrong: int) -> tuple[float, float]:
    """Clopper and Pearson's, which covers any true accuracy in at least 95% of draws."""
    low = special.betaincinv(n_right, n_wrong + 1, _TAIL) if n_right else 0.0
    high = special.betaincinv(n_right + 1, n_wrong, 1 - _TAIL) if n_wrong else 1.0
    return float(low), float(high)


def audit_outputs(
    truth: np.ndarray, predicted: np.ndarray, before: np.ndarray | None, held: HeldOutOutputs | None
) -> Audit:
    """From (rows, outputs) labels, and predictions after and ``before`` adapting."""
    errors, found = predicted - truth, _metrics(ErrorSums.chunk(truth, predicted))
    squares = np.square(errors).mean(axis=1)
    risk = unadapted = None
    has_harmed = False
    if held is not None:  # each output counts in its own deviations, as in R²
        most = np.mean(np.square(np.divide(held.errors, held.deviations))) + LARGE_DROP
        shape, scale = _gamma(np.square(errors / held.deviations).mean(axis=1))
        risk = float(special.gammaincc(shape, most / scale))
    if before is not None:  # a paired t-test
        gains = np.square(before - truth).mean(axis=1) - squares
        unadapted = _metrics(ErrorSums.chunk(truth, before))["rmse"]
        rounding = _ROUNDING * squares.mean()
        if len(gains) > 1 and gains.mean() < -rounding:  # the same loss in each row is certain
            statistic = gains.mean() / max(gains.std(ddof=1), rounding) * len(gains) ** 0.5
            has_harmed = bool(special.stdtr(len(gains) - 1, statistic) < 2 * _TAIL)
    interval = error_interval(squares)
    return Audit(len(errors), found["rmse"], interval, unadapted, risk, has_harmed, found)


def error_interval(squares: np.ndarray) -> tuple[float, float]:
    """For the root of the mean of these squared errors.

    No interval is exact for unbounded errors, and a few large ones, which a small sample misses,
    make most of the mean. So the upper end imagines one more row with an error larger than any
    seen, and the lower end one with none. The exact interval of an accuracy does the same.
    """
    ends = []
    for extra, level in ((0, _TAIL), (_UNSEEN_ERROR**2 * squares.max(), 1 - _TAIL)):
        shape, scale = _gamma(np.append(squares, extra))
        ends.append(float(np.sqrt(scale * special.gammaincinv(shape, level))))
    return ends[0], ends[1] if len(squares) > 1 else np.inf


def _metrics(sums: Sums) -> Metrics:
    found = sums.finalize()
    assert found is not None  # an audit has labels
    return found


def _gamma(values: np.ndarray) -> tuple[float, float]:
    """The shape and scale with the mean and the variance of the values' Bayesian bootstrap."""
    mean = values.mean() + 1e-100
    shape = (len(values) + 1) / max((values / mean).var(), 1e-12)
    return shape, mean / shape
