"""From a fitted model and its data to the `Findings` that a report shows."""

from __future__ import annotations

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier
from sklearn.utils.validation import check_is_fitted

from emfs_dask._version import __version__
from emfs_dask.cluster.resources import Resources
from emfs_dask.data.readers.labels import label_text, match_labels
from emfs_dask.engine.columns import count_values, select, take
from emfs_dask.engine.plan import DataShape
from emfs_dask.engine.progress import Progress, current_progress, reporting_to
from emfs_dask.engine.runner import active_client
from emfs_dask.errors import InputError
from emfs_dask.estimators.base import EngineEstimator
from emfs_dask.estimators.inputs import plain_id
from emfs_dask.estimators.rowwise import encoded_names, fitted_matrix
from emfs_dask.estimators.tables import code_column
from emfs_dask.report import classification, regression
from emfs_dask.report.advice import worst_first
from emfs_dask.report.findings import Findings, Section
from emfs_dask.report.geometry import describe_columns, project
from emfs_dask.storage.rows import RowStore
from emfs_dask.table.arrays import in_memory
from emfs_dask.table.table import Part
from emfs_dask.workflows.planning import make_plan
from emfs_dask.workflows.routing import held_back, model_for, predict_each, with_target_named
from emfs_dask.workflows.runs import source_ids, source_labels
from emfs_dask.workflows.samples import (
    KeptSample,
    Sample,
    SourceAndTarget,
    count_unknown_categories,
    split_domains,
)
from emfs_dask.workflows.scoring import count_predictions, score_targets
from emfs_dask.workflows.targets import TargetRows
from emfs_dask.workflows.verdicts import verdict_by_labels, verdict_section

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
    target_domain: Any = None,
) -> Findings:
    """Gather what the plots and the page show, from a fitted estimator and its ``fit`` arguments.

    ``y_target`` only scores the model, and rows whose labels the fit used do not count.
    A bounded, seeded sample of the rows is brought into memory.
    If the model adapted, a baseline with ``adapt=False`` is fitted on that sample, to compare with.
    """
    if not isinstance(model, EngineEstimator):
        raise InputError(
            "A report needs an EMFSClassifier, an EMFSRegressor or a LandmarkClassifier, "
            f"not {type(model).__name__}."
        )
    check_is_fitted(model)
    model = with_target_named(model)
    current_progress().start("Examining the fit")
    rows = split_domains(
        model, X, y, sample_domain, sample_weight, X_target, y_target, target_domain
    )
    target = Sample.of_targets(model, rows.matrix, rows.targets) if rows.targets else None
    verdicts = _judge_sample(model, target) if target else []
    findings = _findings(model, _Source.of(model, rows), target, verdicts, None)
    return replace(findings, verdict=verdict_section(model, verdicts, None))


def examine_run(
    model: Any, source: RowStore, rows: TargetRows | None, verdicts: Sequence[Section]
) -> Findings:
    """As `examine`, but the targets are scored on all of their rows."""
    current_progress().start("Examining the fit")
    given = split_domains(model, source, source_labels(source), source_ids(source), source.weights)
    target = _sample(model, rows) if rows else None
    return _findings(model, _Source.of(model, given), target, verdicts, rows)


def examine_adapted(
    model: Any, rows: TargetRows, verdicts: Sequence[Section], earlier: Findings | None
) -> Findings:
    """As `examine_run`, from the model's own sample of the source, and with no baseline.

    The source's counts are those of the ``earlier`` findings, or else estimated from that sample.
    """
    current_progress().start("Examining the model")
    sample = KeptSample.of(model)
    if earlier:
        sample = replace(sample, n_rows=earlier.about["source_rows"])
        sources, counts = earlier.sources, {c["name"]: c["source_rows"] for c in earlier.classes}
    else:
        counts = _estimated_counts(sample.y, sample.weight) if is_classifier(model) else {}
        sizes = _estimated_counts(sample.domain, sample.weight)
        sources = [{"name": n, "rows": sizes.get(n, 0)} for n in map(label_text, model.sources_)]
    source = _Source(sample, sources, counts, None)
    findings = _findings(model, source, _sample(model, rows), verdicts, rows)
    if earlier:
        findings.about["weighted"] = earlier.about.get("weighted", False)
    elif np.ptp(sample.weight):
        findings.about["weighted"] = False
        findings.about["notes"].append("The source's counts are estimated from a sample.")
    return findings


class _Source(NamedTuple):
    sample: Sample
    sources: list[Section]
    class_counts: Mapping[str, int]
    used: Any

    @classmethod
    def of(cls, model: Any, rows: SourceAndTarget) -> _Source:
        sources = _describe_sources(model, rows.source)
        counts = count_values(rows.source.y) if is_classifier(model) else {}
        sample = Sample.draw(model, rows.matrix, rows.source, seed=0)
        return cls(sample, sources, {label_text(c): n for c, n in counts.items()}, rows.used)


def _estimated_counts(values: np.ndarray, weights: np.ndarray) -> dict[str, int]:
    sums = pd.Series(weights).groupby(values, sort=False).sum()
    return {label_text(value): round(total) for value, total in sums.items()}


def _sample(model: Any, rows: TargetRows) -> Sample:
    matrix, labels = fitted_matrix(model, rows.store), rows.store.labels
    part = Part("X_target", matrix.values, np.nan if labels is None else labels, rows.column)
    return Sample.of_targets(model, matrix, [part])


def _judge_sample(model: Any, target: Sample) -> list[Section]:
    verdicts = []
    for name in pd.unique(target.domain):
        own = target.only(target.domain == name)
        n_rows = round(target.n_rows * len(own.places) / len(target.places))
        verdict = verdict_by_labels(model, name, own.x, n_rows, own.y)
        verdicts.append(verdict | {"score": _score_sample(model_for(model, name), own)})
    return verdicts


def _score_sample(model: Any, own: Sample) -> Section | None:
    predicted, labelled = model.predict(own.x), pd.notna(own.y)
    if not is_classifier(model):
        return regression.measure_errors(regression.sum_errors(own.y, predicted.ravel()))
    right = match_labels(own.y[labelled], model.classes_) == predicted[labelled]
    return {"labelled_rows": len(right), "accuracy": float(right.mean())} if len(right) else None


def _findings(
    model: Any,
    source: _Source,
    target: Sample | None,
    verdicts: Sequence[Section],
    stored: TargetRows | None,
) -> Findings:
    """Each target has its own features, so the plots of those show one: the one most at risk."""
    name, shown = None, target
    if target:
        present = pd.unique(target.domain).tolist()
        name = next((v["name"] for v in worst_first(verdicts) if v["name"] in present), present[0])
        if len(present) > 1:
            shown = target.only(target.domain == name)
            sizes = {verdict["name"]: verdict["rows"] for verdict in verdicts}
            shown = replace(shown, n_rows=sizes.get(name, len(shown.places)))
    own = model_for(model, name if target else getattr(model, "_default", None))
    points, features = _describe_map(own, source.sample, shown, source.used)
    about = _about(model, source.sample, target)
    if shown and shown is not target:
        about["shown"] = {"title": str(name), "rows": shown.n_rows, "sampled": len(shown.places)}
    findings = Findings(
        about=about,
        classes=[],
        sources=source.sources,
        points=points,
        rounds=[
            {field: record.get(field) for field in _ROUND_FIELDS}
            for record in getattr(own, "history_", [])
        ],
        features=features,
    )
    if shown:
        schema = model._schema
        is_named = shown.x.names is not None or schema.categories or schema.reduction
        names = encoded_names(model) if is_named else None
        sides = source.sample.encoded(model), shown.encoded(model)
        columns = describe_columns(*sides, names, source.sample.weight)
        if schema.reduction:
            columns |= {"kept": schema.numeric, "n_inputs": schema.n_columns}
        findings = replace(findings, columns=columns)
    compare = bool(getattr(model, "targets_", None)) and not isinstance(source.sample, KeptSample)
    baseline = (
        _predict_without_adapting(model, source.sample, target) if target and compare else None
    )
    if is_classifier(model):
        return _with_classes(findings, model, source.class_counts, target, baseline, stored)
    return _with_outputs(findings, model, source.sample, target, baseline, stored)


def _with_classes(
    findings: Findings,
    model: Any,
    label_counts: Mapping[str, int],
    target: Sample | None,
    baseline: tuple[np.ndarray, int] | None,
    stored: TargetRows | None,
) -> Findings:
    classes = [
        {"name": label_text(label), "source_rows": label_counts.get(label_text(label), 0)}
        for label in model.classes_.tolist()
    ]
    if target is None:
        return replace(findings, classes=classes)
    found = classification.Predictions.of(
        predict_each(model, "predict", target.x, target.domain),
        predict_each(model, "predict_proba", target.x, target.domain),
        target.y,
        model.classes_,
    )
    if stored is None:
        labels, counts = classification.count_sample(target.y, found.predicted, len(classes))
    else:
        labels = getattr(stored.store.labels, "values", [])
        counts = count_predictions(model, stored.store, stored.column)
    for entry, count in zip(classes, counts.sum(axis=0).tolist(), strict=True):
        entry["predicted_rows"] = count
    changes = None
    if baseline:
        predicted, n_rows = baseline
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
    findings: Findings,
    model: Any,
    source: Sample,
    target: Sample | None,
    baseline: tuple[np.ndarray, int] | None,
    stored: TargetRows | None,
) -> Findings:
    if target is None:
        nothing = np.zeros(0)
        return replace(findings, outputs=regression.describe_outputs(source.y, nothing, nothing))
    predicted, changes = predict_each(model, "predict", target.x, target.domain).ravel(), None
    if baseline:
        before, n_rows = baseline
        changes = regression.describe_changes(before, predicted, target.y, target.places)
        changes["baseline_rows"] = n_rows
    if stored is None:
        score = regression.measure_errors(regression.sum_errors(target.y, predicted))
    else:
        score, _ = score_targets(model, stored.store, stored.column)
    if score:
        score["scored_rows"] = len(predicted) if stored is None else target.n_rows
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
        "held_back": held_back(model),
        "n_columns": model.n_features_in_,
        "n_categorical": len(model._schema.categories),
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
    most = min(_DRAWN_ROWS, _DRAWN_CELLS // model._schema.n_encoded) // (2 if target else 1)
    source = source.thinned(most)
    encoded, mapped = [source.encoded(model)], [source.mapped(model, is_source=True)]
    labels = list(source.y)
    if target:
        target = target.thinned(most)
        encoded.append(target.encoded(model))
        mapped.append(target.mapped(model, is_source=False))
        labels += list(model.predict(target.x).ravel())
    features = np.vstack(mapped)
    del mapped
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
    spreads = [part.std(axis=0, dtype=float) for part in np.array_split(features, 8, axis=1)]
    weights = np.concatenate(spreads) * np.linalg.norm(coefficients, axis=0)
    order = np.argsort(-weights, kind="stable")[:_MOST_FEATURES]
    names = model.get_feature_names_out()[order].tolist()
    own = getattr(model, "feature_names_in_", ())
    return {
        "on_axes": "pc0" not in own and any(re.search(r"\bpc\d", name) for name in names),
        "n_selected": len(weights),
        "n_distinct": len(set(model.selected_)),  # the terms of an average share features
        "n_mapped": model.n_mapped_features_,
        "names": names,
        "weights": weights[order] / (weights.sum() or 1),
    }


def _predict_without_adapting(model: Any, source: Sample, target: Sample) -> tuple[np.ndarray, int]:
    """The baseline's predictions, and the number of rows that it learnt from."""
    current_progress().start("Fitting without adaptation, to compare")
    baseline = clone(model).set_params(adapt=False, store=None, storage_options=None)
    n_outputs = len(model.classes_) if is_classifier(model) else 1
    shape = DataShape(len(source.places), model._schema.n_encoded, n_outputs)
    flops = make_plan(baseline, shape, Resources.of(active_client())).flops
    source = source.thinned(max(_LEAST_BASELINE_ROWS, int(shape.n_rows * _BASELINE_FLOPS / flops)))
    if is_classifier(model) and len(pd.unique(source.y)) < n_outputs:
        baseline.set_params(target_shares=None)  # they name a class that the sample lacks
    # The baseline's stages and warnings would be mistaken for those of the user's model.
    with reporting_to(Progress()), warnings.catch_warnings(action="ignore"):
        baseline.fit(source.x, source.y, sample_domain=source.domain, sample_weight=source.weight)
        return baseline.predict(target.x), len(source.places)
