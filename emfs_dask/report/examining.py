"""From a fitted model and samples of its rows to its `Findings`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from emfs_dask._version import __version__
from emfs_dask.checking.metrics import ClassSums, Sums, combine
from emfs_dask.data.predictions import output_names
from emfs_dask.data.readers.labels import label_text
from emfs_dask.engine.progress import current_progress
from emfs_dask.engine.sample import sample_places
from emfs_dask.errors import InputError
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.matrices import fitted_matrix
from emfs_dask.model.base import ROW_STEP, steps
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.linear import Ensemble
from emfs_dask.model.selected import Selected
from emfs_dask.report import sections
from emfs_dask.report.advice import worst_first
from emfs_dask.report.columns import describe_columns, describe_correction, describe_importance
from emfs_dask.report.findings import MEASURES, Findings, Section
from emfs_dask.report.samples import (
    SourceSample,
    TargetSample,
    count_unknown_categories,
    sample_parts,
    source_input,
    target_parts,
)
from emfs_dask.report.verdicts import verdict_by_labels, verdict_section
from emfs_dask.table.block import blanked

_DRAWN_ROWS = 2000
_DRAWN_CELLS = 2**24
_MOST_FEATURES = 2000
_MOST_OUTPUTS = 10
_UNREPORTED_SETTINGS = ("store", "storage_options", "max_store")


def examine(
    model: Estimator,
    X: Any,
    y: Any,
    *,
    X_target: Any = None,
    y_target: Any = None,
    sample_domain: Any = None,
    sample_weight: Any = None,
    target_domain: Any = None,
) -> Findings:
    """Gather what the plots and the page show, from a fitted estimator and its ``fit`` arguments.

    ``y_target`` only scores the model, and rows whose labels the fit used do not count.
    A bounded, seeded sample of the rows is brought into memory.
    Nothing is fitted: adapting is compared with the source's own model, which the fit kept.
    """
    if not isinstance(model, Estimator):
        raise InputError(
            "A report needs an EMFSClassifier, an EMFSRegressor or a LandmarkClassifier, "
            f"not {type(model).__name__}."
        )
    fitted = model.model_
    current_progress().start("Examining the fit")
    given = source_input(fitted, X, y, sample_domain, sample_weight)
    parts = target_parts(fitted, given.parts[0], X_target, y_target, target_domain)
    targets = sample_parts(fitted, fitted_matrix(fitted.schema, X), parts)
    sums = [own.sums() for own in targets]
    verdicts = [
        verdict_by_labels(own) | {"score": scored.finalize()}
        for own, scored in zip(targets, sums, strict=True)
    ]
    findings = describe_fit(model, SourceSample.of(model, given), targets, verdicts, sums)
    return replace(findings, verdict=verdict_section(model, verdicts, None))


def describe_fit(
    estimator: Estimator,
    source: SourceSample,
    targets: Sequence[TargetSample],
    verdicts: Sequence[Section],
    sums: Iterable[Sums],
    n_summed: int | None = None,
) -> Findings:
    """The scores come from the targets' ``sums``, over ``n_summed`` rows or else the samples.

    Each target has its own features, so the plots of those show one: the one most at risk.
    """
    model, by_name = estimator.model_, {own.name: own for own in targets}
    at_risk = (by_name[own["name"]] for own in worst_first(verdicts))
    shown = next(at_risk, targets[0] if targets else None)
    own = shown.model if shown else model.only(model.default)
    about = _about(estimator, source, targets)
    if shown and len(targets) > 1:
        sizes = {"rows": shown.n_rows, "sampled": len(shown.places)}
        about["shown"] = {"title": str(shown.name), **sizes}
    points, features = _describe_map(own, source, shown)
    classes = [] if model.outputs.classes is None else map(label_text, model.classes_.tolist())
    columns = describe_columns(source, shown) if shown else None
    findings = Findings(
        about=about,
        classes=[{"name": c, "source_rows": source.class_counts.get(c, 0)} for c in classes],
        sources=source.sources,
        points=points,
        rounds=[{f: record.get(f) for f in MEASURES} for record in own.result().history],
        features=features,
        columns=columns,
        importance=describe_importance(own, columns),
        correction=describe_correction(model, source, targets),
    )
    predictions = _Predictions.of(targets) if targets else None
    if model.outputs.classes is None:
        score = combine(sums).finalize() if targets else None
        score = score and score | {"scored_rows": n_summed or about["sampled_target_rows"]}
        return _with_outputs(findings, model, source, predictions, score)
    return _with_classes(findings, model, predictions, combine(sums)) if predictions else findings


def _about(estimator: Estimator, source: SourceSample, targets: Sequence[TargetSample]) -> Section:
    model, settings = estimator.model_, estimator.get_params(deep=False).items()
    unknown: Counter[str] = Counter()
    for own in targets:
        unknown.update(count_unknown_categories(own.model, own.x))
    return {
        "estimator": type(estimator).__name__,
        "version": __version__,
        "settings": [[k, repr(v)] for k, v in settings if k not in _UNREPORTED_SETTINGS],
        "scale": model.about.get("scale"),
        "held_back": model.held_back,
        "n_columns": model.schema.n_columns,
        "n_outputs": model.outputs.count,
        "n_categorical": len(model.schema.categories),
        "weighted": source.weighted,
        "source_rows": source.n_rows,
        "target_rows": sum(own.n_rows for own in targets),
        "sampled_source_rows": len(source.rows.x),
        "sampled_target_rows": sum(len(own.places) for own in targets),
        "unknown_categories": [{"column": name, "rows": n} for name, n in unknown.items()],
        "inputs": [],
        "notes": [],
    }


class _Predictions(NamedTuple):
    """Of all targets' sampled rows, in the order of their ``places``.

    ``after`` is from `_likeliest`, and ``before`` from that of the unadapted model, if it is kept.
    """

    places: np.ndarray
    labels: np.ndarray
    after: np.ndarray
    before: np.ndarray | None

    @classmethod
    def of(cls, targets: Sequence[TargetSample]) -> _Predictions:
        order = np.argsort(np.concatenate([own.places for own in targets]))

        def joined(each: Iterable[np.ndarray]) -> np.ndarray:
            return np.concatenate(list(each))[order]

        unadapted = filter(None, map(_unadapted, targets))
        before = [own.apply(partial(_likeliest, own.model)) for own in unadapted]
        return cls(
            joined(own.places for own in targets),
            joined(own.labels for own in targets),
            joined(own.apply(partial(_likeliest, own.model)) for own in targets),
            joined(before) if len(before) == len(targets) else None,
        )


def _likeliest(model: FittedModel, x: np.ndarray, routes: np.ndarray) -> np.ndarray:
    """A `RowFunction`: the outputs, or the predicted class's number and its probability."""
    values = model.values(x, routes)
    if model.outputs.classes is None:
        return values
    return np.column_stack([values.argmax(axis=1), values.max(axis=1)])


def _with_classes(
    findings: Findings, model: FittedModel, found: _Predictions, sums: Sums
) -> Findings:
    assert isinstance(sums, ClassSums)
    predicted, confidence = found.after[:, 0].astype(int), found.after[:, 1]
    numbers = sections.class_numbers(found.labels, model.classes_)
    labels = np.where(numbers < 0, model.outputs.count, numbers)
    labels, changes = np.where(pd.isna(found.labels), np.nan, labels), None
    if found.before is not None:
        before = found.before[:, 0].astype(int)
        changes = sections.describe_changes(before, predicted, labels, found.places, confidence)
    counts = (round(sums.predicted_rows[label]) for label in model.classes_.tolist())
    return replace(
        findings,
        classes=[own | {"predicted_rows": next(counts)} for own in findings.classes],
        confidence=sections.describe_confidence(confidence, predicted, labels),
        score=sections.describe_score(sums, model.classes_),
        changes=changes,
    )


def _with_outputs(
    findings: Findings,
    model: FittedModel,
    source: SourceSample,
    found: _Predictions | None,
    score: Section | None,
) -> Findings:
    """Several outputs get the sections of one each, and share only their mean scores."""
    nothing = np.zeros((0, model.outputs.count))
    places, labels, after, before = found or _Predictions(nothing[:, 0], nothing, nothing, None)

    def of_output(i: int, errors: Section | None) -> Section:
        changes = None
        if before is not None:
            changes = sections.describe_changes(before[:, i], after[:, i], labels[:, i], places)
        outputs = sections.describe_outputs(source.rows.y[:, i], after[:, i], labels[:, i])
        return {"outputs": outputs, "changes": changes, "score": errors}

    if model.outputs.count == 1:
        return replace(findings, **of_output(0, score))
    each = [
        of_output(i, score and score["by_output"][i] | {"scored_rows": score["scored_rows"]})
        | {"name": name}
        for i, name in enumerate(output_names(model)[:_MOST_OUTPUTS])
    ]
    means = (
        None if before is None else sections.compare_scores(before, after, labels, classify=False)
    )
    return replace(findings, by_output=each, score=score, changes=means)


def _unadapted(target: TargetSample) -> TargetSample | None:
    """With the source's own model and no standards, if the fit kept it and it can read the rows."""
    model = target.as_measured.model
    result = model.result()
    if result.bridge or not (model.targets and result.profile and result.profile.unadapted):
        return None
    own = replace(result, model=result.profile.unadapted)
    return replace(target, model=model.with_targets({model.default: own}))


def _describe_map(
    model: FittedModel, source: SourceSample, target: TargetSample | None
) -> tuple[Section, Section | None]:
    """A few rows in a plane, before and after the map, and the features' weights on those rows."""
    most = min(_DRAWN_ROWS, _DRAWN_CELLS // model.schema.n_encoded) // (2 if target else 1)
    drawn = sample_places(len(source.rows.x), most, seed=2)
    rows, classes = source.rows.take(drawn), model.outputs.coded_classes
    absent = np.flatnonzero(model.schema.encoded_from(model.result().absent)).tolist()
    x = measured = blanked(rows.x, absent)
    routes = rows.domain
    labels = (
        rows.y[:, 0] if classes is None else sections.class_numbers(classes, model.classes_)[rows.y]
    )
    if target:
        target = target.thinned(most)
        x, measured = [np.vstack([x, own.encoded]) for own in (target, target.as_measured)]
        routes = np.append(routes, model.routes(None, len(target.places)))
        predicted = target.apply(partial(_likeliest, model))[:, 0]
        labels = np.append(labels, predicted.astype(labels.dtype))
    ensemble = model.result().model
    mapped = Selected(model).values if isinstance(ensemble, Ensemble) else model.scores
    # They are the most that a report holds. A classifier's are bounded, so float32 will do.
    dtype = np.float64 if classes is None else np.float32
    pieces = steps(0, len(x), ROW_STEP)
    features = np.vstack([mapped(x[p].astype(float), routes[p]).astype(dtype) for p in pieces])
    points = {
        "before": sections.project(measured, standardize=True),
        "after": sections.project(features, standardize=False),
        "domain": np.pad(rows.domain, (0, len(x) - len(drawn)), constant_values=-1),
        "role": None if source.roles is None else source.roles[drawn],
        "output" if classes is None else "class": labels,
    }
    has_features = isinstance(ensemble, Ensemble) and len(ensemble.selected)
    return points, _describe_features(model, features, source.rows.y) if has_features else None


def _describe_features(model: FittedModel, features: np.ndarray, y: np.ndarray) -> Section:
    """A feature's weight is how far it moves the outputs, or the class scores apart."""
    (coefficients, _), (selected, n_mapped) = Selected(model).linear, Selected(model).indices
    if model.outputs.classes is None:  # each output in its own deviations
        coefficients = coefficients / np.where(np.ptp(y, axis=0) > 0, y.std(axis=0), 1)
    elif coefficients.shape[1] > 1:
        coefficients = coefficients - coefficients.mean(axis=1, keepdims=True)
    spreads = [part.std(axis=0, dtype=float) for part in np.array_split(features, 8, axis=1)]
    weights = np.concatenate(spreads) * np.linalg.norm(coefficients, axis=1)
    order, names = np.argsort(-weights, kind="stable")[:_MOST_FEATURES], Selected(model).names()
    terms = model.result().ensemble.terms
    return {
        "on_axes": any(term.model.embedding.axes is not None for term in terms),
        "n_selected": len(weights),
        "n_distinct": len(set(selected)),  # the terms of an average share features
        "n_mapped": n_mapped,
        "names": [names[feature] for feature in order],
        "weights": weights[order] / (weights.sum() or 1),
    }
