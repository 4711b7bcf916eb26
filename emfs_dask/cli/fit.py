"""``emfs fit``"""

from __future__ import annotations

from typing import Annotated

import typer

from emfs_dask.cli.display import TERMINAL
from emfs_dask.cli.emfs_settings import EMFSSettings, TargetLabelOption
from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.output import JsonOption, NoReportOption, result
from emfs_dask.cli.reading import Reading
from emfs_dask.cli.running import Cluster, RunOption, Storing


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
    from emfs_dask.cli.results import summarize_fit
    from emfs_dask.workflows.fitting import run_emfs
    from emfs_dask.workflows.runs import is_regression

    options = reading.options()
    finished = run_emfs(
        settings.estimator(storing.limit, regression=is_regression(source, options)),
        source,
        target,
        output,
        options,
        target_label=target_label,
        cluster=cluster.options(),
        display=TERMINAL,
        with_report=not no_report,
    )
    result(*summarize_fit(finished), as_json=as_json)
