"""From a fitted model and its data to the `Findings` that a report shows."""

from __future__ import annotations

import re
import warnings
from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from emfs_dask._version import __version__
from emfs_dask.cluster.resources import Resources
from emfs_dask.data.readers.labels import label_text
from emfs_dask.engine.columns import count_values, select, take
from emfs_dask.engine.plan import DataShape
from emfs_dask.engine.progress import Progress, current_progress, reporting_to
from emfs_dask.engine.runner import active_client
from emfs_dask.errors import InputError
from emfs_dask.estimators.base import EngineEstimator
from emfs_dask.estimators.inputs import plain_id
from emfs_dask.estimators.rowwise import encoded_names
from emfs_dask.estimators.tables import code_column
from emfs_dask.report import classification, regression
from emfs_dask.report.findings import Findings, Section
from emfs_dask.report.geometry import describe_columns, project
from emfs_dask.storage.rows import RowStore
from emfs_dask.table.arrays import in_memory
from emfs_dask.table.table import Part
from emfs_dask.workflows.planning import make_plan
from emfs_dask.workflows.samples import Sample, count_unknown_categories, split_domains
from emfs_dask.workflows.scoring import count_predictions, score_store

_DRAWN_ROWS = 2000
_DRAWN_CELLS = 2**24
_MOST_MARKED_ROWS = 100_000
_MOST_FEATURES = 2000
_BASELINE_FLOPS = 2e11
_LEAST_BASELINE_ROWS = 2000
_UNREPORTED_SETTINGS = ("store", "storage_options", "max_store")
_ROUND_FIELDS = (
    "n_active",
    "objective",
    "marginal_distance",
    "conditional_distance",
    "changed_labels",
)


def examine(
    model: Any,
    X: Any,
    y: Any,
    *,
    X_target: Any = None,
    y_target: Any = None,
    sample_domain: Any = None,
    sample_weight: Any = None,
) -> Findings:
    """Gather what the plots and the page show, from a fitted estimator and its ``fit`` arguments.

    ``y_target`` only scores the model. A bounded, seeded sample of the rows is brought into memory.
    If the model adapted, a baseline with ``adapt=False`` is fitted on that sample, to compare with.
    """
    if not isinstance(model, EngineEstimator):
        raise InputError(
            "A report needs an EMFSClassifier, an EMFSRegressor or a LandmarkClassifier, "
            f"not {type(model).__name__}."
        )
    check_is_fitted(model)
    current_progress().start("Examining the fit")
    rows = split_domains(model, X, y, X_target, y_target, sample_domain, sample_weight)
    sources = _describe_sources(model, rows.source)
    source = Sample.draw(model, rows.matrix, rows.source, seed=0)
    target = Sample.draw(model, rows.matrix, rows.target, seed=1) if rows.target else None
    points, features = _describe_map(model, source, target, rows.used)
    findings = Findings(
        about=_about(model, source, target),
        classes=[],
        sources=sources,
        points=points,
        rounds=[
            {name: record.get(name) for name in _ROUND_FIELDS}
            for record in getattr(model, "history_", [])
        ],
        features=features,
    )
    if target:
        is_named = rows.matrix.names is not None or rows.matrix.categories
        names = encoded_names(model) if is_named else None
        columns = describe_columns(source.encoded(), target.encoded(), names, source.weight)
        findings = replace(findings, columns=columns)
    # A run's target is scored on all of its rows, and any other on its sample.
    store = X_target if isinstance(X_target, RowStore) and y_target is X_target.labels else None
    if is_classifier(model):
        return _with_classes(findings, model, count_values(rows.source.y), source, target, store)
    return _with_outputs(findings, model, source, target, store)


def _with_classes(
    findings: Findings,
    model: Any,
    label_counts: Counter[Any],
    source: Sample,
    target: Sample | None,
    store: RowStore | None,
) -> Findings:
    classes = [
        {"name": label_text(label), "source_rows": label_counts[label]}
        for label in model.classes_.tolist()
    ]
    if target is None:
        return replace(findings, classes=classes)
    found = classification.Predictions.of(model, target.x, target.y)
    if store is None:
        labels, counts = classification.count_sample(target.y, found.predicted, len(classes))
    else:
        labels, counts = getattr(store.labels, "values", []), count_predictions(model, store)
    for entry, count in zip(classes, counts.sum(axis=0).tolist(), strict=True):
        entry["predicted_rows"] = count
    changes = None
    if _adapted(model):
        predicted, n_rows = _predict_without_adapting(model, source, target)
        before = classification.class_numbers(predicted, model.classes_)
        changes = classification.describe_changes(before, found, target.places)
        changes["baseline_rows"] = n_rows
    return replace(
        findings,
        classes=classes,
        confidence=classification.describe_confidence(found),
        changes=changes,
        score=classification.describe_score(labels, counts[:-1], model.classes_),
    )


def _with_outputs(
    findings: Findings, model: Any, source: Sample, target: Sample | None, store: RowStore | None
) -> Findings:
    if target is None:
        nothing = np.zeros(0)
        return replace(findings, outputs=regression.describe_outputs(source.y, nothing, nothing))
    predicted, changes = model.predict(target.x).ravel(), None
    if _adapted(model):
        before, n_rows = _predict_without_adapting(model, source, target)
        changes = regression.describe_changes(before, predicted, target.y, target.places)
        changes["baseline_rows"] = n_rows
    if store is None:
        score = regression.measure_errors(regression.sum_errors(target.y, predicted))
    else:
        score = score_store(model, store)
    if score:
        score["scored_rows"] = len(predicted) if store is None else target.n_rows
    outputs = regression.describe_outputs(source.y, predicted, target.y)
    return replace(findings, outputs=outputs, changes=changes, score=score)


def _about(model: Any, source: Sample, target: Sample | None) -> Section:
    settings = model.get_params(deep=False).items()
    unknown = count_unknown_categories(target.x) if target else {}
    return {
        "estimator": type(model).__name__,
        "version": __version__,
        "settings": [[k, repr(v)] for k, v in settings if k not in _UNREPORTED_SETTINGS],
        "scale": getattr(model, "scale_", None),
        "held_back": getattr(model, "held_back_", None),
        "n_columns": model.n_features_in_,
        "n_categorical": len(source.x.categories),
        "weighted": bool(np.ptp(source.weight)),
        "source_rows": source.n_rows,
        "target_rows": target.n_rows if target else 0,
        "sampled_source_rows": len(source.places),
        "sampled_target_rows": len(target.places) if target else 0,
        "unknown_categories": [{"column": name, "rows": n} for name, n in unknown.items()],
        "inputs": [],
        "notes": [],
    }


def _describe_sources(model: Any, source: Part) -> list[Section]:
    is_column = bool(getattr(source.domain, "shape", ()))
    given = count_values(source.domain) if is_column else {source.domain: source.x.shape[0]}
    n_rows = {plain_id(name): count for name, count in given.items()}
    if set(n_rows) != set(model.sources_):
        raise InputError(
            f"The fit's sources were {model.sources_}, but these rows have {list(n_rows)}. "
            "Give the sample_domain that the fit was given."
        )
    reported = {entry["source"]: entry for entry in getattr(model, "source_report_", [])}
    return [
        {"name": label_text(name), "rows": n_rows[name]}
        | {k: v for k, v in reported.get(name, {}).items() if k != "source"}
        for name in model.sources_
    ]


def _describe_map(
    model: Any, source: Sample, target: Sample | None, used: Any
) -> tuple[Section, Section | None]:
    """A few rows in a plane, before and after the map, and the features' weights on those rows."""
    most = min(_DRAWN_ROWS, _DRAWN_CELLS // model.n_features_in_) // (2 if target else 1)
    source = source.thinned(most)
    encoded, mapped = [source.encoded()], [_mapped(model, source, source.domain)]
    labels = list(source.y)
    if target:
        target = target.thinned(most)
        encoded.append(target.encoded())
        mapped.append(_mapped(model, target, None))
        labels += list(model.predict(target.x).ravel())
    features = np.vstack(mapped)
    codes = {name: code for code, name in enumerate(model.sources_)}
    domains = code_column(source.domain, codes, plain_id)
    points = {
        "before": project(np.vstack(encoded), standardize=True),
        "after": project(features, standardize=False),
        "domain": np.pad(domains, (0, len(labels) - len(domains)), constant_values=-1),
        "role": _landmark_roles(model, source, used),
    }
    if is_classifier(model):
        points["class"] = classification.class_numbers(labels, model.classes_)
    else:
        points["output"] = np.array(labels)
    return points, _describe_features(model, features)


def _mapped(model: Any, sample: Sample, domain: np.ndarray | None) -> np.ndarray:
    """The selected features, or for a landmark model the class scores."""
    if hasattr(model, "transform"):
        return np.asarray(model.transform(sample.x, domain))
    return model.decision_function(sample.x).reshape(len(sample.places), -1)


def _landmark_roles(model: Any, source: Sample, used: Any) -> np.ndarray | None:
    """For each row 1 if it is a landmark, 2 if it is suspect, or else 0.

    Stored rows get these only through another pass over the map, so a tall source goes without.
    """
    landmarks = getattr(model, "landmarks_", None)
    if landmarks is None or (not in_memory(landmarks) and source.n_rows > _MOST_MARKED_ROWS):
        return None
    roles = landmarks + 2 * model.suspects_
    if used is not None and len(roles) == len(used):  # the fit was given the unused rows too
        roles = select(roles, used)
    return take(roles, source.places) if len(roles) == source.n_rows else None


def _describe_features(model: Any, features: np.ndarray) -> Section | None:
    """A feature's weight is how far it moves the output, or the class scores apart."""
    if not len(getattr(model, "selected_", ())):
        return None
    coefficients = np.atleast_2d(model.coef_)
    if len(coefficients) > 1:
        coefficients = coefficients - coefficients.mean(axis=0)
    weights = features.std(axis=0) * np.linalg.norm(coefficients, axis=0)
    order = np.argsort(-weights, kind="stable")[:_MOST_FEATURES]
    names = model.get_feature_names_out()[order].tolist()
    own = getattr(model, "feature_names_in_", ())
    return {
        "on_axes": "pc0" not in own and any(re.search(r"\bpc\d", name) for name in names),
        "n_selected": len(weights),
        "n_mapped": model.n_mapped_features_,
        "names": names,
        "weights": weights[order] / (weights.sum() or 1),
    }


def _adapted(model: Any) -> bool:
    """Only a fit that saw a target has measured a distance to it."""
    history = getattr(model, "history_", [])
    return bool(history) and history[-1].get("marginal_distance") is not None


def _predict_without_adapting(model: Any, source: Sample, target: Sample) -> tuple[np.ndarray, int]:
    """The baseline's predictions, and the number of rows that it learnt from."""
    current_progress().start("Fitting without adaptation, to compare")
    baseline = clone(model).set_params(adapt=False, store=None, storage_options=None)
    n_outputs = len(model.classes_) if is_classifier(model) else 1
    shape = DataShape(len(source.places), len(encoded_names(model)), n_outputs)
    flops = make_plan(baseline, shape, Resources.of(active_client())).flops
    source = source.thinned(max(_LEAST_BASELINE_ROWS, int(shape.n_rows * _BASELINE_FLOPS / flops)))
    if is_classifier(model) and len(pd.unique(source.y)) < n_outputs:
        baseline.set_params(target_shares=None)  # they name a class that the sample lacks
    # The baseline's stages and warnings would be mistaken for those of the user's model.
    with reporting_to(Progress()), warnings.catch_warnings(action="ignore"):
        baseline.fit(source.x, source.y, sample_domain=source.domain, sample_weight=source.weight)
        return baseline.predict(target.x), len(source.places)
