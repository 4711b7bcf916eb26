"""From a fitted model and its data to `Findings`."""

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
from emfs_dask.engine.columns import take_rows
from emfs_dask.engine.plan import DataShape
from emfs_dask.engine.progress import Progress, current_progress, reporting_to
from emfs_dask.engine.runner import active_client
from emfs_dask.errors import InputError
from emfs_dask.estimators.inputs import TARGET_ID, as_column, is_target_id
from emfs_dask.estimators.matrices import known_lengths
from emfs_dask.estimators.rowwise import fitted_matrix
from emfs_dask.report import outcomes
from emfs_dask.report.findings import Findings, Section
from emfs_dask.report.geometry import describe_columns, project
from emfs_dask.storage.rows import RowStore
from emfs_dask.table.arrays import as_dask, in_memory
from emfs_dask.table.table import Part
from emfs_dask.workflows.counting import count_predictions
from emfs_dask.workflows.sampling import Sample, count_values, take

_DRAWN_ROWS = 1000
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
) -> Findings:
    """Gather what the plots and the page show, from a fitted classifier and its ``fit`` arguments.

    ``y_target`` only scores the model. A bounded, seeded sample of the rows is brought into memory.
    If the model adapted, its twin with ``adapt=False`` is fitted on that sample, to compare with.
    """
    if not hasattr(model, "_plan") or not is_classifier(model):
        raise InputError(
            f"A report needs an EMFSClassifier or a LandmarkClassifier, not {type(model).__name__}."
        )
    check_is_fitted(model)
    current_progress().start("Examining the fit")
    source_part, target_part, domains, is_source = _parts(
        model, X, y, X_target, y_target, sample_domain
    )
    if set(domains) != set(model.sources_):
        raise InputError(
            f"The fit's sources were {model.sources_}, but these rows have {list(domains)}. "
            "Give the sample_domain that the fit was given."
        )
    source = Sample.of(source_part, seed=0)
    target = Sample.of(target_part, seed=1) if target_part else None
    found = outcomes.Predictions.of(model, target.x, target.y) if target else None
    points, features = _draw(model, source, target, is_source)
    label_counts = count_values(source_part.y)
    findings = Findings(
        about=_about(model, source, target),
        classes=[
            {"name": label_text(label), "source_rows": label_counts[label]}
            for label in model.classes_.tolist()
        ],
        sources=_sources(model, domains),
        points=points,
        rounds=[
            {name: record.get(name) for name in _ROUND_FIELDS}
            for record in getattr(model, "history_", [])
        ],
        features=features,
    )
    if target is None or found is None:
        return findings

    names = model.feature_names_in_.tolist() if hasattr(model, "feature_names_in_") else None
    is_stored = isinstance(X_target, RowStore) and X_target.names in (names, None)
    if is_stored and y_target is X_target.categories.get("label"):
        labels, counts = y_target.values if y_target else [], count_predictions(model, X_target)
    else:
        labels, counts = outcomes.count_sample(target.y, found.predicted, len(model.classes_))
    for entry, count in zip(findings.classes, counts.sum(axis=0).tolist(), strict=True):
        entry["predicted_rows"] = count
    return replace(
        findings,
        columns=describe_columns(source.x, target.x, names),
        confidence=outcomes.describe_confidence(found),
        changes=_changes(model, source, target, found),
        score=outcomes.describe_score(labels, counts[:-1], model.classes_),
    )


def _parts(
    model: Any, X: Any, y: Any, X_target: Any, y_target: Any, sample_domain: Any
) -> tuple[Part, Part | None, Counter[Any], Any]:
    """The source, the target with its labels, and the number of rows in each source.

    Last comes a mask of the rows of X that are the source's, or None if all are.
    """
    x = known_lengths(fitted_matrix(model, X).values)
    source, target = Part("X", x, as_column(y, "y", x.shape[0]), 0), None
    domains, is_source = Counter({0: x.shape[0]}), None
    if sample_domain is not None:
        ids = as_column(sample_domain, "sample_domain", x.shape[0])
        source, domains = replace(source, domain=ids), count_values(ids)
        if target_ids := [value for value in domains if is_target_id(value)]:
            is_target = np.isin(ids if in_memory(ids) else as_dask(ids), target_ids)
            is_source = ~is_target
            target, source = take_rows(source, is_target), take_rows(source, is_source)
            domains = Counter({k: count for k, count in domains.items() if k not in target_ids})
    if X_target is not None:
        target = Part("X_target", known_lengths(fitted_matrix(model, X_target).values), None, 0)
    if target is None:
        if y_target is not None:
            raise InputError("y_target was given without a target. Give X_target too.")
        return source, None, domains, is_source
    labels = None if y_target is None else as_column(y_target, "y_target", target.x.shape[0])
    return source, replace(target, y=labels, domain=TARGET_ID), domains, is_source


def _about(model: Any, source: Sample, target: Sample | None) -> Section:
    settings = model.get_params(deep=False).items()
    return {
        "estimator": type(model).__name__,
        "version": __version__,
        "settings": [[k, repr(v)] for k, v in settings if k not in _UNREPORTED_SETTINGS],
        "scale": getattr(model, "scale_", None),
        "held_back": getattr(model, "held_back_", None),
        "n_columns": model.n_features_in_,
        "source_rows": source.n_rows,
        "target_rows": target.n_rows if target else 0,
        "sampled_source_rows": len(source.x),
        "sampled_target_rows": len(target.x) if target else 0,
        "inputs": [],
        "notes": [],
    }


def _sources(model: Any, domains: Counter[Any]) -> list[Section]:
    reported = {entry["source"]: entry for entry in getattr(model, "source_report_", [])}
    return [
        {"name": label_text(source), "rows": domains[source]}
        | {k: v for k, v in reported.get(source, {}).items() if k != "source"}
        for source in model.sources_
    ]


def _draw(
    model: Any, source: Sample, target: Sample | None, is_source: Any
) -> tuple[Section, Section | None]:
    """A few rows in a plane, before and after the map, and the features' weights on those rows."""
    source = source.thinned(_DRAWN_ROWS if target else 2 * _DRAWN_ROWS)
    x, labels, ids = source.x, list(np.asarray(source.y)), source.domain.astype(object)
    if target:
        more = target.thinned(_DRAWN_ROWS).x
        x, labels = np.vstack([x, more]), [*labels, *model.predict(more)]
        ids = np.concatenate([ids, np.full(len(more), TARGET_ID)])
    if hasattr(model, "transform"):
        mapped = np.asarray(model.transform(x, ids))
    else:
        mapped = model.decision_function(x).reshape(len(x), -1)
    points = {
        "before": project(x, standardize=True),
        "after": project(mapped, standardize=False),
        "domain": pd.Index(model.sources_, dtype=object).get_indexer(ids),
        "class": outcomes.class_numbers(labels, model.classes_),
        "role": _roles(model, source, is_source),
    }
    return points, _features(model, mapped)


def _roles(model: Any, source: Sample, is_source: Any) -> np.ndarray | None:
    """For each row 1 if it is a landmark, 2 if it is suspect, or else 0.

    Stored rows get these only through another pass over the map, so a tall source goes without.
    """
    landmarks = getattr(model, "landmarks_", None)
    n_given = source.n_rows if is_source is None else len(is_source)
    if landmarks is None:
        return None
    if not in_memory(landmarks) and source.n_rows > _MOST_MARKED_ROWS:
        return None
    roles = landmarks + 2 * model.suspects_
    if is_source is not None and len(roles) == n_given:  # the fit was given the target's rows too
        roles = take_rows(Part("roles", roles, None, 0), is_source).x
    return take(roles, source.rows) if len(roles) == source.n_rows else None


def _features(model: Any, mapped: np.ndarray) -> Section | None:
    """A feature's weight is how far it moves the class scores apart, as a share of all."""
    if not len(getattr(model, "selected_", ())):
        return None
    weights = mapped.std(axis=0) * np.linalg.norm(model.coef_ - model.coef_.mean(axis=0), axis=0)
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


def _changes(
    model: Any, source: Sample, target: Sample, found: outcomes.Predictions
) -> Section | None:
    history = getattr(model, "history_", [])
    if not history or history[-1].get("marginal_distance") is None:  # the fit saw no target
        return None
    current_progress().start("Fitting without adaptation, to compare")
    # The twin's stages and warnings would be mistaken for those of the user's model.
    with reporting_to(Progress()), warnings.catch_warnings(action="ignore"):
        baseline, n_rows = _fit_baseline(model, source)
    before = outcomes.class_numbers(baseline.predict(target.x), model.classes_)
    return outcomes.describe_changes(before, found, target.rows) | {"baseline_rows": n_rows}


def _fit_baseline(model: Any, source: Sample) -> tuple[Any, int]:
    """The model's twin that never sees the target, and the number of rows that it learnt from."""
    baseline = clone(model).set_params(adapt=False, store=None, storage_options=None)
    shape = DataShape(len(source.x), source.x.shape[1], len(model.classes_))
    flops = baseline._plan(shape, Resources.of(active_client())).flops
    source = source.thinned(max(_LEAST_BASELINE_ROWS, int(shape.n_rows * _BASELINE_FLOPS / flops)))
    if len(pd.unique(source.y)) < len(model.classes_):
        baseline.set_params(target_shares=None)  # they name a class that the sample lacks
    return baseline.fit(source.x, source.y, sample_domain=source.domain), len(source.x)
