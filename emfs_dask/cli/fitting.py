"""The commands that fit, or say what a fit would need."""

from __future__ import annotations

from dataclasses import asdict
from typing import Annotated, Any

import typer

from emfs_dask.cli.options import (
    Answering,
    Pooling,
    ReplaceOption,
    RunOption,
    StandardsOption,
    Storing,
    TargetDomainOption,
    WithSourceOption,
    option,
    with_groups,
)
from emfs_dask.cli.output import TERMINAL, JsonOption, NoReportOption, result, say
from emfs_dask.cli.settings import DataArgument, EMFSSettings, LandmarkSettings, TargetLabelOption
from emfs_dask.cluster.options import ClusterOptions
from emfs_dask.data.options import ReadOptions, WindowSettings
from emfs_dask.errors import InputError

KeepTargetsOption = Annotated[
    bool,
    typer.Option(
        "--keep-targets", help="Fit RUN again on this source, with all its targets and answers."
    ),
]


@with_groups
def demo(
    *,
    output: RunOption = "emfs-demo",
    replace: ReplaceOption = False,
    cluster: ClusterOptions,
    as_json: JsonOption = False,
) -> None:
    """Adapt to altered copies of handwritten digits. It needs no download."""
    from emfs_dask.cli.results import summarize_fit
    from emfs_dask.data.demo import STORY
    from emfs_dask.workflows.fitting import run_demo

    say(STORY)
    finished = run_demo(output, cluster, TERMINAL, may_lose=replace)
    result(*summarize_fit(finished, output), as_json=as_json)


@with_groups
def fit(
    source: Annotated[
        str, typer.Argument(help="Labelled rows or recordings: a file, folder, URL or glob.")
    ],
    target: Annotated[
        str | None, typer.Argument(help="The rows to adapt to. Their labels only score the model.")
    ] = None,
    *,
    output: RunOption,
    replace: ReplaceOption = False,
    keep_targets: KeepTargetsOption = False,
    options: ReadOptions,
    target_label: TargetLabelOption = None,
    target_domain: TargetDomainOption = None,
    pooling: Pooling,
    answering: Answering,
    standards: StandardsOption = None,
    with_source: WithSourceOption = False,
    cutting: WindowSettings,
    settings: EMFSSettings,
    storing: Storing,
    cluster: ClusterOptions,
    no_report: NoReportOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit EMFS on a source, adapted to each target. Repeat the command to resume it."""
    from emfs_dask.cli.results import summarize_fit
    from emfs_dask.workflows.fitting import run_emfs
    from emfs_dask.workflows.runs import is_regression

    finished = run_emfs(
        settings.estimator(storing.limit, regression=is_regression(source, options)),
        source,
        target,
        output,
        options,
        target_label=target_label,
        target_domain=target_domain,
        naming=pooling.naming(),
        answers=answering.files(),
        windows=cutting,
        cluster=cluster,
        display=TERMINAL,
        with_report=not no_report,
        may_lose=replace,
        with_source=with_source,
        keep_targets=keep_targets,
        standards=standards or (),
    )
    result(*summarize_fit(finished, output), as_json=as_json)


@with_groups
def landmarks(
    data: DataArgument,
    *,
    output: RunOption,
    replace: ReplaceOption = False,
    rows: Annotated[
        str | None,
        option("FILE", "List each row's weight, and whether it is a landmark or suspect."),
    ] = None,
    plan: Annotated[
        bool, typer.Option("--plan", help="Only say what the fit would need. Keep nothing.")
    ] = False,
    options: ReadOptions,
    cutting: WindowSettings,
    settings: LandmarkSettings,
    storing: Storing,
    cluster: ClusterOptions,
    no_report: NoReportOption = False,
    as_json: JsonOption = False,
) -> None:
    """Fit a model for an unseen domain, and name suspect sources. Repeat it to resume it."""
    from emfs_dask.cli.results import summarize_landmarks, summarize_plan
    from emfs_dask.workflows.fitting import run_landmarks
    from emfs_dask.workflows.planning import expected_resources, plan_files
    from emfs_dask.workflows.runs import is_regression

    model = settings.estimator(storing.limit, regression=is_regression(data, options))
    if plan:
        resources = expected_resources(cluster, [data], options)
        needs = plan_files(model, data, None, options, resources, output, windows=cutting)
        result(*summarize_plan(needs), as_json=as_json)
        return
    finished = run_landmarks(
        model,
        data,
        output,
        options,
        windows=cutting,
        rows_file=rows,
        cluster=cluster,
        display=TERMINAL,
        with_report=not no_report,
        may_lose=replace,
    )
    result(*summarize_landmarks(finished), as_json=as_json)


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
    replace: ReplaceOption = False,
    keep_targets: KeepTargetsOption = False,
    options: ReadOptions,
    target_label: TargetLabelOption = None,
    target_domain: TargetDomainOption = None,
    pooling: Pooling,
    answering: Answering,
    standards: StandardsOption = None,
    with_source: WithSourceOption = False,
    cutting: WindowSettings,
    settings: EMFSSettings,
    storing: Storing,
    cluster: ClusterOptions,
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
    if shape and cutting != WindowSettings():
        raise InputError("The window options cut a SOURCE. With --shape, count windows as rows.")
    model = settings.estimator(storing.limit, regression=is_regression(source, options))
    inputs = [path for path in (source, target) if path]
    resources = expected_resources(cluster, inputs, options)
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
            windows=cutting,
            standards=standards or (),
        )
    elif shape is not None:
        run = Location.parse(output, options.storage_options)
        needs = plan_shape(model, DataShape(*shape, has_target=model.adapt), resources, run)
    result(*summarize_plan(needs), as_json=as_json)


_FOR_BOTH = ("paper", "scale", "regularization", "class_weight", "random_state")


@with_groups
def evaluate(
    context: typer.Context,
    data: DataArgument,
    *,
    method: Annotated[
        str,
        option(
            "landmarks|emfs",
            "Landmarks, the default, see nothing of the left-out domain. EMFS sees its "
            "unlabelled rows, and is the default for a regression and with --rivals.",
        ),
    ] = "landmarks",
    rivals: Annotated[
        bool, typer.Option("--rivals", help="Fit a linear model, a forest and boosted trees too.")
    ] = False,
    metric: Annotated[
        str | None,
        option(
            "NAME",
            "Which decides: accuracy, balanced_accuracy, macro_f1, auc, average_precision or "
            "log_loss; or rmse, mae or r2.",
        ),
    ] = None,
    plot: Annotated[str | None, option("FILE", "Draw the scores, as PNG, SVG or PDF.")] = None,
    scratch: Annotated[
        str | None, option("FOLDER", "A folder or URL that the workers see, for unfinished work.")
    ] = None,
    options: ReadOptions,
    cutting: WindowSettings,
    settings: LandmarkSettings,
    cluster: ClusterOptions,
    as_json: JsonOption = False,
) -> None:
    """Leave out each domain, or else each of five folds, and say which model does best on it."""
    from emfs_dask.cli.comparison import summarize_evaluation
    from emfs_dask.workflows.evaluation import evaluate_files
    from emfs_dask.workflows.runs import is_regression

    regression = is_regression(data, options)
    is_default = getattr(context.get_parameter_source("method"), "name", None) == "DEFAULT"
    if is_default and (regression or rivals):
        method = "emfs"
    found = evaluate_files(
        _estimator(method, settings, regression),
        data,
        options,
        windows=cutting,
        scratch=scratch,
        cluster=cluster,
        display=TERMINAL,
        rivals=rivals,
        metric=metric,
        plot=plot,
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
