"""The findings about the input columns: their shifts, their correction and their importance."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from emfs_dask.checking.importance import column_importances
from emfs_dask.data.readers import label_text
from emfs_dask.engine.census import Moments
from emfs_dask.errors import InputError
from emfs_dask.model.correction import Correction
from emfs_dask.model.fitted import FittedModel
from emfs_dask.model.layout import grid_of
from emfs_dask.model.schema import Schema
from emfs_dask.report.findings import Section, column_shifts
from emfs_dask.report.samples import SourceSample, TargetSample

_MOST_COLUMNS = 2000
_MOST_DOMAINS = 50  # of the targets, and of the sources
_LEAST_CHANNELS = 8


def summarise(rows: np.ndarray, weights: Any = 1.0) -> np.ndarray:
    """(2, columns): the means and the standard deviations."""
    moments = Moments.of(rows, np.broadcast_to(weights, len(rows)))
    return np.array([moments.mean, moments.deviation])


def compare(source: np.ndarray, target: np.ndarray) -> Section:
    """From each side's `summarise`, what `column_shifts` takes."""
    means, deviations = np.stack([source, target], axis=1)
    return {"means": means, "deviations": deviations}


def describe_columns(source: SourceSample, target: TargetSample) -> Section:
    """The target's rows as they were measured, and as ``correct`` gives them if it changes any."""
    model, schema = target.model, target.model.schema
    ours, result = summarise(source.rows.x, source.rows.weight), model.result()
    is_absent = schema.encoded_from(result.absent)
    offsets = np.array([schema.encoded_offsets, np.zeros(schema.n_encoded)])

    def summarised(rows: np.ndarray) -> np.ndarray:
        return np.where(is_absent, ours, summarise(rows)) + offsets

    has_names = schema.names or schema.categories or schema.reduction
    columns = compare(ours + offsets, summarised(target.as_measured.encoded)) | {
        "names": schema.encoded_names() if has_names else None,
        "absent": np.flatnonzero(is_absent).tolist(),
        "is_bridged": result.bridge is not None,
    }
    correction = _correction(model, model.route())
    if correction and (correction.columns or target.has_transfer):
        columns["corrected"] = summarised(correction(target.encoded))
    if schema.reduction:
        return columns | {"kept": schema.numeric, "n_inputs": schema.n_columns}
    axis = _spectral_axis(schema)
    return columns | {"axis": None if axis is None else axis[schema.numeric]}


def describe_correction(
    model: FittedModel, source: SourceSample, targets: Sequence[TargetSample]
) -> Section | None:
    """What ``correct`` does to each domain. None if the model has nothing that it could correct."""
    rows, n_numeric = source.rows, len(model.schema.numeric)
    corrections = [_correction(model, code) for code in range(len(model.sources))]
    if not n_numeric or None in corrections:
        return None
    pooled = rows.x[:, :n_numeric].copy()
    for code, correction in enumerate(corrections):
        if correction and correction.columns:
            pooled[rows.domain == code] = correction(pooled[rows.domain == code])
    references = [summarise(x, rows.weight) for x in (rows.x[:, :n_numeric], pooled)]

    def entry(name: Any, route: int, before: np.ndarray, after: np.ndarray) -> Section:
        result, changed = model.result(route), model.changed_by(route)
        places = np.isin(model.schema.numeric, changed)
        shifts = [
            float(column_shifts(compare(ours, summarise(x[:, :n_numeric])))[0][places].mean())
            if changed and len(x) > 1
            else None
            for ours, x in zip(references, (before, after), strict=True)
        ]
        return {
            "name": name,
            "is_source": route < len(model.sources),
            "changed": len(changed),
            "held_back": model.correction(route).held_back,
            "has_standards": result.transfer is not None,
            "absent": len(result.absent),
            "before": None if result.bridge else shifts[0],
            "after": shifts[1],
        }

    domains = [
        entry(own.title, route, own.as_measured.encoded, correction(own.encoded))
        for own in targets[:_MOST_DOMAINS]
        if own.name in model.targets
        and (correction := _correction(model, route := model.route(own.name)))
    ]
    for code, name in enumerate(model.sources[:_MOST_DOMAINS] if corrections[1:] else ()):
        own = rows.domain == code
        domains.append(entry(label_text(name), code, rows.x[own], pooled[own]))
    return {"domains": domains, "n_columns": n_numeric} if domains else None


def describe_importance(model: FittedModel, columns: Section | None) -> Section | None:
    """A categorical column pools its indicators, so that a rare category counts for little."""
    if (profile := model.result().profile) is None:
        return None
    shares, shifts, schema = column_importances(model, profile), None, model.schema
    order = np.argsort(-shares, kind="stable")
    order, axis = (
        order[~np.isin(order, model.result().absent)][:_MOST_COLUMNS],
        _spectral_axis(schema),
    )
    if columns:
        (each, units), owners = column_shifts(columns), schema.inputs[schema.inputs >= 0]
        distances, variances = (
            np.bincount(owners, np.square(own[: len(owners)]), schema.n_columns)
            for own in (each * units, (each > 0) * units)
        )
        shifts = np.sqrt(distances / np.where(variances > 0, variances, 1))
    return {
        "names": [schema.names[c] if schema.names else f"x{c}" for c in order],
        "shares": shares[order],
        "shifts": None if shifts is None else shifts[order],
        "axis": None if axis is None else axis[order],
    }


def _correction(model: FittedModel, route: int) -> Correction | None:
    try:
        return model.correction(route)
    except InputError:  # its message is for those who ask to correct rows
        return None


def _spectral_axis(schema: Schema) -> np.ndarray | None:
    """Each input column's wavelength or NaN, if most are named by numbers that rise or fall."""
    numeric = set(schema.numeric.tolist())
    grid = {c: at for c, at in grid_of(schema.names or ()).items() if c in numeric}
    is_ordered = len(np.unique(np.sign(np.diff([*grid.values()])))) == 1
    if schema.reduction or not is_ordered or len(grid) < max(_LEAST_CHANNELS, schema.n_columns / 2):
        return None
    return np.array([grid.get(column, np.nan) for column in range(schema.n_columns)])
