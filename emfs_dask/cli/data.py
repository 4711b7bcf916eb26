"""The commands that look at data or store it, and fit nothing."""

from __future__ import annotations

from dataclasses import replace
from typing import Annotated

import typer

from emfs_dask.cli.options import (
    StorageOption,
    connect_if_asked,
    option,
    parse_storage_options,
    with_groups,
)
from emfs_dask.cli.output import JsonOption, console, reading_progress, result
from emfs_dask.cluster.options import ClusterOptions
from emfs_dask.data.options import ReadOptions, WindowSettings

DataArgument = Annotated[str, typer.Argument(help="A file, folder, URL, or glob in quotes.")]
StoreOption = Annotated[
    str, typer.Option("--output", "-o", metavar="STORE", help="The Zarr store to write.")
]


@with_groups
def inspect(
    data: DataArgument,
    cutting: WindowSettings,
    options: ReadOptions,
    as_json: JsonOption = False,
) -> None:
    """Show an input's files, columns, rates and gaps, and suggest the options that read it.

    It reads a bounded part of the input, and writes nothing.
    """
    from emfs_dask.data.inspection import describe_inspection, inspect_input

    found = inspect_input(data, cutting, options)
    result(found, describe_inspection(found), as_json=as_json)


@with_groups
def ingest(
    data: DataArgument,
    output: StoreOption,
    options: ReadOptions,
    as_json: JsonOption = False,
) -> None:
    """Stream data into a Zarr store, which the other commands read without parsing it again."""
    from emfs_dask.data.ingest import ingest as run
    from emfs_dask.data.ingest import summarize
    from emfs_dask.data.safety import refuse_storing_among

    refuse_storing_among(output, data, options.storage_options)
    # Rows without a label are stored too, unless asked otherwise: the store may be a target.
    drops = options.unlabelled and options.missing == "drop"
    options = replace(options, need_labels="rows" if drops else "column")
    with reading_progress("Reading") as progress:
        store = run(data, output, options, progress=progress, in_place=False)
    result(*summarize(store), as_json=as_json)


def dataset(
    name: Annotated[str, typer.Argument(help="dsa, pamap2, hhar, opportunity or vlcs.")],
    path: Annotated[str, typer.Argument(help="The downloaded zip file, or its unpacked folder.")],
    output: StoreOption,
    part: Annotated[
        str | None,
        option(
            "NAME",
            "PAMAP2: protocol (the default), optional or all. HHAR: phones_accelerometer "
            "(the default), phones_gyroscope, watch_accelerometer or watch_gyroscope.",
        ),
    ] = None,
    domain: Annotated[
        str | None, option("NAME", "HHAR: user (the default), device or model.")
    ] = None,
    x_key: Annotated[str | None, option("KEY", "VLCS: the array of features.")] = None,
    y_key: Annotated[
        str | None, option("KEY", "VLCS: the labels, unless they are the last column.")
    ] = None,
    storage_option: StorageOption = None,
    as_json: JsonOption = False,
) -> None:
    """Load a public data set, as it was downloaded, into a Zarr store."""
    from rich.text import Text

    from emfs_dask.data.sensors import load_dataset
    from emfs_dask.data.windows.lazy import summarize
    from emfs_dask.storage.location import Location

    location = Location.parse(output, parse_storage_options(storage_option))
    with console.status(Text("Reading")):
        store = load_dataset(
            name, path, location, part=part, domain=domain, x_key=x_key, y_key=y_key
        )
    result(*summarize(store), as_json=as_json)


@with_groups
def windows(
    data: Annotated[
        str, typer.Argument(help="Raw recordings: a file, folder, glob in quotes, or store.")
    ],
    output: StoreOption,
    cutting: WindowSettings,
    options: ReadOptions,
    cluster: ClusterOptions,
    target: Annotated[
        bool,
        typer.Option("--target", help="Cut by time alone, as target and test data must be."),
    ] = False,
    like: Annotated[
        str | None, option("STORE", "Earlier windows, a run or a model, whose features these get.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Cut sensor recordings into windows, and store their features.

    It computes in threads, unless you ask for workers.
    """
    from emfs_dask.data.safety import refuse_storing_among
    from emfs_dask.data.windows.api import write_windows
    from emfs_dask.data.windows.lazy import summarize

    refuse_storing_among(output, data, options.storage_options)
    with connect_if_asked(cluster) as client:
        store = write_windows(
            data,
            output,
            cutting,
            options,
            by_label=not target,
            like=like,
            client=client,
            progress=reading_progress,
        )
    result(*summarize(store), as_json=as_json)
