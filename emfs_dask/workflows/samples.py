"""The rows that a report looks at.

A fit's blocks will not do: they are encoded already, and never hold the target's labels.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import is_classifier

from emfs_dask.emfs.plan import sample_rows
from emfs_dask.engine.columns import select, take
from emfs_dask.engine.progress import Progress, reporting_to
from emfs_dask.engine.sample import sample_places
from emfs_dask.errors import InputError
from emfs_dask.estimators.inputs import as_column, gather_inputs, source_mask, usable_rows
from emfs_dask.estimators.matrices import known_lengths
from emfs_dask.estimators.rowwise import fitted_matrix
from emfs_dask.model.schema import Schema
from emfs_dask.table.columns import Matrix
from emfs_dask.table.table import Part


class SourceAndTarget(NamedTuple):
    matrix: Matrix
    """It has the names and the categories of both parts' columns."""
    source: Part
    target: Part | None
    used: Any
    """A mask of the rows of X that are in ``source``, or None if all are."""


def split_domains(
    model: Any, X: Any, y: Any, X_target: Any, y_target: Any, sample_domain: Any, weights: Any
) -> SourceAndTarget:
    """The source rows that the fit used, and the target's rows with their labels. Both are lazy."""
    matrix = fitted_matrix(model, X)
    given = gather_inputs(matrix, y, None, sample_domain, weights, classify=is_classifier(model))
    whole = given.parts[0]
    if whole.y.shape[1:] not in ((), (1,)):
        raise InputError(f"A report shows one output, but y has {whole.y.shape[1]}.")
    with reporting_to(Progress()):  # the fit has said already which rows it leaves out
        usable = usable_rows(given, use_target=False, missing=model.missing)
    if X_target is not None:
        x = known_lengths(fitted_matrix(model, X_target).values)
    elif (is_source := source_mask(whole.domain)) is not None:
        x = select(whole.x, ~is_source)
    elif y_target is not None:
        raise InputError("y_target was given without a target. Give X_target too.")
    else:
        return SourceAndTarget(matrix, usable.parts[0], None, usable.used)
    labels = np.nan if y_target is None else as_column(y_target, "y_target", x.shape[0])
    return SourceAndTarget(matrix, usable.parts[0], Part("X_target", x, labels, None), usable.used)


@dataclass(frozen=True)
class Sample:
    """Some of ``n_rows`` rows in memory, as the model takes them. NaN or None is no label."""

    n_rows: int
    places: np.ndarray
    x: Matrix
    y: np.ndarray
    domain: np.ndarray
    weight: np.ndarray

    @classmethod
    def draw(cls, model: Any, like: Matrix, part: Part, seed: int) -> Sample:
        n_rows, n_columns = part.x.shape
        n_indicators = sum(map(len, like.categories.values()))
        places = sample_places(n_rows, sample_rows(n_columns + n_indicators), seed)
        x, y, domain, weight = (
            take(field, places) if getattr(field, "shape", ()) else np.full(len(places), field)
            for field in (part.x, part.y, part.domain, part.weight)
        )
        if not is_classifier(model):
            y = _as_outputs(y, part.name)
        sample = cls(n_rows, places, replace(like, values=x), y, domain, weight)
        return sample._only(np.isfinite(x).all(axis=1)) if model.missing == "drop" else sample

    def thinned(self, most: int) -> Sample:
        n_sampled = len(self.places)
        return self if n_sampled <= most else self._only(sample_places(n_sampled, most, seed=2))

    def encoded(self) -> np.ndarray:
        """With an indicator for each category, and a column's mean in place of a missing value."""
        x = self.x.values
        known = {column: values[:-1] for column, values in self.x.categories.items()}
        x = Schema(x.shape[1], categories=known).encode(x, np.result_type(x, np.float32).type)
        if np.isfinite(x).all():
            return x
        with_gaps = np.ma.masked_invalid(x)
        return with_gaps.filled(with_gaps.mean(axis=0).filled(0))

    def _only(self, rows: np.ndarray) -> Sample:
        x = replace(self.x, values=self.x.values[rows])
        others = (field[rows] for field in (self.y, self.domain, self.weight))
        return Sample(self.n_rows, self.places[rows], x, *others)


def count_unknown_categories(fitted: Matrix) -> dict[str, int]:
    """For each column of a `fitted_matrix` that has any, the rows whose value has no feature."""
    counts = {
        fitted.names[c] if fitted.names else f"x{c}": (fitted.values[:, c] == len(known) - 1).sum()
        for c, known in fitted.categories.items()
    }
    return {name: int(count) for name, count in counts.items() if count}


def _as_outputs(labels: np.ndarray, name: str) -> np.ndarray:
    try:
        outputs = labels.astype(np.float64).ravel()
    except (TypeError, ValueError) as error:
        raise InputError(f"A regression needs numbers as the labels of {name}: {error}.") from None
    return np.where(np.isfinite(outputs), outputs, np.nan)
