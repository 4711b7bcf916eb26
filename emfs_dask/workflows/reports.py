"""The report in a run's folder: the findings in ``summary.zarr``, and ``report.html``."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from emfs_dask.cluster.waiting import require_connection
from emfs_dask.data.readers.stored import INPUT_ROW
from emfs_dask.engine.columns import take
from emfs_dask.engine.progress import current_progress
from emfs_dask.engine.runner import active_client
from emfs_dask.errors import ClusterError, EMFSError, StoreError
from emfs_dask.estimators.base import Estimator
from emfs_dask.report.advice import short_path
from emfs_dask.report.findings import Findings, Section, load_findings
from emfs_dask.report.verdicts import verdict_section
from emfs_dask.storage import format as fmt
from emfs_dask.storage.location import Location
from emfs_dask.storage.rows import RowStore
from emfs_dask.storage.run import Record, Run, open_run
from emfs_dask.workflows.examining import Assessment, assess, examine_adapted, examine_run
from emfs_dask.workflows.runs import Snapshot, reading_notes
from emfs_dask.workflows.targets import TargetRows

_MOST_KEPT_COLUMNS = 3
_MOST_KEPT_CHARACTERS = 200
_UNCHECKED = "Checking the last rows failed, so the verdicts are only those of earlier targets."

CUT_BY_LABEL = (
    "The target's windows were cut where its labels change, so those labels have shaped the "
    "target and its accuracy is too good. Cut it again with `emfs windows --target`."
)


@dataclass(frozen=True)
class RunReport:
    """Each is None or empty if it could not be made."""

    assessment: Assessment | None = None
    findings: Findings | None = None
    html: str | None = None
    page: Location | None = None

    @property
    def verdicts(self) -> Sequence[Section]:
        """Of the targets that the command adapted to."""
        return self.assessment.verdicts if self.assessment else ()

    @property
    def contents(self) -> tuple[Section, str] | None:
        """What `Run.commit` takes as the report."""
        return (vars(self.findings), self.html) if self.findings and self.html else None

    def committed_to(self, run: Run) -> RunReport:
        return replace(self, page=run.page if self.contents else None)


def report_fit(
    run: Run,
    title: str,
    model: Estimator,
    source: RowStore,
    target: TargetRows | None,
    inputs: Sequence[str],
    *,
    wanted: bool,
) -> RunReport:
    """Add the verdicts and the report to a run whose model has just been saved.

    A fit may take hours, so its model does not wait for them. ``title`` is the run as typed.
    """
    places = [store.location for store in (run, source, target and target.store) if store]
    report = RunReport()
    if wanted:
        current_progress().note(f"The model is saved in {run.model}")
    try:
        if target:
            with _warn_on_failure("saved", "checking it", places):
                report = RunReport(assess(model, target))
        if wanted:
            with _warn_on_failure("saved", "its report", places):
                assessed = _assessment(report, model, target) if target else None
                findings = examine_run(model, source, assessed)
                names = [str(Location.parse(path)).rsplit("/", 1)[-1] for path in inputs]
                findings.about["inputs"] = names
                findings.about["notes"] += reading_notes(source, target.store if target else None)
                report = _drawn(report, findings, model, target, report.verdicts, title)
        if report.verdicts or report.contents:
            run.commit(run.read_record().with_verdicts(report.verdicts), report=report.contents)
    except (ClusterError, StoreError) as error:
        raise type(error)(
            f"{error} The model is saved, but has no verdict or report yet. "
            "Repeating the command finishes the job."
        ) from error
    return report.committed_to(run)


def report_adaptation(
    model: Estimator,
    rows: TargetRows,
    record: Record,
    origin: Location,
    title: str,
    *,
    wanted: bool,
) -> RunReport:
    """The report of a model that is about to be saved. Nothing is written, so it may be cut short.

    ``origin`` is the run that was adapted. Its summary knows the source's name and counts.
    """
    report, places = RunReport(), [origin, rows.store.location]
    with _warn_on_failure("adapted", "checking it", places):
        report = RunReport(assess(model, rows))
    if wanted:
        earlier = None
        with suppress(StoreError):
            earlier = load_findings(origin)
        with _warn_on_failure("adapted", "its report", places):
            findings = examine_adapted(model, _assessment(report, model, rows), earlier)
            source_name = earlier.about["inputs"][:1] if earlier else []
            findings.about["inputs"] = [*source_name, rows.title.rstrip("/").rsplit("/", 1)[-1]]
            findings.about["notes"] += reading_notes(None, rows.store)
            verdicts = record.with_verdicts(report.verdicts).verdicts
            report = _drawn(report, findings, model, rows, verdicts, title)
    return report


def add_audits(
    checked: Snapshot, verdicts: Sequence[Section], calibrations: Mapping[Any, np.ndarray]
) -> Location | None:
    """Let the audits replace their targets' verdicts and calibrations. Returns the page, if any."""
    if checked.saved.run is None:
        return None
    model = checked.model.model_
    for name, nonconformity in calibrations.items():
        model = model.calibrated(name, nonconformity)
    try:
        with open_run(checked.location) as run:
            if run.model_header().get("generation") != checked.saved.header["generation"]:
                raise StoreError(f"The model in {run.location} was replaced during the check.")
            record, report = replace(run.read_record(), fit=checked.record.fit), RunReport()
            scores = {(own["name"], own["data"]): own["score"] for own in record.verdicts}
            record = record.with_verdicts(
                own | {"score": scores.get((own["name"], own["data"]))} for own in verdicts
            )
            with suppress(StoreError):  # it has no report
                if (findings := load_findings(run.location)).verdict and verdicts:
                    verdict = findings.verdict | {"targets": _for_page(record.verdicts)}
                    findings = replace(findings, verdict=verdict)
                report = RunReport(findings=findings, html=_html(findings))
            content = (checked.saved.tree | model.state(), None) if calibrations else None
            run.commit(record, model=content, report=report.contents)
            if calibrations:
                current_progress().note("The audit calibrates the run for `predict --coverage`.")
            return report.committed_to(run).page if verdicts else None
    except StoreError as error:
        warnings.warn(f"The audit could not be added to the run: {error}", stacklevel=1)
        return None


def _assessment(report: RunReport, model: Estimator, rows: TargetRows) -> Assessment:
    """Rows whose check failed are still shown."""
    return report.assessment or assess(model, rows, with_verdicts=False)


def _drawn(
    report: RunReport,
    findings: Findings,
    model: Estimator,
    rows: TargetRows | None,
    verdicts: Sequence[Section],
    run: str,
) -> RunReport:
    if rows and rows.store.info.get("cut_by") == "label":
        findings.about["notes"].append(CUT_BY_LABEL)
    if rows and verdicts and not report.verdicts:  # or the others' would pass for these rows'
        findings.about["notes"].append(_UNCHECKED)
    for own in findings.each_output:
        if rows and own.changes and own.changes["examples"]:
            _add_row_ids(own.changes, rows.store)
    findings = replace(
        findings, verdict=verdict_section(model, _for_page(verdicts), short_path(run))
    )
    current_progress().start("Drawing the report")
    return replace(report, findings=findings, html=_html(findings))


def _for_page(verdicts: Sequence[Section]) -> list[Section]:
    return [own | {"data": short_path(own["data"])} for own in verdicts]


@contextmanager
def _warn_on_failure(state: str, step: str, places: Sequence[Location]) -> Iterator[None]:
    """A lost cluster or store ends the command, since repeating it would mend that."""
    try:
        yield
    except (ClusterError, StoreError):
        raise
    except Exception as error:  # whatever else went wrong, the user must still get the model
        if client := active_client():
            require_connection(client)  # a closed client raises errors of its own
        cause = str(error) if isinstance(error, EMFSError) else repr(error)
        for place in places:
            cause = place.redact(cause)
        warnings.warn(f"The model is {state}, but {step} failed: {cause}", stacklevel=4)


def redraw(
    location: Location, image_shape: tuple[int, int] | bool | None, with_rows: bool
) -> tuple[Findings, Location]:
    """Write the run's page again, while no fit can replace its model."""
    fmt.open_header(location, "run")
    with open_run(location) as run:
        findings = load_findings(location)
        run.page.write_bytes(_html(findings, image_shape, with_rows).encode())
        return findings, run.page


def _html(
    findings: Findings, image_shape: tuple[int, int] | bool | None = None, with_rows: bool = False
) -> str:
    from emfs_dask.report.page import render  # only now is matplotlib's slow import needed

    return render(findings, image_shape, with_rows)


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
