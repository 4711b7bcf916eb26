"""Fitting each model without each split's rows, and scoring all of them on those rows."""

from __future__ import annotations

import time
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import pandas as pd
from sklearn.base import is_classifier

from emfs_dask.checking.metrics import (
    ALL_CLASS_METRICS,
    ALL_ERROR_METRICS,
    ClassSums,
    ErrorSums,
    Sums,
    combine,
)
from emfs_dask.engine.columns import count_values, select
from emfs_dask.engine.job import Checkpoints
from emfs_dask.engine.progress import Progress, current_progress, reporting_to
from emfs_dask.engine.runner import compute, tree
from emfs_dask.errors import InputError
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.columns import complete_rows
from emfs_dask.estimators.inputs import gather_inputs
from emfs_dask.estimators.sequences import as_recordings
from emfs_dask.estimators.settings import seed_from
from emfs_dask.estimators.tables import code_column, find_classes
from emfs_dask.evaluation.order import Order
from emfs_dask.evaluation.rivals import (
    Ours,
    Rival,
    Sample,
    baseline_of,
    choose_rivals,
    fit_ours,
    own_names,
    rows_at_once,
)
from emfs_dask.evaluation.scores import SMOOTHED, TRIVIAL, Scores, require_metric
from emfs_dask.evaluation.splits import (
    Rows,
    Split,
    as_array,
    by_domain,
    by_fold,
    count,
    require_few_domains,
)
from emfs_dask.model.categories import is_one_id, is_target_id, plain_id
from emfs_dask.model.rows import require_same_order
from emfs_dask.table.arrays import as_dask, derive, in_memory
from emfs_dask.table.columns import Coded, Matrix

_DOMINANT_SHARE = 0.8
"""Where one class has more of the rows, accuracy says little, and AUC decides."""
_SCORED_CELLS = 2**22

_Totals = dict[str, tuple[Sums, float]]
"""Each model's sums, and the seconds that it took to predict."""


def evaluate(
    model: Estimator,
    X: Any,
    y: Any,
    *,
    sample_domain: Any = None,
    groups: Any = None,
    recording: Any = None,
    sample_weight: Any = None,
    rivals: bool | Mapping[str, Any] = True,
    metric: str | None = None,
) -> Scores:
    """Cross-validate a model beside its rivals, leaving out each domain in turn.

    EMFS adapts to the left-out rows, without their labels. ``model`` itself is not changed.

    Parameters
    ----------
    sample_domain : each row's domain. Without it there are five folds, which keep together
        copies, overlapping windows and ``groups``.
    groups : an id for each row, such as its customer. No group is both learnt from and scored.
    recording : as in a fit. It adds the model "emfs smoothed" or "landmarks smoothed", and the
        columns ``events_found``, ``events_missed``, ``false_alarms``, ``true_changes`` and
        ``predicted_changes``. Without domains or ``groups``, each fold is whole recordings.
    sample_weight : shapes the fits. The scores count every row once.
    rivals : True for the commonest class or the mean, "linear", "forest" and "boosted trees". A
        dict adds your scikit-learn estimators by name, and None in it takes a usual one away.
        False leaves only the model and its baseline.
    metric : the one that decides. By default the accuracy, the AUC if one class has over 80% of
        the rows, or the RMSE.

    Returns
    -------
    scores : a pandas frame with a row for each ``domain`` and ``model``. It has the scored
        ``rows``, every metric, columns such as ``recall_yes`` for each class, ``train_rows``,
        ``fit_seconds`` and ``predict_seconds``.
        ``scores.advice()`` says which model to use, ``scores.summary()``
        gives each one's means and spread, and both take another metric. ``scores.notes`` lists
        sampling, unscored rows and the fits' warnings.

    Notes
    -----
    Our estimators learn from all rows, and any other from a seeded sample of at most 50,000. All
    are scored on the same rows. A rival gets standardised numbers and one-hot categories, with
    medians in the gaps unless it takes NaN. A ``Pipeline`` gets your columns, to prepare itself.

    Examples
    --------
    >>> from sklearn.datasets import load_wine
    >>> from emfs_dask import EMFSClassifier
    >>> X, y = load_wine(return_X_y=True)
    >>> lab = np.arange(len(y)) % 2
    >>> X[lab == 1] += 4 * X.std(axis=0)
    >>> scores = evaluate(EMFSClassifier(), X, y, sample_domain=lab, rivals={"forest": None})
    >>> scores.summary().index[0]
    'emfs'
    """
    if not isinstance(model, Estimator):
        raise InputError(
            "model must be an EMFSClassifier, an EMFSRegressor or a LandmarkClassifier, not "
            f"{model!r}. Give any other estimator among the rivals."
        )
    classify = is_classifier(model)
    given = gather_inputs(
        X, y, None, sample_domain, sample_weight, classify=classify, groups=groups
    )
    (part,), (matrix,) = given.parts, given.matrices
    labels = _coded(part.y, find_classes(part.y)) if classify else derive(_numbers, part.y, float)
    if labels.shape[1:] == (1,):
        labels = as_array(labels)[:, 0]
    domains = None if sample_domain is None else _domains(part.domain)
    weights = None if sample_weight is None else part.weight
    require_same_order(X, recording=recording)
    recordings, keys = as_recordings(X, recording, part.x.shape[0]), part.group
    if groups is None and domains is None and not (recording is None or is_one_id(recording)):
        keys = recordings
    order = None if recordings is None else Order(recordings)
    rows = Rows(replace(matrix, values=part.x), labels, domains, weights, keys)
    dtypes = X.dtypes.items() if isinstance(getattr(X, "dtypes", None), pd.Series) else ()
    categoricals = [str(name) for name, own in dtypes if isinstance(own, pd.CategoricalDtype)]
    return compare(model, rows, rows, rivals, metric, categoricals=categoricals, order=order).scores


def _coded(column: Any, values: list[Any], plain: Callable[[Any], Any] | None = None) -> Coded:
    return Coded(code_column(column, {v: code for code, v in enumerate(values)}, plain), values)


def _numbers(labels: np.ndarray) -> np.ndarray:
    try:
        return np.where(pd.isna(labels), np.nan, labels).astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"A regression needs numbers in y: {error}.") from None


def _domains(column: Any) -> Coded:
    found = count_values(column) if getattr(column, "shape", ()) else [column]
    names = list(dict.fromkeys(map(plain_id, found)))
    require_few_domains(names)
    if any(map(is_target_id, names)):
        raise InputError(
            "A negative sample_domain marks a target, whose labels are never read. Here each "
            "domain is the target in its turn, so give every one text, or an id from 0."
        )
    domains = _coded(column, names, plain_id)
    if n_rows := count(as_array(domains.codes) < 0):
        raise InputError(f"sample_domain lacks the domain of {n_rows:,} rows.")
    return domains


@dataclass(frozen=True)
class Comparison:
    splits: list[dict[str, Any]]
    """JSON values: each one's ``domain``, its scored ``rows``, and its ``models``' metrics."""
    scores: Scores


def compare(
    model: Estimator,
    train: Rows,
    test: Rows,
    rivals: bool | Mapping[str, Any] = False,
    metric: str | None = None,
    *,
    categoricals: Collection[str] = (),
    checkpoints: Checkpoints | None = None,
    order: Order | None = None,
) -> Comparison:
    """``train`` and ``test`` are the same rows, or two cuts of recordings that have domains.

    ``order`` is that of ``test``.
    """
    progress, checkpoints = current_progress(), checkpoints or Checkpoints(None)
    seed, own_name = seed_from(model.random_state), own_names(model)[0]
    metrics = ALL_CLASS_METRICS if test.classes else ALL_ERROR_METRICS
    metric = require_metric(metric or _usual_metric(test), metrics)
    others = choose_rivals(model, rivals, train, seed)
    splits = list(by_fold(test, seed) if test.domains is None else by_domain(train, test))
    unit = "fold" if test.domains is None else "domain"

    counts, learnable, notes = test.is_labelled, train.is_labelled, []
    if n_rows := count(~counts):
        notes.append(f"{n_rows:,} rows have no label, and count in no score.")
    if model.missing == "drop":
        is_whole = complete_rows(test.matrix.values)
        if n_rows := count(counts & ~is_whole):
            notes.append(f"{n_rows:,} rows lack a value, and count in no model's score.")
        counts = counts & is_whole

    if order and test.domains is None and test.groups is not order.recordings:
        notes.append("Smoothing over time is scored only on whole recordings: give the domains.")
        order = None

    done = (checkpoints.recall("scores") or {"domains": []})["domains"]
    if names := [entry["domain"] for entry in done]:
        progress.note(f"Resuming after {len(names)} of {len(splits)} {unit}s.")
    for number, split in enumerate(splits, 1):
        if split.name in names:
            continue
        split = split._replace(train=split.train & learnable, scored=split.scored & counts)
        if not (n_rows := count(split.scored)):
            notes.append(f"{split.name!r} has no labelled row, so it is not scored.")
            continue
        progress.start(f"Leaving out {split.name!r}, {number} of {len(splits)}")
        with reporting_to(Progress()):
            fits = _fit_all(model, others, train, test, split, categoricals, seed)
        totals, events = _score(fits.models, test, split.scored), {}
        if order:
            learnt = split.train if train is test else counts & _has_other_domain(test, split)
            fitted, smoothed = fits.models[own_name], own_name + SMOOTHED
            assert isinstance(fitted, Ours)
            with reporting_to(Progress()), fits.fitting(smoothed):
                weight, labels = getattr(model, "class_weight", None), select(train.y, split.train)
                smoothing = order.with_smoothing(fitted.model, test, learnt, weight, labels)
            fits.models[smoothed], start = fitted, time.perf_counter()
            fits.seconds[smoothed] += fits.seconds[own_name]
            sums, events[own_name], events[smoothed] = order.score(smoothing, test, split)
            totals[smoothed] = sums, time.perf_counter() - start
        models = {
            name: {m: found.get(m) for m in (*metrics, *["by_class"] * bool(test.classes))}
            | events.get(name, {})
            | {"train_rows": fits.models[name].n_rows, "fit_seconds": fits.seconds[name]}
            | {"predict_seconds": seconds}
            for name, (sums, seconds) in totals.items()
            for found in [sums.finalize() or {}]
        }
        done.append({"domain": split.name, "rows": n_rows, "models": models, "notes": fits.notes})
        checkpoints.keep("scores", {"domains": done})
        if (own := models[own_name][metric]) is not None:
            progress.note(f"{split.name!r}: {metric} {own:.4g}")
    if not done:
        raise InputError(f"No {unit} has a labelled row to score.")
    if test.domains is None:
        notes.append("Folds are like the rows learnt from. A new domain may score far worse.")
    notes += [note for entry in done for note in entry["notes"]]
    about = {"metric": metric, "notes": [*dict.fromkeys(notes)], "is_by_domain": unit == "domain"}
    return Comparison(done, Scores.of(done, **about))


def _has_other_domain(rows: Rows, split: Split) -> Any:
    assert rows.domains is not None
    return (as_array(rows.domains.codes) >= 0) & ~split.left_out


def _usual_metric(rows: Rows) -> str:
    if not rows.classes:
        return "rmse"
    counts = count_values(rows.y)
    is_dominated = max(counts.values(), default=0) > _DOMINANT_SHARE * counts.total()
    return "auc" if is_dominated else "accuracy"


# Fitting


class _Fits:
    """One split's fitted models, with their times and what they warned of."""

    def __init__(self, left_out: Any) -> None:
        self.models: dict[str, Ours | Rival] = {}
        self.seconds: dict[str, float] = {}
        self.notes: list[str] = []
        self._left_out = left_out

    @contextmanager
    def fitting(self, name: str) -> Iterator[None]:
        about, start = f"Without {self._left_out!r}, {name}", time.perf_counter()
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            try:
                yield
            except InputError as error:
                raise InputError(f"{about} cannot be fitted. {error}") from None
            except Exception as error:
                error.add_note(f"{about} cannot be fitted.")
                raise
        self.seconds[name] = time.perf_counter() - start
        self.notes += [f"{about} warned: {' '.join(str(w.message).split())}" for w in caught or ()]


def _fit_all(
    model: Estimator,
    rivals: Mapping[str, Any],
    train: Rows,
    test: Rows,
    split: Split,
    categoricals: Collection[str],
    seed: int,
) -> _Fits:
    rows, unlabelled = train.where(split.train), test.features_where(split.left_out)
    fits, (name, baseline), sample = _Fits(split.name), own_names(model), None
    with fits.fitting(name):
        fits.models[name] = fitted = fit_ours(model, rows, unlabelled)
    with fits.fitting(baseline):
        fits.models[baseline] = fit_ours(baseline_of(model, fitted), rows, unlabelled)
    for name, rival in rivals.items():
        if isinstance(rival, Estimator):
            with fits.fitting(name):
                fits.models[name] = fit_ours(rival, rows, unlabelled)
            continue
        sample = sample or Sample.of(rows, seed)
        # They aim at what the model aims at, unless they have an aim of their own.
        params = rival.get_params()
        has_aim = name in TRIVIAL or any(v for k, v in params.items() if "class_weight" in k)
        class_weight = None if has_aim else getattr(model, "class_weight", None)
        with fits.fitting(name):
            fits.models[name] = Rival.fit(
                rival, sample.weighing_classes(class_weight), categoricals
            )
    if sample and len(sample.y) < fitted.n_rows:
        fits.notes.append(f"The rivals learnt from a random sample of {len(sample.y):,} rows.")
    return fits


# Scoring


def _score(models: Mapping[str, Ours | Rival], rows: Rows, scored: Any) -> _Totals:
    """One pass for all the models. Lazy rows are predicted where they lie."""
    x, y = rows.matrix.values, as_array(rows.y.codes if rows.classes else rows.y)
    sum_rows = partial(_sum_rows, models, replace(rows.matrix, values=None), rows.classes)
    if in_memory(x):
        return sum_rows(x, *compute(y, scored))
    x = as_dask(x)
    beside = (da.asarray(own).rechunk((x.chunks[0], *own.shape[1:])) for own in (y, scored))
    blocks = zip(*(own.to_delayed().ravel() for own in (x, *beside)), strict=True)
    task = dask.delayed(sum_rows, pure=False, traverse=False)
    return compute(tree(dask.delayed(_add), [task(*block) for block in blocks]))[0]


def _sum_rows(
    models: Mapping[str, Ours | Rival],
    columns: Matrix,
    classes: list[Any] | None,
    x: Any,
    y: np.ndarray,
    scored: np.ndarray,
) -> _Totals:
    totals: list[_Totals] = []
    places = np.flatnonzero(scored)
    step = rows_at_once(replace(columns, values=x), _SCORED_CELLS)
    for first in range(0, len(places), step):
        some = places[first : first + step]
        rows = replace(columns, values=x[some])
        truth = Coded(y, classes)[some] if classes else y[some]  # type: ignore[index]
        for name, model in models.items():
            start = time.perf_counter()
            predicted, probabilities = model.predict(rows)
            seconds = time.perf_counter() - start
            sums = (
                ClassSums.chunk(truth, predicted, None, probabilities, classes=model.classes)
                if classes
                else ErrorSums.chunk(truth, predicted)
            )
            totals = [_add([*totals, {name: (sums, seconds)}])]
    return _add(totals)


def _add(parts: Sequence[_Totals]) -> _Totals:
    total: _Totals = {}
    for part in parts:
        for name, (sums, seconds) in part.items():
            if name in total:
                sums, seconds = combine([total[name][0], sums]), total[name][1] + seconds
            total[name] = sums, seconds
    return total
