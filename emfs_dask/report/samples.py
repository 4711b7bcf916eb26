"""The rows that a report looks at: a bounded sample of the source, and one of each target."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.checking.metrics import Sums, chunk
from emfs_dask.data.readers.labels import label_text, match_labels
from emfs_dask.emfs.plan import sample_rows
from emfs_dask.engine.columns import count_values, select, take
from emfs_dask.engine.progress import Progress, reporting_to
from emfs_dask.engine.sample import sample_places
from emfs_dask.errors import InputError
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.inputs import (
    Inputs,
    as_column,
    gather_inputs,
    gather_targets,
    is_dict,
    source_mask,
    usable_rows,
)
from emfs_dask.estimators.landmarks import LandmarkClassifier
from emfs_dask.estimators.matrices import fitted_matrix
from emfs_dask.estimators.reduction import sampled_row_cells
from emfs_dask.estimators.rowwise import matrix_for, was_answered
from emfs_dask.estimators.tables import code_column
from emfs_dask.model.categories import TARGET_ID, plain_id
from emfs_dask.model.fitted import FittedModel, RowFunction
from emfs_dask.model.rows import finite_rows
from emfs_dask.report.findings import Findings, Section
from emfs_dask.table.arrays import in_memory, join_rows
from emfs_dask.table.block import Block, blanked
from emfs_dask.table.columns import Matrix
from emfs_dask.table.table import Part

_MOST_MARKED_ROWS = 100_000


@dataclass(frozen=True)
class SourceSample:
    """Some of the source's rows, and the counts of all of them.

    Attributes
    ----------
    rows : encoded, as a fit has them
    sources : as in `Findings`
    class_counts : by the classes' text
    weighted : whether the user gave the rows weights
    roles : for each of ``rows``, 1 if it is a landmark, 2 if it is suspect, or else 0
    """

    rows: Block
    sources: list[Section]
    class_counts: Mapping[str, int]
    weighted: bool
    roles: np.ndarray | None = None

    @property
    def n_rows(self) -> int:
        return sum(source["rows"] for source in self.sources)

    @classmethod
    def of(cls, estimator: Estimator, given: Inputs, kept: Block | None = None) -> SourceSample:
        """From the fit's input. With the sample that the fit ``kept``, no feature is read."""
        model = estimator.model_
        with reporting_to(Progress()):  # the fit has said already which rows it leaves out
            usable = usable_rows(given, use_target=False, missing=model.schema.missing)
        source = usable.parts[0]
        sources = _count_sources(model, source)
        counts = {} if model.outputs.classes is None else count_values(source.y)
        places = sample_places(source.x.shape[0], most_rows(model, source.x), seed=0)
        weighted, roles = bool(np.ptp(_at(source.weight, places))), None
        rows = kept or _encoded_rows(model, source, places)
        if isinstance(estimator, LandmarkClassifier):
            roles = _landmark_roles(estimator, rows.place, source.x.shape[0], usable.used)
        return cls(rows, sources, {label_text(c): n for c, n in counts.items()}, weighted, roles)

    @classmethod
    def of_kept(cls, model: FittedModel, rows: Block, earlier: Findings | None) -> SourceSample:
        """The counts are those of the ``earlier`` findings, or else estimated from the sample."""
        if earlier:
            counts = {entry["name"]: entry["source_rows"] for entry in earlier.classes}
            return cls(rows, earlier.sources, counts, earlier.about.get("weighted", False))

        def estimated(names: Sequence[Any], codes: np.ndarray) -> dict[str, int]:
            totals = np.bincount(codes, rows.weight, len(names)).tolist()
            return {label_text(name): round(n) for name, n in zip(names, totals, strict=True)}

        classes, sizes = model.outputs.coded_classes, estimated(model.sources, rows.domain)
        sources = [{"name": name, "rows": n_rows} for name, n_rows in sizes.items()]
        return cls(rows, sources, estimated(classes, rows.y) if classes else {}, weighted=False)


@dataclass(frozen=True)
class TargetSample:
    """A uniform sample of one target's ``n_rows`` rows.

    Attributes
    ----------
    model : that target's alone, or the shared one if the fit does not know the target
    places : of the sampled rows in their input
    x : as the model takes them
    y : spelt as the model's classes are, or (rows, outputs). None or NaN is no label.
    """

    name: Any
    model: FittedModel
    n_rows: int
    places: np.ndarray
    x: Matrix
    y: np.ndarray

    @classmethod
    def of(
        cls, model: FittedModel, name: Any, n_rows: int, places: np.ndarray, x: Matrix, y: Any
    ) -> TargetSample:
        classes = model.outputs.classes
        y = _as_outputs(model, y, "X_target") if classes is None else match_labels(y, classes)
        own = model.only(name)
        return cls(name, own, n_rows, places, matrix_for(own, x), y)

    @cached_property
    def answered(self) -> np.ndarray:
        """A mask of the rows whose labels a fit used."""
        return np.asarray(was_answered(self.model, self.x))

    @property
    def labels(self) -> np.ndarray:
        """Those that may score the model."""
        return np.where(self.answered, np.nan, self.y.T).T

    @property
    def title(self) -> str:
        return "target" if self.name == TARGET_ID else str(self.name)

    @property
    def has_transfer(self) -> bool:
        """Whether standards change the rows after they are read. A bridge is part of reading."""
        result = self.model.result()
        return bool(result.transfer and not result.bridge)

    @cached_property
    def encoded(self) -> np.ndarray:
        """The rows as the model's maps get them."""
        return self.apply(lambda x, _: x.astype(np.float32))

    @property
    def as_measured(self) -> TargetSample:
        """With a model that ignores the standards."""
        return replace(self, model=self.model.as_measured()) if self.has_transfer else self

    def apply(self, function: RowFunction) -> np.ndarray:
        return np.asarray(self.model.apply(function, self.x.values, None))

    def sums(self) -> Sums:
        outputs = self.model.outputs
        predicted = outputs.predictions(self.apply(self.model.best))
        return chunk(self.labels, predicted, classify=outputs.classes is not None)

    def thinned(self, most: int) -> TargetSample:
        rows = sample_places(len(self.places), most, seed=2)
        x = replace(self.x, values=self.x.values[rows])
        return replace(self, places=self.places[rows], x=x, y=self.y[rows])


def most_rows(model: FittedModel, x: Any) -> int:
    """Of the source's sample, and of all the targets' samples together."""
    return sample_rows(sampled_row_cells(model.schema, x))


def source_input(model: FittedModel, X: Any, y: Any, sample_domain: Any, weights: Any) -> Inputs:
    """The arguments of ``fit`` that hold the source, checked and still lazy."""
    matrix, classify = fitted_matrix(model.schema, X), model.outputs.classes is not None
    return gather_inputs(matrix, y, None, sample_domain, weights, classify=classify)


def target_parts(
    model: FittedModel, whole: Part, X_target: Any, y_target: Any, target_domain: Any
) -> list[Part]:
    """The targets' rows, which may lie among the ``whole`` of X.

    A part's ``y`` is a column, a dict from positions to labels, or NaN.
    """
    parts = gather_targets(
        X_target, target_domain, lambda x, name, ids: matrix_for(model, x, ids, name)
    ).parts
    if not parts and (is_source := source_mask(whole.domain)) is not None:
        x, domain = select(whole.x, ~is_source), select(whole.domain, ~is_source)
        parts = (Part("X_target", x, None, domain),)
    if not parts and y_target is not None:
        raise InputError("y_target was given without a target. Give X_target too.")
    if is_dict(X_target) and not isinstance(y_target, Mapping | None):
        raise InputError("With a dict of targets, y_target is a dict from their names to labels.")
    targets = []
    for part in parts:
        labels = (y_target or {}).get(part.domain) if is_dict(X_target) else y_target
        if not isinstance(labels, Mapping | None):
            labels = as_column(
                labels, "y_target", part.x.shape[0], flat=model.outputs.classes is not None
            )
        targets.append(replace(part, y=np.nan if labels is None else labels))
    return targets


def sample_parts(model: FittedModel, like: Matrix, parts: Sequence[Part]) -> list[TargetSample]:
    """Each part gets its share of one sample. ``like`` has their columns' names and categories."""
    firsts, drawn = np.cumsum([0, *(part.x.shape[0] for part in parts)]).tolist(), []
    for part, first in zip(parts, firsts, strict=False):
        most = math.ceil(most_rows(model, part.x) * part.x.shape[0] / firsts[-1])
        places, x = _rows_at(model, part, sample_places(part.x.shape[0], most, seed=1))
        y, domain = (_at(own, places).astype(object) for own in (part.y, part.domain))
        y = _as_outputs(model, y, "X_target") if model.outputs.classes is None else y.ravel()
        drawn.append((first + places, y, domain, x))
    if not drawn:
        return []
    *columns, blocks = zip(*drawn, strict=True)
    (places, y, domain), x = map(np.concatenate, columns), join_rows(blocks)
    codes, ids = pd.factorize(domain)
    names = [own if (name := model.target_named(own)) is None else name for own in ids.tolist()]
    samples = []
    for name in dict.fromkeys(names):
        rows = np.array([own == name for own in names])[codes]
        n_rows = round(firsts[-1] * rows.mean())
        matrix = replace(like, values=x[rows], names=model.schema.names)
        samples.append(TargetSample.of(model, name, n_rows, places[rows], matrix, y[rows]))
    return samples


def count_unknown_categories(model: FittedModel, x: Matrix, ids: Any = None) -> dict[str, int]:
    """For each column that has any, the rows whose value has no feature. An absent one has none."""
    x, counts = matrix_for(model, x, ids), Counter[str]()
    routes = model.routes(ids, x.shape[0])
    for route in np.unique(routes).tolist():
        for column in sorted(x.categories.keys() - {*model.result(route).absent}):
            is_unknown = x.values[routes == route, column] == len(x.categories[column]) - 1
            counts[x.names[column] if x.names else f"x{column}"] += int(is_unknown.sum())
    return +counts


def _at(column: Any, places: np.ndarray) -> np.ndarray:
    """A column, a dict by position or one value for all rows, at these sorted places."""
    if isinstance(column, Mapping):
        return np.fromiter(map(column.get, places.tolist()), object, len(places))
    return take(column, places) if getattr(column, "shape", ()) else np.full(len(places), column)


def _rows_at(model: FittedModel, part: Part, places: np.ndarray) -> tuple[np.ndarray, Any]:
    """The places and their rows, less those that ``missing="drop"`` leaves out."""
    x = take(part.x, places, as_sparse_rows=bool(model.schema.reduction))
    targets = () if part.name == "X" else model.targets.values()
    absent = [column for own in targets for column in own.absent]
    kept = finite_rows(blanked(x, absent)) if model.schema.missing == "drop" else slice(None)
    return places[kept], x[kept]


def _encoded_rows(model: FittedModel, source: Part, places: np.ndarray) -> Block:
    places, x = _rows_at(model, source, places)
    x = model.only(None).apply(lambda rows, _: rows.astype(np.float32), x, None)
    y, domain, weight = (_at(own, places) for own in (source.y, source.domain, source.weight))
    if classes := model.outputs.coded_classes:
        y = pd.Index(classes, dtype=object).get_indexer(match_labels(y.ravel(), classes))
    else:
        y = _as_outputs(model, y, source.name)
    domain = code_column(domain, {name: code for code, name in enumerate(model.sources)}, plain_id)
    return Block(x, y, weight, domain, np.ones(len(x), dtype=bool), places)


def _count_sources(model: FittedModel, source: Part) -> list[Section]:
    is_column = bool(getattr(source.domain, "shape", ()))
    given = count_values(source.domain) if is_column else {source.domain: source.x.shape[0]}
    n_rows = {plain_id(name): count for name, count in given.items()}
    if set(n_rows) != set(model.sources):
        raise InputError(
            f"The fit's sources were {list(model.sources)}, but these rows have {list(n_rows)}. "
            "Give the sample_domain that the fit was given."
        )
    reported = {entry["source"]: entry for entry in model.about.get("source_report", [])}
    return [
        {"name": label_text(name), "rows": n_rows[name]}
        | {k: v for k, v in reported.get(name, {}).items() if k != "source"}
        for name in model.sources
    ]


def _landmark_roles(
    estimator: LandmarkClassifier, places: np.ndarray, n_rows: int, used: Any
) -> np.ndarray | None:
    """Stored rows get these only through another pass over the map, so a tall source goes without.

    ``used`` is a mask of the rows of X that are the source's, or None if all are.
    """
    landmarks = getattr(estimator, "landmarks_", None)  # a loaded model has none
    if landmarks is None or (not in_memory(landmarks) and n_rows > _MOST_MARKED_ROWS):
        return None
    roles = landmarks + 2 * estimator.suspects_
    if used is not None and len(roles) == len(used):  # the fit was given the unused rows too
        roles = select(roles, used)
    return take(roles, places) if len(roles) == n_rows else None


def _as_outputs(model: FittedModel, labels: np.ndarray, name: str) -> np.ndarray:
    """(rows, outputs). A row that lacks one of them has no label."""
    count = model.outputs.count
    given = ~pd.isna(labels).reshape(len(labels), math.prod(labels.shape[1:])).all(axis=1)
    outputs = np.full((len(labels), count), np.nan)
    try:
        outputs[given] = np.array(labels[given].tolist(), dtype=float).reshape(given.sum(), count)
    except (TypeError, ValueError) as error:
        raise InputError(f"Each label of {name} must be {count} number(s): {error}.") from None
    return np.where(np.isfinite(outputs).all(axis=1, keepdims=True), outputs, np.nan)
