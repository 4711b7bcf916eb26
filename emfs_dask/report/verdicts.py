"""Each target's verdict, as the JSON values that commands print and the page shows."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd

from emfs_dask.checking.verdict import LEAST_LABELS
from emfs_dask.errors import InputError
from emfs_dask.estimators.adapting import can_adapt
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.checking import check_batch
from emfs_dask.model.fitted import FittedModel
from emfs_dask.report.findings import Section
from emfs_dask.report.samples import (
    TargetSample,
)


def verdict_by_labels(target: TargetSample) -> Section:
    """If each sampled row has a label, they are as random as an audit's, and decide the verdict.

    Labels of only some rows may be those of the easy ones, so they decide nothing.
    """
    unseen = np.flatnonzero(~target.answered)
    if len(unseen) and pd.notna(target.y[unseen]).all():
        with suppress(InputError):  # they are not the model's classes, which the score shows
            labels = dict(zip(unseen.tolist(), target.y[unseen].tolist(), strict=True))
            return verdict_on(target, labels) | {"audit": None}
    return verdict_on(target)


def verdict_on(target: TargetSample, labels: Mapping[int, Any] | None = None) -> Section:
    """``labels`` are those of an audit, by their rows' positions in the sample."""
    name, model, figure = target.name, target.model, _figure(target.model)
    found, audit = check_batch(model, target.x, labels or None), None
    result = model.result()
    can_correct = model.targets and result.correction and not model.schema.reduction
    if found.n_labelled and found.interval:
        audit = {
            "rows": found.n_labelled,
            figure: getattr(found, figure),
            "interval": [end if math.isfinite(end) else None for end in found.interval],
            f"unadapted_{figure}": getattr(found, f"unadapted_{figure}"),
            "metrics": found.metrics,
        }
    return {
        "name": name,
        "title": target.title,
        "known": name in model.targets,
        "rows": target.n_rows,
        "answers": len(result.answered),
        "risk": found.risk,
        "verdict": found.verdict,
        "reasons": list(found.reasons),
        "drifted": found.drifted,
        "unknown_rows": found.n_unknown and round(found.n_unknown * target.n_rows / found.n_rows),
        "measured": (found.n_labelled or 0) >= LEAST_LABELS,
        "audit": audit,
        "absent_columns": [str(model.schema.titles[column]) for column in result.absent],
        "has_standards": result.transfer is not None,
        "corrected_columns": len(model.changed_by(model.route())) if can_correct else 0,
        "smooth": bool(model.smoothing and model.smoothing.helps),
        "score": None,
    }


def verdict_section(estimator: Estimator, verdicts: Sequence[Section], run: str | None) -> Section:
    """The ``verdict`` of `Findings`. Without a ``run``, the page advises Python."""
    advice = {"run": run, "can_adapt": can_adapt(estimator)}
    return source_quality(estimator.model_) | {"targets": verdicts} | advice


def source_quality(model: FittedModel) -> Section:
    """The accuracy or the error on held-out rows and on left-out sources, named as in a `Check`."""
    figure, profile = _figure(model), model.result().profile
    new = profile and profile.new_domain
    return {
        f"source_{figure}": profile and getattr(profile.held_out, figure),
        f"new_domain_{figure}": new and new[0],
        "new_domain_range": new and list(new[1:]),
    }


def _figure(model: FittedModel) -> str:
    return "error" if model.outputs.classes is None else "accuracy"
