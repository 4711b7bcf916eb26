"""``emfs fit``"""

from __future__ import annotations

from typing import Annotated

import typer

from emfs_dask.cli.emfs_settings import EMFSSettings
from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.output import JsonOption, result
from emfs_dask.cli.reading import Reading, reading_progress
from emfs_dask.cli.running import Cluster, RunOption, Storing, option, showing_progress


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
    as_json: JsonOption = False,
) -> None:
    """Fit EMFS on a source, adapted to a target. Repeat the command to resume it."""
    from emfs_dask.cluster.resources import Resources
    from emfs_dask.data.applying import store_accuracy
    from emfs_dask.data.runs import first_shape, open_run
    from emfs_dask.report.summary import summarize_fit

    model, options = settings.estimator(storing.limit), reading.options()
    cluster.options()
    shape = first_shape(source, options)
    inputs = [source] if target is None else [source, target]
    with open_run(output, options, inputs) as run, cluster.connect() as client:
        resources = Resources.of(client)
        model._plan(shape, resources).require_fit(resources)
        with reading_progress("Reading") as progress:
            labelled = run.read_source(source, progress)
            unlabelled = (
                run.read_target(target, labelled, target_label, progress) if target else None
            )
        model.set_params(target_shares=settings.shares(labelled.categories["label"].values))
        with showing_progress():
            run.fit(model, labelled, unlabelled)
            accuracy = store_accuracy(model, unlabelled) if unlabelled else None
    result(*summarize_fit(model, run, labelled, unlabelled, accuracy), as_json=as_json)
