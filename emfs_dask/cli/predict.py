"""``emfs predict``"""

from __future__ import annotations

from typing import Annotated

import typer

from emfs_dask.cli.cutting import Cutting
from emfs_dask.cli.display import showing_progress
from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.output import JsonOption, result, say
from emfs_dask.cli.reading import Reading
from emfs_dask.cli.running import Cluster
from emfs_dask.cli.targets import KnownTargetOption, RunArgument
from emfs_dask.errors import InputError


@with_groups
def predict(
    run: RunArgument,
    data: Annotated[str, typer.Argument(help="Rows of the targets, or their raw recordings.")],
    *,
    output: Annotated[
        str,
        typer.Option("--output", "-o", metavar="FILE", help="CSV, TSV or Parquet; - is stdout."),
    ] = "-",
    probabilities: Annotated[
        bool, typer.Option("--probabilities", help="Add a column for each class.")
    ] = False,
    target_name: KnownTargetOption = None,
    reading: Reading,
    cutting: Cutting,
    cluster: Cluster,
    as_json: JsonOption = False,
) -> None:
    """Predict each row, in the input's order. It uses workers only if you ask for them."""
    from emfs_dask import load
    from emfs_dask.cli.results import summarize_predictions
    from emfs_dask.workflows.predicting import predict_files

    if as_json and output == "-":
        raise InputError("--json prints to stdout, so name a file for the predictions with -o.")
    model, options = load(run, storage_options=reading.storage_options), reading.options()
    with cluster.connect_if_asked() as client, showing_progress():
        counts = predict_files(
            model,
            data,
            output,
            options,
            windows=cutting.settings(),
            target_name=target_name,
            with_probabilities=probabilities,
            client=client,
        )
    text = summarize_predictions(counts)
    if output == "-":
        say(text)
    else:
        result(counts, text, as_json=as_json)
