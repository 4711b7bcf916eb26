"""The commands that take a fitted run: they adapt it, check it, and predict with it."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from emfs_dask.cli.options import (
    Answering,
    KnownTargetOption,
    Pooling,
    ReplaceOption,
    RowsArgument,
    RunArgument,
    StandardsOption,
    StorageOption,
    WithSourceOption,
    connect_if_asked,
    option,
    parse_storage_options,
    with_groups,
)
from emfs_dask.cli.output import TERMINAL, JsonOption, NoReportOption, result, say, showing_progress
from emfs_dask.cli.settings import KnownOfTarget
from emfs_dask.cluster.options import ClusterOptions
from emfs_dask.data.options import ReadOptions, WindowSettings
from emfs_dask.errors import InputError

TableOption = Annotated[
    str, typer.Option("--output", "-o", metavar="FILE", help="CSV, TSV or Parquet; - is stdout.")
]


def _require_file(path: str | None, what: str, *, as_json: bool) -> None:
    if as_json and path == "-":
        raise InputError(f"--json prints to stdout, so name a file for {what}.")


def _result_beside(
    outputs: list[str | None], fields: dict[str, Any], text: str, *, as_json: bool
) -> None:
    """If one of the ``outputs`` has taken stdout, the text goes to stderr."""
    if "-" in outputs:
        say(text)
    else:
        result(fields, text, as_json=as_json)


@with_groups
def adapt(
    run: RunArgument,
    data: RowsArgument = None,
    *,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="RUN2", help="Write another run, and leave RUN."),
    ] = None,
    replace: ReplaceOption = False,
    answering: Answering,
    use_labels: Annotated[
        bool,
        typer.Option(
            "--use-labels", help="Learn from the labels in DATA, or in its --intervals, as answers."
        ),
    ] = False,
    pooling: Pooling,
    known: KnownOfTarget,
    standards: StandardsOption = None,
    with_source: WithSourceOption = False,
    options: ReadOptions,
    cutting: WindowSettings,
    cluster: ClusterOptions,
    no_report: NoReportOption = False,
    as_json: JsonOption = False,
) -> None:
    """Add a target to a run, or adapt to one again with answers. It reads no source rows."""
    from emfs_dask.cli.results import summarize_adaptation
    from emfs_dask.workflows.adapting import adapt_run

    finished = adapt_run(
        run,
        data,
        output,
        options,
        naming=pooling.naming(),
        answers=answering.files(use_labels=use_labels),
        known=known.parameters(),
        windows=cutting,
        connecting=connect_if_asked(cluster),
        display=TERMINAL,
        with_report=not no_report,
        may_lose=replace,
        with_source=with_source,
        standards=standards or (),
    )
    result(*summarize_adaptation(finished, output or run), as_json=as_json)


@with_groups
def ask(
    run: RunArgument,
    data: RowsArgument = None,
    *,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The CSV or TSV file to fill in.")
    ],
    rows: Annotated[
        int, typer.Option("--rows", "-n", metavar="N", min=1, help="Rows of each target.")
    ] = 30,
    audit: Annotated[
        bool, typer.Option("--audit", help="Draw random rows, whose answers give an accuracy.")
    ] = False,
    random_state: Annotated[
        int, typer.Option(metavar="SEED", min=0, help="Another seed draws another audit.")
    ] = 0,
    answering: Answering,
    target_name: KnownTargetOption = None,
    options: ReadOptions,
    cutting: WindowSettings,
    as_json: JsonOption = False,
) -> None:
    """List the rows or windows that are most worth labelling, in a file to fill in."""
    from emfs_dask.cli.verdicts import summarize_questions
    from emfs_dask.workflows import asking

    _require_file(output, "the rows with -o", as_json=as_json)
    written = asking.ask(
        run,
        data,
        output,
        options,
        asking.Questions(rows, audit, random_state),
        target_name=target_name,
        answers=answering.files(),
        windows=cutting,
        display=TERMINAL,
    )
    fields, text = summarize_questions(written, run, data, output, target_name)
    _result_beside([output], fields, text, as_json=as_json)


_TOO_RISKY = 3  # 1 is a crash, and 2 is bad input


@with_groups
def check(
    run: RunArgument,
    data: Annotated[
        list[str] | None,
        typer.Argument(
            help="Batches, oldest first. Default: the rows that the run last adapted to."
        ),
    ] = None,
    *,
    max_risk: Annotated[
        float | None,
        option("RISK", f"Exit with status {_TOO_RISKY} if a risk is above this, or unknown."),
    ] = None,
    metric: Annotated[
        list[str] | None,
        option(
            "NAME",
            "Also print this of the audit: balanced_accuracy, macro_f1, auc, average_precision, "
            "log_loss, recall or precision; or mae, r2 or bias. May be repeated.",
        ),
    ] = None,
    answering: Answering,
    target_name: KnownTargetOption = None,
    options: ReadOptions,
    cutting: WindowSettings,
    as_json: JsonOption = False,
) -> None:
    """Say whether a model can be used on these rows, and why. An audit adds its accuracy."""
    from emfs_dask.cli.verdicts import summarize_checks
    from emfs_dask.workflows.checking import check_batches

    if max_risk is not None and not 0 <= max_risk < 1:
        raise InputError(f"--max-risk is {max_risk:g}, but must be at least 0 and below 1.")
    found = check_batches(
        run,
        data or [None],
        options,
        target_name=target_name,
        answers=answering.files(),
        windows=cutting,
        display=TERMINAL,
        metrics=metric or (),
    )
    fields, text = summarize_checks(found, run, target_name, metric or ())
    result(fields, text, as_json=as_json)
    risks = [own["risk"] for batch in found.batches for own in batch]
    if max_risk is not None and any(risk is None or risk > max_risk for risk in risks):
        say(f"A risk is {'unknown' if None in risks else f'above --max-risk {max_risk:g}'}.")
        raise typer.Exit(_TOO_RISKY)


CoverageOption = Annotated[
    float | None,
    option("SHARE", "Add sets of classes, or intervals, that cover this share. It needs an audit."),
]


@with_groups
def predict(
    run: RunArgument,
    data: Annotated[str, typer.Argument(help="Rows of the targets, or their raw recordings.")],
    *,
    output: TableOption = "-",
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    coverage: CoverageOption = None,
    unknown: Annotated[
        bool, typer.Option("--unknown", help="Flag the rows that no class explains.")
    ] = False,
    smooth: Annotated[
        bool, typer.Option("--smooth", help="Decode each recording over time, never across a gap.")
    ] = False,
    causal: Annotated[
        bool, typer.Option("--causal", help="Smooth without later rows, as a live stream does.")
    ] = False,
    bouts: Annotated[
        str | None, option("FILE", "Also write each unbroken stretch of one class, as intervals.")
    ] = None,
    target_name: KnownTargetOption = None,
    options: ReadOptions,
    cutting: WindowSettings,
    cluster: ClusterOptions,
    as_json: JsonOption = False,
) -> None:
    """Predict each row, in the input's order. It uses workers only if you ask for them."""
    from emfs_dask import load
    from emfs_dask.cli.predictions import summarize_predictions
    from emfs_dask.storage.location import Location
    from emfs_dask.workflows.decoding import OverTime
    from emfs_dask.workflows.predicting import predict_files
    from emfs_dask.workflows.runs import known_name

    _require_file(bouts, "--bouts", as_json=as_json)
    _require_file(output, "the predictions with -o", as_json=as_json)
    model = load(run, storage_options=options.storage_options)
    group = known_name(model, Location.parse(run, options.storage_options), data)
    with connect_if_asked(cluster) as client, showing_progress():
        counts = predict_files(
            model,
            data,
            output,
            options,
            windows=cutting,
            target_name=target_name,
            group=group,
            with_probabilities=probabilities,
            coverage=coverage,
            with_unknown=unknown,
            over_time=OverTime(smooth, causal, bouts),
            client=client,
        )
    _result_beside([output, bouts], counts, summarize_predictions(counts), as_json=as_json)


@with_groups
def correct(
    run: RunArgument,
    data: Annotated[str, typer.Argument(help="Rows of the targets or of the sources.")],
    *,
    output: TableOption = "-",
    target_name: KnownTargetOption = None,
    options: ReadOptions,
    cutting: WindowSettings,
    as_json: JsonOption = False,
) -> None:
    """Write the rows in the source's columns and units. Ids and categories stay as they are."""
    from emfs_dask import load
    from emfs_dask.cli.predictions import summarize_corrections
    from emfs_dask.storage.location import Location
    from emfs_dask.workflows.correcting import correct_files
    from emfs_dask.workflows.runs import known_name

    _require_file(output, "the rows with -o", as_json=as_json)
    model = load(run, storage_options=options.storage_options)
    group = known_name(model, Location.parse(run, options.storage_options), data)
    with showing_progress():
        found = correct_files(
            model, data, output, options, windows=cutting, target_name=target_name, group=group
        )
    _result_beside([output], found, summarize_corrections(found), as_json=as_json)


def export(
    run: Annotated[str, typer.Argument(help="A run's folder, or a saved model.")],
    *,
    output: Annotated[str, typer.Option("--output", "-o", metavar="FILE", help="The ONNX file.")],
    target: Annotated[str | None, option("NAME", "The target, if the model has several.")] = None,
    windows: Annotated[
        bool, typer.Option("--windows", help="Take raw samples, and compute the window features.")
    ] = False,
    coverage: CoverageOption = None,
    storage_option: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Write the model as ONNX, to predict without Python."""
    import emfs_dask
    from emfs_dask.storage.location import Location

    options = parse_storage_options(storage_option)
    model = emfs_dask.load(run, storage_options=options)
    about = emfs_dask.export(
        model, output, target=target, windows=windows, coverage=coverage, storage_options=options
    )
    lines = [f"Wrote {Location.parse(output)}"]
    for title, key in (("Input", "inputs"), ("Output", "outputs")):
        for entry in about[key]:
            shape = ", ".join(map(str, entry["shape"]))
            lines.append(f"{title + ':':<8}{entry['name']}, {entry['type']} ({shape})")
    result(about, "\n".join(lines), as_json=as_json)
