"""The report in a run's folder: the findings in ``summary.zarr``, and ``report.html``."""

from __future__ import annotations

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from emfs_dask.data.readers.stored import INPUT_ROW
from emfs_dask.engine.columns import take
from emfs_dask.engine.progress import current_progress
from emfs_dask.errors import EMFSError, StoreError
from emfs_dask.report.findings import Findings, Section
from emfs_dask.storage import format as fmt
from emfs_dask.storage.bundle import read_bundle, write_bundle
from emfs_dask.storage.location import Location
from emfs_dask.storage.lock import writer_lock
from emfs_dask.storage.rows import RowStore
from emfs_dask.storage.workspace import Workspace
from emfs_dask.workflows.examining import examine
from emfs_dask.workflows.runs import Run, reading_notes, source_ids, source_labels
from emfs_dask.workflows.scoring import score_store

PAGE = "report.html"
_SUMMARY = "summary.zarr"
_MOST_KEPT_COLUMNS = 3
_MOST_KEPT_CHARACTERS = 200

CUT_BY_LABEL = (
    "The target's windows were cut where its labels change, so those labels have shaped the "
    "target and its accuracy is too good. Cut it again with `emfs windows --target`."
)


@dataclass(frozen=True)
class RunReport:
    """Each is None if it could not be made."""

    score: Section | None = None
    """On the target's labels: the ``accuracy``, or a regression's errors."""
    findings: Findings | None = None
    page: Location | None = None


def report_run(
    run: Run,
    model: Any,
    source: RowStore,
    target: RowStore | None,
    inputs: Sequence[str],
    *,
    wanted: bool = True,
) -> RunReport:
    """Replace the report of a run whose model has just been saved. A failure is only a warning."""
    location, findings, page, score = run.workspace.location, None, None, None
    places = [store.location for store in (run.workspace, source, target) if store]
    with _warn_on_failure("its report", places):
        (location / PAGE).remove()  # it shows the previous model
        if wanted:
            current_progress().note(f"The model is saved in {run.workspace.model}")
            findings = _examine_stores(model, source, target)
            findings.about["inputs"] = [str(Location.parse(p)).rsplit("/", 1)[-1] for p in inputs]
            tree = {"model": _model_generation(location), **vars(findings)}
            write_bundle(location / _SUMMARY, "summary", tree)
            current_progress().start("Drawing the report")
            page = _write_page(findings, location, None)
        else:
            (location / _SUMMARY).remove()
    if findings:
        score = findings.score
    elif target and target.labels:
        with _warn_on_failure("scoring it", places):
            current_progress().start("Scoring the target")
            score = score_store(model, target)
    return RunReport(score, findings, page)


@contextmanager
def _warn_on_failure(step: str, places: Sequence[Location]) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # whatever went wrong, the user must still learn of the model
        cause = str(error) if isinstance(error, EMFSError) else repr(error)
        for place in places:
            cause = place.redact(cause)
        warnings.warn(f"The model is saved, but {step} failed: {cause}", stacklevel=4)


def load_findings(
    run: str | os.PathLike[str] | Location, *, storage_options: Mapping[str, Any] | None = None
) -> Findings:
    """The findings that a command kept in the run's folder or URL. The inputs are not needed."""
    location = Location.parse(run, storage_options)
    fmt.open_header(location, "run")
    generation = _model_generation(location)
    again = "Repeat the command that made it, without --no-report."
    if not (location / _SUMMARY).exists():
        raise StoreError(f"The run in {location} has no summary to report from. {again}")
    try:
        tree = read_bundle(location / _SUMMARY, "summary")
        described, findings = tree.pop("model"), Findings(**tree)
    except (StoreError, KeyError, TypeError) as error:
        raise StoreError(f"The summary in {location} is damaged ({error}). {again}") from error
    if described != generation:
        raise StoreError(f"The summary in {location} is of an earlier model. {again}")
    return findings


def redraw(
    location: Location, image_shape: tuple[int, int] | bool | None
) -> tuple[Findings, Location]:
    """Write the run's page again, while no fit can replace its model."""
    fmt.open_header(location, "run")
    with writer_lock(location):
        findings = load_findings(location)
        return findings, _write_page(findings, location, image_shape)


def _write_page(
    findings: Findings, location: Location, image_shape: tuple[int, int] | bool | None
) -> Location:
    from emfs_dask.report.page import render  # only now is matplotlib's slow import needed

    (location / PAGE).write_bytes(render(findings, image_shape).encode())
    return location / PAGE


def _model_generation(location: Location) -> str:
    """Each save of a model gives it a new generation, which therefore identifies it."""
    generation = (fmt.read_header(Workspace(location).model) or {}).get("generation")
    if generation is None:
        raise StoreError(f"The run in {location} has no model yet. Repeat its command.")
    return str(generation)


def _examine_stores(model: Any, source: RowStore, target: RowStore | None) -> Findings:
    findings = examine(
        model,
        source,
        source_labels(source),
        X_target=target,
        y_target=target.labels if target else None,
        sample_domain=source_ids(source),
        sample_weight=source.weights,
    )
    findings.about["notes"] += reading_notes(source, target)
    if target and target.info.get("cut_by") == "label":
        findings.about["notes"].append(CUT_BY_LABEL)
    if target and findings.changes and findings.changes["examples"]:
        _add_row_ids(findings.changes, target)
    return findings


def _add_row_ids(changes: Section, target: RowStore) -> None:
    """Number the examples as the user's file does, dropped rows included, and add their ids."""
    examples = sorted(changes["examples"], key=lambda example: example["row"])
    rows = np.array([example["row"] - 1 for example in examples])
    if INPUT_ROW in target.numbers:
        rows = take(target.numbers[INPUT_ROW], rows).astype(np.int64)
    changes["kept_columns"] = list(target.texts)[:_MOST_KEPT_COLUMNS]
    kept = [take(target.texts[name], rows) for name in changes["kept_columns"]]
    for example, row, *cells in zip(examples, rows.tolist(), *kept, strict=True):
        example.update(row=row + 1, kept=[cell[:_MOST_KEPT_CHARACTERS] for cell in cells])
