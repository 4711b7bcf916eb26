"""``emfs fit``"""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING, Annotated

import typer

from emfs_dask.cli.emfs_settings import EMFSSettings
from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.output import JsonOption, result, say
from emfs_dask.cli.reading import Reading, reading_progress
from emfs_dask.cli.report import NoReportOption
from emfs_dask.cli.running import Cluster, RunOption, Storing, option, showing_progress
from emfs_dask.errors import InputError

if TYPE_CHECKING:
    from emfs_dask.data.readers import ReadOptions


@with_groups
def fit(
    source: Annotated[str, typer.Argument(help="Labelled rows: a file, folder, URL or glob.")],
    target: Annotated[
        str | None, typer.Argument(help="The rows to adapt to. Their labels only score the model.")
    ] = None,
    *,
    output: RunOption,
    reading: Reading,
    target_label: Annotated[
        str | None, option("COLUMN", "The target's labels, if not where the source has them.")
    ] = None,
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
    from emfs_dask.workflows.runs import first_shape, open_run

    model, options = settings.estimator(storing.limit), reading.options()
    cluster.options()
    source_options = options
    try:
        shape = first_shape(source, options)
    except InputError:
        if not (target and options.keep):
            raise
        source_options = _keeping_only_its_own(source, options)
        shape = first_shape(source, source_options)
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


def _keeping_only_its_own(source: str, options: ReadOptions) -> ReadOptions:
    """Without the ``--keep`` columns that the source lacks. The target must still have them."""
    from emfs_dask.data.readers.columns import Finder
    from emfs_dask.data.readers.files import find_files
    from emfs_dask.data.readers.formats import detect
    from emfs_dask.data.readers.table import Request

    files = find_files(source, options.storage_options)
    with files[0].errors(), detect(files[0])(files[0], Request(options, files)) as table:
        finder = Finder(table, files[0])
        own = finder.many(options.keep, "--keep", required=False)
    return replace(options, keep=tuple(c if isinstance(c, str) else finder.titles[c] for c in own))
