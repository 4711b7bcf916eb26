"""The same model without adaptation, fitted on a sample, for a report to compare with."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone, is_classifier

from emfs_dask.cluster.resources import Resources
from emfs_dask.engine.plan import DataShape
from emfs_dask.engine.progress import Progress, current_progress, reporting_to
from emfs_dask.engine.runner import active_client
from emfs_dask.workflows.planning import make_plan
from emfs_dask.workflows.samples import (
    Sample,
)

_BASELINE_FLOPS = 2e11
_LEAST_BASELINE_ROWS = 2000


def predict_without_adapting(model: Any, source: Sample, target: Sample) -> tuple[np.ndarray, int]:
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
