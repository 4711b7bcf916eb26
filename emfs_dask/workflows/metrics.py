"""A classifier's accuracy, macro-F1 and macro AUC from counts that add up over blocks of rows."""

from __future__ import annotations

import numpy as np

METRICS = ("accuracy", "macro_f1", "auc")
_MOST_BINS = 4096
_MOST_CELLS = 2**21
_LARGEST_LOGIT = 700.0


def count_outcomes(
    probabilities: np.ndarray, classes: np.ndarray, n_classes: int
) -> tuple[np.ndarray, ...]:
    """Count (rows, known classes) probabilities against true ``classes``, of which -1 is none.

    The model knows the first classes, and gives any others no probability.

    Returns
    -------
    (3, classes): the rows that are of the class, that are predicted so, and that are both
    (2, classes, bins): how the class's probability is spread over the other rows, and over its own
    """
    labelled = classes >= 0
    probabilities, classes = probabilities[labelled], classes[labelled]
    predicted = probabilities.argmax(axis=1)
    groups = (classes, predicted, classes[classes == predicted])
    totals = np.array([np.bincount(group, minlength=n_classes) for group in groups])
    n_bins = int(np.clip(_MOST_CELLS // n_classes, 64, _MOST_BINS))
    histograms = np.zeros((2, n_classes, n_bins), dtype=np.int64)
    for known in range(n_classes):
        bins = _bins(probabilities[:, known], n_bins) if known < probabilities.shape[1] else 0
        cells = (classes == known) * n_bins + bins
        histograms[:, known] = np.bincount(cells, minlength=2 * n_bins).reshape(2, n_bins)
    return totals, histograms


def measure(totals: np.ndarray, histograms: np.ndarray) -> dict[str, float | None]:
    """The means are over the classes that occur. With only one, there is no AUC."""
    present = totals[0] > 0
    true, predicted, right = totals[:, present]
    others, own = histograms[:, present].astype(float)
    auc = None
    if present.sum() > 1:
        below = np.cumsum(others, axis=1) - others / 2  # a tie counts half
        auc = float(np.mean((own * below).sum(axis=1) / (true * others.sum(axis=1))))
    f1 = 2 * right / (true + predicted)
    return {"accuracy": float(right.sum() / true.sum()), "macro_f1": float(f1.mean()), "auc": auc}


def _bins(probabilities: np.ndarray, n_bins: int) -> np.ndarray:
    """Bins that stay fine near 0 and 1, where a confident model has nearly all its values."""
    with np.errstate(divide="ignore"):
        logits = np.clip(
            np.log(probabilities) - np.log1p(-probabilities), -_LARGEST_LOGIT, _LARGEST_LOGIT
        )
    places = (np.arcsinh(logits) / np.arcsinh(_LARGEST_LOGIT) + 1) / 2
    return np.minimum((places * n_bins).astype(np.intp), n_bins - 1)
