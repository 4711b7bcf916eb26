"""``emfs evaluate``"""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Any

import typer

from emfs_dask.cli.cutting import Cutting
from emfs_dask.cli.emfs_settings import EMFSSettings
from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.landmark_settings import DataArgument, LandmarkSettings
from emfs_dask.cli.output import JsonOption, result
from emfs_dask.cli.reading import Reading, reading_progress
from emfs_dask.cli.running import Cluster, option, showing_progress
from emfs_dask.errors import InputError

_FOR_BOTH = ("paper", "scale", "regularization", "random_state")


@with_groups
def evaluate(
    data: DataArgument,
    *,
    method: Annotated[
        str,
        typer.Option(
            metavar="landmarks|emfs",
            help="Landmarks see nothing of the left-out domain. EMFS sees its unlabelled rows.",
        ),
    ] = "landmarks",
    scratch: Annotated[
        str | None, option("FOLDER", "A folder or URL that the workers see, for temporary rows.")
    ] = None,
    reading: Reading,
    cutting: Cutting,
    settings: LandmarkSettings,
    cluster: Cluster,
    as_json: JsonOption = False,
) -> None:
    """Leave each domain out in turn, and score the method on it beside a plain baseline."""
    from emfs_dask.cluster.resources import Resources
    from emfs_dask.engine.plan import DataShape
    from emfs_dask.report.summary import summarize_evaluation
    from emfs_dask.workflows.evaluation import (
        leave_one_domain_out,
        read_for_evaluation,
        scratch_folder,
    )
    from emfs_dask.workflows.runs import first_shape

    model, options = _estimator(method, settings), reading.options()
    cluster.options()
    shape = first_shape(data, options) if cutting == Cutting() else DataShape(1, 1)
    with scratch_folder(scratch, options) as folder, cluster.connect() as client:
        resources = Resources.of(client)
        model._plan(shape, resources).require_fit(resources)
        train, test = read_for_evaluation(
            data, options, cutting.settings(), folder, client, reading_progress
        )
        with showing_progress():
            found = leave_one_domain_out(model, train, test)
    result(*summarize_evaluation(method, found), as_json=as_json)


def _estimator(method: str, settings: LandmarkSettings) -> Any:
    if method == "landmarks":
        return settings.estimator()
    if method != "emfs":
        raise InputError(f"--method must be landmarks or emfs, not {method!r}.")
    given = asdict(settings)
    for name, default in asdict(LandmarkSettings()).items():
        if name not in _FOR_BOTH and given[name] != default:
            raise InputError(f"--{name.replace('_', '-')} applies only to --method landmarks.")
    return EMFSSettings(**{name: given[name] for name in _FOR_BOTH}).estimator()
