"""``emfs windows``, and the options that other commands take to cut raw recordings."""

from __future__ import annotations

from contextlib import nullcontext
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated

import typer

from emfs_dask.cli.groups import with_groups
from emfs_dask.cli.output import JsonOption, result
from emfs_dask.cli.reading import Reading, reading_progress
from emfs_dask.cli.running import Cluster, option

if TYPE_CHECKING:
    from emfs_dask.data.windows import WindowSettings


@dataclass(frozen=True)
class Cutting:
    length: Annotated[float | None, option("SECONDS", "A window's duration.")] = None
    step: Annotated[
        float | None, option("SECONDS", "The time between two starts. Default: the length.")
    ] = None
    rate: Annotated[
        float | None,
        option(
            "HZ",
            "Samples a second in a window. Default: the slowest recording's. "
            "Without --time, the rate of the rows.",
        ),
    ] = None
    max_gap: Annotated[
        float | None,
        option("SECONDS", "The longest gap that is filled. Default: a tenth of the length."),
    ] = None
    time: Annotated[str | None, option("COLUMN", "Numbers, or ISO 8601 timestamps.")] = None
    time_unit: Annotated[
        str | None, option("s|ms|us|ns", "The unit of a numeric time. Default: s.")
    ] = None
    recording: Annotated[
        list[str] | None,
        option("COLUMN", "Tells a domain's recordings or devices apart. May be repeated."),
    ] = None
    unlabelled: Annotated[
        list[str] | None, option("LABEL", "A label that means none, such as 0. May be repeated.")
    ] = None

    def settings(self) -> WindowSettings:
        from emfs_dask.data.windows import WindowSettings

        return WindowSettings(**asdict(self))


@with_groups
def windows(
    data: Annotated[
        str, typer.Argument(help="Raw recordings: a file, folder, glob in quotes, or store.")
    ],
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="STORE", help="The Zarr store to write.")
    ],
    cutting: Cutting,
    reading: Reading,
    cluster: Cluster,
    target: Annotated[
        bool,
        typer.Option("--target", help="Cut by time alone, as target and test data must be."),
    ] = False,
    like: Annotated[
        str | None, option("STORE", "Earlier windows, whose settings and features these get.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Cut sensor recordings into windows, and store their features.

    It computes in threads, unless you ask for workers.
    """
    from emfs_dask.data.windows.summary import summarize
    from emfs_dask.data.windows.writing import write_windows

    with nullcontext() if cluster == Cluster() else cluster.connect() as client:
        store = write_windows(
            data,
            output,
            cutting.settings(),
            reading.options(),
            by_label=not target,
            like=like,
            client=client,
            progress=reading_progress,
        )
    result(*summarize(store), as_json=as_json)
