"""The verdict on each batch of new rows, and what the answers to an audit add to the run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import numpy as np

from emfs_dask.checking.metrics import ALL_CLASS_METRICS, ALL_ERROR_METRICS
from emfs_dask.data.answers import Answer
from emfs_dask.data.readers import ReadOptions
from emfs_dask.data.readers.files import find_files
from emfs_dask.data.windows import WindowSettings
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import InputError
from emfs_dask.estimators.base import Estimator
from emfs_dask.estimators.settings import one_of
from emfs_dask.report.findings import Section
from emfs_dask.storage.location import Location
from emfs_dask.workflows.answering import (
    AnswerFiles,
    Located,
    classes_of,
    learnt_from,
    locate,
    one_for_each_row,
    require_located,
)
from emfs_dask.workflows.display import Display
from emfs_dask.workflows.examining import calibrations_from, judge, with_earlier_audit
from emfs_dask.workflows.reports import add_audits
from emfs_dask.workflows.routing import Routing
from emfs_dask.workflows.runs import Snapshot


@dataclass(frozen=True)
class Checks:
    """``batches`` has each one's verdicts, and ``page`` is the report if an audit went into it."""

    model: Estimator
    batches: list[list[Section]]
    page: Location | None


def check_batches(
    run: str,
    batches: Sequence[str | None],
    options: ReadOptions,
    *,
    target_name: str | None,
    answers: AnswerFiles,
    windows: WindowSettings,
    display: Display,
    metrics: Sequence[str] = (),
) -> Checks:
    """A label column in the data is never read as an audit: nothing says that it is random.

    ``metrics`` are those that the user asks of the audit.
    """
    origin = Snapshot.read(Location.parse(run, options.storage_options))
    model, record = origin.model, origin.record
    for named in filter(None, batches):  # a misspelt last batch should not cost the others' time
        find_files(named, options.storage_options)
    typed = answers.read_for(model, options)
    names = [*ALL_CLASS_METRICS, "recall", "precision"] if classes_of(model) else ALL_ERROR_METRICS
    for name in metrics:
        one_of("--metric", name, list(names))
    if metrics and not any(answer.is_audit for answer in typed):
        raise InputError("--metric needs labels. Give --answers a file from `emfs ask --audit`.")
    verdicts: list[list[Section]] = []
    located: list[Located] = []
    calibrations: dict[Any, np.ndarray] = {}
    titles = []
    for path in batches:
        given = origin.choose_input(path, options, windows)
        with given.read_temporarily(model, display) as rows, display.stages():
            routing = Routing(model.model_, rows.default_group, target_name)
            rows = rows.with_targets(routing.targets_of(rows.group_sizes))
            routing.warn_of_unknown(rows.group_sizes)
            located += (own := locate(typed, rows))
            audit = one_for_each_row(one for one in own if one.answer.is_audit)
            places = np.array([one.position for one in audit], dtype=np.int64)
            audit = list(compress(audit, ~learnt_from(record.answers, rows, places)))
            titles.append(rows.title)
            current_progress().start(f"Checking {rows.title}")
            verdicts.append(judge(model, rows, audit, is_last=path is None))
            calibrations |= calibrations_from(model, rows, audit)
    require_located(typed, located, " or ".join(titles))
    with display.stages():
        _note_unused(typed, [entry for batch in verdicts for entry in batch])
        audited = [e for batch in verdicts for e in batch if e["audit"] and e["known"]]
        page = add_audits(origin, audited, calibrations) if audited or calibrations else None
    recorded = record.with_verdicts(audited).verdicts
    verdicts = [[with_earlier_audit(own, recorded) for own in batch] for batch in verdicts]
    return Checks(model, verdicts, page)


def _note_unused(typed: Sequence[Answer], verdicts: Sequence[Section]) -> None:
    """Only random rows that the fit has not seen give an accuracy."""
    note = current_progress().note
    filled = {answer.key for answer in typed if answer.label is not None and answer.is_audit}
    blank = {answer.key for answer in typed if answer.is_audit} - filled
    n_chosen = sum(answer.label is not None and not answer.is_audit for answer in typed)
    n_seen = len(filled) - sum(entry["audit"]["rows"] for entry in verdicts if entry["audit"])
    if n_chosen:
        note(
            f"warning: {n_chosen:,} answer(s) are about rows that were chosen, not drawn at "
            "random, so they measure nothing. They are for `emfs adapt`. `emfs ask --audit` draws "
            "rows to check with."
        )
    if n_seen > 0:
        note(
            f"warning: The model has learnt from {n_seen:,} of the audit's answers, or from "
            "windows that overlap them, so those do not count. `emfs ask --audit` draws other rows."
        )
    if blank and filled:
        note(
            f"warning: {len(blank):,} of the audit's {len(blank | filled):,} rows have no answer. "
            "If the hard ones were skipped, the result is too good."
        )
