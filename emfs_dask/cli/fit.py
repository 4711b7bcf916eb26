"""``emfs fit``"""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import typer

from emfs_dask.cli.emfs_settings import EMFSSettings, TargetLabelOption
from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.output import JsonOption, NoReportOption, result, say
from emfs_dask.cli.reading import Reading, reading_progress
from emfs_dask.cli.running import Cluster, RunOption, Storing, showing_progress


@with_groups
def fit(
    source: Annotated[str, typer.Argument(help="Labelled rows: a file, folder, URL or glob.")],
    target: Annotated[
        str | None, typer.Argument(help="The rows to adapt to. Their labels only score the model.")
    ] = None,
    *,
    output: RunOption,
    reading: Reading,
    target_label: TargetLabelOption = None,
    settings: EMFSSettings,
    storing: Storing,
    cluster: Cluster,
    no_report: NoReportOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit EMFS on a source, adapted to a target. Repeat the command to resume it."""
    from emfs_dask.cluster.resources import Resources
    from emfs_dask.report.runs import CUT_BY_LABEL, report_run
    from emfs_dask.report.summary import summarize_fit
    from emfs_dask.workflows.runs import glance_at_source, open_run

    model, options = settings.estimator(storing.limit), reading.options()
    cluster.options()
    shape, source_options = glance_at_source(source, options, has_target=target is not None)
    inputs = [source] if target is None else [source, target]
    with open_run(output, options, inputs) as run, cluster.connect() as client:
        resources = Resources.of(client)
        model._plan(shape, resources).require_fit(resources)
        with reading_progress("Reading") as progress:
            labelled = replace(run, options=source_options).read_source(source, progress)
            unlabelled = (
                run.read_target(target, labelled, target_label, progress) if target else None
            )
        if unlabelled and unlabelled.info.get("cut_by") == "label":
            say(f"warning: {CUT_BY_LABEL}")
        model.set_params(target_shares=settings.shares(labelled.categories["label"].values))
        with showing_progress():
            run.fit(model, labelled, unlabelled)
            reported = report_run(run, model, labelled, unlabelled, inputs, wanted=not no_report)
    result(*summarize_fit(model, run, labelled, unlabelled, reported), as_json=as_json)
