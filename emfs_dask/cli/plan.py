"""``emfs plan``"""

from __future__ import annotations

from typing import Annotated

import typer

from emfs_dask.cli.cutting import Cutting
from emfs_dask.cli.emfs_settings import EMFSSettings, TargetLabelOption
from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.output import JsonOption, NoReportOption, result
from emfs_dask.cli.reading import Reading
from emfs_dask.cli.running import Cluster, RunOption, Storing
from emfs_dask.cli.targets import Answering, Pooling, TargetDomainOption, WithSourceOption
from emfs_dask.errors import InputError


@with_groups
def plan(
    source: Annotated[str | None, typer.Argument(help="As for fit.")] = None,
    target: Annotated[str | None, typer.Argument(help="As for fit.")] = None,
    *,
    shape: Annotated[
        tuple[int, int, int] | None,
        typer.Option(
            metavar="ROWS COLUMNS CLASSES",
            help="Plan without data, for both domains.",
        ),
    ] = None,
    output: RunOption = ".",
    reading: Reading,
    target_label: TargetLabelOption = None,
    target_domain: TargetDomainOption = None,
    pooling: Pooling,
    answering: Answering,
    with_source: WithSourceOption = False,
    cutting: Cutting,
    settings: EMFSSettings,
    storing: Storing,
    cluster: Cluster,
    no_report: NoReportOption = False,
    as_json: JsonOption = False,
) -> None:
    """Say what `emfs fit` with these arguments would need. It starts and keeps nothing."""
    from emfs_dask.cli.results import summarize_plan
    from emfs_dask.engine.plan import DataShape
    from emfs_dask.storage.location import Location
    from emfs_dask.workflows.planning import expected_resources, plan_files, plan_shape
    from emfs_dask.workflows.runs import is_regression

    if (source is None) == (shape is None) or (shape and min(shape) < 1):
        raise InputError("Give either SOURCE, or --shape with three positive numbers.")
    if shape and cutting != Cutting():
        raise InputError("The window options cut a SOURCE. With --shape, count windows as rows.")
    options = reading.options()
    model = settings.estimator(storing.limit, regression=is_regression(source, options))
    inputs = [path for path in (source, target) if path]
    resources = expected_resources(cluster.options(), inputs, options)
    if source is not None:
        needs = plan_files(
            model,
            source,
            target,
            options,
            resources,
            output,
            target_label,
            target_domain=target_domain,
            windows=cutting.settings(),
        )
    elif shape is not None:
        run = Location.parse(output, options.storage_options)
        needs = plan_shape(model, DataShape(*shape, has_target=model.adapt), resources, run)
    result(*summarize_plan(needs), as_json=as_json)
