"""``emfs landmarks``"""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, Any

import typer

from emfs_dask.cli.cutting import Cutting
from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.landmark_settings import DataArgument, LandmarkSettings
from emfs_dask.cli.output import JsonOption, NoReportOption, result, say
from emfs_dask.cli.reading import Reading, reading_progress
from emfs_dask.cli.running import Cluster, RunOption, Storing, option, showing_progress
from emfs_dask.errors import InputError

if TYPE_CHECKING:
    from emfs_dask import LandmarkClassifier


@with_groups
def landmarks(
    data: DataArgument,
    *,
    output: RunOption,
    rows: Annotated[
        str | None,
        option("FILE", "List each row's weight, and whether it is a landmark or suspect."),
    ] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Only say what the fit would need. Write nothing.")
    ] = False,
    reading: Reading,
    cutting: Cutting,
    settings: LandmarkSettings,
    storing: Storing,
    cluster: Cluster,
    no_report: NoReportOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit a model for an unseen domain, and name suspect sources. Repeat it to resume it."""
    from emfs_dask.cluster.resources import Resources
    from emfs_dask.engine.plan import DataShape
    from emfs_dask.report.runs import report_run
    from emfs_dask.report.summary import summarize_landmarks
    from emfs_dask.workflows.landmark_runs import read_sources, row_writer, write_rows
    from emfs_dask.workflows.runs import first_shape, open_run

    model, options = settings.estimator(storing.limit), reading.options()
    cluster.options()
    is_raw = cutting != Cutting()
    if plan:
        if is_raw:
            raise InputError("--plan takes a table. Cut the recordings with `emfs windows` first.")
        result(*_describe_plan(model, data, output, reading, cluster), as_json=as_json)
        return
    shape = DataShape(1, 1) if is_raw else first_shape(data, options)
    writer = None if rows is None else row_writer(rows, [data], options)
    with open_run(output, options, [data]) as run, cluster.connect() as client:
        resources = Resources.of(client)
        model._plan(shape, resources).require_fit(resources)
        store = read_sources(run, data, cutting.settings(), client, reading_progress)
        if "domain" not in store.categories:
            say("warning: Without --domain all rows are one source, and none can be checked.")
        with showing_progress():
            run.fit(model, store)
            reported = report_run(run, model, store, None, [data], wanted=not no_report)
            if writer:
                write_rows(writer, model, store)
    result(*summarize_landmarks(model, run, store, reported), as_json=as_json)


def _describe_plan(
    model: LandmarkClassifier, data: str, output: str, reading: Reading, cluster: Cluster
) -> tuple[dict[str, Any], str]:
    from emfs_dask.storage.location import Location
    from emfs_dask.workflows.planning import describe_plan
    from emfs_dask.workflows.runs import first_shape, full_shape

    options = reading.options()
    resources = cluster.resources()
    model._plan(first_shape(data, options), resources).require_fit(resources)
    run = Location.parse(output, options.storage_options)
    return describe_plan(model, full_shape(data, None, options), resources, run)
