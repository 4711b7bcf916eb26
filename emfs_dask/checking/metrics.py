"""The one reduction from which every accuracy and every error follows.

``chunk`` turns some rows into sums whose size does not grow with the rows, ``combine`` adds two
such sums, and ``finalize`` turns them into metrics. So any split of the rows gives the same
result. A new metric is a line in a ``finalize``.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from emfs_dask.engine.census import Moments

Metrics = dict[str, Any]
"""JSON values by name. A metric that the rows leave undefined is None."""

CLASS_METRICS = ("accuracy", "macro_f1", "auc")
ERROR_METRICS = ("rmse", "mae", "r2")
"""With `CLASS_METRICS`, those by which models are compared."""
METRIC_TITLES = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "macro_f1": "Macro-F1",
    "auc": "AUC",
    "average_precision": "Average precision",
    "log_loss": "Log loss",
    "rmse": "RMSE",
    "mae": "MAE",
    "r2": "R²",
    "bias": "Bias",
}
ALL_ERROR_METRICS = (*ERROR_METRICS, "bias")
ALL_CLASS_METRICS = tuple(name for name in METRIC_TITLES if name not in ALL_ERROR_METRICS)

_MOST_BINS = 4096
_MOST_CELLS = 2**21
_LARGEST_LOGIT = 700.0
_LEAST_PROBABILITY = np.finfo(float).eps  # keeps the log loss finite, as in scikit-learn


@dataclass(frozen=True)
class ClassSums:
    """A classifier's outcomes on some rows.

    Attributes
    ----------
    n_labelled : the rows that have a label
    confusion : the weight of each pair of a label and a prediction that occurs. The label None is
        that of unlabelled rows. Any other that the model lacks is simply never predicted.
    ranking : None unless the probabilities were given
    """

    n_labelled: int
    confusion: Counter[tuple[Any, Any]]
    ranking: Ranking | None = None

    @classmethod
    def chunk(
        cls,
        labels: np.ndarray,
        predicted: np.ndarray,
        weights: np.ndarray | None = None,
        probabilities: np.ndarray | None = None,
        *,
        classes: Iterable[Any] = (),
    ) -> ClassSums:
        """None or NaN is no label. ``classes`` name the columns of the ``probabilities``."""
        weights = np.ones(len(labels)) if weights is None else weights
        (true, seen), (guess, guessed) = pd.factorize(labels), pd.factorize(predicted)
        seen, guessed = [None, *seen.tolist()], guessed.tolist()
        cell, pairs = pd.factorize((true + 1) * len(guessed) + guess)
        totals = zip(pairs.tolist(), np.bincount(cell, weights).tolist(), strict=True)
        confusion = {(seen[p // len(guessed)], guessed[p % len(guessed)]): w for p, w in totals}
        labelled, ranking = true >= 0, None
        if probabilities is not None:
            places = {label: place for place, label in enumerate(classes)}
            columns = np.array([places.get(label, -1) for label in seen])[true[labelled] + 1]
            ranking = Ranking.chunk(places, columns, probabilities[labelled], weights[labelled])
        return cls(int(labelled.sum()), +Counter(confusion), ranking)

    def combine(self, other: ClassSums) -> ClassSums:
        ranking = self.ranking and other.ranking and self.ranking.combine(other.ranking)
        n_labelled = self.n_labelled + other.n_labelled
        return ClassSums(n_labelled, self.confusion + other.confusion, ranking)

    def finalize(self) -> Metrics | None:
        """None if no row has a label. The macro averages are over the labels that occur.

        ``by_class`` has each of those labels, in the order of their text.
        """
        true: Counter[Any] = Counter()
        predicted: Counter[Any] = Counter()
        for (label, guess), weight in self.confusion.items():
            if label is not None:
                true[label] += weight
                predicted[guess] += weight
        if not true:
            return None
        total, right = true.total(), {label: self.confusion[label, label] for label in true}
        by_class = [
            {
                "label": label,
                "support": true[label],
                "recall": right[label] / true[label],
                "precision": right[label] / predicted[label] if predicted[label] else None,
                "f1": 2 * right[label] / (true[label] + predicted[label]),
            }
            | (self.ranking.of_class(label, true[label] / total) if self.ranking else {})
            for label in sorted(true, key=lambda label: (str(label), repr(label)))
        ]

        def macro(name: str) -> float | None:
            values = [entry[name] for entry in by_class]
            return None if None in values else float(np.mean(values))

        metrics = {
            "labelled_rows": self.n_labelled,
            "accuracy": sum(right.values()) / total,
            "balanced_accuracy": macro("recall"),
            "macro_f1": macro("f1"),
        }
        if self.ranking:
            metrics |= {name: macro(name) for name in ("auc", "average_precision")}
            metrics["log_loss"] = self.ranking.loss / total
        return metrics | {"by_class": by_class}

    @property
    def predicted_rows(self) -> Counter[Any]:
        """The weight of the rows that get each class, whether they have a label or not."""
        found: Counter[Any] = Counter()
        for (_, guess), weight in self.confusion.items():
            found[guess] += weight
        return found


@dataclass(frozen=True)
class Ranking:
    """How well each class's probability ranks its own rows above the rest.

    Probabilities in one bin count as tied, which moves an AUC by about 1e-4.

    Attributes
    ----------
    places : of the model's classes
    histograms : (classes, 2, bins), the class's probability on the other rows, and on its own
    loss : the weighted sum of the log losses
    """

    places: Mapping[Any, int]
    histograms: np.ndarray
    loss: float

    @classmethod
    def chunk(
        cls,
        places: Mapping[Any, int],
        truth: np.ndarray,
        probabilities: np.ndarray,
        weights: np.ndarray,
    ) -> Ranking:
        """``truth`` has each row's column, or -1 for a label that the model lacks."""
        n_bins = int(np.clip(_MOST_CELLS // len(places), 64, _MOST_BINS))
        histograms = np.zeros((len(places), 2, n_bins))
        for place in range(len(places)):
            cells = (truth == place) * n_bins + _bins(probabilities[:, place], n_bins)
            histograms[place] = np.bincount(cells, weights, 2 * n_bins).reshape(2, n_bins)
        own = np.where(truth >= 0, probabilities[np.arange(len(truth)), truth], 0).astype(float)
        return cls(places, histograms, float(weights @ -np.log(own.clip(_LEAST_PROBABILITY))))

    def combine(self, other: Ranking) -> Ranking:
        return Ranking(self.places, self.histograms + other.histograms, self.loss + other.loss)

    def of_class(self, label: Any, prior: float) -> Metrics:
        """One against the rest. A label that the model lacks has the same probability anywhere."""
        others, own = np.array([[1 - prior], [prior]])
        if label in self.places:
            others, own = self.histograms[self.places[label], :, ::-1]
        above = np.cumsum(own) - own / 2  # a tie counts half
        auc = float(others @ above / (own.sum() * others.sum())) if others.any() else None
        precisions = np.cumsum(own)[own > 0] / np.cumsum(own + others)[own > 0]
        return {"auc": auc, "average_precision": float(own[own > 0] @ precisions / own.sum())}


def _bins(probabilities: np.ndarray, n_bins: int) -> np.ndarray:
    """Bins that stay fine near 0 and 1, where a confident model has nearly all its values."""
    with np.errstate(divide="ignore"):
        logits = np.log(probabilities) - np.log1p(-probabilities)
    logits = np.clip(logits, -_LARGEST_LOGIT, _LARGEST_LOGIT)
    places = (np.arcsinh(logits) / np.arcsinh(_LARGEST_LOGIT) + 1) / 2
    return np.minimum((places * n_bins).astype(np.intp), n_bins - 1)


@dataclass(frozen=True)
class ErrorSums:
    """A regressor's outcomes on some rows.

    ``moments`` are those of each output's labels, errors and absolute errors, or None if no row
    has a label. They are kept about their means, so an offset in the labels costs no precision.
    """

    moments: Moments | None

    @classmethod
    def chunk(
        cls, labels: np.ndarray, predicted: np.ndarray, weights: np.ndarray | None = None
    ) -> ErrorSums:
        """Both are (rows,) or (rows, outputs). NaN is no label."""
        weights = np.ones(len(labels)) if weights is None else weights
        labels, predicted = (np.column_stack([own]).astype(float) for own in (labels, predicted))
        counts = ~np.isnan(labels).any(axis=1) & (weights > 0)
        labels, errors = labels[counts], predicted[counts] - labels[counts]
        columns = np.hstack([labels, errors, np.abs(errors)])
        return cls(Moments.of(columns, weights[counts]) if counts.any() else None)

    def combine(self, other: ErrorSums) -> ErrorSums:
        if self.moments and other.moments:
            return ErrorSums(self.moments.merge(other.moments))
        return self if self.moments else other

    def finalize(self) -> Metrics | None:
        """None if no row has a label. Several outputs are averaged, and listed ``by_output``.

        ``bias`` is the mean of prediction less label. Labels that are all equal have no R².
        Among other outputs, such a one scores 1 if it is hit and else 0, as in scikit-learn.
        """
        if self.moments is None:
            return None
        _, bias, absolute = self.moments.mean.reshape(3, -1)
        variances, error_variances, _ = (self.moments.squares / self.moments.weight).reshape(3, -1)
        squared = bias**2 + error_variances
        unexplained = np.divide(squared, variances, out=np.sign(squared), where=variances > 0)
        n_labelled = self.moments.count

        def of(outputs: slice) -> Metrics:
            return {
                "labelled_rows": n_labelled,
                "rmse": float(np.sqrt(squared[outputs].mean())),
                "mae": float(absolute[outputs].mean()),
                "r2": float(1 - unexplained[outputs].mean()) if variances[outputs].any() else None,
                "bias": float(bias[outputs].mean()),
            }

        each = [of(slice(i, i + 1)) for i in range(len(bias))]
        return of(slice(None)) | {"by_output": each} if each[1:] else each[0]


Sums = ClassSums | ErrorSums
_Sums = TypeVar("_Sums", bound=Sums)
_Domain = TypeVar("_Domain", bound=Hashable)


def chunk(labels: np.ndarray, predicted: np.ndarray, *, classify: bool) -> Sums:
    """The sums of either task, for rows that all weigh the same."""
    return (ClassSums if classify else ErrorSums).chunk(labels, predicted)


def combine(chunks: Iterable[_Sums]) -> _Sums:
    """The sums of one or more chunks of the same task."""
    return reduce(lambda first, second: first.combine(second), chunks)  # type: ignore[arg-type,return-value]


def chunk_by_domain(
    domains: np.ndarray, sum_rows: Callable[[Any, np.ndarray], _Sums]
) -> dict[Any, _Sums]:
    """The sums of each domain that occurs. ``sum_rows`` gets a domain and the mask of its rows."""
    codes, names = pd.factorize(domains)
    return {name: sum_rows(name, codes == code) for code, name in enumerate(names.tolist())}


def combine_by_domain(chunks: Iterable[Mapping[_Domain, _Sums]]) -> dict[_Domain, _Sums]:
    found: dict[_Domain, list[_Sums]] = {}
    for by_domain in chunks:
        for domain, sums in by_domain.items():
            found.setdefault(domain, []).append(sums)
    return {domain: combine(own) for domain, own in found.items()}
