"""``emfs evaluate``"""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Any

import typer

from emfs_dask.cli.cutting import Cutting
from emfs_dask.cli.display import TERMINAL
from emfs_dask.cli.emfs_settings import EMFSSettings
from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.landmark_settings import DataArgument, LandmarkSettings
from emfs_dask.cli.output import JsonOption, result
from emfs_dask.cli.reading import Reading
from emfs_dask.cli.running import Cluster, option
from emfs_dask.errors import InputError

_FOR_BOTH = ("paper", "scale", "regularization", "random_state")


@with_groups
def evaluate(
    context: typer.Context,
    data: DataArgument,
    *,
    method: Annotated[
        str,
        typer.Option(
            metavar="landmarks|emfs",
            help="Landmarks see nothing of the left-out domain. EMFS sees its unlabelled rows, "
            "and is the default for a regression.",
        ),
    ] = "landmarks",
    scratch: Annotated[
        str | None, option("FOLDER", "A folder or URL that the workers see, for unfinished work.")
    ] = None,
    reading: Reading,
    cutting: Cutting,
    settings: LandmarkSettings,
    cluster: Cluster,
    as_json: JsonOption = False,
) -> None:
    """Leave each domain out in turn, and score the method on it beside a plain baseline."""
    from emfs_dask.cli.results import summarize_evaluation
    from emfs_dask.workflows.evaluation import evaluate_files
    from emfs_dask.workflows.runs import is_regression

    options = reading.options()
    regression = is_regression(data, options)
    if regression and getattr(context.get_parameter_source("method"), "name", None) == "DEFAULT":
        method = "emfs"
    found = evaluate_files(
        _estimator(method, settings, regression),
        data,
        options,
        windows=cutting.settings(),
        scratch=scratch,
        cluster=cluster.options(),
        display=TERMINAL,
    )
    result(*summarize_evaluation(method, found), as_json=as_json)


def _estimator(method: str, settings: LandmarkSettings, regression: bool) -> Any:
    if method == "landmarks":
        return settings.estimator(regression=regression)
    if method != "emfs":
        raise InputError(f"--method must be landmarks or emfs, not {method!r}.")
    given = asdict(settings)
    for name, default in asdict(LandmarkSettings()).items():
        if name not in _FOR_BOTH and given[name] != default:
            raise InputError(f"--{name.replace('_', '-')} applies only to --method landmarks.")
    shared = EMFSSettings(**{name: given[name] for name in _FOR_BOTH})
    return shared.estimator(regression=regression)
