"""A run's targets: their verdicts, their scores on all rows, and the findings for its report."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from emfs_dask.checking.metrics import Metrics, Sums, combine
from emfs_dask.checking.signs import LEAST_ROWS
from emfs_dask.checking.verdict import AUDIT_ADVICE, verdict_for
from emfs_dask.data.ingest import fill_policy
from emfs_dask.engine.progress import current_progress
from emfs_dask.estimators.adapting import kept_rows
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.checking import nonconformity_of
from emfs_dask.model.categories import TARGET_ID
from emfs_dask.model.fitted import FittedModel
from emfs_dask.report.advice import short_path
from emfs_dask.report.examining import describe_fit
from emfs_dask.report.findings import Findings, Section
from emfs_dask.report.samples import SourceSample, TargetSample, most_rows, source_input
from emfs_dask.report.verdicts import verdict_by_labels, verdict_on
from emfs_dask.storage.rows import RowStore
from emfs_dask.workflows.answering import Located
from emfs_dask.workflows.routing import filling_gaps
from emfs_dask.workflows.runs import source_ids, source_labels
from emfs_dask.workflows.scoring import sum_targets
from emfs_dask.workflows.targets import TargetRows, read_at
from emfs_dask.workflows.timeline import describe_timeline

_LEAKED_SHARE = 0.25  # of the windows, that are or overlap an answered one


@dataclass(frozen=True)
class Assessment:
    """What one sample and at most one pass say of the rows that a model was just adapted to.

    Attributes
    ----------
    samples : those that were judged, thinned to the size of one
    """

    model: FittedModel
    rows: TargetRows
    samples: list[TargetSample]
    verdicts: list[Section]

    @cached_property
    def sums(self) -> dict[Any, Sums]:
        """Of all of each target's rows."""
        return sum_targets(self.model, self.rows.store, self.rows.column)

    @property
    def score(self) -> Metrics | None:
        return None if self.rows.store.labels is None else combine(self.sums.values()).finalize()


def assess(estimator: Estimator, rows: TargetRows, *, with_verdicts: bool = True) -> Assessment:
    """The input's own labels score each target, and may decide as in `verdict_by_labels`."""
    model = _model_for(estimator, rows)
    found = Assessment(model, _without_leaked_labels(model, rows), [], [])
    rows = found.rows
    scores = {}
    if with_verdicts and rows.store.labels is not None:
        current_progress().start("Scoring the target")
        scores = {name: own.finalize() for name, own in found.sums.items()}
    current_progress().start("Checking the target")
    rate = most_rows(found.model, rows.store.x) / rows.store.shape[0]
    for own in _samples(found.model, rows):
        found.samples.append(own.thinned(math.ceil(rate * own.n_rows)))
        if with_verdicts:
            verdict = _titled(verdict_by_labels(own), rows, is_last=True)
            found.verdicts.append(verdict | {"score": scores.get(own.name)})
    return found


def _without_leaked_labels(model: FittedModel, rows: TargetRows) -> TargetRows:
    """Where many windows were learnt from, the others share their samples, and so score nothing."""
    recipe, store = rows.origin.info.get("windows"), rows.store
    if not recipe or not recipe["length"] or recipe["step"] >= recipe["length"]:
        return rows
    n_answered = sum(len(model.only(name).answered) for name in rows.sizes)
    if n_answered * recipe["length"] / recipe["step"] < _LEAKED_SHARE * store.shape[0]:
        return rows
    categories = {name: own for name, own in store.categories.items() if name != "label"}
    return replace(rows, store=replace(store, categories=categories))


def judge(
    estimator: Estimator, rows: TargetRows, audit: Sequence[Located], *, is_last: bool
) -> list[Section]:
    """A verdict for each target of ``rows``, from a sample and from the ``audit``'s answers.

    ``is_last`` says that these are the rows that the run last adapted to.
    """
    verdicts = []
    for own, labels in _audited(estimator, rows, audit):
        found = verdict_on(own, labels)
        if found["measured"]:
            found["risk_without_labels"] = verdict_on(own)["risk"]
        verdicts.append(_titled(found, rows, is_last=is_last))
    return verdicts


def calibrations_from(
    estimator: Estimator, rows: TargetRows, audit: Sequence[Located]
) -> dict[Any, np.ndarray]:
    """The nonconformity of each known target's audit. A model without targets pools its rows."""
    found: dict[Any, np.ndarray] = {}
    targets = estimator.model_.targets
    for own, labels in _audited(estimator, rows, audit) if audit else ():
        if labels and (own.name in targets or not targets):
            name = own.name if targets else None
            values = nonconformity_of(own.model, own.x, labels, None).values
            found[name] = np.vstack([found.get(name, values[:0]), values])
    return {name: values for name, values in found.items() if len(values)}


def _audited(
    estimator: Estimator, rows: TargetRows, audit: Sequence[Located]
) -> Iterator[tuple[TargetSample, dict[int, Any]]]:
    """Each target's sample, which holds its audited rows, and their labels by their places."""
    audited = np.array([one.position for one in audit], dtype=np.int64)
    for own in _samples(_model_for(estimator, rows), rows, audited, with_labels=False):
        answers = {one.position: one.answer.label for one in audit if one.target == own.name}
        yield own, {int(np.searchsorted(own.places, row)): label for row, label in answers.items()}


def with_earlier_audit(found: Section, recorded: Sequence[Section]) -> Section:
    """An audit of this model still holds for rows that have not drifted from the audited ones.

    So the risk is the audit's, plus however much the warning signs have grown since. A regression's
    give no risk, and it has only the test of drift. No audit of other rows excuses a collapse.
    """
    earlier = next((own for own in recorded if own["name"] == found["name"]), {})
    signs_then, signs_now = earlier.get("risk_without_labels"), found["risk"]
    if "error" in (earlier.get("audit") or {}) and earlier["measured"] and signs_now is None:
        signs_then = signs_now = 0.0 if found["rows"] >= LEAST_ROWS else None
    if signs_then is None or signs_now in (None, 1) or earlier["risk"] is None or found["measured"]:
        return found
    if found["drifted"] or earlier["drifted"]:
        return found
    risk = min(1.0, earlier["risk"] + max(0.0, signs_now - signs_then))
    reason = (
        f"An audit of {short_path(earlier['data'])} found {earlier['verdict']}, and this batch has "
        "not drifted from those rows."
    )
    reasons = [reason, *(other for other in found["reasons"] if other != AUDIT_ADVICE)]
    renewed = {"risk": risk, "verdict": verdict_for(risk), "reasons": reasons, "measured": True}
    return found | renewed


def examine_run(estimator: Estimator, source: RowStore, target: Assessment | None) -> Findings:
    """As `examine`, but from the sample that the fit kept, and with scores on all rows."""
    current_progress().start("Examining the fit")
    columns = source_labels(source), source_ids(source), source.weights
    given = source_input(estimator.model_, source, *columns)
    return _describe(estimator, SourceSample.of(estimator, given, kept_rows(estimator)), target)


def examine_adapted(estimator: Estimator, target: Assessment, earlier: Findings | None) -> Findings:
    """As `examine_run`, without the source. The ``earlier`` findings know its counts."""
    current_progress().start("Examining the model")
    kept = kept_rows(estimator)
    assert kept is not None  # adapting took it
    findings = _describe(estimator, SourceSample.of_kept(estimator.model_, kept, earlier), target)
    if not earlier and np.ptp(kept.weight):
        findings.about["notes"].append("The source's counts are estimated from a sample.")
    return findings


def _describe(estimator: Estimator, source: SourceSample, target: Assessment | None) -> Findings:
    if target is None:
        return describe_fit(estimator, source, [], [], [])
    store = target.rows.store
    if store.labels is None and estimator.model_.outputs.classes is None:
        sums = [own.sums() for own in target.samples]  # a pass would find nothing to count
    else:
        sums = list(target.sums.values())
    found = describe_fit(estimator, source, target.samples, target.verdicts, sums, store.shape[0])
    return replace(found, timeline=describe_timeline(target.model, target.rows))


def _model_for(estimator: Estimator, rows: TargetRows) -> FittedModel:
    return filling_gaps(estimator, fill_policy(rows.store.info)).model_


def _samples(
    model: FittedModel,
    rows: TargetRows,
    including: np.ndarray | None = None,
    *,
    with_labels: bool = True,
) -> Iterator[TargetSample]:
    labels = rows.store.labels if with_labels else None
    for name, places, x in rows.samples(including=including):
        y = np.full(len(places), np.nan) if labels is None else read_at(labels, places)
        yield TargetSample.of(model, name, rows.sizes[name], places, x, y)


def _titled(verdict: Section, rows: TargetRows, *, is_last: bool) -> Section:
    title = rows.default_group if verdict["name"] == TARGET_ID else verdict["title"]
    return verdict | {"title": title, "data": rows.title, "is_last": is_last}
